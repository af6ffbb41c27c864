"""Cleaning: a text as words that remember where they stood, so that blame can be quoted as it was written.

standard  folds case, and drops punctuation and English stop words. Negations, short numbers such as status
          codes, and every script stay. Long numbers and ids become `0`, so a new request id is no news.
none      folds case, and keeps every word, number and sign.
paper     as in the DATE and CVDD papers: also drops negations, numbers and words under three letters.

A text that cleaning would erase is kept whole.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import regex

from stream_ad.neural.settings import Cleaning

# Scripts that put no space between words are read a character at a time.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_PIECE = regex.compile(
    rf"(?V1){_UNSPACED}\p{{M}}*|(?:[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]|(?<=n)['’](?=t\b)){{1,64}}|[^\s\p{{Cs}}]"  # noqa: RUF001
)
_SIGN = regex.compile(r"[\p{P}\p{C}\p{Sm}\p{Sk}$]")
_ID = regex.compile(r"(0x)?[0-9a-f]+")
_DIGITS = regex.compile(r"\d+")

_STOP_WORDS = frozenset(
    regex.split(
        r"\s+",
        """a about above across actually after again against all almost along already also although always
        am among an and another any anyone anything are around as at be because been before being below
        between both but by can could d did do does doing during each either else enough even ever every few
        for from further get gets go going got had has have having he her here hers herself him himself his
        how however i if in into is it its itself just least less let like ll m made make many may me might
        more most much must my myself now of often on once one only onto or other others our ours ourselves
        over own per perhaps quite rather re really s same several shall she should since so some someone
        something still such than that the their theirs them themselves then there these they this those
        though through thus to too toward two under until upon us ve very via was we well were what whatever
        when where whether which while who whom whose why will with within would yet you your yours
        yourself""",
    )
)
_NEGATIONS = frozenset({"not", "nor", "never", "none", "nothing", "cannot", "without", "off", "out", "down"})


class Word(NamedTuple):
    form: str  # cleaned
    start: int
    end: int


@dataclass(frozen=True)
class OddWord:
    word: str  # as written in the text; a run of more than 64 letters counts as several words
    start: int  # characters
    end: int
    share: float  # of the blame of the whole text


def split_words(text: str, cleaning: Cleaning, masks_ids: bool = True) -> list[Word]:
    pieces = [(match[0], *match.span()) for match in _PIECE.finditer(text)]
    words = [
        Word(form, start, end) for piece, start, end in pieces if (form := _clean(piece, cleaning, masks_ids))
    ]
    return words or [Word(_clean(piece, "none"), start, end) for piece, start, end in pieces]


def cleaned_words(text: str, cleaning: Cleaning, masks_ids: bool = True) -> list[str]:
    """The forms of `split_words`, several times as quickly."""
    pieces = _PIECE.findall(text)
    forms = list(filter(None, map(_clean, pieces, repeat(cleaning), repeat(masks_ids))))
    return forms or [_clean(piece, "none") for piece in pieces]


def truncated(text: str, tokens: int) -> str:
    """Generously enough of a text to fill `tokens`, so that a huge one need not be split whole."""
    return text[: tokens * 32]


def fold(word: str) -> str:
    return unicodedata.normalize("NFKC", word).lower().replace("\u2019", "'")


@lru_cache(maxsize=65_536)
def _clean(piece: str, cleaning: Cleaning, masks_ids: bool = False) -> str:
    form = fold(piece)
    if cleaning == "none":
        return form
    if form in _STOP_WORDS or _SIGN.match(piece):
        return ""
    if cleaning == "paper":
        form = _DIGITS.sub("", form)
        return "" if len(form) < 3 or form in _NEGATIONS or "'" in form else form
    return id_mask(form) if masks_ids else form


@lru_cache(maxsize=65_536)
def id_mask(form: str) -> str:
    """What stands for a long number or an id. Any other word stays."""
    if len(form) > 3 and _DIGITS.search(form):
        return "0" if _ID.fullmatch(form) else _DIGITS.sub("0", form)
    return form


def most_blamed(text: str, words: Sequence[Word], blame: Iterable[float], count: int) -> list[OddWord]:
    """The `count` words with the most blame, worst first. A repeated word counts where it was oddest."""
    oddest: dict[str, tuple[float, Word]] = {}
    for amount, word in sorted(zip(map(float, blame), words, strict=True), key=lambda pair: -pair[0]):
        if amount > 0:
            oddest.setdefault(word.form, (amount, word))
    whole = sum(amount for amount, _ in oddest.values())
    return [
        OddWord(text[start:end], start, end, amount / whole)
        for amount, (_, start, end) in list(oddest.values())[:count]
    ]
