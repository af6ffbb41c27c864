"""A network's linear layers in 8-bit integers, for a CPU.

Each token has a scale of its own. So its result does not depend on the batch, and the few tokens to which
a transformer gives huge values do not blur the others.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stream_ad.errors import UserError
from stream_ad.kernels import Singles, kernel

_LARGEST_WEIGHT = 63  # AVX2 adds two products in 16 bits, where larger ones would saturate
_ZERO = 128


class _Int8Linear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._scales = weight.abs().amax(1).clamp_min(1e-12) / _LARGEST_WEIGHT
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._bias = torch.zeros(len(weight)) if bias is None else bias.data
        whole = (weight / self._scales[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(whole, None)
        self.weight = torch.empty(0)  # some models ask for its type

    def forward(self, states: Tensor) -> Tensor:
        whole, scales = map(torch.from_numpy, _quantize_rows(states.flatten(0, -2).contiguous().numpy()))
        weights = self._packed, self._scales, self._zeros
        sums = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, _ZERO, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, sums, scales[:, None], out=sums).view(*states.shape[:-1], -1)


def quantize(network: nn.Module) -> None:
    """Raises UserError where torch has no such kernels."""
    try:
        _Int8Linear(torch.ones(16, 16), None)(torch.ones(1, 16))
    except (AttributeError, RuntimeError) as error:
        raise UserError(
            "`precision: int8` needs an x86 CPU, and a torch that is built with oneDNN"
        ) from error
    for module in list(network.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Linear:
                setattr(module, name, _Int8Linear(child.weight, child.bias))


@kernel
def _quantize_rows(rows: Singles) -> tuple[NDArray[np.uint8], Singles]:
    whole, scales = np.empty(rows.shape, np.uint8), np.empty(len(rows), np.float32)
    bits = rows.view(np.int32)  # magnitudes order as their bits do, and a maximum of integers is vectorised
    for row in range(len(rows)):
        largest = np.int32(1 << 24)
        for column in range(rows.shape[1]):
            largest = max(largest, np.int32(bits[row, column] & 0x7FFFFFFF))
        scales[row] = np.int32(largest).view(np.float32) / np.float32(127)
        factor = np.float32(1) / scales[row]
        for column in range(rows.shape[1]):
            whole[row, column] = np.int32(rows[row, column] * factor + np.float32(_ZERO + 0.5))
    return whole, scales
