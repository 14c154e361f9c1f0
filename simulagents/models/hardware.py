"""Chooses the device and the number format, and fits a network to them."""

import torch

from simulagents.errors import InputError
from simulagents.options import Options

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def choose_hardware(options: Options) -> Options:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    device = ("cuda" if gpus else "cpu") if options.device == "auto" else options.device
    if device not in available:
        raise InputError(f"device {device!r} is not available; this machine has {', '.join(available)}")
    precision = "fp32" if options.exact else _fastest_precision(device)
    return options.replace(device=device).with_defaults(precision=precision)


def _fastest_precision(device: str) -> str:
    if device != "cpu":
        return "fp16"
    # Without matrix units for it, bf16 is emulated and slower than fp32.
    return "bf16" if _has_amx() else "fp32"


class _PackedLinear(torch.nn.Module):
    """A linear layer with its weight already in oneDNN's layout, which PyTorch would redo at every call."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 64)
        self._bias = None if linear.bias is None else linear.bias.data

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")


def freeze_for_inference(network: torch.nn.Module, options: Options) -> None:
    network.requires_grad_(False).to(options.device)
    if options.device == "cpu" and options.precision == "bf16" and _has_amx():
        for name, module in list(network.named_modules()):
            if type(module) is torch.nn.Linear:
                network.set_submodule(name, _PackedLinear(module))


def _has_amx() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("amx_bf16"))
