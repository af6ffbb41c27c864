"""The addresses that `stream-ad run` takes in place of the topology's."""

from typing import Any

from pydantic import ValidationError

from stream_ad.errors import UserError
from stream_ad.settings.section import Section, first_problem
from stream_ad.topology.alertmanager import AlertmanagerSettings
from stream_ad.topology.console import ConsoleAddress
from stream_ad.topology.remote_write import RemoteWriteSettings
from stream_ad.topology.schema import Topology


class _Console(Section):
    url: ConsoleAddress


def with_addresses(
    topology: Topology, alertmanager: str | None, remote_write: str | None, console: str | None
) -> Topology:
    """The other settings of each section stay."""
    changed: dict[str, Any] = {}
    if alertmanager:
        kept = topology.alertmanager
        changed["alertmanager"] = _section("--alertmanager", AlertmanagerSettings, kept, urls=alertmanager)
    if remote_write:
        changed["remote_write"] = _section(
            "--remote-write", RemoteWriteSettings, topology.remote_write, url=remote_write
        )
    if console:
        changed["console"] = _section("--console", _Console, None, url=console).url
    return topology.model_copy(update=changed)


def _section(option: str, schema: type[Section], settings: Section | None, **address: str) -> Any:
    given = settings.model_dump(exclude_unset=True) if settings else {}
    lengths = {name: f"{value:f}s" for name, value in given.items() if isinstance(value, float)}
    try:
        return schema.model_validate(given | lengths | address)
    except ValidationError as error:
        raise UserError(f"{option}: {first_problem(error, schema)[1]}") from None
