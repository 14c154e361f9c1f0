"""Attention by plain matrix products on AMD's processors, where SDPA's own kernels take twice as long."""

from typing import Any

import torch
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from simulagents.models.packing import cpu_has_bf16, cpu_is_amd, onednn_product

_FEWEST_QUERIES_IN_FP32 = 96  # below that, two calls for each head cost more than they save


def attention_forward(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Takes and returns what transformers' `sdpa_attention_forward` does."""
    causal = kwargs.get("is_causal")
    causal = query.shape[2] > 1 and (getattr(module, "is_causal", True) if causal is None else causal)
    plain = not causal and kwargs.get("position_bias") is None and query.shape[:2] == key.shape[:2]
    # All queries have the same mask, which is then a bias for each key.
    plain = plain and (mask is None or (mask.is_floating_point() and mask.numel() == key.shape[2]))
    if plain and len(query) == 1 and query.is_cpu and cpu_is_amd():
        bias = query.new_zeros(key.shape[2]) if mask is None else mask.flatten()
        scale = kwargs.get("scaling") or query.shape[3] ** -0.5
        if query.dtype == torch.bfloat16 and cpu_has_bf16():
            weights = torch.baddbmm(bias, query[0], key[0].mT, alpha=scale).softmax(-1)
            return (weights @ value[0]).transpose(0, 1)[None].contiguous(), None
        differentiated = query.requires_grad or key.requires_grad
        if query.dtype == torch.float32 and query.shape[2] >= _FEWEST_QUERIES_IN_FP32 and not differentiated:
            # On other strides, oneDNN falls back to a kernel that is a hundred times slower.
            heads = zip(*(part[0].contiguous() for part in (query * scale, key, value)), strict=True)
            outputs = [onednn_product(onednn_product(q, k, bias).softmax(-1), v.T) for q, k, v in heads]
            return torch.stack(outputs, dim=1)[None], None
    return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
