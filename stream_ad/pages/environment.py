"""The Jinja environment, in which users' text stays text."""

import re
from collections.abc import Iterable

import jinja2
from markupsafe import Markup

from stream_ad.wording import counted, in_words, safe


def environment(package: str) -> jinja2.Environment:
    """For a package's templates. Whatever they print is escaped, and has its control codes spelled out."""
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(it) for it in (package, "stream_ad.pages")]),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {"format": format, "counted": counted, "in_words": in_words, "split_at": _split_at}
    return made


def _printable(value: object) -> str:
    return value if isinstance(value, Markup) else "" if value is None else safe(str(value))


def _split_at(text: str, words: Iterable[object]) -> list[str]:
    """Every second piece is one of the words, where it stands whole."""
    patterns = (
        # Only Latin letters and digits bound a word, since some scripts put no space between theirs.
        rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])" if word.isascii() else re.escape(word)
        for word in sorted(set(map(str, words)) - {""}, key=lambda word: (-len(word), word))
    )
    choices = "|".join(patterns)
    return re.split(f"({choices})", text) if choices else [text]
