"""Runs the layers of Canary's FastConformer on the newest frames alone, which transformers' own forward can't."""

import copy
from collections.abc import Sequence
from itertools import batched
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import conv2d, glu, pad, scaled_dot_product_attention
from torch.nn.utils import fuse_conv_bn_eval

from simulagents.models.freezing import LayerCache
from simulagents.models.replay import bucket

CACHES_PER_LAYER = 2  # the attention's keys and values; the input of the convolution over time


class _Pointwise(nn.Module):
    """A convolution of width 1 as a linear layer, whose weights can be packed."""

    def __init__(self, convolution: Any) -> None:
        super().__init__()
        linear = nn.Linear(convolution.in_channels, convolution.out_channels, device="meta")
        linear.weight, linear.bias = nn.Parameter(convolution.weight[..., 0], requires_grad=False), convolution.bias
        self.linear = linear

    def forward(self, channels_first: Tensor) -> Tensor:
        return self.linear(channels_first.mT.contiguous()).mT


def with_linear_layers(layer: Any) -> nn.Module:
    layer.conv.pointwise_conv1 = _Pointwise(layer.conv.pointwise_conv1)
    layer.conv.pointwise_conv2 = _Pointwise(layer.conv.pointwise_conv2)
    return layer


class Conformer:
    """For an encoder whose layers have been through `with_linear_layers`."""

    def __init__(self, encoder: Any) -> None:
        self._encoder = encoder
        self._depthwise = []
        for module in (layer.conv for layer in encoder.layers):
            fused = fuse_conv_bn_eval(*(copy.deepcopy(part).float() for part in (module.depthwise_conv, module.norm)))
            self._depthwise.append([part.detach().to(encoder.dtype) for part in (fused.weight[:, :, None], fused.bias)])
        self._distances: list[Tensor] = []

    def encode(self, features: Tensor, caches: Sequence[LayerCache]) -> Tensor:
        """The states of the frames that `caches` do not hold yet. `features` are (1, mel frames, bins), unpadded."""
        encoder = self._encoder
        caches = caches or [LayerCache() for _ in range(CACHES_PER_LAYER * len(encoder.layers))]
        frozen = len(caches[0])
        skipped = max(frozen - 1, 0)  # a frame also hears the mel frames of the one before it
        hidden = encoder.subsampling(features[:, skipped * encoder.config.subsampling_factor :])
        hidden = hidden[:, frozen - skipped :] * encoder.input_scale
        parts = encoder.layers, self._distance_keys(frozen + hidden.shape[1]), self._depthwise
        for layer, distances, depthwise, own in zip(
            *parts, batched(caches, CACHES_PER_LAYER, strict=True), strict=True
        ):
            hidden = hidden.add(layer.feed_forward1(layer.norm_feed_forward1(hidden)), alpha=0.5)
            hidden += _attend(layer.self_attn, layer.norm_self_att(hidden), distances, own[0])
            hidden += _convolve(layer.conv, layer.norm_conv(hidden), depthwise, own[1])
            hidden = layer.norm_out(hidden.add_(layer.feed_forward2(layer.norm_feed_forward2(hidden)), alpha=0.5))
        return hidden

    def _distance_keys(self, frames: int) -> list[Tensor]:
        """For each layer (heads, distances, width), from the furthest back to as far ahead. No audio changes them."""
        found, encoder = self._distances, self._encoder
        if not found or found[0].shape[1] < 2 * frames - 1:
            like = encoder.subsampling.layers[0].weight.new_empty(1, bucket(frames))
            embedded = encoder.encode_positions(like)[0]
            modules = [layer.self_attn for layer in encoder.layers]
            keys = (module.relative_k_proj(embedded).unflatten(1, (-1, module.head_dim)) for module in modules)
            found = self._distances = [part.transpose(0, 1).contiguous() for part in keys]
        return found


def _attend(module: Any, hidden: Tensor, distances: Tensor, cache: LayerCache) -> Tensor:
    query, *new = (
        part(hidden).unflatten(2, (-1, module.head_dim)).transpose(1, 2)
        for part in (module.q_proj, module.k_proj, module.v_proj)
    )
    keys, values = cache.extend(*new)
    queries, frames, zero = query.shape[2], keys.shape[2], distances.shape[1] // 2
    needed = distances[:, zero - frames + 1 : zero + queries]
    by_distance = ((query[0] + module.bias_v[:, None]) * module.scaling) @ needed.mT
    # Each later query finds the distance to the first key one column earlier.
    heads, _, columns = by_distance.shape
    bias = by_distance.as_strided((heads, queries, frames), (queries * columns, columns - 1, 1), queries - 1)
    output = scaled_dot_product_attention(
        query + module.bias_u[:, None], keys, values, bias[None], scale=module.scaling
    )
    return module.o_proj(output.transpose(1, 2).flatten(2))


def _convolve(module: Any, hidden: Tensor, depthwise: Sequence[Tensor], cache: LayerCache) -> Tensor:
    (gated,) = cache.extend(glu(module.pointwise_conv1.linear(hidden))[:, None])
    reach = module.padding
    padded = pad(
        gated[:, :, -hidden.shape[1] - reach :], (0, 0, max(hidden.shape[1] + reach - gated.shape[2], 0), reach)
    )
    weight, bias = depthwise
    mixed = conv2d(padded.permute(0, 3, 1, 2), weight, bias, groups=hidden.shape[2])  # channels last, the fast layout
    return module.pointwise_conv2.linear(module.activation(mixed[:, :, 0].mT))
