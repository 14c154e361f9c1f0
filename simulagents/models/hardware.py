"""Chooses the device and the number format."""

import torch

from simulagents.errors import InputError
from simulagents.models.packing import cpu_has_bf16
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
    return "bf16" if cpu_has_bf16() else "fp32"
