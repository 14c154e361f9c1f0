"""The audio and text that a stream still holds, and the rules for letting go of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, Samples
from simulagents.text.words import ends_sentence

_ENERGY_FRAME = SAMPLE_RATE // 100
_QUIET_FRAMES = 4
_LONGEST_TAIL = SAMPLE_RATE


@dataclass
class History:
    """The window. Times are samples since the start of the recording."""

    start: int = 0
    audio: Samples = field(default_factory=NO_SAMPLES.copy)
    voiced: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))  # one flag per sample
    tokens: list[int] = field(default_factory=list)  # written text whose audio is in the window
    peaks: list[int] = field(default_factory=list)  # where each of those tokens attends most
    draft: list[int] = field(default_factory=list)  # withheld at the last step
    context: list[int] = field(default_factory=list)  # written text whose audio is gone
    newest: int = 0  # how many samples came last

    @property
    def end(self) -> int:
        return self.start + len(self.audio)

    @property
    def speech_end(self) -> int:
        return self.end - int(self.voiced[::-1].argmax()) if self.voiced.any() else self.start

    def speech_after(self, time: int) -> int:
        return int(self.voiced[time - self.start :].sum())

    def next_speech(self, time: int) -> int:
        """`time` itself, unless it lies in a silence that speech follows."""
        return time + int(self.voiced[time - self.start :].argmax())

    def hear(self, audio: Samples, voiced: NDArray[np.bool_]) -> None:
        self.newest = len(audio)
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

    def audio_cut(self, tokens: int, withheld_peaks: Sequence[int]) -> int:
        """Where the audio of the first `tokens` ends and that of the rest begins."""
        if tokens == 0:
            return self.start
        dropped, kept = self.peaks[:tokens], [*self.peaks[tokens:], *withheld_peaks]
        if not kept:
            # The tail of the last word must go too: left alone in a window, it makes a model invent text.
            tail = self.voiced[max(dropped) - self.start :][:_LONGEST_TAIL]
            if not tail.all():
                return max(dropped) + int(tail.argmin())
        earliest, latest = separating_gap(dropped, kept or [max(dropped) + _LONGEST_TAIL // 2])
        return earliest + quietest_point(self.audio[earliest - self.start : latest - self.start])

    def capped_cut(
        self, cuts: Sequence[int], withheld_peaks: Sequence[int], max_samples: int, max_tokens: int
    ) -> tuple[int, int]:
        """The first of `cuts`, in tokens, that leaves a window within both caps, and its place in the audio."""
        for cut in cuts:
            if len(self.tokens) - cut <= max_tokens:
                until = self.audio_cut(cut, withheld_peaks)
                if self.end - until <= max_samples:
                    return cut, until
        return len(self.tokens), self.end - max_samples


def words_to_drop(words: Sequence[str], text_history: str, length: int, at_clauses: bool) -> int:
    """How many of the oldest words the text history lets go."""
    if text_history == "chars":
        kept = np.cumsum([len(word.strip()) for word in reversed(words)]) <= length
        return len(words) - int(kept.sum())
    most = max(len(words) - length, 0)
    if text_history == "words":
        return most
    return next((count for count in range(most, 0, -1) if ends_sentence(words[count - 1], at_clauses)), 0)


def separating_gap(dropped: Sequence[int], kept: Sequence[int]) -> tuple[int, int]:
    """The stretch between two peaks that leaves the fewest tokens on the wrong side of a cut.

    Where attention moves forward, it ends at the earliest kept peak, as in StreamAtt. Unlike that minimum,
    it is not dragged back by one stray peak.
    """
    gaps = list(pairwise(sorted({*dropped, *kept}))) or [(kept[0], kept[0])]
    starts = [start for start, _ in gaps]
    dropped_after = len(dropped) - np.searchsorted(sorted(dropped), starts, side="right")
    kept_before = np.searchsorted(sorted(kept), starts, side="right")
    return gaps[int(np.argmin(dropped_after + kept_before))]


def quietest_point(audio: Samples) -> int:
    """The middle of the quietest 40 ms, where a cut is least likely to split a word."""
    frames = len(audio) // _ENERGY_FRAME
    if frames < _QUIET_FRAMES:
        return 0
    energy = np.square(audio[: frames * _ENERGY_FRAME]).reshape(frames, -1).sum(axis=1)
    quietest = int(np.convolve(energy, np.ones(_QUIET_FRAMES), mode="valid").argmin())
    return (quietest + _QUIET_FRAMES // 2) * _ENERGY_FRAME
