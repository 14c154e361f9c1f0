"""Reads chosen attention rows beside a model's own computation, with no eager attention and no hooks."""

import math
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Self

import torch
from torch import Tensor

Heads = Mapping[torch.nn.Module, Sequence[int]]  # attention modules, and which of their heads to read

# Not an argument of the forward call, because some models don't pass theirs on. Each thread has its own.
_active: ContextVar[AttentionTap | None] = ContextVar("attention_tap", default=None)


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

    def record(
        self, module: torch.nn.Module, query: Tensor, key: Tensor, mask: Tensor | None, scale: float
    ) -> Tensor | None:
        """One call of attention, on (beams, heads, positions, width). Returns the weights that it worked out."""
        if module not in self._heads:
            return None
        heads, length = self._heads[module], key.shape[2]
        query, key = query[:, :, -self._queries :], key if key.stride(0) else key[:1]  # beams may share their keys
        if len(heads) < query.shape[1]:
            group = query.shape[1] // key.shape[1]
            if mask is not None and mask.shape[1] > 1:
                mask = _of_heads(mask, heads)
            query, key = _of_heads(query, heads), _of_heads(key, [head // group for head in heads])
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
        weights = scores.softmax(-1)
        self._sums.append(self._combine(weights[..., self._columns]))
        return weights

    def _combine(self, heads: Tensor) -> Tensor:
        return heads.sum(1)

    def mean(self) -> Tensor:
        """(beams, queries, columns)"""
        if len(self._sums) != len(self._heads):
            raise RuntimeError("the model's attention did not go through transformers' AttentionInterface")
        total = torch.stack([part.to(self._sums[0].device) for part in self._sums]).sum(0)
        return total / sum(map(len, self._heads.values()))


class HeadTap(AttentionTap):
    """Keeps each head of the first beam apart."""

    def _combine(self, heads: Tensor) -> Tensor:
        return heads[0].cpu()

    def by_head(self) -> Tensor:
        """(layers, heads, queries, columns)"""
        return torch.stack(self._sums)


def _of_heads(tensor: Tensor, heads: Sequence[int]) -> Tensor:
    """Indexing by a list would copy that list to the GPU, which a CUDA graph can't hold."""
    return torch.stack([tensor[:, head] for head in heads], dim=1)


def active_tap() -> AttentionTap | None:
    return _active.get()
