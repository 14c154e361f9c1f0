"""The attention function that all networks are loaded with. It feeds the tap, and lets beams and streams share work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from simulagents.models.hardware import cpu_has_bf16, cpu_is_amd
from simulagents.models.packing import onednn_product
from simulagents.models.tap import AttentionTap, active_tap

IMPLEMENTATION = "simulagents_tap"
_FEWEST_QUERIES_IN_FP32 = 96  # below that, two calls for each head cost more than they save

Attended = tuple[Tensor, Tensor, Tensor | None]  # keys, values and mask
Streams = Sequence[tuple[AttentionTap | None, Callable[[Any, Tensor, Tensor], Attended]]]

_streams: ContextVar[Streams] = ContextVar("streams", default=())


def _attend(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """SDPA, except on AMD's processors, where plain matrix products take half the time."""
    causal = kwargs.get("is_causal")
    causal = query.shape[2] > 1 and (getattr(module, "is_causal", True) if causal is None else causal)
    plain = not causal and kwargs.get("position_bias") is None and query.shape[:2] == key.shape[:2]
    # All queries have the same mask, which is then a bias for each key.
    plain = plain and (mask is None or (mask.is_floating_point() and mask.numel() == key.shape[2]))
    if plain and len(query) == 1 and query.is_cpu and cpu_is_amd():
        bias = query.new_zeros(key.shape[2]) if mask is None else mask.flatten()
        scale = kwargs["scaling"]
        differentiated = query.requires_grad or key.requires_grad
        if query.dtype == torch.bfloat16 and cpu_has_bf16():
            scores = torch.baddbmm(bias, query[0], key[0].mT, alpha=scale)
            # In place: after two blocks of this size, malloc gives the memory back, and each call pays for new pages.
            weights = torch.softmax(scores, -1, out=None if differentiated else scores)
            return (weights @ value[0]).transpose(0, 1)[None].contiguous(), None
        if query.dtype == torch.float32 and query.shape[2] >= _FEWEST_QUERIES_IN_FP32 and not differentiated:
            # On other strides, oneDNN falls back to a kernel that is a hundred times slower.
            heads = zip(*(part[0].contiguous() for part in (query * scale, key, value)), strict=True)
            outputs = [onednn_product(onednn_product(q, k, bias).softmax(-1), v.T) for q, k, v in heads]
            return torch.stack(outputs, dim=1)[None], None
    return sdpa_attention_forward(module, query, key, value, mask, **kwargs)


@contextmanager
def separate_streams(streams: Streams) -> Iterator[None]:
    """Within `with`, each row of the batch has its own tap, keys and values. A single stream takes all rows."""
    restore = _streams.set(streams)
    try:
        yield
    finally:
        _streams.reset(restore)


def _tap_and_attend(
    tap: AttentionTap | None, module: torch.nn.Module, query: Tensor, attended: Attended, settings: dict[str, Any]
) -> Tensor:
    key, value, mask = attended
    weights = tap.record(module, query, key, mask, settings["scaling"]) if tap else None
    if len(query) > 1 and not key.stride(0) and query.shape[2] == 1:
        # Beams that see the same keys become the queries of one, so that the keys are read once.
        output, _ = _attend(module, query.transpose(0, 2), key[:1], value[:1], mask, **settings | {"is_causal": False})
        return output.transpose(0, 1)
    if weights is None or weights.shape[:3] != query.shape[:3]:
        return _attend(module, query, key, value, mask, **settings)[0]
    grouped = weights.to(value).view(*value.shape[:2], -1, value.shape[2])  # the tap has done half of the work
    return (grouped @ value).view(*query.shape[:3], -1).transpose(1, 2).contiguous()


def _tapped_attention(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **settings: Any
) -> tuple[Tensor, None]:
    settings["scaling"] = settings.get("scaling") or query.shape[3] ** -0.5
    if not (streams := _streams.get()):
        return _tap_and_attend(active_tap(), module, query, (key, value, attention_mask), settings), None
    if len(streams) == 1:
        ((tap, attended),) = streams
        return _tap_and_attend(tap, module, query, attended(module, key, value), settings), None
    rows = zip(streams, query.split(1), key.split(1), value.split(1), strict=True)
    outputs = [
        _tap_and_attend(tap, module, own, attended(module, *new), settings) for (tap, attended), own, *new in rows
    ]
    return torch.cat(outputs), None


AttentionInterface.register(IMPLEMENTATION, _tapped_attention)
# Without its own mask function, an implementation silently gets no causal mask on a filled cache.
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
