"""The `alerts` section of a pipeline."""

from pydantic import Field

from stream_ad.settings import Settings


class FalseAlarms(Settings):
    """The budget. Where both are given, the stricter holds."""

    per_second: float | None = None
    per_event: float | None = None


class LabelField(Settings):
    field: str


class AlertSettings(Settings):
    false_alarms: FalseAlarms = FalseAlarms(per_second=1 / 86_400, per_event=1e-4)
    top_percent: float | None = Field(None, gt=0, le=50)
    labels: dict[str, str | LabelField] = Field(default_factory=dict)
