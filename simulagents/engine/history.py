"""The audio and text that a stream still holds, and the text histories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, Samples
from simulagents.text.words import ends_with_strong_mark

_ENERGY_FRAME = SAMPLE_RATE // 100
_QUIET_FRAMES = 4


@dataclass
class History:
    """The window. Times are samples since the start of the recording."""

    start: int = 0
    audio: Samples = field(default_factory=NO_SAMPLES.copy)
    voiced: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))  # one flag per sample
    tokens: list[int] = field(default_factory=list)  # written text whose audio is in the window
    peaks: list[int] = field(default_factory=list)  # where each of those tokens attended most when it was written
    draft: list[int] = field(default_factory=list)  # withheld at the last step
    context: list[int] = field(default_factory=list)  # written text whose audio is gone
    newest: int = 0  # how many samples came last
    tokens_written: int = 0  # since the start of the recording
    words_written: int = 0

    @property
    def source(self) -> Any:
        """What the model opens."""
        return self.audio

    @property
    def length(self) -> int:
        return len(self.voiced)

    @property
    def end(self) -> int:
        return self.start + self.length

    @property
    def speech_end(self) -> int:
        return self.end - int(self.voiced[::-1].argmax()) if self.voiced.any() else self.start

    def speech_after(self, time: int) -> int:
        return int(self.voiced[time - self.start :].sum())

    def next_speech(self, time: int) -> int:
        """`time` itself, unless it lies in a silence that speech follows."""
        return time + int(self.voiced[time - self.start :].argmax())

    def hear(self, audio: Samples, voiced: NDArray[np.bool_]) -> None:
        self.newest = len(voiced)
        self.audio = np.concatenate([self.audio, audio])
        self.voiced = np.concatenate([self.voiced, voiced])

    def drop(self, tokens: int, until: int, context_tokens: int) -> None:
        """Let go of the first `tokens` and of the audio before `until`, which always leave together."""
        context = self.context + self.tokens[:tokens]
        self.context = context[max(len(context) - context_tokens, 0) :]
        self.tokens, self.peaks = self.tokens[tokens:], [max(peak, until) for peak in self.peaks[tokens:]]
        self.audio, self.voiced = self.audio[until - self.start :], self.voiced[until - self.start :]
        self.start = until

    def drop_all_text(self, until: int, context_tokens: int) -> None:
        self.drop(len(self.tokens), until, context_tokens)
        self.draft = []


def words_to_drop(words: Sequence[str], text_history: str, length: int) -> int:
    """How many of the oldest words the text history lets go."""
    if text_history == "chars":
        kept = np.cumsum([len(word.strip()) for word in reversed(words)]) <= length
        return len(words) - int(kept.sum())
    if text_history == "words":
        return max(len(words) - length, 0)
    return words_to_last_end(words, max(length, 1), ends_with_strong_mark)  # a sentence stays until the next begins


def words_to_last_end(words: Sequence[str], fewest_kept: int, is_end: Callable[[str], bool]) -> int:
    return next((count for count in range(len(words) - fewest_kept, 0, -1) if is_end(words[count - 1])), 0)


def quietest_point(audio: Samples) -> int:
    """The middle of the quietest 40 ms, where a cut is least likely to split a word."""
    frames = len(audio) // _ENERGY_FRAME
    if frames < _QUIET_FRAMES:
        return 0
    energy = np.square(audio[: frames * _ENERGY_FRAME]).reshape(frames, -1).sum(axis=1)
    quietest = int(np.convolve(energy, np.ones(_QUIET_FRAMES), mode="valid").argmin())
    return (quietest + _QUIET_FRAMES // 2) * _ENERGY_FRAME
