"""Which model version scores which offsets of a partition. The journal says so before they are scored."""

import asyncio

from msgspec.structs import replace

from stream_ad.engine.pipeline import Pipeline
from stream_ad.service.saving.ledger import Ledger, UsedModel
from stream_ad.service.versions import Versions


def switches(ledger: Ledger) -> list[UsedModel]:
    return [change for change in ledger.journal if isinstance(change, UsedModel)]


async def in_force(versions: Versions, ledger: Ledger, offset: int) -> Pipeline:
    """The version that the journal names for this offset, or else the newest."""
    named = [switch for switch in switches(ledger) if switch.offset <= offset]
    found = await asyncio.to_thread(versions.find, named[-1]) if named else None
    return found or versions.newest[1]


def with_first_model(ledger: Ledger, versions: Versions) -> Ledger:
    newest, _ = versions.newest
    if newest is None:
        return _without(ledger, switches(ledger))
    return ledger if switches(ledger) else ledger.noting(newest)


def next_switch(ledger: Ledger, versions: Versions, earliest: int) -> UsedModel | None:
    """The switch that the journal lacks, if a new version has come."""
    newest, _ = versions.newest
    if newest is None or (last := switches(ledger)[-1]).at(0) == newest:
        return None
    return newest.at(max(earliest, last.offset))


def pruned(ledger: Ledger) -> Ledger:
    """Without the switches that lie behind every snapshot: frequent training would leave thousands."""
    oldest = min((snapshot.offset for snapshot in ledger.snapshots), default=0)
    past = [switch for switch in switches(ledger) if switch.offset <= oldest]
    return _without(ledger, past).noting(past[-1].at(0)) if len(past) > 1 else ledger


def _without(ledger: Ledger, dropped: list[UsedModel]) -> Ledger:
    return replace(ledger, journal=tuple(change for change in ledger.journal if change not in dropped))
