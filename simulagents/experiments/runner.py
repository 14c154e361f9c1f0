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
from simulagents.evaluation.logs import own_fields
from simulagents.evaluation.testsets import Recording
from simulagents.options import Options
from simulagents.text.words import Word, join_terms

if TYPE_CHECKING:
    from simulagents.models.protocols import SpeechModel
    from simulagents.stream import Stream


def with_own_terms(options: Options, recording: Recording | None) -> Options:
    terms = recording and recording.terms
    return options.replace(terms=join_terms(options.terms, terms)) if terms else options


def new_stream(model: SpeechModel, options: Options, recording: Recording | None) -> Stream:
    """With what is known about the recording. Only the offline policy may know its segments."""
    from simulagents.segmented import SegmentedStream
    from simulagents.stream import Stream

    options = with_own_terms(options, recording)
    if recording and recording.spans is not None and options.policy == "offline":
        return SegmentedStream(model, options, recording.spans)
    return Stream(model, options)


class Damage:
    """Tells the user, and keeps the places for the log."""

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
) -> dict[str, Any]:
    """Returns the log line. `watch` gets the new words and the new seconds of audio as they come.

    Once `stop` is set, the recording ends there.
    """
    words: list[Word] = []
    elapsed: list[float] = []
    samples = 0
    started = time.perf_counter()

    def record(new: list[Word], seconds: float) -> None:
        for word in new:
            if words and not (word.spaced or stream.by_character):  # a word counts as written once its late part is
                word = Word(words.pop() + word, word.delay_ms)
                elapsed.pop()
            words.append(word)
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
        "delays": [word.delay_ms for word in words],
        "elapsed": elapsed,
        "prediction_length": len(words),
        "reference": recording.reference,
        "source": [str(recording.path)],
        "source_length": samples / SAMPLES_PER_MS,
        "compute_ms": (time.perf_counter() - started) * 1000,
        "source_digest": recording.fingerprint,
        "damaged_at": damage.seconds,
        **own_fields(stream.settings, stream.chunk_times),
    }
