"""The ways of running a network that benchmarks.gpu compares."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from stream_ad.neural import date, e3


@dataclass(frozen=True)
class Variant:
    """The defaults are what a worker does."""

    precision: torch.dtype = torch.float16
    overlapped: bool = True  # partitions read and tokenise while another's batch is on the device
    step: int = 256  # messages at a time
    batch: int = 64
    channels_last: bool = True
    compiled: bool = False
    graphed: bool = False


VARIANTS = {
    "one at a time": Variant(torch.float32, overlapped=False, step=1, batch=1, channels_last=False),
    "plain fp32": Variant(torch.float32, overlapped=False, step=64, channels_last=False),
    "default": Variant(),
    "fp32": Variant(torch.float32),
    "bf16": Variant(torch.bfloat16),
    "channels-first": Variant(channels_last=False),
    "batches of 256": Variant(batch=256),
    "torch.compile": Variant(compiled=True),
    "CUDA graphs": Variant(graphed=True),  # last, since a failed capture can spoil the device's context
}


@contextmanager
def applied(variant: Variant, model: Any, device: torch.device) -> Iterator[None]:
    """`model` is a freshly loaded DateModel or E3Model."""

    @contextmanager
    def inference_mode(device: torch.device) -> Iterator[None]:
        halved = variant.precision != torch.float32 and device.type == "cuda"
        with (
            torch.inference_mode(),
            torch.autocast(device.type, variant.precision, halved, not variant.graphed),
        ):
            yield

    network: nn.Module = model._network
    if isinstance(model, e3.E3Model) and not variant.channels_last:
        network.to(memory_format=torch.contiguous_format)
        model._transformed = lambda pixels, which: model._transform(
            pixels.permute(0, 3, 1, 2) / 127.5 - 1, which
        ).contiguous()
    if variant.compiled:
        network.compile(dynamic=True)
    if variant.graphed:
        network.forward = _graphed(network.forward, getattr(model.settings, "window", None), device)
    with ExitStack() as patches:
        for module in (date, e3):
            patches.enter_context(patch.object(module, "inference_mode", inference_mode))
        yield


def _graphed(forward: Callable[..., Any], window: int | None, device: torch.device) -> Callable[..., Any]:
    """A graph has fixed shapes, so rows are padded to a power of two, and tokens to a multiple of 32."""
    graphs: dict[tuple[int, ...], tuple[list[Tensor], Callable[[], Any]]] = {}

    def replayed(*inputs: Tensor) -> Any:
        rows, length, *rest = inputs[0].shape
        unit = 1 if window else e3.COUNT
        tokens = min(-(-length // 32) * 32, window + 1) if window else length
        shape = (unit << (-(-rows // unit) - 1).bit_length(), tokens, *rest)
        if shape not in graphs:
            layout = torch.contiguous_format if window else torch.channels_last
            fixed = [given.new_zeros(shape).contiguous(memory_format=layout) for given in inputs]
            graphs[shape] = fixed, _captured(lambda: forward(*fixed), device)
        fixed, replay = graphs[shape]
        for place, given in zip(fixed, inputs, strict=True):
            place.zero_()[:rows, :length] = given
        outputs = replay()
        if not window:
            return outputs[:rows].clone()
        return outputs[0][:rows].clone(), outputs[1][:rows, : length - 1].clone()

    return replayed


def _captured(run: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    if device.type != "cuda":  # a smoke run checks the padding
        return run
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        outputs = run()
    return lambda: graph.replay() or outputs
