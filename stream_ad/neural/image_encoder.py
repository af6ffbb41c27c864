"""A pretrained vision transformer."""

from collections.abc import Sequence

import numpy as np
import torch

from stream_ad.errors import UserError
from stream_ad.neural.batching import Batcher
from stream_ad.neural.devices import Array, device_errors, finite, inference_mode, to_array
from stream_ad.neural.pretrained import apply_precision, device_for, load_json, load_network
from stream_ad.neural.settings import InferenceSettings, Precision

_LARGEST_TILE = 224
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


class ImageEncoder:
    """Tiles of `side` pixels square, each cut into `across` by `across` patches, to unit vectors.

    Vectors can be compared only while `fingerprint` is the same. Raises UserError if the model does not fit.
    """

    @device_errors()
    def __init__(self, name: str, inference: InferenceSettings, precision: Precision) -> None:
        self._device = device_for(inference, precision)
        self._network = load_network(name).to(self._device)
        config = self._network.config
        scaling = {**_IMAGENET, **(load_json(name, "preprocessor_config.json") or {})}
        self._mean, self._spread = (torch.tensor(scaling[key], device=self._device) for key in _IMAGENET)
        try:
            self.across: int = min(config.image_size, _LARGEST_TILE) // config.patch_size
            self.side: int = self.across * config.patch_size
            [probe] = self._run(
                [np.linspace(0, 255, self.side**2 * 3, dtype=np.uint8).reshape(self.side, -1, 3)]
            )
            if len(probe) != 1 + self.across**2:
                raise ValueError("it merges patches")
        except (AttributeError, TypeError, ValueError) as error:
            raise UserError(
                f"the encoder {name} is not a vision transformer such as DINOv2 or ViT"
            ) from error
        usage = f"{self.side} {self._mean.tolist()} {self._spread.tolist()}"
        self.fingerprint = apply_precision(self._network, usage, precision)
        self._batcher = Batcher(self._run, inference)

    def encode(self, tiles: Sequence[Array]) -> list[Array]:
        """For each uint8 tile, a row for the whole of it and then one for each patch, in reading order."""
        return self._batcher(tiles)

    @finite
    def _run(self, tiles: list[Array]) -> Array:
        pixels = torch.from_numpy(np.stack(tiles)).to(self._device)
        scaled = ((pixels / 255 - self._mean) / self._spread).permute(0, 3, 1, 2)
        # One tile keeps a CPU busy, and alone its result does not depend on the batch.
        groups = torch.split(scaled, 1 if self._device.type == "cpu" else len(scaled))
        with inference_mode(self._device):
            states = torch.cat([self._network(pixel_values=group).last_hidden_state for group in groups])
            kept = torch.cat([states[:, :1], states[:, 1:][:, -(self.across**2) :]], 1)  # not its registers
            return to_array(torch.nn.functional.normalize(kept.float(), dim=2))
