"""The HTTP request that an entry of an access log tells of: in a raw line, in logfmt, or in JSON fields."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from stream_ad import limits
from stream_ad.inputs.formats import Format
from stream_ad.inputs.paths import Path, covers, format_path, lookup, parse_path
from stream_ad.inputs.texts import TextReader
from stream_ad.inputs.times import has_words
from stream_ad.inputs.values import as_text

# The names in nginx, Envoy, Caddy, Traefik, HAProxy, Kong, pino, Heroku, ECS, OpenTelemetry and Google Cloud.
_PATHS = (
    "request request_uri uri path url request_path request_url RequestPath request.uri request.url req.url "
    "req.path url.path url.original http.url http.path http.target httpRequest.requestUrl route endpoint"
)
_STATUSES = (
    "status status_code statusCode response_code response_status http_status code DownstreamStatus "
    "response.status res.statusCode http.response.status_code http.status_code http.status httpRequest.status"
)
_METHODS = (
    "method request_method http_method verb RequestMethod request.method req.method http.request.method "
    "http.method httpRequest.requestMethod"
)
_DURATIONS = (
    "request_time rt duration duration_ms duration_us Duration latency latency_ms response_time responseTime "
    "response_time_ms request_time_ms elapsed elapsed_ms time_taken took service event.duration "
    "httpRequest.latency latencies.request upstream_response_time"
)
_FIELDS = [list(map(parse_path, names.split())) for names in (_PATHS, _STATUSES, _METHODS, _DURATIONS)]

_TARGET = re.compile(r"(?:([A-Z]{3,7}) )?(?:https?://[^/\s]*+)?(/[^\s?#\"]*+)")
_STATUS = re.compile(r"[1-5]\d\d")
_NUMBER = r"(\d{1,15}(?:\.\d{1,20})?(?:e-\d\d?)?)(ns|[uµ]s|ms|s)?"
_DURATION = re.compile(_NUMBER)
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "s": 1e3}
_REQUEST_LINE = re.compile(r'"([A-Z]++ \S++) HTTP/[\d.]{1,3}" (?:status: )?(\d{3})(?: (\d++|-)(?!\S))?')
_NAMED_NUMBER, _DURATION_NAMES = re.compile(rf' (\w++)(?:=|: )"?{_NUMBER}'), {"time", *_DURATIONS.split()}
_TRAILING = re.compile(rf' (?:"?{_NUMBER}"?(?!\S)|"(?:[^"\\]++|\\.)*+"?|\S++)')
_PAIR = re.compile(r'(?<!\S)([\w.]++)=(?:"([^"]*+)"|(\S*+))')
# A message such as "handled request" only says that the entry is of an access log.
_DONE = "handled|served|completed|finished|processed|incoming|received|errored"
_CAPTION = re.compile(
    rf"(?i)(({_DONE}) )?(http )?(request|response)( ({_DONE}))?|(http[ _])?access([ _]?log)?"
)
_LONGEST_CAPTION = 40
# Envoy, HAProxy and Amazon's load balancer give the status and the duration places of their own.
_QUOTED, _NUMERIC = r'"(?P<target>[A-Z]++ \S++) HTTP/[\d.]{1,3}"', r"(?:-1|\d++\.\d++)"
_PLACED = [
    re.compile(rf"{_QUOTED} (?P<status>\d{{3}}) [A-Z,-]++ \d++ \d++ (?P<took>\d++) "),
    re.compile(rf' (?:-?\d++/){{4}}\+?(?P<took>\d++) (?P<status>\d{{3}}) [^"]*+{_QUOTED}'),
    re.compile(rf" (?P<took>{_NUMERIC}) {_NUMERIC} (?P<status>\d{{3}}) (?:\d{{3}}|-) \d++ \d++ {_QUOTED}"),
]
_GIN = re.compile(r'(?<!\S)(\d{3}) \| ++(\S++) \| ++\S++ \| ([A-Z]++) ++"(/\S*)"')


class Request(NamedTuple):
    method: str
    path: str  # without its query
    status: int
    duration: float  # in milliseconds if it is written with a unit, else as written. NaN if there is none


def request_in(line: str) -> Request | None:
    """None for a message that only quotes a request."""
    if "HTTP/" in line:
        found = _REQUEST_LINE.search(line)
        for pattern in _PLACED if not found or not (found[3] or "").isdigit() else ():
            if placed := pattern.search(line):
                return _request(placed["target"], placed["status"], None, placed["took"])
        if found and not has_words(line, 0, found.start()):
            return _request(found[1], found[2], None, _duration_after(found))
    if line.endswith('"') and (found := _GIN.search(line)):
        return _request(found[4], found[1], found[3], found[2])
    if "status=" in line and ("=/" in line or '="/' in line):
        pairs = {name: quoted or bare for name, quoted, bare in _PAIR.findall(line)}
        if _is_caption(pairs.get("msg") or _PAIR.sub("", line).strip()):
            return _from_fields(pairs, ())[0]
    return None


def _duration_after(found: re.Match[str]) -> str | None:
    """A named one, or the first number with a fraction or a unit, or else a lone whole number."""
    for name, value, unit in _NAMED_NUMBER.findall(found.string, found.end()):
        if name in _DURATION_NAMES:
            return str(value + unit)
    numbers = [value + unit for value, unit in _TRAILING.findall(found.string, found.end()) if value]
    return next((it for it in numbers if not it.isdigit()), numbers[0] if len(numbers) == 1 else None)


def _request(target: Any, status: Any, method: Any, duration: Any) -> Request | None:
    if not (found := _TARGET.match(target, 0, limits.QUOTED_CHARACTERS)):
        return None
    taken = _DURATION.match(duration or "")
    length = float(taken[1]) * _MILLISECONDS.get(taken[2], 1.0) if taken else math.nan
    method = method.upper() if method and method.isalpha() and method.isascii() and len(method) < 8 else ""
    return Request(found[1] or method, found[2], int(status), length)


def _from_fields(document: dict[str, Any], ignored: tuple[Path, ...]) -> tuple[Request | None, list[Path]]:
    """Also the fields that it was read from."""
    values, used = [], []
    for paths, pattern in zip(
        _candidates(tuple(document), ignored), (_TARGET, _STATUS, None, _DURATION), strict=True
    ):
        for path in paths:
            value = lookup(document, path)
            if type(value) in (str, int, float) and (not pattern or pattern.match(as_text(value))):
                values.append(as_text(value))
                used.append(path)
                break
        else:
            values.append("")
    return (_request(*values), used) if _STATUS.fullmatch(values[1]) else (None, [])


@lru_cache(maxsize=256)
def _candidates(names: tuple[str, ...], ignored: tuple[Path, ...]) -> list[list[Path]]:
    return [
        [
            path
            for path in paths
            if (path[0] in names or ".".join(path) in names) and not any(covers(it, path) for it in ignored)
        ]
        for paths in _FIELDS
    ]


def _is_caption(text: str) -> bool:
    return not text or (len(text) <= _LONGEST_CAPTION and bool(_CAPTION.fullmatch(text)))


class LogTextReader(TextReader):
    """Gives an access log's JSON the text that its raw line would have had."""

    def __init__(
        self,
        format: Format,
        fields: Sequence[str],
        never: Sequence[str],
        raw_names: Sequence[str],
        ignored: Sequence[str],
    ) -> None:
        super().__init__(format, fields, never, raw_names)
        self._ignored = tuple(map(parse_path, ignored))

    def request_of(self, document: dict[str, Any]) -> Request | None:
        return self._request(document, super().text_of(document))[0]

    def _request(self, document: dict[str, Any], text: str) -> tuple[Request | None, list[Path]]:
        has_fields = not self._paths and _is_caption(text)
        return _from_fields(document, self._ignored) if has_fields else (None, [])

    def text_of(self, document: dict[str, Any]) -> str:
        text = super().text_of(document)
        if len(text) > _LONGEST_CAPTION or not (request := self._request(document, text)[0]):
            return text
        took = "" if math.isnan(request.duration) else f" duration={round(request.duration, 6):.15g}"
        return f'"{request.method or "HTTP"} {request.path} HTTP/1.1" {request.status}{took}'

    def fields_of(self, document: dict[str, Any]) -> list[str]:
        request, used = self._request(document, super().text_of(document))
        return list(map(format_path, used)) if request else super().fields_of(document)
