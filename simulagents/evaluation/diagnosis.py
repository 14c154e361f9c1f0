"""Faults of a run that its mean scores can hide."""

from itertools import pairwise
from pathlib import PureWindowsPath

from simulagents.evaluation.scoring import Scores
from simulagents.text import looped_tokens

STALL_MS = 15_000
_LONGEST_LOOP = 160  # words that are looked back on


def diagnose(scores: Scores, waits: bool = False) -> list[str]:
    """A system that `waits` for the end of each utterance does not stall by doing so."""
    stalls, loops = [], []
    for talk, words, segments in zip(scores.talks, scores.words, scores.segments, strict=True):
        name = PureWindowsPath(talk.source).name
        spans = [(segment.offset_ms, segment.offset_ms + segment.duration_ms) for segment in segments]
        for start, end in pairwise([0, *talk.delays, max(end for _, end in spans)]):
            long_gap = not waits and end - start >= STALL_MS
            if long_gap and sum(max(min(end, last) - max(start, first), 0) for first, last in spans) >= STALL_MS:
                stalls.append(f"{name} from {start / 1000:.0f} to {end / 1000:.0f} s")
        looping = [looped_tokens(words[max(end - _LONGEST_LOOP, 0) : end]) > 0 for end in range(len(words) + 1)]
        loops += [
            f"{name} at {talk.delays[n] / 1000:.0f} s" for n, pair in enumerate(pairwise(looping)) if pair == (0, 1)
        ]

    found = [
        f"{kind}: {len(places)}, first in {places[0]}"
        for kind, places in [("stalls", stalls), ("loops", loops)]
        if places
    ]
    if scores.real_time_factor > 1:
        found.append(f"slower than real time: {scores.real_time_factor:.1f} s for each second of audio")
    return found
