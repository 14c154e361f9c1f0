"""Matrix products in 8 bits on an x86 CPU, with no calibration data.

A few channels of a layer's input are far larger than the rest, and would use up the integers' range. Turning each block
of channels by one orthogonal matrix, and the weights with them, spreads those out and leaves the product as it was
(Ashkboos et al., QuaRot, 2024). Each token then gets a scale of its own, so its result depends on no other token.
"""

import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor

BLOCK = 32
_LARGEST_WEIGHT = 127
_LARGEST_INPUT = 63  # without VNNI instructions, the sum of two products must fit in 16 bits
_TINY = 1e-20


@cache
@torch.inference_mode(False)
def _rotation() -> Tensor:
    """A Hadamard matrix, with random signs so that it does not gather a constant block in one channel."""
    matrix = torch.ones(1, 1)
    while len(matrix) < BLOCK:
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), matrix)
    signs = 2 * torch.randint(2, (BLOCK, 1), generator=torch.Generator().manual_seed(0)) - 1
    return signs * matrix / BLOCK**0.5


def _turned(rows: Tensor, rotation: Tensor) -> Tensor:
    return (rows.reshape(-1, BLOCK) @ rotation).view(rows.shape)


def _largest(rows: Tensor) -> Tensor:
    """Without `abs`, whose copy of the weights would slow the loading."""
    return torch.maximum(rows.amax(-1, keepdim=True), rows.amin(-1, keepdim=True).neg_()).add_(_TINY)


def pack_int8(weight: Tensor) -> Any:
    turned = _turned(weight, _rotation())
    scales = _largest(turned) / _LARGEST_WEIGHT
    integers, zeros = turned.div_(scales).round_().to(torch.int8), torch.zeros(len(weight), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):  # quantized tensors are deprecated, but FBGEMM packs no others
        quantized = torch._make_per_channel_quantized_tensor(integers, scales.flatten().double(), zeros, 0)
    return torch.ops.quantized.linear_prepack(quantized, None)


def unpack_int8(packed: Any) -> Tensor:
    return _turned(torch.ops.quantized.linear_unpack(packed)[0].dequantize(), _rotation().T)


def int8_product(inputs: Tensor, packed: Any, bias: Tensor | None) -> Tensor:
    turned = _turned(inputs, _rotation())
    scales = _largest(turned)
    # Without `_op`, torch would search the arguments in Python at each call, which takes as long as a small product.
    kernel = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32._op
    product = kernel(turned.div_(scales), 1 / _LARGEST_INPUT, _LARGEST_INPUT + 1, packed)
    return product.mul_(scales) if bias is None else torch.addcmul(bias, product, scales, out=product)
