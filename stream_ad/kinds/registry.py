"""The kinds that a topology can name."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stream_ad.kinds.base import Kind
    from stream_ad.settings.pipeline import PipelineSettings

# Each is imported when it is first named, so that `stream-ad --help` is quick.
KINDS = {
    "records": "stream_ad.kinds.records.kind:Records",
    "metrics": "stream_ad.kinds.metrics.kind:Metrics",
    "logs": "stream_ad.kinds.logs.kind:Logs",
    "text": "stream_ad.kinds.text.kind:Text",
    "images": "stream_ad.kinds.images.kind:Images",
}
DEFAULT_KIND = "records"


def kind_named(name: str) -> "type[Kind]":
    kind: type[Kind] = resolve_name(KINDS[name])
    return kind


def scores_text(name: str | None) -> bool:
    return name is not None and name in KINDS and kind_named(name).Settings.content == "text"


def kind_for(settings: "PipelineSettings") -> "Kind":
    return kind_named(settings.kind)(settings)
