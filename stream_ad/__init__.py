"""Streaming anomaly detection on Kafka. `Stream` runs the same engine inside a Python program."""

from importlib import import_module
from typing import TYPE_CHECKING

from stream_ad.errors import UserError

__all__ = ["Alert", "DeadLetter", "Incident", "Result", "Score", "Stream", "UserError"]

if TYPE_CHECKING:
    from stream_ad.alerting.alerts import Alert
    from stream_ad.alerting.incidents import Incident
    from stream_ad.engine.outputs import Score
    from stream_ad.offline.stream import DeadLetter, Result, Stream
else:

    def __getattr__(name):
        """The engine is imported at first use, since every command imports this package."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("stream_ad.offline.stream"), name)
