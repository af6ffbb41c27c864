"""Events with their features, for what learns from events without scoring them."""

from stream_ad.engine.pipeline import Pipeline
from stream_ad.engine.state import PartitionState
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import MessageBatch
from stream_ad.kinds.base import Diagnostics


class FeatureReader:
    """It must be given all batches in order, since each event is part of its key's history."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._state = pipeline, None
        if pipeline.settings.features:
            self._state = PartitionState(pipeline.kind, None, True, pipeline.alert_writer)

    def read(self, batch: MessageBatch) -> Events:
        events, state, done = self._pipeline.read(batch).events, self._state, 0
        while state and done < len(events):
            room = state.clock.until_maintenance
            part = events[done : done + room]
            state.add_features(part, state.admit(part))
            if len(part) == room:
                state.maintain(Diagnostics())
                state.evict(state.keys_to_evict())
            done += room
        return events
