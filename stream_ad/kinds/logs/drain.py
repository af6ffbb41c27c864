"""Finds the templates of messages as they come, after Drain (He et al., ICWS 2017).

Messages of one level, length and first word share a leaf. A message joins the leaf's most similar template,
whose words that it lacks become wildcards. Unlike in Drain, similarity is the share of the template's
original words, so a template cannot generalise until it matches everything. And it may match other lengths:
a list of values counts as one value, and free text, such as SQL, is one wildcard between a head and a tail.
"""

import math
import re
from itertools import groupby, islice, product
from typing import Any

import msgspec
import numpy as np

from stream_ad import limits
from stream_ad.kernels import Ints, Records
from stream_ad.kinds.logs import migration
from stream_ad.kinds.text.tokens import FIRST_HASH, Tokens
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
        ("earlier_lines", "f8"),  # of free text: so many had templates of their own
        ("may_be_free", "i8"),  # a few seldom seen templates begin alike
    ]
)

_CANDIDATES = 64  # a message is compared with only the newest templates of its leaf
_SHAPES = 5 * limits.LOG_TEMPLATES
_SELDOM = 2  # lines of a template that may be of free text
# So many such templates show free text, by how many words they share. Many messages begin with "Failed to".
_SIBLINGS = (math.inf, 96, 24, 10, 8)
_SUSPECTED = 0.1  # of that number
_SURELY_FREE = 32  # wordings
_EXCEPTION = re.compile(r"\b\w+(?:Error|Exception)\b")
_VALUE = re.compile(
    r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|[KMGT]i?B|B)\W?$"
    r"|\W?[a-f]{8,}\W?$|.*(?:://|@\w)"
)

Words = list[str | None]  # None for a value


class Template(msgspec.Struct, array_like=True, gc=False):
    id: int  # counted from 1, and never used twice
    level: int
    text: str  # its first message, without the values
    first_words: Words  # of that message
    codes: list[float]
    words: Words  # None where it has a wildcard now
    layout: bytes
    used: int = 0  # the `generation` in which it was last matched
    lines: int = _SELDOM + 1
    head: int | None = None  # if it holds free text, the number of its words before that
    wordings: int = 0  # and how many different ones it has had

    @property
    def is_free(self) -> bool:
        """Whether its text has kept varying. If not, it holds a few fixed messages, and another is new."""
        return self.wordings >= _SURELY_FREE or 2 * self.wordings >= self.lines

    def frames(self, words: Words) -> bool:
        """Whether they begin and end as this template of free text does."""
        assert self.head is not None
        head, tail = self.words[: self.head], self.words[self.head + 1 :]
        end = len(words) - len(tail)
        return end >= self.head and words[: self.head] == head and words[end:] == tail


def _sort(level: int, words: Words) -> tuple[Any, ...]:
    """What no template generalises over."""
    return level, *_EXCEPTION.findall(" ".join(filter(None, words)))


def _leaf(sort: tuple[Any, ...], words: Words) -> tuple[Any, ...]:
    return sort, len(words), next(filter(None, words), None), bool(words and words[0])


