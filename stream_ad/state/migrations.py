"""Brings a snapshot of an earlier format to the present one.

A change within one section belongs in its own `migrate`. This is for changes that cross sections.
"""

import ast
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured
from numpy.typing import NDArray

from stream_ad.inputs.paths import format_path
from stream_ad.state.stateful import SavedState, as_stored

Sections = dict[str, SavedState]


def upgrade(sections: Sections, written_format: int) -> None:
    if written_format < 2:
        for name, section in sections.items():
            section.fingerprint = as_stored(_parse_fingerprint(name, str(section.fingerprint)))
        sections.pop("series.history", None)  # of a raw score that no longer exists
        for scope in ("pooled", "own"):  # nor do the daily levels of records
            sections.pop(f"{scope}.regimes", None)
        if "incidents" in sections:  # a model folder has none
            _gather_incident_state(sections)
            _gather_alerts(sections)


def as_records(rows: NDArray[Any], dtype: np.dtype[np.void]) -> NDArray[np.void]:
    """For a `migrate` that names the columns of a table: the last axis becomes the fields, in their order."""
    return unstructured_to_structured(np.ascontiguousarray(rows), dtype, copy=True)


def _gather_incident_state(sections: Sections) -> None:
    """In format 1 each scorer kept the causes of incidents, in a form of its own."""
    incidents, origin = sections["incidents"], sections["origin"]
    incidents.shared["orphans"] = origin.shared.pop("orphans")
    causes: list[Any] = []
    if records := sections.pop("records.causes", None):
        causes = [
            {name: it[0][name] for name in ("field", "value", "expected")} if it else None
            for it in records.per_key["facts"]
        ]
    elif series := sections.pop("series.causes", None):
        fields = [format_path(tuple(path)) for path in sections["series.columns"].shared["paths"]]
        names = "field", "accepted_at", "value", "expected", "is_rate"
        causes = [
            dict(zip(names, (fields[it[0]], *it[1:]), strict=True)) if it else None
            for it in series.per_key["facts"]
        ]
    elif origin.fingerprint["kind"] == "logs":  # the alert of a burst or a silence quotes its template
        causes = [
            {"field": str(it["reasons"][0]["value"])} if it and it["reasons"] else None
            for it in incidents.per_key["alerts"]
        ]
    incidents.per_key["causes"] = causes


