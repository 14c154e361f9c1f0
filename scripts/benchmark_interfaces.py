"""Time one task through each interface, and then each policy and feature through the Python API.

    python scripts/benchmark_interfaces.py TALK.flac --model openai/whisper-base --source-lang en

Each interface runs in a fresh process, on the first 5 s and on the whole talk. "Streaming" is from the first sample
to the last word, and "start-up" is the rest of the process. The interfaces take turns, and the best repeat counts.
What an interface adds to the engine is taken within one run, since runs differ by more than that on a shared machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch
import yaml

from simulagents import Options, Stream, load_model
from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.audio.decoding import read_whole, write_wav
from simulagents.errors import InputError
from simulagents.flags import add_option_flags, options_from
from simulagents.models.lanes import interleave
from simulagents.policies.loading import BUILT_IN

# Prints the streaming time, and the engine's part of it. All interfaces load the model before their first push.
CLOCK = """
import atexit, runpy, sys, time
from simulagents.stream import Stream
times, streams, push, finish = [], [], Stream.push, Stream.finish
Stream.push = lambda *a, **k: (times or times.append(time.perf_counter()), push(*a, **k))[1]
Stream.finish = lambda self: (finish(self), times.append(time.perf_counter()), streams.append(self))[0]
atexit.register(lambda: print("\\n", times[-1] - times[0], sum(ms for _, ms in streams[0].chunk_times) / 1000))
"""
MODULE = "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
API = """
import json, simulagents
options = simulagents.Options(**json.loads(sys.argv[2]))
stream = Stream(simulagents.load_model(options=options), options)
for samples in simulagents.read_audio(sys.argv[1]):
    stream.push(samples)
stream.finish()
"""
FEATURES: dict[str, dict] = {
    **{name: {"policy": name} for name in BUILT_IN if name not in ("doa", "streamatt")},
    "4 beams": {"beams": 4},
    "a glossary": {"terms": ", ".join(f"Name{number}" for number in range(20))},
    "continual adaptation": {"tta": "em-tok-b"},
    "no freezing": {"freeze_ms": 0},
    "frozen": {"freeze_ms": 3000},
    "int8": {"precision": "int8"},
    "fp32": {"precision": "fp32"},
    "exact": {"exact": True},
}


def commands(audio: Path, given: dict, folder: Path) -> dict[str, list]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    (listed := folder / "source.txt").write_text(f"{audio.name}\n", encoding="utf-8")
    (config := folder / "processor.yaml").write_text(
        yaml.safe_dump({"type": "simulagents.simulstream.Processor", "speech_chunk_size": 1.0, **given})
    )
    agent = ["--agent-class", "simulagents.agents.StreamingAgent", "--no-scoring"]
    files = ["--speech-processor-config", config, "--wav-list-file", listed, "--metrics-log-file", folder / "log"]
    return {
        "Python API": [CLOCK + API, audio, json.dumps(given)],
        "simulagents run": [CLOCK + MODULE, "simulagents", "run", audio, *flags],
        "simuleval": [CLOCK + MODULE, "simuleval.cli", *agent, "--source", listed, "--output", folder / "out", *flags],
        "simulstream": [CLOCK + MODULE, "simulstream.inference", *files],
    }


def time_interfaces(audio: Samples, options: Options, repeats: int) -> None:
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for length, samples in [("clip", audio[: 5 * SAMPLE_RATE]), *[("talk", audio)] * repeats]:
            write_wav(path := Path(scratch) / "audio.wav", samples)
            for name, command in commands(path, options.given, path.parent).items():
                started = time.perf_counter()
                result = subprocess.run([sys.executable, "-c", *command], capture_output=True, text=True, check=True)
                streaming, engine = map(float, result.stdout.split()[-2:])
                times[name, length].append(streaming)
                times[name, "start-up"].append(time.perf_counter() - started - streaming)
                times[name, f"{length} outside"].append(streaming / engine - 1)
    print("| Interface | Start-up | Streaming 5 s | Streaming the talk | Added to the engine |\n|---|---|---|---|---|")
    for name in dict.fromkeys(name for name, _ in times):
        start, clip, talk, added = (min(times[name, part]) for part in ("start-up", "clip", "talk", "talk outside"))
        print(f"| {name} | {start:.1f} s | {clip:.2f} s | {talk:.1f} s | {added:.1%} |", flush=True)


@torch.inference_mode()
def time_features(audio: Samples, options: Options, names: list[str], batch: int) -> None:
    model = load_model(options=options)

    def stream(samples: Samples, options: Options) -> None:
        (one := Stream(model, options)).push(samples)
        one.finish()

    def cost(options: Options, width: int = 1) -> float:
        stream(audio, options)  # loads the weights in this precision, and compiles the kernels for its shapes
        started = time.perf_counter()
        interleave([partial(stream, audio[index * 4000 :], options) for index in range(width)], width)
        return (time.perf_counter() - started) * SAMPLE_RATE / sum(len(audio) - n * 4000 for n in range(width))

    print(f"| Setting | Compute per second |\n|---|---|\n| defaults | {cost(options):.3f} s |", flush=True)
    for name in names:
        try:
            print(f"| {name} | {cost(options.replace(**FEATURES[name])):.3f} s |", flush=True)
        except InputError as refusal:
            print(f"| {name} | {refusal} |", flush=True)
    if batch > 1:
        print(f"| {batch} in a batch | {cost(options, batch):.3f} s |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("talk", type=Path)
    parser.add_argument("--repeats", type=int, default=2, help="0 leaves out the interfaces")
    parser.add_argument("--features", nargs="*", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--seconds", type=int, default=40, help="of the talk, for the features")
    parser.add_argument("--batch", type=int, default=4)
    add_option_flags(parser)
    args = parser.parse_args()
    audio, options = read_whole(args.talk), options_from(args)
    if args.repeats:
        time_interfaces(audio, options, args.repeats)
    time_features(audio[: args.seconds * SAMPLE_RATE], options, args.features, args.batch)


if __name__ == "__main__":
    main()
