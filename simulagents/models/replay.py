"""Runs functions on tensors of a few fixed shapes, so that a GPU can replay them as CUDA graphs.

Without graphs, a GPU spends a pass over a few tokens waiting for Python to launch the next kernel.
"""

import copy
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from simulagents.models.lanes import ask

_LARGEST_STEP = 512
_FEWEST_POSITIONS = 64
_MOST_GRAPHS = 400  # each takes some megabytes, and a sweep over heads needs new ones for each setting


def bucket(size: int, least: int = 1) -> int:
    """The size to pad to: a power of two, or a multiple of 512."""
    return min(1 << (max(size, least) - 1).bit_length(), -(-size // _LARGEST_STEP) * _LARGEST_STEP)


class Replayer:
    """For one network. Hold `lock` from `padded` until the results are read, since the next call overwrites them."""

    def __init__(self, device: torch.device) -> None:
        self.lock, self._device = threading.Lock(), device
        self._buffers: dict[Hashable, Tensor] = {}
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any]] = {}

    def padded(self, name: str, parts: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        """The parts one after another, with zeros up to `shape`. A name and a shape always get the same memory."""
        key = (name, *shape)
        if key not in self._buffers:
            self._buffers[key] = torch.empty(*shape, dtype=parts[0].dtype, device=self._device)
        buffer, row = self._buffers[key].zero_(), 0
        for part in parts:
            buffer[row : row + len(part), *map(slice, part.shape[1:])].copy_(part)
            row += len(part)
        return buffer

    def run(self, function: Callable[..., Any], *buffers: Tensor) -> Any:
        """`function(*buffers)`, which may depend on nothing else that changes, and must not wait for the GPU."""
        if self._device.type != "cuda":
            return function(*buffers)
        key = (function, *map(id, buffers))
        with torch.cuda.device(self._device):
            if key not in self._graphs:
                self._graphs[key] = self._capture(function, buffers)
            graph, results = self._graphs[key]
            graph.replay()
        return results

    def _capture(self, function: Callable[..., Any], buffers: Sequence[Tensor]) -> tuple[torch.cuda.CUDAGraph, Any]:
        torch.cuda.synchronize()
        if len(self._graphs) in (0, _MOST_GRAPHS):
            self._graphs.clear()
            self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        graph = torch.cuda.CUDAGraph()
        # Not `torch.cuda.graph`, which empties the allocator's cache each time.
        with torch.cuda.stream(self._stream):
            function(*buffers)  # libraries choose their kernels at the first call, which can't be captured
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                results = function(*buffers)
            finally:
                graph.capture_end()
        torch.cuda.synchronize()
        return graph, results


class ReplayedEncoder:
    """`encode(inputs, marks)` on (rows, positions, width) and (rows, positions), where a mark of 0 is padding.

    Streams in lanes share a call. The result keeps its padding.
    """

    def __init__(self, replayer: Replayer, encode: Callable[[Tensor, Tensor], Tensor]) -> None:
        self._replayer, self._encode = replayer, encode

    def __call__(self, inputs: Tensor, marks: Tensor) -> Tensor:
        return ask([(inputs, marks)], self._encode_together)[0]

    @torch.inference_mode()
    def _encode_together(self, asked: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        inputs, marks = zip(*asked, strict=True)
        rows = list(map(len, inputs))
        shape = bucket(sum(rows)), bucket(max(part.shape[1] for part in inputs), _FEWEST_POSITIONS)
        with (replayer := self._replayer).lock:
            padded = replayer.padded("audio", inputs, (*shape, inputs[0].shape[2]))
            encoded = replayer.run(self._encode, padded, replayer.padded("marks", marks, shape))
            return [part.clone() for part in encoded[: sum(rows)].split(rows)]


class _Call(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def with_one_layer(network: nn.Module, path: str, layer: Callable[..., Any]) -> Any:
    """A view of `network` in which the list of layers at `path` holds only `layer`."""
    name, _, rest = path.partition(".")
    twin = copy.copy(network)
    inner = with_one_layer(getattr(network, name), rest, layer) if rest else nn.ModuleList([_Call(layer)])
    twin._modules = network._modules | {name: inner}
    return twin
