"""The EM-tok paper's table: WER of each method in each domain, adapting to one clip at a time.

    python tta/evaluate.py noisy/* --source-lang en --output runs/noisy

A domain is a folder of clips: plain lists, LibriSpeech-C, an accent of L2-Arctic, or MLS. Each model, adapted or not,
is decoded both greedily, as in the paper, and with a beam as wide as adaptation's. The same command resumes.
"""

import argparse
import os
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from simulagents import Options, Stream, load_model, running_text
from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.audio.decoding import read_whole
from simulagents.audio.voice import VoiceDetector
from simulagents.errors import InputError, exit_on_input_error
from simulagents.evaluation.bootstrap import Measure, interval
from simulagents.evaluation.corpora import Corpus
from simulagents.evaluation.wer import error_statistics
from simulagents.experiments.run_log import ResultLog
from simulagents.flags import add_option_flags, options_from
from simulagents.models.protocols import SpeechModel
from simulagents.segmented import SegmentedStream
from simulagents.tta.adapter import Adapter
from simulagents.tta.losses import METHODS

UNADAPTED = "none"


def transcribe(model: SpeechModel, audio: Samples, options: Options, method: str) -> dict[str, Any]:
    """The text and the seconds that it took, with either search. One adaptation serves both."""
    started = time.perf_counter()
    is_silent = "pause" in options.active_rules and not VoiceDetector()(audio).any()
    adapter = None if method == UNADAPTED or is_silent else Adapter(model, options := options.replace(tta=method))
    with adapter.episode(audio, options) if adapter else nullcontext():
        adapting, result = time.perf_counter() - started, {}
        for search, beams in [("greedy", 1), ("beam", options.tta_candidates)]:
            started = time.perf_counter()
            decoding = options.replace(tta=None, beams=beams)
            stream = SegmentedStream(adapter.model if adapter else model, decoding, [(0, 1000 * len(audio))])
            text = running_text(stream.push(audio) + stream.finish()).strip()
            result[search] = {"text": text, "seconds": adapting + time.perf_counter() - started}
    return result | {"updates": adapter.updates if adapter else 0}


def table(lines: list[dict[str, Any]], methods: list[str], options: Options) -> str:
    domains = list(dict.fromkeys(line["domain"] for line in lines))
    header = [
        "Adaptation",
        "Search",
        *domains,
        "All clips",
        "Change from the first row",
        "Updates",
        "Compute per second",
    ]
    rows, first = [header, ["---"] * len(header)], None
    for method in methods:
        clips = sorted(
            (line for line in lines if line["method"] == method), key=lambda line: (line["domain"], line["file"])
        )
        for search, name in [("greedy", "greedy"), ("beam", f"{options.tta_candidates} beams")]:
            language = str(options.target_lang)
            errors = np.concatenate([error_statistics(c[search]["text"], [c["reference"]], language) for c in clips])
            # The copies of an utterance under several noises are not independent, so they are resampled as one.
            _, utterances = np.unique([clip["reference"] for clip in clips], return_inverse=True)
            wer = Measure(np.stack([np.bincount(utterances, column) for column in errors.T], axis=1))
            first = first or wer
            with np.errstate(all="ignore"):
                change, changes = np.divide(wer.value, first.value) - 1, interval(wer.resampled / first.resampled - 1)
            rows.append(
                [
                    method,
                    name,
                    *(f"{Measure(errors[[c['domain'] == domain for c in clips]]).value:.1f}" for domain in domains),
                    "{:.1f} ({:.1f} to {:.1f})".format(wer.value, *wer.interval),
                    "{:+.0%} ({:+.0%} to {:+.0%})".format(change, *changes) if wer is not first else "",
                    f"{np.mean([clip['updates'] for clip in clips]):.1f}",
                    f"{sum(c[search]['seconds'] for c in clips) / sum(c['seconds'] for c in clips):.2f} s",
                ]
            )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("domains", nargs="+", type=Path)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS)[:4])
    parser.add_argument("--output", type=Path, required=True, help="folder for each clip's results")
    add_option_flags(parser)
    args = parser.parse_args()
    options = options_from(args).with_defaults(model="openai/whisper-base")
    if options.source_lang is None:
        raise InputError("give --source-lang")
    if options.tta or options.tta_mode or options.policy:
        raise InputError("this table is episodic and offline; choose its rows with --methods")
    options = options.replace(policy="offline", tta="em-tok-b").with_defaults(skip_silence=False)

    # The part of the path that tells the domains apart, such as the noise in NOISE/snr=10.
    folders = [folder.resolve() for folder in args.domains]
    names = [str(folder.relative_to(os.path.commonpath([folder.parent for folder in folders]))) for folder in folders]
    language = str(options.source_lang)
    sets = [Corpus(folder, language, options.target_lang or language).read() for folder in folders]
    model = load_model(options=options)
    options = model.prepare(options)

    args.output.mkdir(parents=True, exist_ok=True)
    log, settings = ResultLog(args.output / "clips.jsonl"), Stream(model, options).settings
    for logged in log.read():
        log.check(logged, settings)
    # By the audio's digest, so that domains and clips can be added or moved.
    done = {(line["method"], line["file"]): line for line in log.lines}
    methods, lines = [UNADAPTED, *args.methods], []
    clips = [(name, clip) for name, test_set in zip(names, sets, strict=True) for clip in test_set.recordings]
    for method, (domain, clip) in tqdm([(method, clip) for method in methods for clip in clips], disable=None):
        if (line := done.get((method, clip.fingerprint))) is None:
            audio = read_whole(clip.path)
            line = {
                "method": method,
                "file": clip.fingerprint,
                "seconds": len(audio) / SAMPLE_RATE,
                "simulagents": settings,
            }
            log.append(line := line | transcribe(model, audio, options, method))
        lines.append(line | {"domain": domain, "reference": clip.reference})
    print(table(lines, methods, options))


if __name__ == "__main__":
    with exit_on_input_error():
        main()
