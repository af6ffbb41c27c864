"""One pipeline's model versions, and which scores which offsets. The journal says so beforehand."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from stream_ad.engine.pipeline import Pipeline
from stream_ad.errors import UserError
from stream_ad.models.folder import load_model, stamp_of, version_folders
from stream_ad.service import metrics
from stream_ad.service.checkpoint.formats import CheckpointManifest, ModelSwitch
from stream_ad.settings.pipeline import PipelineSettings

_log = logging.getLogger(__name__)


class ModelVersions:
    """`refresh` and `find` read files and load networks, so they are not for the event loop."""

    def __init__(self, name: str, settings: PipelineSettings) -> None:
        """Raises UserError unless some version can be used."""
        self._name, self._settings = name, settings
        self._loaded: WeakValueDictionary[ModelSwitch, Pipeline] = WeakValueDictionary()
        self._stamps: dict[str, object] = {}  # of the versions tried: one that changes is tried again
        self._refusals: dict[str, str] = {}
        # The newest that can be used, as the journal names it. Other threads read the pair in one go.
        self.newest: tuple[ModelSwitch | None, Pipeline] = None, Pipeline(name, settings)
        if settings.model is None:
            self.newest[1].check()
            return
        self.refresh()
        if self.newest[0] is None:
            if not self._refusals:
                load_model(settings.model)  # says that there is none
            raise UserError(next(iter(self._refusals.values())))

    def refresh(self) -> None:
        """Moves to the newest version that verifies and fits. So deleting one goes back to the one before."""
        if self._settings.model is None:
            return
        folders = version_folders(self._settings.model)
        for folder in folders:
            in_use = self.newest[0] is not None and self.newest[0].version == folder.name
            stamp = stamp_of(folder)
            if stamp != self._stamps.get(folder.name) or not (in_use or folder.name in self._refusals):
                self._stamps[folder.name] = stamp
                self._try_load(folder)
            if in_use or folder.name not in self._refusals:
                break
        metrics.MODEL_REFUSED.labels(self._name).set(not folders or folders[0].name in self._refusals)

    def find(self, wanted: ModelSwitch) -> Pipeline | None:
        """None if that version is gone, has changed, or does not fit the topology any more."""
        wanted = wanted.at(0)
        if (pipeline := self._loaded.get(wanted)) or self._settings.model is None:
            return pipeline
        for folder in version_folders(self._settings.model):
            if folder.name == wanted.version:
                with suppress(UserError):
                    found, pipeline = self._load(folder)
                    return pipeline if found == wanted else None
        return None

    async def at_offset(self, manifest: CheckpointManifest, offset: int) -> Pipeline:
        """The version that the journal names for this offset, or else the newest."""
        named = [switch for switch in manifest.entries(ModelSwitch) if switch.offset <= offset]
        found = await asyncio.to_thread(self.find, named[-1]) if named else None
        return found or self.newest[1]

    def with_first_switch(self, manifest: CheckpointManifest) -> CheckpointManifest:
        """The journal names a version if, and only if, the pipeline has a model."""
        (newest, _), switches = self.newest, manifest.entries(ModelSwitch)
        if newest is None:
            return manifest.without_entries(switches)
        return manifest if switches else manifest.with_entry(newest)

    def next_switch(self, manifest: CheckpointManifest, earliest: int) -> ModelSwitch | None:
        """The switch that the journal lacks, if a new version has come."""
        newest, _ = self.newest
        if newest is None or (last := manifest.entries(ModelSwitch)[-1]).at(0) == newest:
            return None
        return newest.at(max(earliest, last.offset))

    def _try_load(self, folder: Path) -> None:
        try:
            self.newest = self._load(folder)
            self._refusals.pop(folder.name, None)
        except UserError as error:
            self._refusals[folder.name] = str(error)
            _log.error("%s: refusing the model %s: %s", self._name, folder.name, error)

    def _load(self, folder: Path) -> tuple[ModelSwitch, Pipeline]:
        try:
            model = load_model(folder)
            used = ModelSwitch(0, folder.name, model.digest)
            if (pipeline := self._loaded.get(used)) is None:
                pipeline = Pipeline(self._name, self._settings, model)
                pipeline.start()
        except UserError:
            raise
        except Exception as error:  # whatever a folder holds, the version in use must go on
            raise UserError(f"model {folder} cannot be loaded ({error!r})") from error
        return used, self._loaded.setdefault(used, pipeline)


def without_old_switches(manifest: CheckpointManifest) -> CheckpointManifest:
    """Drops those that lie behind every snapshot: frequent training would leave thousands."""
    oldest = min((snapshot.offset for snapshot in manifest.snapshots), default=0)
    past = [switch for switch in manifest.entries(ModelSwitch) if switch.offset <= oldest]
    return manifest.without_entries(past).with_entry(past[-1].at(0)) if len(past) > 1 else manifest
