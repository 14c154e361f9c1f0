"""Faults of a run that its mean scores can hide."""

from itertools import pairwise
from pathlib import PureWindowsPath

from simulagents.evaluation.scoring import Scores
from simulagents.text.words import repeated_end

STALL_MS = 15_000
_LONGEST_LOOP = 160  # how many of the latest words are searched for a loop


def stalls(scores: Scores) -> list[str]:
    """Where no word came although the reference has speech."""
    found = []
    for talk, segments in zip(scores.talks, scores.segments, strict=True):
        spans = [(segment.offset_ms, segment.offset_ms + segment.duration_ms) for segment in segments]
        gaps = pairwise([0, *talk.delays, max(end for _, end in spans)])
        for start, end in (gap for gap in gaps if gap[1] - gap[0] >= STALL_MS):
            if sum(max(min(end, last) - max(start, first), 0) for first, last in spans) >= STALL_MS:
                found.append(f"{PureWindowsPath(talk.source).name} from {start / 1000:.0f} to {end / 1000:.0f} s")
    return found


def loops(scores: Scores) -> list[str]:
    found = []
    for talk, words in zip(scores.talks, scores.words, strict=True):
        looping = [any(repeated_end(words[max(end - _LONGEST_LOOP, 0) : end])) for end in range(len(words) + 1)]
        starts = [delay for delay, pair in zip(talk.delays, pairwise(looping), strict=True) if pair == (False, True)]
        found += [f"{PureWindowsPath(talk.source).name} at {start / 1000:.0f} s" for start in starts]
    return found


def diagnose(scores: Scores, waits: bool = False) -> list[str]:
    """A system that `waits` for the end of each utterance does not stall by doing so."""
    faults = {"stalls": [] if waits else stalls(scores), "loops": loops(scores)}
    found = [f"{kind}: {len(places)}, first in {places[0]}" for kind, places in faults.items() if places]
    if scores.real_time_factor > 1:
        found.append(f"slower than real time: {scores.real_time_factor:.1f} s for each second of audio")
    return found
