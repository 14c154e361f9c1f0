"""Tells a model that reads the same speech again from a speaker who says the same words again."""

from collections.abc import Sequence
from statistics import median_low

from simulagents.text.words import ends_sentence

# A translation may rightly say a few words twice for one spoken phrase, but not so many, nor a sentence's end.
_WORDS, _BYTES = 8, 40
_RECENT = 3  # words that tell where the attention had got to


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
    """Of the shortest run from there that is long enough to judge. Half is enough if it ends a sentence."""
    size = 0
    for end in range(start + 1, len(words) + 1):
        size += len(words[end - 1].encode())
        share = min((end - start) / _WORDS, size / _BYTES)
        if share >= 1 or (share >= 0.5 and ends_sentence(words[end - 1])):
            return end
    return None
