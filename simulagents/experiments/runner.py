"""Streams recordings from files, and logs them as SimulEval would."""

import time
from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from simulagents.audio import SAMPLE_RATE, SAMPLES_PER_MS
from simulagents.audio.decoding import STANDARD_INPUT, read_audio, warn_of_damage
from simulagents.audio.live import arriving_audio
from simulagents.errors import at_key
from simulagents.evaluation.logs import settings_field
from simulagents.evaluation.testsets import Recording
from simulagents.experiments.tracing import Trace
from simulagents.options import Options
from simulagents.text.languages import UNSPACED
from simulagents.text.words import Word, join_terms, running_text

if TYPE_CHECKING:
    from simulagents.models.protocols import SpeechModel
    from simulagents.stream import Stream


def with_own_terms(options: Options, recording: Recording | None) -> Options:
    terms = recording and recording.terms
    return options.replace(terms=join_terms(options.terms, terms)) if terms else options


def known_spans(options: Options, recording: Recording | None) -> tuple[tuple[float, float], ...] | None:
    """Only the offline policy is told where the reference segments are."""
    if recording and recording.spans is not None and options.is_offline:
        return tuple(recording.spans)
    return None


def new_stream(model: SpeechModel, options: Options, recording: Recording | None, trace: Trace | None = None) -> Stream:
    """With the recording's terms and segments."""
    from simulagents.segmented import SegmentedStream
    from simulagents.stream import Stream

    options, spans = with_own_terms(options, recording), known_spans(options, recording)
    return Stream(model, options, trace) if spans is None else SegmentedStream(model, options, spans, trace)


def join_late_part(word: Word, by_character: bool, words: list[str], *times: list[float]) -> str:
    """The text to log for `word`, after the logged `words` with their `times`.

    A word counts as written when its late part is. So its start is taken off the lists, to be logged again with it.
    """
    if word.spaced or by_character or not words:
        return word
    for column in times:
        column.pop()
    return words.pop() + word


class Damage:
    """Warns of each damaged place in a recording, and keeps its time for the log."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def __call__(self, path: Path, second: float) -> None:
        warn_of_damage(path, second)
        self.seconds.append(round(second, 1))


def run_recording(
    stream: Stream,
    recording: Recording,
    watch: Callable[[list[Word], float], None] | None = None,
    stop: Event | None = None,
    logs: bool = True,
) -> dict[str, Any]:
    """Returns the log line. `watch` gets the new words and the new seconds of audio as they come.

    Once `stop` is set, the recording ends there. Unless it `logs`, it keeps nothing that grows.
    """
    words: list[str] = []
    delays: list[float] = []
    elapsed: list[float] = []
    samples = 0
    if logs:
        stream.chunk_times, stream.transcript = [], []
    started = time.perf_counter()

    def record(new: list[Word], seconds: float) -> None:
        for word in new if logs else []:
            words.append(join_late_part(word, stream.by_character, words, delays, elapsed))
            delays.append(word.delay_ms)
            # SimulEval's convention, which OmniSTEval expects: all wall time so far on top of the delay.
            elapsed.append(word.delay_ms + (time.perf_counter() - started) * 1000)
        if watch:
            watch(new, seconds)

    blocks = read_audio(recording.path, recording.track, damage := Damage())
    for block in arriving_audio(blocks) if recording.is_pipe else blocks:
        samples += len(block)
        with at_key(str(recording.path)):
            new = stream.push(block, catch_up=recording.path == STANDARD_INPUT)
        record(new, len(block) / SAMPLE_RATE)
        if stop and stop.is_set():
            break
    record(stream.finish(), 0)
    return {
        "prediction": ("" if stream.by_character else " ").join(words),
        "delays": delays,
        "elapsed": elapsed,
        "prediction_length": len(words),
        "reference": recording.reference,
        "source": [str(recording.path)],
        "source_length": samples / SAMPLES_PER_MS,
        "compute_ms": (time.perf_counter() - started) * 1000,
        "source_digest": recording.fingerprint,
        "damaged_at": damage.seconds,
        "chunk_times": [(arrival, round(compute, 2)) for arrival, compute in stream.chunk_times],
        **fields_of(stream),
    }


def fields_of(stream: Stream) -> dict[str, Any]:
    """What a finished stream adds to its log line."""
    fields = settings_field(stream.settings) | stream.counts
    if "translator_steps" not in fields:
        return fields
    words: list[str] = []
    delays: list[float] = []
    by_character = stream.options.source_lang in UNSPACED
    for word in stream.transcript:
        words.append(join_late_part(word, by_character, words, delays))
        delays.append(word.delay_ms)
    return fields | {"transcript": running_text(stream.transcript).lstrip(), "transcript_delays": delays}
