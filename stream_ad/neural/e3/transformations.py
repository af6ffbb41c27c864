"""The 111 transformations, each as a table of where its pixels come from."""

import math
from itertools import permutations, product

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

COUNT = 111


class Transformations:
    """For square pictures whose side is a multiple of 4. In order:

    - 72 regular affine: flipped or not, shifted by a quarter or not along each axis, then turned by
      right angles. The first is the identity.
    - 16 irregular affine: flipped or not, then turned by another multiple of 30 degrees, and zoomed
      so that no corner is empty.
    - 23 rearrangements of the four quarters.
    """

    def __init__(self, side: int, device: torch.device) -> None:
        steps = (torch.arange(side, dtype=torch.float64) * 2 + 1) / side - 1
        places = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))  # [x and y, rows, columns]
        grids = torch.stack([*_regular(places), *_irregular(places), *_rearranged(places)])
        self._grids = grids.permute(0, 2, 3, 1).float().contiguous().to(device)

    def __call__(self, pictures: Tensor, which: Tensor) -> Tensor:
        """Applies one transformation to each of [pictures, channels, rows, columns]."""
        return grid_sample(pictures, self._grids[which], padding_mode="border", align_corners=False)


def _regular(places: Tensor) -> list[Tensor]:
    side = places.shape[-1]
    shifts = (0, -side // 4, side // 4)
    return [
        start[:, _shifted(side, down)][:, :, _shifted(side, right)].rot90(turns, (1, 2))
        for start, right, down, turns in product((places, places.flip(2)), shifts, shifts, range(4))
    ]


def _shifted(side: int, by: int) -> Tensor:
    """The border is mirrored into the gap."""
    sources = torch.arange(side) - by
    return torch.minimum(torch.maximum(sources, -1 - sources), 2 * side - 1 - sources)


def _irregular(places: Tensor) -> list[Tensor]:
    x, y = places
    grids = []
    for mirror, degrees in product((1, -1), (30, 60, 120, 150, 210, 240, 300, 330)):
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        grids.append(torch.stack([mirror * (cos * x - sin * y), sin * x + cos * y]) / (abs(cos) + abs(sin)))
    return grids


def _rearranged(places: Tensor) -> list[Tensor]:
    quarters = [quarter for half in places.chunk(2, 1) for quarter in half.chunk(2, 2)]
    return [
        torch.cat([torch.cat(order[:2], 2), torch.cat(order[2:], 2)], 1) for order in permutations(quarters)
    ][1:]
