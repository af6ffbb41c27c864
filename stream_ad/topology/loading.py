"""A topology file to checked settings."""

from pathlib import Path

from pydantic import ValidationError

from stream_ad.errors import UserError
from stream_ad.settings.section import first_problem
from stream_ad.topology.document import Document
from stream_ad.topology.schema import Topology

MOST_BYTES = 2**20


def load_topology(path: Path | str) -> Topology:
    """Raises UserError with the file, the line, the place and the cause."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read the topology {path}: {error.strerror}") from None
    if len(content) > MOST_BYTES:
        raise UserError(f"{path} is over 1 MiB, too large for a topology")
    document = Document(content, str(path))
    if not isinstance(document.data, dict):
        raise UserError(f"{path} is not a topology: it needs the keys `app` and `pipelines`")
    given = {key: value for key, value in document.data.items() if not key.startswith("x-")}
    try:
        return Topology.model_validate(given, context={"folder": path.parent})
    except ValidationError as error:
        raise document.fault(*first_problem(error, Topology)) from None
