"""Makes the layers of Canary's FastConformer cheaper, with the same results."""

from typing import Any

from torch import Tensor, nn

from simulagents.models.packing import packed

_FRAMES = 500  # 40 s, the longest that it was trained on


class _Pointwise(nn.Module):
    """A convolution of width 1 as a linear layer, whose weights can be packed."""

    def __init__(self, convolution: Any) -> None:
        super().__init__()
        linear = nn.Linear(convolution.in_channels, convolution.out_channels, device="meta")
        linear.weight, linear.bias = nn.Parameter(convolution.weight[..., 0], requires_grad=False), convolution.bias
        self.linear = packed(linear)

    def forward(self, channels_first: Tensor) -> Tensor:
        return self.linear(channels_first.mT.contiguous()).mT


class _DistanceKeys(nn.Module):
    """The keys of the distances between frames depend on no audio, so they are worked out once."""

    def __init__(self, projection: nn.Module, distances: Tensor) -> None:
        super().__init__()
        self.projection, self._keys = projection, projection(distances)

    def forward(self, distances: Tensor) -> Tensor:
        """Distance 0 is in the middle, for any number of frames."""
        rows, count, _ = distances.shape
        if (spare := (self._keys.shape[1] - count) // 2) < 0:
            return self.projection(distances)
        return self._keys[:, spare : spare + count].expand(rows, -1, -1)


def streamline(encoder: Any) -> None:
    distances = encoder.encode_positions(encoder.subsampling.layers[0].weight.new_empty(1, _FRAMES))
    for layer in encoder.layers:
        layer.self_attn.relative_k_proj = _DistanceKeys(layer.self_attn.relative_k_proj, distances)
        layer.conv.pointwise_conv1 = _Pointwise(layer.conv.pointwise_conv1)
        layer.conv.pointwise_conv2 = _Pointwise(layer.conv.pointwise_conv2)
