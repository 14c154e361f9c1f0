"""Tells a model that repeats itself from a speaker who does: for the speaker, attention moves on through the audio."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from simulagents.audio import SAMPLES_PER_MS
from simulagents.text.words import ends_sentence, repeated_end

if TYPE_CHECKING:
    from simulagents.engine.search import Hypothesis

_FASTEST_TOKEN = 60 * SAMPLES_PER_MS  # nobody speaks faster
_RUN = 4  # tokens
# A translation may rightly say a few words twice for one spoken phrase, but not so many, nor a sentence's end.
_WORDS, _BYTES = 8, 40
_RECENT = 3  # words that tell where the attention had got to


@dataclass(frozen=True)
class LoopGuard:
    """Watches a search. Without `starts` it has no attention to go by, and takes every repetition for a loop."""

    starts: NDArray[np.int64] | None = None
    z_score: bool = False

    def _times(self, hypothesis: Hypothesis) -> list[int]:
        """Of the prefix and the new tokens."""
        if self.starts is None:
            return [0] * len(hypothesis.rows)
        return self.starts[hypothesis.peaks(self.z_score)].tolist()

    def surplus(self, prefix: Sequence[int], hypothesis: Hypothesis) -> int:
        """If the text ends in a loop, how many of its tokens have no speech of their own; otherwise 0."""
        period, span = repeated_end([*prefix, *hypothesis.tokens])
        if not period:
            return 0
        times = self._times(hypothesis)[-span:]
        rounds = [median_low(times[start : start + period]) for start in range(0, span, period)]
        idle = [time < max(rounds[:n]) + period * _FASTEST_TOKEN for n, time in enumerate(rounds) if n]
        # One idle round may be a guess at speech that has been cut off.
        return period * sum(idle) if all(idle[-2:]) else 0

    def idle_tokens(self, hypothesis: Hypothesis) -> int:
        """The new tokens that repeat a run of four, with the attention no further on."""
        runs = [tuple(hypothesis.tokens[start : start + _RUN]) for start in range(len(hypothesis.tokens) - _RUN + 1)]
        if len(set(runs)) == len(runs):
            return 0
        last_seen: dict[tuple[int, ...], int] = {}
        idle, times = 0, self._times(hypothesis)[-len(hypothesis.tokens) :]
        for index, run in enumerate(runs):
            if (earlier := last_seen.get(run)) is not None:
                idle += times[index] < times[earlier] + (index - earlier) * _FASTEST_TOKEN
            last_seen[run] = index
        return idle


def words_before_rereading(words: Sequence[str], peaks: Sequence[int], written: int) -> int:
    """How many of the words come before a repeat whose attention has not moved on. The first `written` always do."""
    first_seen: dict[str, int] = {}
    for start in range(len(words)):
        if (end := _end_of_run(words, start)) is None:
            break
        first = first_seen.setdefault("".join(words[start:end]).strip().lower(), start)
        if first < start and end > written:
            reached = median_low(peaks[max(start - _RECENT, first) : start])
            # Attention that never moved at all says nothing about where the model is.
            if peaks[first] < reached >= median_low(peaks[start:end]):
                return max(start, written)
    return len(words)


def _end_of_run(words: Sequence[str], start: int) -> int | None:
    """Where the words from `start` reach `_WORDS` and `_BYTES`, or half of both at the end of a sentence."""
    size = 0
    for end in range(start + 1, len(words) + 1):
        size += len(words[end - 1].encode())
        share = min((end - start) / _WORDS, size / _BYTES)
        if share >= 1 or (share >= 0.5 and ends_sentence(words[end - 1])):
            return end
    return None
