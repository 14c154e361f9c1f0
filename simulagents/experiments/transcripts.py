"""Cascades of a sweep that differ only in their translators share one run of the recogniser."""

import hashlib
import json
import time
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

from filelock import FileLock

from simulagents.audio import Samples
from simulagents.evaluation.testsets import Recording
from simulagents.experiments.run_log import Line
from simulagents.files import write_atomically
from simulagents.stream import Recognised, Stream
from simulagents.text.words import Word


def with_shared_transcript(stream: Stream, recording: Recording, folder: Path, run: Callable[[], Line]) -> Line:
    """`run` streams the recording. Its line has the recogniser's time in any case, as if it had run again."""
    content = json.dumps([stream.speech_settings, recording.fingerprint, recording.track], sort_keys=True)
    folder.mkdir(exist_ok=True)
    path = folder / f"{hashlib.sha256(content.encode()).hexdigest()[:20]}.json"
    with FileLock(path.with_suffix(".lock")):  # another worker may be making it
        if not path.exists():
            return _record(stream, path, run)
    return _replay(stream, json.loads(path.read_bytes()), run)


def _record(stream: Stream, path: Path, run: Callable[[], Line]) -> Line:
    recognise, chunks = stream.recognise, []

    def recording(chunk: Samples, last: bool) -> Recognised:
        started = time.perf_counter()
        heard = recognise(chunk, last)
        words = [(word, word.delay_ms, word.spaced, word.spoken_ms) for word in heard.words]
        chunks.append((words, heard.withheld, heard.ends, (time.perf_counter() - started) * 1000))
        return heard

    stream.recognise = recording
    line = run()
    write_atomically(
        path, json.dumps({"chunks": chunks, "counts": {key: line[key] for key in ("steps", "rules_fired")}})
    )
    return line


def _replay(stream: Stream, saved: dict[str, Any], run: Callable[[], Line]) -> Line:
    heard = (Recognised([Word(*word) for word in words], tail, ends) for words, tail, ends, _ in saved["chunks"])
    stream.recognise = lambda *_: next(heard)
    line = run()
    costs = [chunk[-1] for chunk in saved["chunks"]]
    arrivals, spent = [arrival for arrival, _ in line["chunk_times"]], [0.0, *accumulate(costs)]
    chunks, words = zip(line["chunk_times"], costs, strict=True), zip(line["delays"], line["elapsed"], strict=True)
    times = {
        "chunk_times": [(arrival, round(own + cost, 2)) for (arrival, own), cost in chunks],
        "elapsed": [elapsed + spent[bisect_right(arrivals, delay)] for delay, elapsed in words],
        "compute_ms": line["compute_ms"] + spent[-1],
    }
    return line | saved["counts"] | times
