"""Reads chosen attention rows while SDPA does the real work, with no eager attention and no hooks."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from simulagents.models.attention import attention_forward

IMPLEMENTATION = "simulagents_tap"

Heads = Mapping[torch.nn.Module, Sequence[int]]  # attention modules, and which of their heads to read
Attended = tuple[Tensor, Tensor, Tensor | None]  # keys, values and mask
Streams = Sequence[tuple["AttentionTap", Callable[[Any, Tensor, Tensor], Attended]]]

# Not an argument of the forward call, because some models don't pass theirs on. Each thread has its own.
_active: ContextVar["AttentionTap | None"] = ContextVar("attention_tap", default=None)
_streams: ContextVar[Streams] = ContextVar("streams", default=())


class AttentionTap:
    """Within `with`, averages the attention of the last `queries` queries over `heads`, and keeps `columns`."""

    def __init__(self, heads: Heads, queries: int, columns: slice, causal: bool) -> None:
        self._heads, self._queries, self._columns, self._causal = heads, queries, columns, causal
        self._sums: list[Tensor] = []

    def __enter__(self) -> Self:
        self._restore = _active.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.reset(self._restore)

    def record(self, module: torch.nn.Module, query: Tensor, key: Tensor, mask: Tensor | None, scale: float) -> None:
        if module not in self._heads:
            return
        heads, length = self._heads[module], key.shape[2]
        query, key = query[:, :, -self._queries :], key if key.stride(0) else key[:1]  # beams may share their keys
        if len(heads) < query.shape[1]:
            group = query.shape[1] // key.shape[1]
            if mask is not None and mask.shape[1] > 1:
                mask = mask[:, heads]
            query, key = query[:, heads], key[:, [head // group for head in heads]]
        # Heads that share their keys are multiplied as one, so the keys need no copies.
        grouped = (query.float() * scale).reshape(len(query), key.shape[1], -1, query.shape[3])
        scores = (grouped @ key.float().mT).view(*query.shape[:3], length)
        if mask is not None:
            mask = mask[:, :, -self._queries :]
        elif self._causal and self._queries > 1:  # SDPA applies this one without being given it
            mask = scores.new_ones(self._queries, length, dtype=torch.bool).tril(length - self._queries)
        if mask is not None:
            scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        # The softmax is over all keys. Taking the audio's first would give each head the same weight.
        self._sums.append(scores.softmax(-1)[..., self._columns].sum(1))

    def rows(self) -> Tensor:
        """(beams, queries, columns), on the CPU."""
        if len(self._sums) != len(self._heads):
            raise RuntimeError("the model's attention did not go through transformers' AttentionInterface")
        total = torch.stack([part.to(self._sums[0].device) for part in self._sums]).sum(0)
        return total.cpu() / sum(map(len, self._heads.values()))


def record(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    mask: Tensor | None = None,
    scale: float | None = None,
) -> None:
    """Show the active tap, if any, one call of attention. The tensors are (beams, heads, positions, width)."""
    if (tap := _active.get()) is not None:
        tap.record(module, query, key, mask, scale or query.shape[3] ** -0.5)


@contextmanager
def separate_streams(streams: Streams) -> Iterator[None]:
    """Within `with`, each row of the batch is another stream, with its own tap and its own keys and values."""
    restore = _streams.set(streams)
    try:
        yield
    finally:
        _streams.reset(restore)


def _tapped_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    if streams := _streams.get():
        outputs = []
        for (tap, attended), own, *new in zip(streams, query.split(1), key.split(1), value.split(1), strict=True):
            keys, values, mask = attended(module, *new)
            tap.record(module, own, keys, mask, scaling or query.shape[3] ** -0.5)
            outputs.append(attention_forward(module, own, keys, values, mask, scaling=scaling, **kwargs)[0])
        return torch.cat(outputs), None
    record(module, query, key, attention_mask, scaling)
    if len(query) == 1 or key.stride(0) or query.shape[2] > 1:
        return attention_forward(module, query, key, value, attention_mask, scaling=scaling, **kwargs)
    # Beams that see the same keys become the queries of one, so that the keys are read once.
    kwargs |= {"scaling": scaling, "is_causal": False}
    output, _ = attention_forward(module, query.transpose(0, 2), key[:1], value[:1], attention_mask, **kwargs)
    return output.transpose(0, 1), None


AttentionInterface.register(IMPLEMENTATION, _tapped_attention)
# Without its own mask function, an implementation silently gets no causal mask on a filled cache.
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
