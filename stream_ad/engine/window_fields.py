"""Follows the fields of a window's sums and means in its input, since its totals do not show their loss."""

from collections.abc import Callable, Iterator

import numpy as np

from stream_ad.blind_spots import LOST_FIELD, MOST_KEYS, BlindSpot, of_field, unknown_field
from stream_ad.fields.presence import FieldPresence, TextInFields
from stream_ad.inputs.events import Events
from stream_ad.inputs.paths import Path, lookup_each, parse_path
from stream_ad.inputs.values import as_numbers, is_missing
from stream_ad.kernels import Flags
from stream_ad.settings.window import TumblingWindowSettings
from stream_ad.state.stateful import Fingerprint, Stateful

_EXPECTED_BY = 1000  # events


class WindowFields:
    def __init__(self, window: TumblingWindowSettings, fingerprint: Fingerprint) -> None:
        self._paths = list(dict.fromkeys(map(parse_path, (*window.sum, *window.mean))))
        self._presence, self._texts = FieldPresence(fingerprint), TextInFields(fingerprint)

    def sections(self) -> dict[str, Stateful]:
        return {"presence": self._presence, "texts": self._texts}

    def blind_spots(self, events: Events, name_of: Callable[[Path], str]) -> Iterator[BlindSpot]:
        """Placed by message."""
        if not self._paths or not len(events):
            return
        values = [lookup_each(events.documents, path) for path in self._paths]
        present = ~np.isnan(np.column_stack(list(map(as_numbers, values))))
        names, fields = list(map(name_of, self._paths)), np.arange(len(values))
        spots = list(self._unknown(present, names))
        changes = [(*it, 0) for it in self._presence.observe(present, fields, events.times)]
        for at in fields.tolist():
            texts = [it for it in np.flatnonzero(~present[:, at]).tolist() if not is_missing(values[at][it])]
            if texts or at in self._texts.levels:
                found = self._texts.observe(at, texts, np.flatnonzero(present[:, at]))
                changes += [(*it, MOST_KEYS) for it in found]
        for event, at, is_lost, slot in sorted(changes):
            spots.append(of_field(event, names[at], is_lost, values[at][event], slot, setting="window"))
        for spot in sorted(spots, key=lambda it: it.event):
            yield spot._replace(event=events.sources[spot.event])

    def _unknown(self, present: Flags, names: list[str]) -> Iterator[BlindSpot]:
        due, known = _EXPECTED_BY - self._presence.events, np.flatnonzero(self._presence.fields["values"])
        for at in np.setdiff1d(range(len(names)), known).tolist():
            first = int(present[:, at].argmax()) if present[:, at].any() else len(present)
            if 0 <= due < first:
                yield BlindSpot(due, LOST_FIELD, unknown_field(names[at]), names[at])
            if due < first < len(present):
                yield BlindSpot(first, LOST_FIELD, None, names[at])
