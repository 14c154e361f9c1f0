"""Streams the recordings that a run still lacks, and saves each as it ends."""

import functools
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import psutil
import torch
from tqdm import tqdm

from simulagents.evaluation.testsets import Recording, representative
from simulagents.experiments.folders import RunFolder
from simulagents.experiments.runner import new_stream, run_recording
from simulagents.files.jsonl import append_line, finished_lines, write_lines
from simulagents.models.lanes import in_lane, interleave
from simulagents.models.protocols import SpeechModel


def stream_recordings(folder: RunFolder, recordings: Sequence[Recording], model: SpeechModel, width: int) -> None:
    """`width` of them at a time."""
    done = {json.loads(line)["index"] for line in finished_lines(folder.log)}
    folder.start(new_stream(model, folder.run.options, representative(recordings)).settings, resuming=bool(done))
    lacking = [(index, recording) for index, recording in enumerate(recordings) if index not in done]
    seconds = sum(recording.seconds or 0 for _, recording in lacking)

    def stream_one(index: int, recording: Recording) -> None:
        stream = new_stream(model, folder.run.options, recording)
        memory = _Memory()

        def watch(words: list, seconds: float) -> None:
            if words:
                memory.sample()
            progress.update(min(seconds, progress.total - progress.n))

        line = run_recording(stream, recording, watch) | {"memory_mb": memory.sample()}
        if in_lane():  # these would count the other recordings too
            line |= dict.fromkeys(["chunk_times", "compute_ms", "memory_mb"])
            del line["elapsed"]
        append_line(folder.log, {"index": index, "recordings": len(recordings), **line})

    with tqdm(total=round(seconds), desc=str(folder.run), unit="s", disable=None) as progress:
        interleave((functools.partial(stream_one, *one) for one in lacking), width)
    _put_in_order(folder.log)
    if progress.disable:
        print(f"finished {folder.run}", file=sys.stderr)


def _put_in_order(log: Path) -> None:
    """The recordings of a batch end in any order."""
    written = list(map(json.loads, finished_lines(log)))
    lines = sorted(written, key=lambda line: line["index"])
    if not all("elapsed" in line for line in lines):  # OmniSTEval takes it in all lines or in none
        lines = [{key: value for key, value in line.items() if key != "elapsed"} for line in lines]
    if lines != written:
        write_lines(log, lines)


class _Memory:
    """The most seen: on a GPU its own, else the process's resident memory, which is sampled."""

    def __init__(self) -> None:
        self._gpus = [gpu for gpu in range(torch.cuda.device_count()) if torch.cuda.memory_allocated(gpu)]
        self._most = 0
        for gpu in self._gpus:
            torch.cuda.reset_peak_memory_stats(gpu)

    def sample(self) -> int:
        now = sum(map(torch.cuda.max_memory_allocated, self._gpus)) or psutil.Process().memory_info().rss
        self._most = max(self._most, now // 2**20)
        return self._most
