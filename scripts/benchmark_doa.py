"""Time DOA against the published procedure (simulagents/checks/reference.py), and compare their memory and output.

    python scripts/benchmark_doa.py --talk TALKS/audio/talk0.wav      # the test model, on make_test_talks.py's speech
    python scripts/benchmark_doa.py --size 0.6b --trace RUN/trace/0.jsonl  # random weights that follow a real run

Random weights write nonsense, so there both sides are made to decode the same tokens on the same windows: those of a
real run, or without --trace an invented script. They still compute all logits and rows, and the rows are compared.
Both sides have packed weights. They take turns at each chunk, so that a machine whose speed varies slows them alike.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from random_models import SIZES, TEST_MODEL, random_model
from scripted_talks import ScriptedStep, difference, in_turns, replay, scripted_talk, traced_talk

from simulagents import Options, Stream
from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.audio.decoding import read_whole
from simulagents.checks.reference import PlainStream
from simulagents.flags import add_option_flags, options_from
from simulagents.models import read_checkpoint
from simulagents.models.checkpoint import Checkpoint
from simulagents.models.lanes import interleave
from simulagents.models.packing import pack_layers

# A full buffer under the paper's caps: 60 s, 128 tokens of history and 32 new ones.
FULL_BUFFER = [ScriptedStep(0, 60 * SAMPLE_RATE, list(range(300, 428)), [], list(range(400, 431)))]


def stream_talk(model: Checkpoint, eager: Any, options: Options, audio: Samples) -> Iterator[list[str]]:
    """The words of each second."""
    stream, plain = Stream(model, options), PlainStream(model, eager, options)
    for second in np.split(audio, range(SAMPLE_RATE, len(audio), SAMPLE_RATE)):
        yield list(map(str, stream.push(second))) if eager is None else plain.push(second)[0].split()


def peak_megabytes(work: Iterator[Any], device: str) -> float:
    """The most that tensors made by `work` took at one time."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        list(work)
        return (torch.cuda.max_memory_allocated(device) - before) / 2**20
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        list(work)
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda e: e.start_ns()))) / 2**20


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--talk", type=Path, help="a recording for --model, by default the test model")
    subject.add_argument("--size", choices=SIZES, help="phi4 and qwen3-omni need a GPU; see also benchmark_gpu.py")
    parser.add_argument("--trace", type=Path, help="of a run with the preset paper and greedy search")
    parser.add_argument("--seconds", type=int, default=40, help="of the script")
    parser.add_argument("--frozen-ms", type=int, default=500, help="freeze_ms for the frozen side")
    parser.add_argument("--batch", type=int, default=4, help="copies of the script that are also timed together")
    add_option_flags(parser)
    args = parser.parse_args()
    options = options_from(args).with_defaults(preset="paper", source_lang="en", target_lang="de")

    with tempfile.TemporaryDirectory() as folder:
        model = (
            random_model(args.size, Path(folder)) if args.size else read_checkpoint(options.model or str(TEST_MODEL))
        )
        exact, frozen = model.resolve(options), model.resolve(options.replace(freeze_ms=args.frozen_ms))
        pack_layers(eager := model.load(exact, "eager"))
        sides = {"plain": (eager, exact), "exact reuse": (None, exact), "frozen": (None, frozen)}
        steps = traced_talk(args.trace, args.seconds) if args.trace else scripted_talk(args.seconds)
        in_turns({name: replay(model, *side, steps[:2]) for name, side in sides.items()})  # loads and warms up
    runs: dict[str, Iterator[Any]]
    if args.size:
        seconds, runs = args.seconds, {name: replay(model, *side, steps) for name, side in sides.items()}
    else:
        seconds = len(audio := read_whole(args.talk)) / SAMPLE_RATE
        runs = {name: stream_talk(model, *side, audio) for name, side in sides.items()}
    spent, outputs = in_turns(runs)
    if args.size:
        window, tokens = np.mean([[(step.end - step.start) / SAMPLE_RATE, len(step.tokens)] for step in steps], axis=0)
        print(f"{len(steps)} steps, with a mean window of {window:.1f} s and {tokens:.1f} new tokens")

    def figures(cost: float) -> str:
        return f"{cost / seconds:.4f} s | {spent['plain'] / cost:.2f}"

    print("| Procedure | Compute per second | Speed | Memory beyond the weights, 60 s | Against the plain output |")
    print("|---|---|---|---|---|")
    for name, side in sides.items():
        memory = peak_megabytes(replay(model, *side, FULL_BUFFER), exact.device)
        output, expected = outputs[name], outputs["plain"]
        verdict = difference(output, expected) if args.size else "the same" if output == expected else "other words"
        print(f"| {name} | {figures(spent[name])} | {memory:.0f} MB | {verdict} |", flush=True)
    if args.size and args.batch > 1:
        started = time.perf_counter()
        interleave([lambda: list(replay(model, None, frozen, steps))] * args.batch, args.batch)
        print(f"| frozen, {args.batch} in a batch | {figures((time.perf_counter() - started) / args.batch)} | | |")


if __name__ == "__main__":
    main()
