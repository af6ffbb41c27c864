"""Sorts labelled lines and texts into patterns: the same words, but for their parameters."""

import math
import re
from collections.abc import Iterator
from typing import Any

from stream_ad.feedback.patterns import SEVERAL
from stream_ad.feedback.rulebook import Example
from stream_ad.inputs.values import as_number, is_missing
from stream_ad.supervised.conditions import Among, Condition, Range

_PARAMETER = re.compile(r".*\d")
_CODE = re.compile(r"\d{1,3}")  # a status or an exit code, until labels show that it varies
_NUMBERS_REACH = 4  # times the largest labelled value
_FEWEST_WORDS = 4  # for one of them to be taken for a name

_Shape = tuple[Any, ...]


class PhrasePatterns:
    def goes_on(self, first: Any, later: Any, key: str | None) -> bool:
        return _shape(first) == _shape(later)

    def groups(self, examples: list[Example]) -> Iterator[list[Example]]:
        shapes: dict[_Shape, list[Example]] = {}
        for example in examples:
            shapes.setdefault(_shape(example.views[0]), []).append(example)
        # Where several differ in just one word, that is a parameter too, such as a user's name.
        variants: dict[_Shape, list[_Shape]] = {}
        for shape in shapes:
            for at in range(2, len(shape)) if len(shape) - 2 >= _FEWEST_WORDS else ():
                variants.setdefault((at, *shape[:at], *shape[at + 1 :]), []).append(shape)
        for alike in variants.values():
            if len(left := [shape for shape in alike if shape in shapes]) >= SEVERAL:
                yield [example for shape in left for example in shapes.pop(shape)]
        yield from shapes.values()

    def conditions(self, group: list[Example], slack: float) -> tuple[list[Condition], list[Condition], bool]:
        views = [view for example in group for view in example.views]
        telling: list[Condition] = [Among((name,), (str(views[0][name]),)) for name in ("length", "level")]
        others: list[Condition] = []
        for at, column in enumerate(zip(*(view["words"] for view in views), strict=True)):
            path, words = ("words", str(at)), sorted(set(column))
            others.append(Among(path, tuple("" if is_missing(word) else word for word in words)))
            is_fixed = len(group) >= SEVERAL or not _PARAMETER.match(words[0]) or _CODE.fullmatch(words[0])
            if len(words) == 1 and is_fixed:
                telling.append(others[-1])
            elif not group[0].genuine and all(math.isfinite(as_number(word)) for word in words):
                reach = max(abs(as_number(word)) for word in words) * _NUMBERS_REACH**slack
                telling.append(Range(path, -reach, reach))
        return telling, others, False


def _shape(view: Any) -> _Shape:
    return (
        view["level"],
        view["length"],
        *(None if _PARAMETER.match(word) else word for word in view["words"]),
    )
