"""Stream one recording of hours under each front end, and compare its last ten minutes with its first.

    python scripts/soak.py DATA/talks-en --model openai/whisper-tiny --source-lang en

The recording is the first ten minutes or so of the test set, again and again with no pause between. With --as-set,
those rounds are the recordings of a test set, whose peak memory is compared with that of one round. Flags that this
script does not know go to the front ends.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil
import soundfile

from simulagents.audio import SAMPLE_RATE
from simulagents.audio.decoding import read_whole, write_wav
from simulagents.evaluation.logs import read_log
from simulagents.evaluation.testsets import read_recordings, read_segmentation, read_source_list
from simulagents.evaluation.wer import error_statistics

ROUND_SECONDS = 600
LAG_MS = 1200  # about how long after a round its last word is written
AGENT = ["--agent-class", "simulagents.agents.StreamingAgent", "--no-scoring", "--no-progress-bar"]
FRONT_ENDS = {
    "simuleval": [sys.executable, "-m", "simuleval.cli", *AGENT],
    "run": [sys.executable, "-m", "simulagents", "run"],
}


def write_round(test_set: Path, path: Path) -> tuple[float, str]:
    """Returns its seconds and its reference."""
    talks = read_segmentation(test_set / "segments.yaml", test_set / "references.txt")
    pieces, references = [], []
    for recording in itertools.cycle(read_recordings(read_source_list(test_set / "source.txt"), None, talks)):
        pieces.append(read_whole(recording.path))
        references.append(recording.reference)
        if (seconds := sum(map(len, pieces)) / SAMPLE_RATE) >= ROUND_SECONDS:
            break
    write_wav(path, np.concatenate(pieces))
    return seconds, " ".join(references)


def repeat(path: Path, times: int) -> Path:
    audio = read_whole(path)
    with soundfile.SoundFile(long := path.with_stem("long"), "w", SAMPLE_RATE, channels=1) as file:
        for _ in range(times):
            file.write(audio)
    return long


def watch(command: Sequence, files: Sequence[Path], output: Path) -> np.ndarray:
    """Runs the command. Returns rows of the time and of its resident megabytes."""
    output.mkdir()
    (output / "source.txt").write_text("".join(f"{file}\n" for file in files), encoding="utf-8")
    process, samples = subprocess.Popen([*command, "--source", output / "source.txt", "--output", output]), []
    while process.poll() is None:
        samples.append((time.time(), psutil.Process(process.pid).memory_info().rss / 2**20))
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"this failed: {' '.join(map(str, command))}")
    return np.array(samples)


def first_and_last(output: Path, memory: np.ndarray, seconds: float, rounds: int, reference: str) -> list[str]:
    (talk,) = read_log(output)
    arrivals, costs = np.array(talk.chunk_times).T
    # When each chunk was done, counted back from when the log was written.
    left = (1 - costs.cumsum() / costs.sum()) * (talk.compute_ms or 0) / 1000
    done = (output / "instances.log").stat().st_mtime - left
    figures = []
    for start in (0, 1000 * seconds * (rounds - 1)):
        chunks = (start < arrivals) & (arrivals <= start + 1000 * seconds)
        during = (done[chunks][0] <= memory[:, 0]) & (memory[:, 0] <= done[chunks][-1])
        timed = zip(talk.prediction.split(), talk.delays, strict=True)
        text = " ".join(word for word, delay in timed if start < delay - LAG_MS <= start + 1000 * seconds)
        ((errors, words),) = error_statistics(text, [reference], talk.target_lang or "en")
        figures.append((f"{costs[chunks].mean():.1f} ms", f"{memory[during, 1].max():.0f} MB", f"{errors / words:.2f}"))
    # They tell a drift from a machine whose speed varies.
    every_round = " ".join(f"{part.mean():.1f}" for part in np.array_split(costs, rounds))
    return [*(", ".join(pair) for pair in zip(*figures, strict=True)), every_round]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("test_set", type=Path, help="a folder with source.txt, segments.yaml and references.txt")
    parser.add_argument("--hours", type=float, default=2.5)
    parser.add_argument("--front-ends", nargs="+", choices=FRONT_ENDS, default=list(FRONT_ENDS))
    parser.add_argument("--as-set", action="store_true")
    args, extra = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        seconds, reference = write_round(args.test_set, one := Path(scratch) / "round.wav")
        rounds = int(np.ceil(args.hours * 3600 / seconds))
        print(f"{rounds} rounds of {seconds:.0f} s")
        columns = (
            "Peak memory: one talk, all"
            if args.as_set
            else "Time per chunk: first, last | Memory | WER | Each round, ms"
        )
        print(f"| Front end | {columns} |", flush=True)
        for name in args.front_ends:
            command, output = [*FRONT_ENDS[name], *extra], Path(scratch) / name
            if args.as_set:
                peaks = [watch(command, [one] * n, Path(f"{output}{n}"))[:, 1].max() for n in (1, rounds)]
                cells = [", ".join(f"{peak:.0f} MB" for peak in peaks)]
            else:
                cells = first_and_last(
                    output, watch(command, [repeat(one, rounds)], output), seconds, rounds, reference
                )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
