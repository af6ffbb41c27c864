"""What a pipeline may be unable to watch. Each sentence names the cause and the remedy."""

from typing import NamedTuple

from stream_ad import limits
from stream_ad.inputs.values import is_missing
from stream_ad.wording import shortened

LOST_FIELD, NO_FIELDS, TOO_MANY_FIELDS = "lost_field", "no_fields", "too_many_fields"
TOO_MANY_KEYS, SPARSE_KEYS = "too_many_keys", "sparse_keys"
DEAD_LETTERS, LATE_EVENTS = "dead_letters", "late_events"
MOST_KEYS = -1


class BlindSpot(NamedTuple):
    """That one has begun, goes on or has ended. Telling any of those twice changes nothing."""

    event: int  # at which, by its place in a chunk or a batch
    rule: str
    summary: str | None  # None once it has ended
    field: str = ""
    slot: int = 0  # of the key whose field it is, or MOST_KEYS
    is_absence: bool = False  # of a field, which may be meant


def of_field(
    event: int, name: str, is_lost: bool, value: object, slot: int, key: str | None = None, setting: str = ""
) -> BlindSpot:
    """`value` is what the event has in its place, and `setting` what names it."""
    what = "events no longer have it" if is_missing(value) else "it holds text where it held numbers"
    where = f", first in {shortened(key)}" if key else ""
    other = f"take it out of `{setting}`" if setting else "list it in `ignore`"
    summary = f"{shortened(name)} is not watched: {what}{where}. Mend the producer, or {other}"
    return BlindSpot(event, LOST_FIELD, summary if is_lost else None, name, slot, is_missing(value))


def unknown_field(name: str) -> str:
    return f"{shortened(name)} is not watched: no event has had a number there. Check its name in `window`"


def no_fields(why: str) -> str:
    return f"nothing is watched: {why}. See `fields`, `ignore` and `types`"


def too_many_fields() -> str:
    return (
        f"some fields are not watched: there are over {limits.FIELDS_PER_PIPELINE:,}. "
        "Choose among them with `fields` or `ignore`"
    )


def too_many_keys(held: int, is_memory: bool, is_series: bool) -> str:
    limit = "a partition's share of `memory`" if is_memory else "a partition"
    remedy = "Raise `memory`, or add partitions and workers" if is_memory else "Add partitions"
    return (
        f"some keys are not {'watched' if is_series else 'judged by their own history'}: {limit} holds about "
        f"{held:,}, and the rest are forgotten between their events. {remedy}"
    )


def short_lived_keys(share: float, needed: int) -> str:
    return (
        f"{share:.0%} of the events are not watched: new keys keep coming, and each needs {needed} events "
        "before it is judged. Choose a `key` that recurs"
    )


def sparse_keys(sparse: int, keys: int, name: str) -> str:
    where = f" in {sparse:,} of {keys:,} keys" * (keys > 1)
    return (
        f"{name} is not watched{where}: too few events have what it needs. "
        "Check its field, choose a coarser `key`, or lower `window.min_events`"
    )


def dead_letters(cause: str) -> str:
    return (
        f"many messages are not watched: they cannot be read ({cause}), and go to the dead letters. "
        "Mend the producer, or the pipeline's `format`"
    )


def late_events(is_learned: bool) -> str:
    remedy = "Set a longer" if is_learned else "Remove or raise"
    return (
        "many events are not watched: they come after their window has closed. "
        f"Check the producers' clocks. {remedy} `window.lateness`, or sort a file by time"
    )
