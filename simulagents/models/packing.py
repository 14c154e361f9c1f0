"""Linear layers whose weights are laid out once for the CPU's kernels. PyTorch would redo that at every call."""

import torch
from torch import nn


class _PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias = None if linear.bias is None else linear.bias.data
        self.weight = linear.weight.new_empty(0)  # some models read their dtype off it


class _OneDnnLinear(_PackedLinear):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear)
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 64)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")


class _HalfWeightLinear(_PackedLinear):
    """Computes in fp32 on weights stored in fp16. A pass over a few tokens is bound by reading the weights."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear)
        self._packed = torch.ops.quantized.linear_prepack_fp16(linear.weight, linear.bias)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)


def cpu_has_bf16() -> bool:
    """Without instructions for it, bf16 is emulated and slower than fp32."""
    features = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and any(map(features.get, ("amx_bf16", "avx512_bf16")))


def packed(linear: nn.Linear) -> nn.Module:
    """The fastest layer with exactly these weights. It has no gradients."""
    weight = linear.weight
    if not weight.is_cpu or "fbgemm" not in torch.backends.quantized.supported_engines:  # not x86
        return linear
    if weight.dtype == torch.float32:
        return _HalfWeightLinear(linear) if weight.half().float().equal(weight) else _OneDnnLinear(linear)
    return _OneDnnLinear(linear) if weight.dtype == torch.bfloat16 and cpu_has_bf16() else linear


def pack_linears(network: nn.Module) -> None:
    for name in [name for name, layer in network.named_modules() if type(layer) is nn.Linear]:
        network.set_submodule(name, packed(network.get_submodule(name)))  # type: ignore[arg-type]
