"""Finds the templates of messages as they come, after Drain (He et al., ICWS 2017).

Messages of one level, length and first word share a leaf. A message joins the leaf's most similar template,
whose words that it lacks become wildcards. Unlike in Drain, similarity is the share of the template's
original words, so a template cannot wear away until it matches everything.
"""

import re
from typing import Any

import msgspec
import numpy as np

from stream_ad import limits
from stream_ad.kernels import Floats, Ints
from stream_ad.kinds.text.tokens import FIRST_HASH, Tokens
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.wording import shortened

WILDCARD = "<*>"
WATCHED = 8  # places in a template whose values are learned
# A template as kernels see it: then come its watched places, and the word that each held while constant.
ID, LEVEL, PLACES, FORMER_WORDS, LAYOUT_WIDTH = 0, 1, 2, 2 + WATCHED, 2 + 2 * WATCHED

_CANDIDATES = 64  # a message is compared with only the newest templates of its leaf
_SHAPES = 5 * limits.LOG_TEMPLATES
_VALUE = re.compile(
    r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|[KMGT]i?B|B)\W?$"
    r"|\W?[a-f]{8,}\W?$|.*(?:://|@\w)"
)


class Template(msgspec.Struct, array_like=True, gc=False):
    id: int  # counted from 1, and never used twice
    level: int
    text: str  # its first message, without the values
    first_words: list[str | None]  # None where that message had a value
    codes: list[float]
    words: list[str | None]  # None where it has a wildcard now
    layout: bytes
    used: int = 0  # the review before which it was last matched

    @property
    def leaf(self) -> tuple[Any, ...]:
        return _leaf(self.level, self.first_words)


def _leaf(level: int, words: list[str | None]) -> tuple[Any, ...]:
    return level, len(words), *words[:1]


class Drain(Stateful):
    made = stored("made", 0)
    trained = stored("trained", 0)
    reviews = stored("reviews", 0)

    def __init__(self, similarity: float, fingerprint: Fingerprint, learning: bool) -> None:
        super().__init__(fingerprint)
        self._similarity, self._learning = similarity, learning
        self.templates: dict[int, Template] = {}
        self._leaves: dict[tuple[Any, ...], list[Template]] = {}
        # Part of the state, and no mere cache: it keeps a message in the template that it first joined.
        self._shapes: dict[int, Template] = {}

    def match(self, tokens: Tokens, levels: Ints) -> Floats:
        """For each message, the layout of its template as it stood then."""
        layouts, known, now = [], self._shapes.get, self.reviews
        for message, shape in enumerate(tokens.shapes.tolist()):
            if (template := known(shape)) is None:
                template = self._shapes[shape] = self._place(tokens, message, int(levels[message]))
            template.used = now
            layouts.append(template.layout)
        return np.frombuffer(b"".join(layouts)).reshape(-1, LAYOUT_WIDTH)

    def _place(self, tokens: Tokens, message: int, level: int) -> Template:
        own = slice(*tokens.first[message : message + 2].tolist())
        spans, text = tokens.spans[own].tolist(), tokens.text
        words = [
            None if variable or _VALUE.match(word := text[start:end].decode()) else word
            for (start, end), variable in zip(spans, tokens.variable[own].tolist(), strict=True)
        ]
        leaf = self._leaves.setdefault(_leaf(level, words), [])
        best = max(leaf[-_CANDIDATES:], key=lambda one: self._likeness(one, words), default=None)
        if best is not None and self._likeness(best, words) >= self._similarity:
            _generalise(best, words)
            return best
        self.made += 1
        codes = tokens.codes[own].tolist()
        layout = _first_layout(self.made, level, words, codes)
        template = Template(self.made, level, _masked(text, spans, words), words, codes, [*words], layout)
        self.templates[template.id] = template
        leaf.append(template)
        return template

    def _likeness(self, template: Template, words: list[str | None]) -> float:
        same = different = unexplained = 0
        for first, now, word in zip(template.first_words, template.words, words, strict=True):
            if first is None:
                unexplained += word is not None
            elif first == word:
                same += 1
            elif now is not None and self._is_frozen(template):
                return 0.0
            else:
                different += 1 if word is None else 2
        # A word in place of a value, or the reverse, is half a difference: names may or may not hold digits.
        compared = same + (different + unexplained) / 2
        return same / compared if compared else 1.0

    def _is_frozen(self, template: Template) -> bool:
        return not self._learning and template.id <= self.trained

    def maintain(self) -> int:
        """Forgets the templates unused for longest, when there are too many. Returns how many."""
        self.reviews += 1
        if len(self._shapes) > _SHAPES:
            self._shapes.clear()
        frozen = 0 if self._learning else self.trained
        if len(self.templates) <= limits.LOG_TEMPLATES:
            return 0
        idle = sorted((one.used, -one.id) for one in self.templates.values() if one.id > frozen)
        idle = idle[: len(self.templates) - limits.LOG_TEMPLATES * 9 // 10]
        for _, number in idle:
            del self.templates[-number]
        self._index([(shape, one.id) for shape, one in self._shapes.items()])
        return len(idle)

    def _index(self, shapes: list[tuple[int, int]]) -> None:
        self._shapes = {shape: self.templates[number] for shape, number in shapes if number in self.templates}
        self._leaves = {}
        for template in self.templates.values():
            self._leaves.setdefault(template.leaf, []).append(template)

    def dump_shared(self) -> dict[str, Any]:
        shapes = np.array([(shape, one.id) for shape, one in self._shapes.items()], np.int64)
        return super().dump_shared() | {"templates": list(self.templates.values()), "shapes": shapes}

    def load_shared(self, dumped: dict[str, Any]) -> None:
        super().load_shared(dumped)
        self.templates = {one.id: one for one in msgspec.convert(dumped["templates"], list[Template])}
        self._index(dumped["shapes"].tolist())


def _first_layout(number: int, level: int, words: list[str | None], codes: list[float]) -> bytes:
    """Numbers are watched before ids, and two places are left for words that turn out to vary."""
    values = sorted((codes[at] >= FIRST_HASH, at) for at, word in enumerate(words) if word is None)
    places = [at for _, at in values[: WATCHED - 2]]
    layout = np.full(LAYOUT_WIDTH, -1.0)
    layout[: PLACES + len(places)] = number, level, *places
    return layout.tobytes()


def _generalise(template: Template, words: list[str | None]) -> None:
    for at, word in enumerate(words):
        if template.words[at] not in (None, word):
            template.words[at] = None
            layout = np.frombuffer(template.layout).copy()
            for free in np.flatnonzero(layout[PLACES:FORMER_WORDS] < 0)[:1]:
                layout[PLACES + free], layout[FORMER_WORDS + free] = at, template.codes[at]
            template.layout = layout.tobytes()


def _masked(text: bytes, spans: list[list[int]], words: list[str | None]) -> str:
    pieces, done = [], spans[0][0] if spans else 0
    for (start, end), word in zip(spans, words, strict=True):
        pieces += [text[done:start].decode(), word or WILDCARD]
        done = end
    return shortened("".join(pieces))
