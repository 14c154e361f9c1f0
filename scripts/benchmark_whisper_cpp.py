"""A peer of benchmark.py: whisper.cpp's `whisper-stream`, with a pipe in place of its microphone.

It gets the next step of audio when it has answered the last, so it drops none. It rewrites its current line at each
step, and a word counts as written once it and the words before it have stopped changing. It must be built on
SDL 2 itself, since SDL 3 would take the pipe for 44.1 kHz.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from simulagents.audio import SAMPLES_PER_MS
from simulagents.audio.decoding import in_pieces, read_audio
from simulagents.policies.local_agreement import shared_start

ERASE = b"\33[2K\r"  # twice before each answer


def on_screen(output: bytes) -> list[str]:
    lines = output.partition(b"\n")[2].split(b"\n")  # the first asks the user to speak
    return b" ".join(line.rpartition(ERASE)[2] for line in lines).decode(errors="replace").split()


def log_line(command: list[str], step: int, file: str, pipe: Path) -> dict[str, Any]:
    settings = {"SDL_AUDIODRIVER": "disk", "SDL_DISKAUDIODELAY": "0", "SDL_DISKAUDIOFILEIN": str(pipe)}
    streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    written: list[tuple[str, float]] = []
    with subprocess.Popen(command, env=os.environ | settings, **streams) as peer, pipe.open("r+b", 0) as microphone:
        assert peer.stdout
        output, heard, started = peer.stdout.readline(), 0.0, time.perf_counter()
        for steps, chunk in enumerate(in_pieces(read_audio(file), step), 1):
            microphone.write(np.pad(chunk, (0, step - len(chunk))).tobytes())
            heard += len(chunk) / SAMPLES_PER_MS
            while output.count(ERASE) < 2 * steps:
                if not (more := peer.stdout.read(2**16)):
                    raise SystemExit(f"this failed: {' '.join(command)}")
                output += more
            words = on_screen(output)
            same = shared_start(words, [word for word, _ in written])
            written[same:] = [(word, heard) for word in words[same:]]
        compute_ms = 1000 * (time.perf_counter() - started)
        peer.kill()
    return {
        "compute_ms": compute_ms,
        "delays": [delay for _, delay in written],
        "prediction": " ".join(word for word, _ in written),
        "source": [file],
        "source_length": heard,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--step", type=int, default=3072, help="ms; a multiple of 64, which SDL reads at a time")
    parser.add_argument("--log", type=Path, required=True)
    args, flags = parser.parse_known_args()
    command = ["whisper-stream", "--step", str(args.step), *(part for flag in flags for part in flag.split("=", 1))]
    with tempfile.TemporaryDirectory() as folder, args.log.open("x", buffering=1) as log:
        os.mkfifo(pipe := Path(folder) / "microphone")
        for index, file in enumerate(args.files):
            print(json.dumps({"index": index, **log_line(command, args.step * SAMPLES_PER_MS, file, pipe)}), file=log)


if __name__ == "__main__":
    main()
