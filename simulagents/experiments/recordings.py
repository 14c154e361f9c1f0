"""Streams the recordings that a run still lacks, and saves each as it ends."""

import functools
import sys
from collections.abc import Sequence

import psutil
import torch
from tqdm import tqdm

from simulagents.evaluation.testsets import Recording
from simulagents.experiments.folders import RunFolder
from simulagents.experiments.record import describe
from simulagents.experiments.run_log import RunLog
from simulagents.experiments.runner import new_stream, run_recording
from simulagents.experiments.tracing import trace_of
from simulagents.experiments.transcripts import with_shared_transcript
from simulagents.models.lanes import in_lane, interleave
from simulagents.models.protocols import SpeechModel
from simulagents.options import Options


def stream_recordings(
    folder: RunFolder, options: Options, recordings: Sequence[Recording], model: SpeechModel, width: int, traces: bool
) -> None:
    """`width` of them at a time."""
    log = RunLog(folder.log, recordings, remedy=f"run it where it was begun, or delete {folder.path}")
    log.resume(model, options)
    if not log.lines:
        describe(folder.path, model, options, recordings, **folder.about)
    unfinished = log.unfinished()
    seconds = sum(recording.seconds or 0 for recording in unfinished.values())

    def stream_one(index: int, recording: Recording) -> None:
        stream = new_stream(model, options, recording, trace_of(index, folder.path) if traces else None)
        memory = _Memory()

        def watch(words: list, seconds: float) -> None:
            if words:
                memory.sample()
            progress.update(min(seconds, progress.total - progress.n))

        run = functools.partial(run_recording, stream, recording, watch)
        line = with_shared_transcript(stream, recording, folder.transcripts, run) if options.translator else run()
        line["memory_mb"] = memory.sample()
        if in_lane():  # in a batch, time and memory can't be told apart by recording
            line |= dict.fromkeys(["chunk_times", "compute_ms", "memory_mb"])
            del line["elapsed"]
        log.add(index, line)

    with tqdm(total=round(seconds), desc=str(folder.run), unit="s", disable=None) as progress:
        interleave((functools.partial(stream_one, *one) for one in unfinished.items()), width)
    log.put_in_order()
    if progress.disable:
        print(f"finished {folder.run}", file=sys.stderr)


class _Memory:
    """Peak memory in MB: the GPUs' if any is in use, and else the highest sample of resident memory."""

    def __init__(self) -> None:
        self._gpus = [gpu for gpu in range(torch.cuda.device_count()) if torch.cuda.memory_allocated(gpu)]
        self._most = 0
        for gpu in self._gpus:
            torch.cuda.reset_peak_memory_stats(gpu)

    def sample(self) -> int:
        now = sum(map(torch.cuda.max_memory_allocated, self._gpus)) or psutil.Process().memory_info().rss
        self._most = max(self._most, now // 2**20)
        return self._most
