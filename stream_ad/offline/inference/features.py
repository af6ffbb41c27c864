"""The features that `init` proposes where records belong to an entity, such as a card."""

from typing import Any

import numpy as np

from stream_ad.fields.profile import FieldType
from stream_ad.fields.sample import SampledField
from stream_ad.offline.inference.findings import Findings

# The likeliest key first.
_ENTITIES = ("card|pan", "account|wallet|iban", "user|customer|client|member", "device")
_SUFFIX = "( (id|uuid|number|num|no|hash|token|name|fingerprint))?"
_AMOUNT = "amount|amt|price|total|cents|amount (usd|eur|gbp|minor)"
_MERCHANT = "(merchant|shop|store|seller|payee)( id| name)?"
_COUNTRY = "country( code)?"
_LATITUDE, _LONGITUDE = "lat|latitude", "lon|lng|long|longitude"
_MANY, _FEWEST_RETURNS = (
    32,
    8,
)  # values, and events that repeat one. Of a million cards, few recur in a sample
_FEW_EVENTS = 16  # for each value: too few to learn a model of each


def propose_features(columns: list[SampledField], has_time: bool, findings: Findings) -> None:
    """Adds the `key` and the `features`, if there is an entity."""
    if (entity := _entity(columns)) is None:
        return
    others = [it for it in columns if it is not entity]
    numbers = [it for it in others if it.type == FieldType.NUMBER]
    amount, place = _named(numbers, _AMOUNT), _place(numbers)
    # A sensor that reports all the time is better judged by its own history.
    if not (amount or place) and len(entity.values) > _FEW_EVENTS * entity.distinct:
        return
    merchant, country = _named(others, _MERCHANT), _named(others, _COUNTRY)
    wanted: dict[str, Any] = {
        "uses": has_time and {"count": True, "over": "1m"},
        "merchants": has_time and merchant and {"distinct": merchant.name, "over": "1h"},
        "spent": has_time and amount and {"sum": amount.name, "over": "24h"},
        "gap": has_time and {"since_last": True},
        "kmh": has_time and place and {"speed": place},
        "times_usual": amount and {"ratio_to_usual": amount.name},
        "new_country": country and {"first_seen": country.name},
    }
    taken = {it.name.partition(".")[0] for it in columns}
    if features := {_free(name, taken): it for name, it in wanted.items() if it}:
        findings.add("key", [entity.name], "it has many values, and they recur")
        findings.add("features", features, "of each key's recent past, judged against all keys")


def _entity(columns: list[SampledField]) -> SampledField | None:
    named = (it for names in _ENTITIES for it in columns if it.name_ends_in(f"({names}){_SUFFIX}"))
    return next((it for it in named if it.is_complete and _recurs(it)), None)


def _recurs(column: SampledField) -> bool:
    present = sum(value is not None for value in column.values)
    is_measured = bool((column.numbers[np.isfinite(column.numbers)] % 1).any())
    return not is_measured and _MANY <= column.distinct <= present - _FEWEST_RETURNS


def _named(columns: list[SampledField], words: str) -> SampledField | None:
    return next((it for it in columns if it.name_ends_in(words)), None)


def _place(numbers: list[SampledField]) -> list[str]:
    latitude, longitude = _named(numbers, _LATITUDE), _named(numbers, _LONGITUDE)
    return [latitude.name, longitude.name] if latitude and longitude else []


def _free(name: str, taken: set[str]) -> str:
    return _free(f"key_{name}", taken) if name in taken else name
