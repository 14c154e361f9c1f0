"""Feeds SimulEval long recordings in any format, without holding them in memory."""

from argparse import Namespace
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from simuleval.data.dataloader import SpeechToTextDataloader
from simuleval.data.segments import Segment
from simuleval.evaluator.instance import Instance

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, Samples
from simulagents.audio.decoding import read_audio
from simulagents.errors import InputError, exit_on_input_error
from simulagents.evaluation.logs import position_fields
from simulagents.evaluation.testsets import (
    Recording,
    read_recordings,
    read_segmentation,
    read_source_list,
    refuse_pipes,
)
from simulagents.experiments.runner import Damage, join_late_part
from simulagents.experiments.timed_simuleval import TimedInstance
from simulagents.text.words import Word, is_mostly_unspaced

NAME = "simulagents"


class LazySamples:
    """Stands in for SimulEval's list of floats, which it only measures and slices from start to end."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self.damage = recording, Damage()
        self._blocks = read_audio(recording.path, recording.track, self.damage)
        self._position, self._buffer = 0, NO_SAMPLES

    @cached_property
    def _length(self) -> int:
        # Headers of compressed files are off by some samples, and the last segment has to be known exactly.
        return sum(map(len, read_audio(self._recording.path, self._recording.track, None)))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, span: slice) -> list[float]:
        start, stop, _ = span.indices(len(self))
        if start != self._position:
            raise IndexError("a recording can only be read once, in order")
        blocks: list[Samples] = [self._buffer]
        missing = stop - start - len(self._buffer)
        while missing > 0:
            blocks.append(next(self._blocks))
            missing -= len(blocks[-1])
        wanted, self._buffer = np.split(np.concatenate(blocks), [stop - start])
        self._position = stop
        if stop == len(self):
            self._blocks.close()
            self._buffer = NO_SAMPLES
        return wanted.tolist()


@dataclass(frozen=True)
class _AudioInfo:
    path: Path
    samplerate: int = SAMPLE_RATE

    def __str__(self) -> str:
        return str(self.path)


class NotedInstance(Instance):
    """Reads an agent's `LogNote`, and holds its fields for the log line."""

    def reset(self) -> None:
        super().reset()
        self._fields: dict[str, Any] = {}

    def receive_prediction(self, prediction: Segment) -> None:
        if "by_character" in prediction.config:
            by_character = prediction.config["by_character"]  # with a detected language, it is known only now
            self.latency_unit = "char" if by_character else "word"
            text = Word(prediction.content, spaced=prediction.config["spaced"])
            joined = join_late_part(text, by_character, self.prediction_list, self.delays, self.elapsed)
            prediction = replace(prediction, content=joined)
        super().receive_prediction(prediction)


class RecordingInstance(NotedInstance, TimedInstance):
    def send_source(self, segment_size: float = 10) -> Segment:
        with exit_on_input_error():
            len(self.samples)  # decodes the whole file, before SimulEval starts its clock
            # SimulEval rounds up, and in floating point 70 ms would come to 1121 samples.
            segment = super().send_source(max(segment_size - 1e-6, 1))
        # A pipeline hands this on to each of its agents, but hands back only what its last one writes.
        segment.config = {"recording": self.dataloader.recordings[self.index], "log_fields": self._fields}
        return segment

    def summarize(self) -> dict[str, Any]:
        recordings = self.dataloader.recordings
        about = {"source_digest": recordings[self.index].fingerprint, "damaged_at": self.samples.damage.seconds}
        return super().summarize() | position_fields(self.index, len(recordings)) | about | self._fields


def read_test_set(args: Namespace, offline: bool) -> list[Recording]:
    if args.source is None:
        raise InputError("give --source, a list of recordings")
    if args.tgt_lang is not None:
        raise InputError("--tgt-lang is SimulEval's file of languages, which is not read; give --target-lang")
    talks = read_segmentation(args.segments, args.references, offline=offline)
    if talks is None and args.target is None and not args.no_scoring:
        raise InputError("give --target, or --segments and --references, or --no-scoring")
    paths = read_source_list(Path(args.source))
    refuse_pipes(recordings := read_recordings(paths, args.target and Path(args.target), talks, args.audio_track))
    if args.start_index >= len(recordings):
        raise InputError(f"--start-index is {args.start_index}, but there are only {len(recordings)} recordings")
    return recordings


class RecordingLoader(SpeechToTextDataloader):
    def __init__(self, recordings: list[Recording]) -> None:
        super().__init__(recordings, [recording.reference for recording in recordings])
        self.recordings = recordings

    @classmethod
    def from_args(cls, args: Namespace) -> Self:
        args.source_type, args.target_type = "speech", "text"
        with exit_on_input_error():
            recordings = args.get_recordings()  # from the agent, which has read and checked them
        args.end_index = min(args.end_index, len(recordings))  # the last shard of a job array may reach past the end
        if is_mostly_unspaced("".join(recording.reference for recording in recordings)):
            args.eval_latency_unit = "char"  # SimulEval's own metrics count references in it, whatever is detected
        return cls(recordings)

    def preprocess_source(self, source: Recording) -> LazySamples:
        return LazySamples(source)

    def get_source_audio_info(self, index: int) -> _AudioInfo:
        return _AudioInfo(self.recordings[index].path)
