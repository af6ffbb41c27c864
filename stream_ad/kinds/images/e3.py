"""`e3`: a network that is trained once, by `train` or on a partition's first pictures."""

import math
import time
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from stream_ad.errors import UserError
from stream_ad.inputs.image_decoding import DecodedImage
from stream_ad.kinds.base import Progress
from stream_ad.kinds.images.gallery import spread
from stream_ad.kinds.images.looks import Look
from stream_ad.kinds.images.reference import MOST_CALIBRATING, Example
from stream_ad.kinds.images.settings import E3
from stream_ad.neural.devices import choose_device
from stream_ad.neural.e3 import COUNT, SCORES, E3Model
from stream_ad.neural.settings import E3Settings
from stream_ad.stats.calibration import odds

Pixels = NDArray[np.uint8]

_CEILINGS = {"pl": 1, "mp": 1 - 1 / COUNT, "ne": math.log(COUNT)}
_HELD_OUT_EVERY = 5
_FEWEST_CALIBRATING = 64  # whatever the time limit
_TRAINING_SHARE = 0.7  # of the time and of the progress


class Learner:
    """The stateless side: it shrinks pictures, and trains, loads and runs a network."""

    def __init__(self, settings: E3, with_features: bool) -> None:
        choose_device(settings.inference.device)
        self.settings, self._with_features = settings, with_features
        self._training = E3Settings(**settings.model_dump(include=set(E3Settings.model_fields)))
        self.fingerprint = {"side": settings.side, "score": settings.score}
        self.recipe = {"warm_up": settings.warm_up, "training": self._training}
        self.pixels_at_once = 0  # no network runs before the scorer

    def shape(self, width: int, height: int) -> tuple[int, int]:
        return self.settings.side, self.settings.side

    def see(self, pictures: Sequence[DecodedImage]) -> list[Pixels]:
        return [picture.pixels for picture in pictures]

    def load(self, files: Mapping[str, bytes]) -> E3Model:
        network = E3Model.from_files(files, self.settings.inference)
        if (side := network.settings.side) != self.settings.side:
            raise UserError(f"the e3 network was trained with side: {side}; set that, or train again")
        return network

    def train(
        self, pictures: Sequence[tuple[int, Pixels]], time_limit: float | None, progress: Progress
    ) -> tuple[dict[str, bytes], list[Example]]:
        """The network's files, and how it sees the pictures. Those that calibrate are kept from it."""
        held = set(spread(range(len(pictures)), min(len(pictures) // _HELD_OUT_EVERY, MOST_CALIBRATING)))
        learned = np.stack([pixels for at, (_, pixels) in enumerate(pictures) if at not in held])
        ends_at = time.monotonic() + (math.inf if time_limit is None else time_limit)
        files = E3Model.train(
            learned,
            self._training,
            time_limit=time_limit and time_limit * _TRAINING_SHARE,
            progress=lambda share: progress(share * _TRAINING_SHARE),
        ).to_files()
        network, examples, calibrating = self.load(files), [], 0  # exactly as a restore will have it
        for at, (slot, pixels) in enumerate(pictures):
            progress(_TRAINING_SHARE + (1 - _TRAINING_SHARE) * at / len(pictures))
            scored = at in held and (calibrating < _FEWEST_CALIBRATING or time.monotonic() < ends_at)
            examples.append(Example(slot, self.looks(network, [pixels], scored)[0], scored))
            calibrating += scored
        return files, examples

    def looks(self, network: E3Model, pictures: Sequence[Pixels], scored: bool = True) -> list[Look]:
        vectors = (
            network.features(pictures) if self._with_features else np.zeros((len(pictures), 0), np.float32)
        )
        if not scored or (name := self.settings.score) == "none":
            return list(map(Look, vectors))
        scores = odds(network.scores(pictures)[:, SCORES.index(name)], _CEILINGS[name])
        return [Look(vector, score=score) for vector, score in zip(vectors, scores.tolist(), strict=True)]
