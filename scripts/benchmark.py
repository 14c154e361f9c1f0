"""Run simulagents and its baselines on the same recordings, one after another, and print one table.

    python scripts/benchmark.py DATA/talks-en --model openai/whisper-base --source-lang en \\
        --systems default exact peer peer-tuned --peer-python PEER_VENV/bin/python --output runs/talks-en

A test set is a folder with source.txt, segments.yaml and references.txt. Each system runs in a process of its
own, so its peak memory is its own. Flags that this script does not know go to `simulagents run`.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from simulagents.errors import InputError, exit_on_input_error
from simulagents.evaluation.logs import read_log
from simulagents.evaluation.scoring import Scores
from simulagents.evaluation.testsets import read_segmentation, read_source_list

HERE = Path(__file__).parent
OURS = {"default": [], "exact": ["--exact"], "frozen": ["--freeze-ms=3000"]}
OURS |= {name: [f"--precision={name}"] for name in ("fp32", "int8")}
PEER = {"peer": [], "peer-tuned": ["--window-seconds=12", "--context-tokens=0"]}
AUTHORS = {"authors": [], "authors-greedy": ["--beams=1"]}
WHISPER_CPP = {"cpp": [], "cpp-tuned": ["--step=1024", "--length=8192", "--audio-ctx=512", "--no-fallback"]}


def command(system: str, args: argparse.Namespace, extra: list[str], files: list[Path], log: Path) -> list:
    task, target = [*files, "--model", args.model, "--source-lang", args.source_lang], args.target_lang
    if system in OURS:
        run = [sys.executable, "-m", "simulagents", "run", "--output", log.parent]
        return [*run, *task, "--target-lang", target, *OURS[system], *extra]
    if system in AUTHORS:
        script = [sys.executable, HERE / "benchmark_streamatt.py", "--log", log]
        return [*script, *task, "--target-lang", target, *AUTHORS[system]]
    if target != "en":
        raise InputError(f"{system} runs Whisper, which translates into English only")
    if system == "offline":
        return [sys.executable, HERE / "benchmark_offline.py", *task, "--test-set", args.test_set, "--log", log]
    if system in WHISPER_CPP:
        if args.ggml is None:
            raise InputError(f"{system} needs --ggml; see docs/benchmarks.md")
        flags = [f"--model={args.ggml}", f"--language={args.source_lang}"]
        flags += ["--translate"] if args.source_lang != target else []
        return [sys.executable, HERE / "benchmark_whisper_cpp.py", *files, "--log", log, *flags, *WHISPER_CPP[system]]
    if args.peer_python is None:
        raise InputError(f"{system} needs --peer-python; see docs/benchmarks.md")
    script = [args.peer_python, HERE / "benchmark_peer.py", "--log", log]
    return [*script, *task, "--encoder", args.output / "encoder", *PEER[system]]


def peak_memory_mb(arguments: list) -> float:
    """Runs the command."""
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise InputError(f"this failed: {' '.join(map(str, arguments))}")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("test_set", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--source-lang", default="en")
    parser.add_argument("--target-lang", default="en")
    systems = [*OURS, *PEER, *AUTHORS, *WHISPER_CPP, "offline"]
    parser.add_argument("--systems", nargs="+", choices=systems, default=["default", *PEER])
    parser.add_argument("--ggml", type=Path, help="the model's file for whisper.cpp")
    parser.add_argument("--talks", nargs="+", type=int, help="positions in the list, from 0 (default: all)")
    parser.add_argument("--peer-python", help="the Python of an environment that has WhisperLiveKit")
    parser.add_argument("--output", type=Path, required=True, help="folder for each system's log")
    args, extra = parser.parse_known_args()

    files = read_source_list(args.test_set / "source.txt")
    files = [files[index] for index in args.talks] if args.talks else files
    segmentation = read_segmentation(args.test_set / "segments.yaml", args.test_set / "references.txt")
    logs = {system: args.output / system / "instances.log" for system in args.systems}
    commands = {system: command(system, args, extra, files, log) for system, log in logs.items()}
    if existing := [log for log in logs.values() if log.exists()]:
        raise InputError(f"{existing[0]} exists; give another --output")

    quality = "wer" if args.source_lang == args.target_lang else "chrf"
    print(f"| System | Compute per second | Against {args.systems[0]} | Peak memory | {quality} | LongYAAL |")
    print("|---|---|---|---|---|---|")
    first = None
    for system, log in logs.items():
        log.parent.mkdir(parents=True, exist_ok=True)
        if system in PEER:  # converting its model is no part of its memory
            subprocess.run(command(system, args, extra, [], log), check=True, capture_output=True)
        memory = peak_memory_mb(commands[system])
        scores = Scores(read_log(log), segmentation, args.target_lang, complete=False).summary()
        cost = scores["real_time_factor"]
        first = first or cost
        print(
            f"| {system} | {cost:.3f} s | {cost / first:.1f}x | {memory:.0f} MB "
            f"| {scores[quality]:.2f} | {scores['long_yaal']:.0f} ms |",
            flush=True,
        )


if __name__ == "__main__":
    with exit_on_input_error():
        main()
