"""Time `simulagents score` on very long talks, and `simulagents compare` from its config to the report.

    python scripts/benchmark_scoring.py instances.log --segments segments.yaml --references references.txt

The log's talks are joined into one, once and then three times over. The report is on ten copies of the log as it is.
Each time is that of a whole process.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmark import peak_memory_mb

from simulagents.audio import SAMPLE_RATE
from simulagents.audio.decoding import write_wav
from simulagents.evaluation.logs import read_log
from simulagents.evaluation.scoring import Scores
from simulagents.evaluation.testsets import Segment, read_segmentation, write_segmentation
from simulagents.files.jsonl import write_lines
from simulagents.flags import add_segmentation_flags


def measure(name: str, arguments: Sequence[object]) -> None:
    started = time.perf_counter()
    memory = peak_memory_mb([sys.executable, "-m", "simulagents", *map(str, arguments)])
    print(f"| {name} | {time.perf_counter() - started:.1f} s | {memory:.0f} MB |", flush=True)


def score_joined(scores: Scores, times: int, folder: Path) -> None:
    start, delays, segments = 0.0, list[float](), list[Segment]()
    for talk, parts in list(zip(scores.talks, scores.segments, strict=True)) * times:
        delays += [start + delay for delay in talk.delays]
        segments += [replace(part, offset_ms=start + part.offset_ms) for part in parts]
        start += talk.source_length or talk.delays[-1]
    text = " ".join(talk.prediction for talk in list(scores.talks) * times)
    write_lines(folder / "instances.log", [{"source": "long.wav", "prediction": text, "delays": delays}])
    write_segmentation({"long.wav": segments}, folder)
    files = ["--segments", folder / "segments.yaml", "--references", folder / "references.txt"]
    measure(f"`score`: one talk of {start / 60_000:.0f} min, {len(delays)} words", ["score", folder, *files])


def report(scores: Scores, log: Path, folder: Path) -> None:
    talks = {Path(talk.source).name: parts for talk, parts in zip(scores.talks, scores.segments, strict=True)}
    write_segmentation(talks, folder)
    (folder / "source.txt").write_text("\n".join(talks), encoding="utf-8")
    for name in talks:  # a test set needs recordings, although no model hears them here
        write_wav(folder / name, np.zeros(SAMPLE_RATE, np.float32))
    systems = {f"System {number}": {"logs": {"set": str(log.absolute())}} for number in range(10)}
    test_set = {"path": ".", "source_lang": "fi", "target_lang": scores.language}
    (config := folder / "config.yaml").write_text(json.dumps({"test_sets": {"set": test_set}, "systems": systems}))
    measure(
        f"`compare`: scores and report for ten logs of {len(talks)} talks",
        ["compare", config, "--output", folder / "out"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", type=Path)
    add_segmentation_flags(parser)
    args = parser.parse_args()
    scores = Scores(read_log(args.log), read_segmentation(args.segments, args.references))
    print("| Task | Time | Peak memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for times in (1, 3):
            score_joined(scores, times, Path(scratch))
        report(scores, args.log, Path(scratch))


if __name__ == "__main__":
    main()
