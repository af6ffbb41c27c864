import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from stream_ad.errors import DeviceError
from stream_ad.neural.batching import Batcher
from stream_ad.neural.devices import choose_device, inference_mode
from stream_ad.neural.settings import InferenceSettings


class Doubler:
    """Stands for a network on a GPU with room for `fits` items."""

    def __init__(self, fits=10**6, **settings):
        self.fits = fits
        self.batches = []
        self.batcher = Batcher(self, InferenceSettings(**settings))

    def __call__(self, items):
        if len(items) > self.fits:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self.batches.append([int(item[0]) for item in items])
        time.sleep(0)  # a network lets other threads run
        return [item * 2 for item in items]

    def double(self, numbers, length=lambda number: 1):
        return [int(result[0]) for result in self.batcher([np.full(length(n), n) for n in numbers])]


def test_a_full_batch_closes_at_once_and_draws_from_all_callers():
    network = Doubler(batch_size=4, max_wait_ms=10_000)
    started = time.monotonic()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(network.double, [[1], [2, 3], [4]])) == [[2], [4, 6], [8]]
    assert time.monotonic() - started < 5
    assert [sorted(batch) for batch in network.batches] == [[1, 2, 3, 4]]


def test_a_batch_that_never_fills_closes_on_the_latency_limit():
    started = time.monotonic()
    assert Doubler(max_wait_ms=50).double([1]) == [2]
    assert 0.05 <= time.monotonic() - started < 5


def test_items_are_grouped_by_length_and_returned_in_order():
    network = Doubler(batch_size=4)
    numbers = [100, 1, 101, 2, 102, 3]
    assert network.double(numbers, length=lambda number: number) == [200, 2, 202, 4, 204, 6]
    assert network.batches == [[1, 2, 3], [100, 101, 102]]


def test_a_long_call_does_not_hold_up_a_short_one():
    busy = threading.Event()

    def slow(items):
        busy.set()
        time.sleep(0.002)
        return items

    batcher = Batcher(slow, InferenceSettings(batch_size=1))
    with ThreadPoolExecutor(1) as pool:
        long_call = pool.submit(batcher, [np.array([n]) for n in range(400)])
        busy.wait()
        batcher([np.array([-1])])
        assert not long_call.done()


def test_repeats_run_once_and_the_cache_forgets_the_least_recent():
    network = Doubler(cache_mb=1)

    def double(*numbers):
        return network.double(numbers, length=lambda number: 50_000)  # two results fit

    assert double(1, 1, 2) == [2, 2, 4]
    assert [double(1), double(3), double(1), double(2)] == [[2], [6], [2], [4]]
    assert network.batches == [[1, 2], [3], [2]]


def test_out_of_memory_halves_the_batch_and_loses_nothing():
    network = Doubler(fits=5, batch_size=16)
    assert network.double(range(40)) == list(range(0, 80, 2))
    assert [len(batch) for batch in network.batches] == [4] * 10


def test_the_batch_grows_again_once_memory_is_free():
    network = Doubler(fits=1, batch_size=2)
    network.double([-1, -2])
    network.fits = 2
    network.double(range(300))
    assert len(network.batches[-1]) == 2


def test_a_failure_reaches_every_caller_in_the_batch_and_the_next_call_works():
    network = Doubler(fits=0, batch_size=2, max_wait_ms=100)
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(network.double, [number]) for number in (1, 2)]
    assert all(isinstance(call.exception(), DeviceError) for call in calls)
    network.fits = 2
    assert network.double([1, 2]) == [2, 4]


def test_many_callers_each_get_their_own_results():
    network = Doubler(fits=6, batch_size=8, max_wait_ms=0.2, cache_mb=0.01)
    dice = np.random.default_rng(0)
    calls = [dice.integers(0, 200, dice.integers(0, 90)).tolist() for _ in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda call: network.double(call, lambda number: 1 + number % 30), calls))
    assert results == [[2 * number for number in call] for call in calls]


def test_auto_uses_half_precision_only_on_a_gpu():
    device = choose_device("auto")
    with inference_mode(device):
        product = torch.eye(2, device=device) @ torch.eye(2, device=device)
    assert product.dtype == (torch.float16 if torch.cuda.is_available() else torch.float32)
