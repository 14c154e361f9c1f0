"""How far streaming is from the least time that its matrix products could take on this CPU.

    python scripts/benchmark_floor.py TALK.flac --model openai/whisper-base --source-lang en

Each linear layer and attention needs its operations at the best rate that a large product reaches here, or its bytes
at the best rate of reading memory, whichever takes longer. All else, such as softmax and features, counts as free.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from simulagents import Stream, load_model
from simulagents.audio import SAMPLE_RATE
from simulagents.audio.decoding import read_whole
from simulagents.flags import add_option_flags, options_from
from simulagents.models import attention
from simulagents.models.checkpoint import Checkpoint
from simulagents.models.hardware import DTYPES
from simulagents.models.packing import packed


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def best_rates(precision: str) -> tuple[float, float]:
    """Operations and bytes a second."""
    rows = torch.randn(1024, 1024, dtype=DTYPES[precision])
    square = packed(torch.nn.Linear(1024, 1024, dtype=rows.dtype), int8=precision == "int8")
    uncached = torch.ones(2**27)
    return 2 * 1024**3 / best_seconds(lambda: square(rows), 50), uncached.nbytes / best_seconds(uncached.sum, 10)


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("talk", type=Path)
    parser.add_argument("--seconds", type=int, default=40)
    add_option_flags(parser)
    args = parser.parse_args()
    model = load_model(options=(options := options_from(args).replace(device="cpu")))
    assert isinstance(model, Checkpoint), "a model in another process can't be counted"
    audio, options = read_whole(args.talk)[: args.seconds * SAMPLE_RATE], model.prepare(options)
    measured = best_seconds(lambda: Stream(model, options).push(audio), 2)
    operations_rate, bytes_rate = best_rates(str(options.precision))
    weight_bytes = 1 if options.precision == "int8" else 2  # also in fp32, for a checkpoint that was saved in 16 bits
    totals: Counter[str] = Counter()

    def count(operations: int, read: int) -> None:
        floor = max(operations / operations_rate, read / bytes_rate)
        totals.update({"operations": operations, "bytes": read, "nanoseconds": round(1e9 * floor)})

    def count_linear(_: torch.nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        width = inputs[0].shape[-1]
        count(2 * output.numel() * width, weight_bytes * width * output.shape[-1])

    def count_attention(module: Any, query: torch.Tensor, key: torch.Tensor, *rest: Any, **named: Any) -> Any:
        count(4 * query.numel() * key.shape[2], 2 * key.nbytes)
        return attend(module, query, key, *rest, **named)

    for layer in model.network(options).modules():
        if type(layer).__name__.endswith("Linear"):
            layer.register_forward_hook(count_linear)
    attend = attention._attend
    with mock.patch.object(attention, "_attend", count_attention):
        Stream(model, options).push(audio)
    each = {name: total / 1e9 / (seconds := len(audio) / SAMPLE_RATE) for name, total in totals.items()}
    print(f"This CPU: {operations_rate / 1e9:.0f} GFLOP/s in {options.precision}, {bytes_rate / 1e9:.0f} GB/s")
    print(f"A second of audio: {each['operations']:.1f} GFLOP, {each['bytes']:.2f} GB")
    print(f"Floor {each['nanoseconds']:.3f} s, measured {measured / seconds:.3f} s")


if __name__ == "__main__":
    main()
