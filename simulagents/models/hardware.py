"""Chooses the device and the number format."""

import logging
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch

from simulagents.errors import InputError, is_out_of_memory, one_line
from simulagents.options import Options

logger = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "int8": torch.float32}
_FIRST_WITH_BF16 = (8, 0)  # earlier GPUs, such as the T4 and the V100, only emulate it
_HOPPER = 9
_SHARE_FOR_WEIGHTS = 0.9  # of a GPU's free memory; the rest is for the cache and activations


@cache
def cpu_is_x86() -> bool:
    """As far as torch has FBGEMM's kernels for it."""
    return "fbgemm" in torch.backends.quantized.supported_engines


@cache
def cpu_is_amd() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("sse4a"))


@cache
def cpu_has_bf16() -> bool:
    """Without instructions for it, bf16 is emulated and slower than fp32."""
    features = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and any(map(features.get, ("amx_bf16", "avx512_bf16")))


@cache
def gpu_problem(device: str) -> str | None:
    """torch also counts GPUs that are too old for it, or whose driver is."""
    try:
        torch.ones(1, device=device).sum().item()
    except (RuntimeError, AssertionError) as error:
        if is_out_of_memory(error):
            raise
        return f"torch {torch.__version__} can't use {device}: {one_line(error)}"
    return None


@cache
def _automatic_device() -> str:
    if not torch.cuda.device_count():
        return "cpu"
    if problem := gpu_problem("cuda"):
        logger.warning("running on the CPU, since %s", problem)
    return "cpu" if problem else "cuda"


def choose_hardware(options: Options, precisions: Mapping[str, str]) -> Options:
    """`precisions` are the model's preferences on a "cpu" and on "cuda"."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    device = _automatic_device() if options.device == "auto" else options.device
    if device not in available:
        raise InputError(f"device {device!r} is not available; this machine has {', '.join(available)}")
    if device != "cpu" and (problem := gpu_problem(device)):
        raise InputError(problem)
    # Small gradients vanish in fp16.
    precision = "fp32" if options.exact or (options.tta and device != "cpu") else precisions[device.split(":")[0]]
    if options.precision == "int8" and (device != "cpu" or not cpu_is_x86()):
        raise InputError("precision int8 runs on x86 CPUs only; leave it out")
    if device == "cpu" and not {"bf16": cpu_has_bf16(), "int8": cpu_is_x86()}.get(precision, True):
        precision = "fp32"
    elif precision == "bf16" and device != "cpu" and torch.cuda.get_device_capability(device) < _FIRST_WITH_BF16:
        precision = "fp16"
    if options.device == "auto":
        options = options.replace(device=None)
    return options.filled("exact" if options.exact else "hardware", {"precision": precision}).filled(
        "hardware", {"device": device}
    )


def configure_cudnn() -> None:
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each length of the keys
    torch.backends.cudnn.allow_tf32 = False  # or convolutions in fp32 would keep only 10 bits


def experts_wait_for_the_host(options: Options) -> bool:
    """torch multiplies a mixture of experts in one kernel only in bf16 on an H100 or H200."""
    on_gpu = options.device != "cpu"
    return on_gpu and (options.precision != "bf16" or torch.cuda.get_device_capability(options.device)[0] != _HOPPER)


def spreads(device: str) -> bool:
    """Whether a speech LLM may get more than one GPU."""
    return device == "cuda" and torch.cuda.device_count() > 1


def device_map(device: str, spread: bool) -> dict[str, Any]:
    """Arguments of `from_pretrained`. With `spread`, what does not fit on the first GPU goes to the next."""
    if device == "cpu":
        return {}
    if not (spread and spreads(device)):
        return {"device_map": device}
    free = [torch.cuda.mem_get_info(index)[0] for index in range(torch.cuda.device_count())]
    return {
        "device_map": "sequential",
        "max_memory": {i: int(_SHARE_FOR_WEIGHTS * size) for i, size in enumerate(free)},
    }
