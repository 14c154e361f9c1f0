"""Reads chosen attention rows while SDPA does the real work, with no eager attention and no hooks."""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

IMPLEMENTATION = "simulagents_tap"


class AttentionTap:
    """Pass one to a forward call as `attention_tap=`. It lives for that call, so models stay shareable."""

    def __init__(self, heads: Mapping[torch.nn.Module, torch.Tensor]) -> None:
        self._heads = heads
        self._weights: list[torch.Tensor] = []

    def record(
        self,
        module: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        bias: torch.Tensor | None,
        scaling: float,
    ) -> None:
        if (heads := self._heads.get(module)) is None:
            return
        scores = query[:, heads].float() @ key[:, heads].float().mT * scaling
        self._weights.append((scores if bias is None else scores + bias).softmax(-1))

    def rows(self) -> torch.Tensor:
        """The mean over the chosen heads: (beams, queries, keys)."""
        return torch.cat(self._weights, dim=1).mean(1)


def _tapped_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    scaling: float,
    attention_tap: AttentionTap | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    if attention_tap is not None:
        attention_tap.record(module, query, key, attention_mask, scaling)
    return sdpa_attention_forward(module, query, key, value, attention_mask, scaling=scaling, **kwargs)


AttentionInterface.register(IMPLEMENTATION, _tapped_attention)
# Without its own mask function, an implementation silently gets no causal mask on a filled cache.
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
