"""Faster layers with the same weights. On a CPU those are laid out once, which PyTorch would redo at every call."""

import os
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import torch
from torch import nn

from simulagents.models.hardware import cpu_has_bf16, cpu_is_x86
from simulagents.models.int8 import BLOCK, int8_product, pack_int8, unpack_int8

# oneDNN and torch each keep a kernel for 1024 shapes. A stream's shapes vary, so memory would grow for hours.
for _capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_capacity, "200")

FEWEST_WEIGHTS = 100_000  # for a smaller layer, calling the packed kernel costs more than it saves


def onednn_product(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`linear`, which in fp32 would take MKL's kernels. It has no gradient."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _PackedLinear(nn.Module, ABC):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.bias = None if bias is None else bias.data.clone()  # a view would keep the whole checkpoint mapped
        self.weight = weight.new_empty(0)  # some models read their dtype off it

    @abstractmethod
    def multiply(self, inputs: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def unpacked(self) -> torch.Tensor: ...

    @cached_property
    def transposed(self) -> _PackedLinear:
        return type(self)(self.unpacked().T.contiguous(), None)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        needs_gradient = inputs.requires_grad and torch.is_grad_enabled()
        return _Differentiable.apply(inputs, self) if needs_gradient else self.multiply(inputs)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, layer: _PackedLinear) -> torch.Tensor:
        context.layer = layer
        return layer.multiply(inputs)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return context.layer.transposed.multiply(gradient), None


class _OneDnnLinear(_PackedLinear):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__(weight, bias)
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, 64)

    def multiply(self, inputs: torch.Tensor) -> torch.Tensor:
        return onednn_product(inputs, self._packed, self.bias)

    def unpacked(self) -> torch.Tensor:
        return self._packed.to_dense()


class _HalfWeightLinear(_PackedLinear):
    """Computes in fp32 on weights stored in fp16. A pass over a few tokens is bound by reading the weights."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__(weight, bias)
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight, self.bias)

    def multiply(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.quantized.linear_dynamic_fp16._op(inputs, self._packed)  # as in `int8_product`

    def unpacked(self) -> torch.Tensor:
        return torch.ops.quantized.linear_unpack_fp16(self._packed)[0]


class _Int8Linear(_PackedLinear):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__(weight, bias)
        self._packed = pack_int8(weight)

    def multiply(self, inputs: torch.Tensor) -> torch.Tensor:
        return int8_product(inputs, self._packed, self.bias)

    def unpacked(self) -> torch.Tensor:
        return unpack_int8(self._packed)

    @cached_property
    def transposed(self) -> _PackedLinear:
        return _OneDnnLinear(self.unpacked().T.contiguous(), None)  # gradients are not rounded


def _fits_fp16(weight: torch.Tensor) -> bool:
    """As weights that were saved in 16 bits do. Of bf16, fp16 loses a few that are near zero, but less than the
    rounding of fp32 does in any sum."""
    return bool((weight.half().float() - weight).norm() <= torch.finfo(torch.float32).eps * weight.norm())


def packed(linear: nn.Linear, int8: bool = False) -> nn.Module:
    """The fastest layer with these weights. Gradients pass through it, but the weights get none."""
    weight = linear.weight
    if not weight.is_cpu or not cpu_is_x86():
        return linear
    if int8 and not linear.in_features % BLOCK:
        return _Int8Linear(weight, linear.bias)
    if weight.dtype == torch.float32:
        return (_HalfWeightLinear if _fits_fp16(weight) else _OneDnnLinear)(weight, linear.bias)
    return _OneDnnLinear(weight, linear.bias) if weight.dtype == torch.bfloat16 and cpu_has_bf16() else linear


def fuse_norms(network: nn.Module) -> None:
    """Transformers' RMS norms take eight kernels each."""
    for name, norm in list(network.named_modules()):
        if type(norm).__name__.endswith("RMSNorm") and hasattr(norm, "variance_epsilon"):
            parts: Any = norm
            fused = nn.RMSNorm(parts.weight.shape, parts.variance_epsilon)
            fused.weight = parts.weight
            network.set_submodule(name, fused)


def pack_layers(network: nn.Module, int8: bool = False) -> None:
    for convolution in network.modules():
        if isinstance(convolution, nn.Conv2d) and convolution.weight.is_cpu:
            convolution.weight.data = convolution.weight.data.to(memory_format=torch.channels_last)
    for name in [name for name, layer in network.named_modules() if type(layer) is nn.Linear]:
        layer: Any = network.get_submodule(name)
        if layer.weight.numel() >= FEWEST_WEIGHTS:
            network.set_submodule(name, packed(layer, int8))


def detach_from_file(network: nn.Module) -> None:
    """Loaded tensors can be views of the checkpoint's file, and any one of them keeps all of it mapped."""
    for weight in network.parameters():
        weight.data = weight.data.clone()
    for module in network.modules():
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, buffer.clone())
