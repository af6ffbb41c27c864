"""What all training loops share: private randomness, batches, a time limit and progress."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from stream_ad.errors import UserError
from stream_ad.neural.devices import Array

Progress = Callable[[float], None]  # is told the share of the work done, from 0 to 1; may raise to cancel

_TEXTS_AT_ONCE = 128
_GLOBAL_GENERATORS = threading.Lock()


class IsolatedRng:
    """Weight initialisation and dropout can only draw from torch's global generators.

    `active` swaps this object's state in for a moment, so that trainings on several threads disturb neither
    each other nor the program around them.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            torch.cuda.init()  # type: ignore[no-untyped-call]
            self._generators.append(torch.cuda.default_generators[device.index or 0])
        self._states = [
            torch.Generator(generator.device).manual_seed(seed % 2**63).get_state()
            for generator in self._generators
        ]

    @contextmanager
    def active(self) -> Iterator[None]:
        with _GLOBAL_GENERATORS:
            self._swap()
            try:
                yield
            finally:
                self._swap()

    def _swap(self) -> None:
        before = [generator.get_state() for generator in self._generators]
        for generator, state in zip(self._generators, self._states, strict=True):
            generator.set_state(state)
        self._states = before


class Schedule:
    """Paces a training run. The time limit counts from this object's creation."""

    def __init__(self, time_limit: float | None, progress: Progress | None) -> None:
        self._ends_at = time.monotonic() + (math.inf if time_limit is None else time_limit)
        self._progress = progress or (lambda share: None)
        self._prepared = 0.0

    def preparing(self, texts: Sequence[str], share: float) -> Iterator[Sequence[str]]:
        """Yield the texts a few at a time, as the first `share` of the work, for half of the time at most."""
        self._prepared = share
        halfway = self._seconds_left() / 2
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            self._progress(share * first / len(texts))
            yield texts[first : first + _TEXTS_AT_ONCE]
            if self._seconds_left() < halfway:
                break

    def steps(self, count: int) -> Iterator[float]:
        """Yield, before each step, how far along the run is: by steps or by time, whichever ends first.

        So a run that is short of time still passes through its whole schedule. It takes at least one step.
        """
        seconds = self._seconds_left()
        done, step = 0.0, 0
        while done < 1:
            self._progress(self._prepared + (1 - self._prepared) * done)
            yield done
            step += 1
            done = step / count
            if math.isfinite(seconds):
                done = max(done, 1 - self._seconds_left() / seconds if seconds > 0 else 1)
        self._progress(1.0)

    def _seconds_left(self) -> float:
        return self._ends_at - time.monotonic()


def shuffled_batches(lengths: Array, size: int, random: np.random.Generator) -> Iterator[Array]:
    """Indices of batches, epoch after epoch. A batch holds similar lengths, to save on padding."""
    while True:
        order = random.permutation(len(lengths))
        for pool in np.array_split(order, -(-len(order) // (size * 16))):
            batches = np.array_split(pool[np.argsort(lengths[pool], kind="stable")], -(-len(pool) // size))
            for index in random.permutation(len(batches)):
                yield batches[index]


def optimiser_step(optimiser: torch.optim.Optimizer, loss: torch.Tensor, clip: float) -> None:
    if not torch.isfinite(loss):
        raise UserError("training diverged: lower the learning_rate")
    optimiser.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    torch.nn.utils.clip_grad_norm_([p for group in optimiser.param_groups for p in group["params"]], clip)
    optimiser.step()
