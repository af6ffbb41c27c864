"""`e3`: a network that is trained once, by `train` or on a partition's first images."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ad.errors import UserError
from stream_ad.inputs.image_decoding import DecodedImage
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.images.baseline import MAX_CALIBRATING, TrainingImage
from stream_ad.kinds.images.memory_bank import ImageEnsemble, ImageFeatures, evenly_spaced
from stream_ad.kinds.images.scorer import BUFFER_LIMITS, SECTION_NAMES, ImageScorer, too_few_images
from stream_ad.kinds.images.settings import MIN_E3_IMAGES, E3DetectorSettings, ImagePipelineSettings
from stream_ad.kinds.training import NetworkTrainer, TrainableMethod, TrainingEvent, TrainingStage
from stream_ad.neural.devices import choose_device
from stream_ad.neural.e3 import COUNT, SCORES, E3Model
from stream_ad.neural.settings import E3Settings
from stream_ad.state.stateful import Fingerprint, Stateful
from stream_ad.stats.calibration import odds

Pixels = NDArray[np.uint8]

_CEILINGS = {"pl": 1, "mp": 1 - 1 / COUNT, "ne": math.log(COUNT)}
_HELD_OUT_EVERY = 5
_MIN_CALIBRATING = 64  # whatever the time limit
_FEATURES_SHARE = 0.73  # of the calibration's time and progress


class E3Method(TrainableMethod[Pixels, E3Model]):
    """Resizes images, and trains, loads and runs the network."""

    name = "e3"
    min_events = MIN_E3_IMAGES
    training_share = 0.63
    buffer_limits, section_names = BUFFER_LIMITS, SECTION_NAMES
    too_few = too_few_images(MIN_E3_IMAGES)
    pixels_at_once = 0  # no network runs before the scorer

    def __init__(self, settings: E3DetectorSettings, with_vectors: bool) -> None:
        choose_device(settings.inference.device)
        self._settings, self._with_vectors, self.warm_up = settings, with_vectors, settings.warm_up
        self.training_settings = E3Settings(**settings.model_dump(include=set(E3Settings.model_fields)))
        self.fingerprint = {"side": settings.side, "score": settings.score}
        self.trained_notice = f"the network is trained on the first {self.warm_up:,} pictures"

    def shape(self, width: int, height: int) -> tuple[int, int]:
        return self._settings.side, self._settings.side

    def encode(self, images: Sequence[DecodedImage]) -> list[Pixels]:
        return [image.pixels for image in images]

    def held_out(self, events: int) -> set[int]:
        return set(evenly_spaced(range(events), min(events // _HELD_OUT_EVERY, MAX_CALIBRATING)))

    def train(self, items: list[Pixels], stage: TrainingStage) -> dict[str, bytes]:
        return E3Model.train(
            np.stack(items), self.training_settings, time_limit=stage.time_limit, progress=stage.progress
        ).to_files()

    def load(self, files: Mapping[str, bytes]) -> E3Model:
        network = E3Model.from_files(files, self._settings.inference)
        if (side := network.settings.side) != self._settings.side:
            raise UserError(f"the e3 network was trained with side: {side}; set that, or train again")
        return network

    def features(self, network: E3Model, images: Sequence[Pixels], scored: bool) -> list[ImageFeatures]:
        vectors = network.features(images) if self._with_vectors else np.zeros((len(images), 0), np.float32)
        if not scored or (name := self._settings.score) == "none":
            return list(map(ImageFeatures, vectors))
        scores = odds(network.scores(images)[:, SCORES.index(name)], _CEILINGS[name]).tolist()
        return [ImageFeatures(vector, score=score) for vector, score in zip(vectors, scores, strict=True)]


class E3Scorer(ImageScorer):
    def __init__(
        self,
        settings: ImagePipelineSettings,
        ensemble: ImageEnsemble,
        fingerprint: Fingerprint,
        method: E3Method,
        network: E3Model | None,
        learning: bool,
        training: bool,
    ) -> None:
        self._method, key = method, settings.key_fingerprint
        self._trainer = NetworkTrainer(method, network, training=training, fingerprint=fingerprint, key=key)
        super().__init__(settings, ensemble, self._trainer.buffer, learning)
        if network is None and not training:
            self.warm_up_events = method.warm_up

    def sections(self) -> dict[str, Stateful]:
        return super().sections() | self._trainer.sections()

    def _features(self, encoded: list[Any], slots: Ints, diagnostics: Diagnostics) -> list[ImageFeatures]:
        early = self._trainer.collect(encoded, slots, self._calibrate, diagnostics)
        network = self._trainer.network
        return [] if network is None else self._method.features(network, encoded[early:], scored=True)

    def _calibrate(
        self, network: E3Model, events: list[TrainingEvent[Pixels]], held_out: set[int], stage: TrainingStage
    ) -> None:
        """Every image goes to the memory bank. Only those that calibrate need the network's slow score."""
        extracting, fitting = stage.split(_FEATURES_SHARE)
        images, calibrating = [], 0
        for at, (slot, pixels) in enumerate(events):
            extracting.progress(at / len(events))
            calibrates = at in held_out and (calibrating < _MIN_CALIBRATING or not extracting.is_overdue())
            [features] = self._method.features(network, [pixels], scored=calibrates)
            images.append(TrainingImage(slot, features, calibrates))
            calibrating += calibrates
        self._fit(images, fitting)

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        super().restored(reset, diagnostics)
        self._trainer.restored()

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        return self._trainer.train(self._calibrate, diagnostics, time_limit)

    def describe(self) -> list[str]:
        if self._trainer.network is None:
            return [f"e3 trains on the first {self._method.warm_up:,} pictures: see `warm_up`"]
        return super().describe()
