"""Finds the templates of messages as they come, after Drain (He et al., ICWS 2017).

Messages of one level, length and first word share a leaf. A message joins the leaf's most similar template,
whose words that it lacks become wildcards. Unlike in Drain, similarity is the share of the template's
original words, so a template cannot generalise until it matches everything.
"""

import re
from typing import Any

import msgspec
import numpy as np

from stream_ad import limits
from stream_ad.kernels import Ints, Records
from stream_ad.kinds.text.tokens import FIRST_HASH, Tokens
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.wording import shortened

WILDCARD = "<*>"
MOST_PARAMETERS = 8  # variable tokens of a template whose values are learned
# A template as kernels see it. `Template.layout` stores its bytes, so a change needs a migration.
LAYOUT = np.dtype(
    [
        ("template", "i8"),
        ("level", "i8"),
        ("positions", "i8", MOST_PARAMETERS),  # of its parameters among its tokens, and then -1
        ("former_words", "f8", MOST_PARAMETERS),  # the code that each held while it was constant, or -1
    ]
)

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
    used: int = 0  # the `generation` in which it was last matched

    @property
    def leaf(self) -> tuple[Any, ...]:
        return _leaf(self.level, self.first_words)


def _leaf(level: int, words: list[str | None]) -> tuple[Any, ...]:
    return level, len(words), *words[:1]


class Drain(Stateful):
    version = 2
    last_id = stored("made", 0)
    last_trained_id = stored("trained", 0)
    generation = stored("reviews", 0)  # counts the calls of `maintain`

    def __init__(self, similarity: float, fingerprint: Fingerprint, learning: bool) -> None:
        super().__init__(fingerprint)
        self._similarity, self._learning = similarity, learning
        self.templates: dict[int, Template] = {}
        self._leaves: dict[tuple[Any, ...], list[Template]] = {}
        # Part of the state, and no mere cache: it keeps a message in the template that it first joined.
        self._shapes: dict[int, Template] = {}

    def migrate(self, version: int, saved: SavedState) -> None:
        """In version 1 a layout was all floats."""
        for template in saved.shared["templates"]:
            template[-2] = as_records(np.frombuffer(template[-2]), LAYOUT).tobytes()

    def match(self, tokens: Tokens, levels: Ints) -> Records:
        """For each message, the LAYOUT of its template as it stood then."""
        layouts, known, now = [], self._shapes.get, self.generation
        for message, shape in enumerate(tokens.shapes.tolist()):
            if (template := known(shape)) is None:
                template = self._shapes[shape] = self._assign(tokens, message, int(levels[message]))
            template.used = now
            layouts.append(template.layout)
        return np.frombuffer(b"".join(layouts), LAYOUT)

    def _assign(self, tokens: Tokens, message: int, level: int) -> Template:
        own = slice(*tokens.first[message : message + 2].tolist())
        spans, text = tokens.spans[own].tolist(), tokens.text
        words = [
            None if variable or _VALUE.match(word := text[start:end].decode()) else word
            for (start, end), variable in zip(spans, tokens.variable[own].tolist(), strict=True)
        ]
        leaf = self._leaves.setdefault(_leaf(level, words), [])
        best = max(leaf[-_CANDIDATES:], key=lambda one: self._similarity_to(one, words), default=None)
        if best is not None and self._similarity_to(best, words) >= self._similarity:
            _generalise(best, words)
            return best
        self.last_id += 1
        codes = tokens.codes[own].tolist()
        layout = _first_layout(self.last_id, level, words, codes)
        template = Template(self.last_id, level, _masked(text, spans, words), words, codes, [*words], layout)
        self.templates[template.id] = template
        leaf.append(template)
        return template

    def _similarity_to(self, template: Template, words: list[str | None]) -> float:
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
        return not self._learning and template.id <= self.last_trained_id

    def maintain(self) -> int:
        """Forgets the templates unused for longest, when there are too many. Returns how many."""
        self.generation += 1
        if len(self._shapes) > _SHAPES:
            self._shapes.clear()
        frozen = 0 if self._learning else self.last_trained_id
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
    """Numbers become parameters before ids, and room is left for two words that turn out to vary."""
    values = sorted((codes[at] >= FIRST_HASH, at) for at, word in enumerate(words) if word is None)
    positions = [at for _, at in values[: MOST_PARAMETERS - 2]]
    positions += [-1] * (MOST_PARAMETERS - len(positions))
    return np.array((number, level, positions, -1.0), LAYOUT).tobytes()


def _generalise(template: Template, words: list[str | None]) -> None:
    for at, word in enumerate(words):
        if template.words[at] not in (None, word):
            template.words[at] = None
            layout = np.frombuffer(bytearray(template.layout), LAYOUT)[0]
            for free in np.flatnonzero(layout["positions"] < 0)[:1]:
                layout["positions"][free], layout["former_words"][free] = at, template.codes[at]
            template.layout = layout.tobytes()


def _masked(text: bytes, spans: list[list[int]], words: list[str | None]) -> str:
    pieces, done = [], spans[0][0] if spans else 0
    for (start, end), word in zip(spans, words, strict=True):
        pieces += [text[done:start].decode(), word or WILDCARD]
        done = end
    return shortened("".join(pieces))