def _outline(sort: tuple[Any, ...], words: Words) -> tuple[Any, ...]:
    return sort, *(word for word, _ in groupby(words))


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
        self._outlines: dict[tuple[Any, ...], Template] = {}
        self._by_sort: dict[tuple[Any, ...], list[Template]] = {}
        self._free_texts: dict[tuple[Any, ...], list[Template]] = {}  # by sort too
        # Part of the state, and no mere cache: it keeps a message in the template that it first joined.
        self._shapes: dict[int, Template] = {}

    def migrate(self, version: int, saved: SavedState) -> None:
        migration.of_templates(saved, LAYOUT)

    def match(self, tokens: Tokens, levels: Ints) -> Records:
        """For each message, the LAYOUT of its template as it stood then."""
        layouts, lengths, known, now = [], [], self._shapes.get, self.generation
        for message, shape in enumerate(tokens.shapes.tolist()):
            if (template := known(shape)) is None:
                template = self._shapes[shape] = self._assign(tokens, message, int(levels[message]))
            template.used = now
            template.lines += 1
            layouts.append(template.layout)
            lengths.append(len(template.words))
        matched = np.frombuffer(bytearray().join(layouts), LAYOUT)
        matched["positions"][np.diff(tokens.first) != lengths] = -1  # its values are in other places
        return matched

    def _assign(self, tokens: Tokens, message: int, level: int) -> Template:
        own = slice(*tokens.first[message : message + 2].tolist())
        spans, text = tokens.spans[own].tolist(), tokens.text
        words = [
            None if variable or _VALUE.match(word := text[start:end].decode()) else word
            for (start, end), variable in zip(spans, tokens.variable[own].tolist(), strict=True)
        ]
        sort = _sort(level, words)
        leaf = self._leaves.get(_leaf(sort, words), [])
        best = max(leaf[-_CANDIDATES:], key=lambda one: self._similarity_to(one, words), default=None)
        similarity = 0.0 if best is None else self._similarity_to(best, words)
        free_texts = self._free_texts.get(sort, [])[-_CANDIDATES:] if similarity < 1 else []
        if free := next((it for it in free_texts if it.is_free and it.frames(words)), None):
            free.wordings += 1
            return free
        if best is not None and similarity >= self._similarity:
            _generalise(best, words)
            return best
        if longer_or_shorter := self._outlines.get(_outline(sort, words)):
            return longer_or_shorter
        self.last_id += 1
        codes, head, earlier = tokens.codes[own].tolist(), None, 0
        evidence, before, end, siblings = self._free_text_in(words, sort)
        if evidence >= 1:
            words, codes, head, earlier = [*words[:before], None, *words[end:]], [], before, len(siblings)
            spans[before:end] = [[spans[before][0], spans[end - 1][1]]]
            for sibling in siblings:
                sibling.lines += _SELDOM  # so that it is evidence only once
        layout = _first_layout(self.last_id, level, words, codes, earlier, evidence >= _SUSPECTED)
        shown = _masked(text, spans, words)
        template = Template(
            self.last_id, level, shown, words, codes, [*words], layout, lines=0, head=head, wordings=1
        )
        self.templates[template.id] = template
        self._add_to_index(template)
        return template

    def _free_text_in(self, words: Words, sort: tuple[Any, ...]) -> tuple[float, int, int, list[Template]]:
        """Where it may begin and end, and the seldom seen templates that differ from the words only there.

        First comes their number, as a share of what it takes to be sure.
        """
        recent = islice(reversed(self._by_sort.get(sort, [])), 2 * _CANDIDATES)
        shared = [
            (_common_start(words, it.first_words), _common_start(words[::-1], it.first_words[::-1]), it)
            for it in recent
            if it.lines <= _SELDOM and (it.first_words[:1] == words[:1] or it.first_words[-1:] == words[-1:])
        ]
        frames = [
            (_constant_words(words, head, tail), head, tail)
            for head, tail in product({it[0] for it in shared}, {it[1] for it in shared})
            if head + tail < len(words)
        ]
        best: tuple[float, int, int, list[Template]] = 0.0, 0, 0, []
        for constant, head, tail in sorted(frames, reverse=True):
            siblings = [it for before, after, it in shared if before >= head and after >= tail]
            evidence = min(len(siblings) / _SIBLINGS[min(constant, len(_SIBLINGS) - 1)], 1)
            if evidence > best[0]:
                best = evidence, head, len(words) - tail, siblings
        return best

    def _similarity_to(self, template: Template, words: Words) -> float:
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
        self._leaves, self._outlines, self._by_sort, self._free_texts = {}, {}, {}, {}
        for template in self.templates.values():
            self._add_to_index(template)

    def _add_to_index(self, template: Template) -> None:
        words = template.first_words
        sort = _sort(template.level, words)
        if template.head is not None:
            self._free_texts.setdefault(sort, []).append(template)
            return
        self._leaves.setdefault(_leaf(sort, words), []).append(template)
        self._outlines.setdefault(_outline(sort, words), template)
        self._by_sort.setdefault(sort, []).append(template)

    def dump_shared(self) -> dict[str, Any]:
        shapes = np.array([(shape, one.id) for shape, one in self._shapes.items()], np.int64)
        return super().dump_shared() | {"templates": list(self.templates.values()), "shapes": shapes}

    def load_shared(self, dumped: dict[str, Any]) -> None:
        super().load_shared(dumped)
        self.templates = {one.id: one for one in msgspec.convert(dumped["templates"], list[Template])}
        self._index(dumped["shapes"].tolist())


def _common_start(one: Words, other: Words) -> int:
    differences = (at for at, (word, its) in enumerate(zip(one, other, strict=False)) if word != its)
    return next(differences, min(len(one), len(other)))


def _constant_words(words: Words, head: int, tail: int) -> int:
    """A tail alone counts half, since many messages end alike, as in `took 5 ms`."""
    before, after = sum(map(bool, words[:head])), sum(map(bool, words[len(words) - tail :]))
    return before + after if before else after // 2


def _first_layout(
    number: int, level: int, words: Words, codes: list[float], earlier_lines: int, may_be_free: bool
) -> bytes:
    """Numbers become parameters before ids, and room is left for two words that turn out to vary."""
    values = sorted((code >= FIRST_HASH, at) for at, code in enumerate(codes) if words[at] is None)
    positions = [at for _, at in values[: MOST_PARAMETERS - 2]]
    positions += [-1] * (MOST_PARAMETERS - len(positions))
    return np.array((number, level, positions, -1.0, earlier_lines, may_be_free), LAYOUT).tobytes()


def _generalise(template: Template, words: Words) -> None:
    for at, word in enumerate(words):
        if template.words[at] not in (None, word):
            template.words[at] = None
            layout = np.frombuffer(bytearray(template.layout), LAYOUT)[0]
            for free in np.flatnonzero(layout["positions"] < 0)[:1]:
                layout["positions"][free], layout["former_words"][free] = at, template.codes[at]
            template.layout = layout.tobytes()


def _masked(text: bytes, spans: list[list[int]], words: Words) -> str:
    pieces, done = [], spans[0][0] if spans else 0
    for (start, end), word in zip(spans, words, strict=True):
        pieces += [text[done:start].decode(), word or WILDCARD]
        done = end
    return shortened("".join(pieces))