def _gather_alerts(sections: Sections) -> None:
    """In format 1 a key had one incident, which several sections each knew a part of."""
    old = {name: sections.pop(name) for name in list(sections) if name.startswith(("incidents", "silences"))}
    incidents, timing = old["incidents"], old.get("incidents.timing")
    counters = incidents.per_key["counters"]  # open, anomalies, calm events, calm needed, lowest p-value
    # The last anomaly, the last odd event, reopenings, the streak, and its start.
    timers = timing.per_key["rows"] if timing else np.zeros_like(counters, np.int64)

    def each(section: str, store: str) -> dict[int, Any]:
        saved = old[section].per_key[store] if section in old else []
        return {slot: it for slot, it in enumerate(saved) if it is not None}

    keys: list[Any] = [None] * len(counters)

    def add(slot: int, alert: dict[str, Any], status: str | None, **more: Any) -> None:
        keys[slot] = keys[slot] or {"open": []}
        keys[slot]["open"].append(_open_alert(alert, status) | more)

    causes, standing = each("incidents", "causes"), each("incidents.docket", "standing")
    began, fired = each("incidents.deferred", "began"), each("incidents.deferred", "fired")
    for slot, alert in each("incidents", "alerts").items():
        _, anomalies, _, needed, lowest_p = counters[slot].tolist()
        last_anomaly, last_odd, reopenings, streak, _ = map(int, timers[slot].tolist())
        cause, backoff = causes.get(slot), max(reopenings, (int(needed) // 64).bit_length())
        names = [it["field"] for it in [cause] * bool(cause) + alert["reasons"]] or [""]
        more = {
            "symptoms": {it: {"size": 0.0, "last_seen": (0, last_odd)} for it in names},
            "cause": cause,
            "streak": streak,
            "backoff": min(backoff, 3),
        }
        more |= {"last_odd": [0, fired.get(slot, last_odd)], "last_anomaly": [0, last_anomaly]}
        more |= {"is_accepted": slot in fired, "is_history": bool(began) and slot not in began}
        figures = {} if slot in fired else {"anomalies": int(anomalies), "lowest_p": lowest_p}
        add(slot, alert, standing.get(slot), **more, **figures)
    for slot, waiting in each("incidents.deferred", "waiting").items():
        cause = causes.get(slot) if waiting["latest"] else None
        add(slot, waiting["alert"], "settled", is_accepted=True, cause=cause)
    standing = each("silences.docket", "standing")
    for slot, alert in each("silences", "alerts").items():
        add(slot, alert, standing.get(slot))

    shared = {"keys": timing.shared["keys"] if timing else 0, "orphan_members": [], **incidents.shared}
    sections["alerts"] = SavedState(
        1, {}, shared, {"alerts": keys, "events": counters[:, 2].astype(np.int64)}
    )
    for name, before in (("anomaly", "incidents.docket"), ("silence", "silences.docket")):
        if before in old:
            sections[f"storms.{name}"] = SavedState(1, {}, old[before].shared, {})


def _open_alert(alert: dict[str, Any], status: str | None) -> dict[str, Any]:
    """A status that is not one of these is the id of a storm."""
    states = {None: "firing", "withheld": "pending"} | {it: it for it in ("gathered", "muted", "settled")}
    started = int(np.datetime64((alert["started_at"] or "1970").removesuffix("Z"), "ms").astype(np.int64))
    return {
        "alert": alert,
        "entity": alert["key"] or alert["pipeline"],
        "state": states.get(status, "in storm"),
        "storm": None if status in states else status,
        "began": [-(2**31), started],
        **dict.fromkeys(("last_odd", "last_anomaly"), (0, started)),
    }


# In format 1 a fingerprint was text: words and Python literals, side by side.

_TOKEN = re.compile(
    r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|<[\w.]+: [^<>]*>|[^\s'"<()\[\]{}]+|.""", re.DOTALL
)


def _parse_fingerprint(section: str, text: str) -> dict[str, Any]:
    family, _, part = section.partition(".")
    if section in ("templates.steps", "templates.sessions"):  # ends with a regular expression, unquoted
        mining = next(_split(text))
        return _mining(_value(mining)) | {"session": text[len(mining) + 1 :]}
    values = list(map(_value, _split(text)))
    keys = [it for it in values if isinstance(it, tuple) and list(map(type, it)) == [tuple, bool]]
    key = {"key": keys[0][0], "key_hidden": keys[0][1]} if keys else {}
    match family, [it for it in values if it not in keys]:
        case _, []:
            return key
        case "origin", [kind, model, *window]:
            return {"kind": kind, "model": None if model == "untrained" else model, "window": _window(window)}
        case "windows", [window, offset]:
            return key | {"window": _window([window]), "offset": int(offset)}
        case "series", [zone, *window]:
            return key | {"time_zone": zone, "window": _window(window)}
        case "pooled" | "own", [vectors, *rest]:
            return (
                key
                | {"vectors": vectors}
                | {("detectors" if type(it) is list else "encoder"): it for it in rest}
            )
        case "secrecy", [redact]:
            return {"redact": redact}
        case _, [(settings, session, redact)] if part == "evidence":
            return {"settings": settings, "session": session, "redact": redact}
        case "templates", [mining, *level]:
            return key | _mining(mining) | ({"page_from": int(level[0])} if level else {})
        case "ngram", ["order", order]:
            return {"order": int(order)}
        case "text", ["ngram", order]:
            return key | {"method": "ngram", "order": int(order)}
        case "text", [kind, method, *training]:
            return key | {"kind": kind, "method": method} | _training(training)
        case "images", ["e3", side, score, *training, crop, ensemble]:
            return key | {"side": int(side), "score": score} | _training(training) | _pictures(crop, ensemble)
        case "images", [encoder, size, crop, ensemble]:
            return key | {"encoder": encoder, "size": int(size)} | _pictures(crop, ensemble)
    raise ValueError(f"the fingerprint of {section} cannot be read")


def _mining(settings: Any) -> dict[str, Any]:
    return {"similarity": settings[0], "redact": settings[1]}


def _window(found: list[Any]) -> dict[str, Any] | None:
    for millis, measures in found:
        return {**measures, "every": millis, "share": list(measures["share"].items())}
    return None


def _training(found: list[Any]) -> dict[str, Any]:
    return {"warm_up": int(found[0]), "training": found[1]} if found else {}


def _pictures(crop: Any, ensemble: Any) -> dict[str, Any]:
    network, detectors, patches = ensemble
    patches = patches and [int(number) for number in re.findall(r"=(\d+)", patches)]
    return {
        "crop": None if crop == "None" else crop,
        "network": network,
        "detectors": detectors,
        "patches": patches,
    }


def _split(text: str) -> Iterator[str]:
    piece, depth = "", 0
    for token in _TOKEN.findall(text):
        if not depth and (token.isspace() or token in "([{"):
            yield from filter(None, [piece])
            piece = ""
        depth += (token in "([{") - (token in ")]}")
        if depth or not token.isspace():
            piece += token
        if not depth and token in ")]}":
            yield piece
            piece = ""
    yield from filter(None, [piece])


def _value(piece: str) -> Any:
    if piece[0] not in "([{":
        return piece
    quoted = "".join(repr(token) if token[0] == "<" else token for token in _TOKEN.findall(piece))
    return ast.literal_eval(_QuoteObjects().visit(ast.parse(quoted, mode="eval")))


class _QuoteObjects(ast.NodeTransformer):
    """What is no literal, such as a path among a plug-in's settings, stays the text that it was."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return ast.Constant(ast.unparse(node))
