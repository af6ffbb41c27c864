"""Telegraf's metrics, as JSON or in Influx line protocol: `name`, `tags`, `fields` and `timestamp`."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from hashlib import blake2b
from itertools import repeat
from typing import Any

import msgspec

from stream_ad.inputs.event_counts import check_lines
from stream_ad.inputs.json_records import STARTS_AS_JSON, check_shape, may_pass_limits, read_records
from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.paths import Path
from stream_ad.inputs.values import as_text
from stream_ad.limits import KEY_CHARACTERS, VALUES_PER_EVENT

SERIES = "_series"
SERIES_SOURCES: list[Path] = [("name",), ("tags",), ("resource",)]

_NAME, _WORD = r"(?:[^\\, =\n]++|\\.)++", r"(?:[^\\, \n]++|\\.)++"
_VALUE = r'"(?:[^"\\]++|\\[\s\S])*+"|[^, \r\n"]++'
_TAG = re.compile(rf"({_NAME})=({_WORD})")
_FIELD = re.compile(rf"({_NAME})=({_VALUE})")
_LINE = re.compile(
    rf"(?P<name>{_WORD})(?P<tags>(?:,{_TAG.pattern})*+) ++"
    rf"(?P<fields>{_FIELD.pattern}(?:,{_FIELD.pattern})*+)(?: ++(?P<time>-?\d{{1,20}}))?[ \r]*+(?:\n|\Z)"
)
_BETWEEN = re.compile(r"(?:\s++|#.*+)*+")
_ESCAPE, _ESCAPE_IN_TEXT = re.compile(r"\\([, =])"), re.compile(r'\\(["\\])')
_FLAGS = {spelt: word == "true" for word in ("true", "false") for spelt in (word, word.title(), word.upper())}
_FLAGS |= {"t": True, "T": True, "f": False, "F": False}
_BAD_INTEGER = re.compile(r"[.eEu][+-]?\d*+[iu](?:,|\Z)")  # such as 1.5i, which without its i is JSON
_decode_numbers = msgspec.json.Decoder(dict[str, int | float]).decode
_SPECIAL = re.compile(r"[,=\\]")


def read_metrics(message: bytes) -> list[dict[str, Any]]:
    metrics = _from_json(message) if STARTS_AS_JSON.match(message) else _from_lines(message)
    for metric in metrics:
        metric[SERIES] = series_name(metric["name"], metric.get("tags") or {})
    return metrics


def is_line_protocol(message: bytes) -> bool:
    """Only with a time stamp: without one, `word key=1` may as well be a log line."""
    with suppress(Unreadable):
        return any(metric["timestamp"] for metric in _from_lines(message))
    return False


def series_name(name: str, tags: Mapping[str, Any]) -> str:
    """Such as `cpu,cpu=cpu0,host=web-1`, whatever the order of the tags."""
    try:
        whole = ",".join([name, *map("=".join, sorted(tags.items()))])
    except TypeError:  # a tag is not text
        whole = None
    if whole is None or "\\" in whole or whole.count(",") + whole.count("=") > 2 * len(tags):
        pairs = (f"{_escaped(tag)}={_escaped(as_text(tags[tag]))}" for tag in sorted(tags))
        whole = ",".join([_escaped(name), *pairs])
    if len(whole) <= KEY_CHARACTERS:
        return whole
    # Docker's labels all become tags, and must not make the metric a dead letter.
    digest = f"…{blake2b(whole.encode(), digest_size=8).hexdigest()}"
    return whole[: KEY_CHARACTERS - len(digest)] + digest


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text) if _SPECIAL.search(text) else text


def _from_json(message: bytes) -> list[dict[str, Any]]:
    metrics: list[Any] = []
    for record in read_records(message, "metrics"):
        metrics += record["metrics"] if type(record.get("metrics")) is list else [record]
    for metric in metrics:
        named = type(metric) is dict and type(metric.get("name")) is str
        if not named or type(metric.get("fields")) is not dict or type(metric.get("tags") or {}) is not dict:
            raise Unreadable("wrong_format", "a Telegraf metric has `name`, `tags` and `fields`")
    for metric in metrics if may_pass_limits(message) else ():
        check_shape(metric)
    return metrics


def _from_lines(message: bytes) -> list[dict[str, Any]]:
    check_lines(message)
    try:
        text = message.removeprefix(BOM_UTF8).decode()
    except UnicodeError:
        raise Unreadable("wrong_format", "the message is not UTF-8") from None
    metrics: list[dict[str, Any]] = []
    at = 0
    while (at := _BETWEEN.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        if not (line := _LINE.match(text, at)):
            raise Unreadable("wrong_format", f"metric {len(metrics) + 1} is not JSON or Influx line protocol")
        name, tags, fields = line.group("name", "tags", "fields")
        metric = {
            "name": _unescaped(name),
            "tags": _tags(tags[1:]),
            "fields": _plain_numbers(fields)
            or {_unescaped(at): _value(it) for at, it in _FIELD.findall(fields)},
            "timestamp": line["time"] and int(line["time"]),
        }
        if line.end() - at > VALUES_PER_EVENT:
            check_shape(metric)
        metrics.append(metric)
        at = line.end()
    return metrics


def _tags(text: str) -> dict[str, str]:
    if text and "\\" not in text:
        return dict(map(str.split, text.split(","), repeat("="), repeat(1)))
    return {_unescaped(tag): _unescaped(value) for tag, value in _TAG.findall(text)}


def _plain_numbers(fields: str) -> dict[str, float] | None:
    """Most lines hold nothing else, and as JSON they are read in a fifth of the time."""
    if '"' in fields or "\\" in fields or _BAD_INTEGER.search(fields):
        return None
    # Without an i or a u, even a whole number is a float, which in JSON takes an exponent.
    numbers = f"{fields},".replace(",", "e0,").replace("ie0,", ",").replace("ue0,", ",")
    pairs = numbers[:-1].replace("=", '":').replace(",", ',"')
    try:
        return _decode_numbers(f'{{"{pairs}}}')
    except ValueError:
        return None


def _unescaped(name: str) -> str:
    return _ESCAPE.sub(r"\1", name) if "\\" in name else name


def _value(text: str) -> Any:
    if text[0] == '"':
        return _ESCAPE_IN_TEXT.sub(r"\1", text[1:-1])
    try:
        return int(text[:-1]) if text[-1] in "iu" else _FLAGS[text] if text in _FLAGS else float(text)
    except ValueError:
        raise Unreadable("wrong_format", "a field is not a number, a truth value or text in quotes") from None
