"""Chooses the device and the number format."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch

from simulagents.errors import InputError
from simulagents.options import Options

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_SHARE_FOR_WEIGHTS = 0.9  # of a GPU's free memory; the rest is for the cache and activations


@cache
def cpu_is_amd() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("sse4a"))


@cache
def cpu_has_bf16() -> bool:
    """Without instructions for it, bf16 is emulated and slower than fp32."""
    features = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and any(map(features.get, ("amx_bf16", "avx512_bf16")))


def choose_hardware(options: Options, precisions: Mapping[str, str]) -> Options:
    """`precisions` are the model's preferences on a "cpu" and on "cuda"."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    device = ("cuda" if gpus else "cpu") if options.device == "auto" else options.device
    if device not in available:
        raise InputError(f"device {device!r} is not available; this machine has {', '.join(available)}")
    # Small gradients vanish in fp16.
    precision = "fp32" if options.exact or (options.tta and device != "cpu") else precisions[device.split(":")[0]]
    emulated = device == "cpu" and precision == "bf16" and not cpu_has_bf16()
    return options.replace(device=device).with_defaults(precision="fp32" if emulated else precision)


def device_map(device: str, spread: bool) -> dict[str, Any]:
    """Arguments of `from_pretrained`. With `spread`, what does not fit on the first GPU goes to the next."""
    if device == "cpu":
        return {}
    if device != "cuda" or not spread or torch.cuda.device_count() == 1:
        return {"device_map": device}
    free = [torch.cuda.mem_get_info(index)[0] for index in range(torch.cuda.device_count())]
    return {
        "device_map": "sequential",
        "max_memory": {i: int(_SHARE_FOR_WEIGHTS * size) for i, size in enumerate(free)},
    }
