"""YAML to plain data, with the line of every place.

Every scalar stays text until the schema says what it is. So `no` can name a field, `1e-4` is a number and
`007` keeps its zeros, and what an environment variable holds is never read as YAML.
"""

import os
import re
from typing import Any

import yaml

from stream_ad.errors import UserError
from stream_ad.limits import NESTING
from stream_ad.settings.section import Place, format_place

MOST_VALUES = 100_000  # aliases of aliases can multiply without end
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\})?", re.ASCII)
_TAG = "tag:yaml.org,2002:"


class Document:
    def __init__(self, content: bytes | str, source: str) -> None:
        self._source = source
        self._lines: dict[Place, int] = {}
        self._values = 0
        try:
            root = yaml.compose(content, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            raise UserError(f"{source}:{_syntax_fault(error)}") from None
        except yaml.reader.ReaderError as error:
            raise UserError(f"{source} is not UTF-8 text ({error.reason}): save it as UTF-8") from None
        except (RecursionError, ValueError, OverflowError):
            raise UserError(f"{source}: not valid YAML: too deep, or a bad escape in quotes") from None
        self.data = None if root is None else self._plain(root, (), root.start_mark.line)

    def fault(self, place: Place, cause: str) -> UserError:
        """An error at `place`, with the line of its nearest part that the file has."""
        known = next((place[:n] for n in range(len(place), 0, -1) if place[:n] in self._lines), ())
        where = f"{self._source}:{self._lines.get(known, 0) + 1}"
        return UserError(": ".join(filter(None, (where, format_place(place), cause))))

    def _plain(self, node: yaml.Node, place: Place, line: int) -> Any:
        self._lines[place] = line
        self._values += 1
        if len(place) > NESTING or self._values > MOST_VALUES:
            raise self.fault(place[:3], "too deep or too large; does an alias hold itself?")
        if not node.tag.startswith(_TAG) or node.tag.startswith(f"{_TAG}python"):
            raise self.fault(place, "YAML tags are not supported: quote a value that starts with !")
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*place, n), item.start_mark.line) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if node.tag == f"{_TAG}null":
            return None
        return _VARIABLE.sub(lambda use: self._variable(use, place), node.value) or None

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.fault(place, "a key must be plain text")
            inner = (*place, key.value)
            first_line = self._lines.get(inner, 0) + 1
            content = self._plain(value, inner, key.start_mark.line)
            if key.value in own:
                raise self.fault(inner, f"this key is already on line {first_line}")
            if key.tag != f"{_TAG}merge":
                own[key.value] = content
                continue
            for base in content if isinstance(content, list) else [content]:
                if not isinstance(base, dict):
                    raise self.fault(inner, "only keys with values can be merged")
                merged = base | merged
        return merged | own

    def _variable(self, use: re.Match[str], place: Place) -> str:
        if use[0] == "$${":
            return "${"
        if use["name"] is None:
            raise self.fault(place, "write a variable as ${NAME} or ${NAME:-default}, and a plain ${ as $${")
        if use["default"] is not None:
            return os.environ.get(use["name"]) or use["default"]
        if not os.environ.get(use["name"]):
            raise self.fault(place, f"the environment variable {use['name']} is empty or not set")
        return os.environ[use["name"]]


def _syntax_fault(error: yaml.MarkedYAMLError) -> str:
    problem, context = error.problem or "", error.context or ""
    mark = error.problem_mark
    if error.context_mark and ("quoted" in context or "flow" in context or "simple key" in context):
        mark = error.context_mark  # where the unfinished part began
    before = (mark.buffer or "").splitlines()[: mark.line + 1] if mark else []
    for number, line in enumerate(before, 1):
        if re.match(r"[^#'\"]*\xa0", line):
            return f"{number}: not valid YAML: retype the no-break space in this line as a plain one"
    if "'`'" in problem:
        cause = "remove the code fence, or quote a value that starts with `"
    elif "'\\t'" in problem:
        cause = "YAML allows no tabs here: use spaces"
    elif "flow" in context and problem.endswith("'{'"):
        cause = 'inside [ ] or { }, put a variable in quotes: "${NAME}"'
    elif "single document" in context:
        cause = "a second document starts here, and only one is read"
    elif "mapping values" in problem or "block" in context or "document start" in problem:
        cause = "check the indentation, and that each key ends in a colon and a space"
    else:
        # What the parser found may be part of a secret.
        cause = re.sub(r"(,? but (found|got)|(?<=alias)|(?<=handle)|(?<=character)) .*", "", problem)
        cause = f"{context}, {cause}".removeprefix(", ")
    return f"{mark.line + 1 if mark else 1}: not valid YAML: {cause}"
