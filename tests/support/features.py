"""Features of all seven functions, and the engine's values of them."""

from tests.support.streams import batch_of, pipeline

SEVEN = {
    "uses": {"count": True, "over": "1m"},
    "merchants": {"distinct": "merchant_id", "over": "1h"},
    "spent": {"sum": "amount", "over": "24h"},
    "gap": {"since_last": True},
    "kmh": {"speed": ["lat", "lon"]},
    "times_usual": {"ratio_to_usual": "amount"},
    "new_country": {"first_seen": "country"},
}
BY_CARD = {"key": "card_id", "time": "at"}


def with_features(running, rows):
    """Feeds a `Run`, and returns the events as they were scored."""
    prepared = running.pipeline.prepare(batch_of(rows, running.offset))
    running.outputs.append(running.partition.apply(prepared))
    running.offset += len(rows)
    return prepared.events.documents


def by_card(model=None, **settings):
    return pipeline(model, **BY_CARD | {"features": SEVEN} | settings)
