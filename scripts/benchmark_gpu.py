"""Time one stream and a sweep on a GPU against the published procedure, on random weights of real size.

    python scripts/benchmark_gpu.py canary whisper-large-v3 phi4 qwen3-omni

Every side decodes the same scripted tokens to their end on the same windows, greedily and with no approximation but
the number format. All logits and rows are computed, and the rows are compared. The published procedure is
transformers' eager `generate` (simulagents/checks/reference.py), which takes one stream at a time. Each side first
runs another script, so most graphs exist when the clock starts. The voice detector and the policy are not timed.
"""

import argparse
import functools
import gc
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from random_models import SIZES, random_model
from scripted_talks import ScriptedStep, difference, in_turns, replay, scripted_talk

from simulagents import Options
from simulagents.models.checkpoint import Checkpoint
from simulagents.models.lanes import interleave

_TASKS: dict[str, dict[str, Any]] = {
    "whisper-large-v3": {"source_lang": "de", "target_lang": "en", "padding_stride": 1}
}


def sweep_seconds(model: Checkpoint, options: Options, steps: Sequence[ScriptedStep], width: int) -> float:
    """For each stream. They start at different places of the script, so that their windows differ."""

    def stream(first: int) -> None:
        list(replay(model, None, options, [*steps[first:], *steps[:first]]))

    started = time.perf_counter()
    interleave([functools.partial(stream, lane * len(steps) // width) for lane in range(width)], width)
    return (time.perf_counter() - started) / width


def table_row(size: str, args: argparse.Namespace) -> str:
    with tempfile.TemporaryDirectory() as folder:
        model = random_model(size, Path(folder))
        task = _TASKS.get(size, {"source_lang": "en", "target_lang": "de"})
        graphs = model.prepare(Options(device=args.device, cuda_graphs=True, **task))
    eager = graphs.replace(cuda_graphs=False)
    sides = {"plain": (model.load(eager, "eager"), eager), "eager": (None, eager), "graphs": (None, graphs)}
    steps, other_steps = scripted_talk(args.seconds), scripted_talk(args.seconds, seed=1)
    in_turns({name: replay(model, *side, other_steps[:3]) for name, side in sides.items()})
    list(replay(model, None, graphs, other_steps))
    spent, outputs = in_turns({name: replay(model, *side, steps) for name, side in sides.items()})
    sweep_seconds(model, graphs, other_steps, args.batch)
    spent["sweep"] = sweep_seconds(model, graphs, steps, args.batch)

    cells = [f"{1000 * cost / args.seconds:.1f} ms, {spent['plain'] / cost:.1f}x" for cost in spent.values()]
    memory = torch.cuda.max_memory_reserved() / 2**30 if args.device != "cpu" else 0
    return " | ".join(["", size, *cells, f"{memory:.0f} GB", difference(outputs["graphs"], outputs["plain"]), ""])


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="+", choices=SIZES)
    parser.add_argument("--seconds", type=int, default=40, help="of the script")
    parser.add_argument("--batch", type=int, default=16, help="streams in the sweep")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    print(torch.cuda.get_device_name() if args.device != "cpu" else "CPU", "with torch", torch.__version__)
    print(f"| Model | Published, for 1 s | Ours without graphs | Ours | {args.batch} streams | Peak memory | Rows |")
    print("|---|---|---|---|---|---|---|")
    for size in args.sizes:
        print(table_row(size, args).strip(), flush=True)
        gc.collect()
        if args.device != "cpu":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()


if __name__ == "__main__":
    main()
