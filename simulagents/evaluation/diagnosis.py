"""Faults of a run that its mean scores can hide."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import PureWindowsPath

from simulagents.evaluation.scoring import Scores
from simulagents.text.words import repeated_end

STALL_MS = 15_000
_LONGEST_LOOP = 160  # how many of the latest words are searched for a loop


@dataclass(frozen=True)
class Place:
    talk: int  # its position in the scores
    name: str
    start_ms: float
    end_ms: float | None = None

    def __str__(self) -> str:
        if self.end_ms is None:
            return f"{self.name} at {self.start_ms / 1000:.0f} s"
        return f"{self.name} from {self.start_ms / 1000:.0f} to {self.end_ms / 1000:.0f} s"


def stalls(scores: Scores) -> list[Place]:
    """Where no word came although the reference has speech."""
    found = []
    for index, (talk, segments) in enumerate(zip(scores.talks, scores.segments, strict=True)):
        spans = [(segment.offset_ms, segment.offset_ms + segment.duration_ms) for segment in segments]
        gaps = pairwise([0, *talk.delays, max(end for _, end in spans)])
        for start, end in (gap for gap in gaps if gap[1] - gap[0] >= STALL_MS):
            if sum(max(min(end, last) - max(start, first), 0) for first, last in spans) >= STALL_MS:
                found.append(Place(index, PureWindowsPath(talk.source).name, start, end))
    return found


def loops(scores: Scores) -> list[Place]:
    found = []
    for index, (talk, words) in enumerate(zip(scores.talks, scores.words, strict=True)):
        looping = [any(repeated_end(words[max(end - _LONGEST_LOOP, 0) : end])) for end in range(len(words) + 1)]
        starts = [delay for delay, pair in zip(talk.delays, pairwise(looping), strict=True) if pair == (False, True)]
        found += [Place(index, PureWindowsPath(talk.source).name, start) for start in starts]
    return found


def faults(scores: Scores, waits: bool = False) -> dict[str, list[Place]]:
    """The kinds that it has. A system that `waits` for the end of each utterance does not stall by doing so."""
    found = {"stalls": [] if waits else stalls(scores), "loops": loops(scores)}
    return {kind: places for kind, places in found.items() if places}


def flags_of(scores: Scores, found: dict[str, list[Place]]) -> list[str]:
    """One for each kind of fault, and then the others."""
    flags = [f"{kind}: {len(places)}, first in {places[0]}" for kind, places in found.items()]
    if scores.real_time_factor > 1:
        flags.append(f"slower than real time: {scores.real_time_factor:.1f} s for each second of audio")
    return [*flags, *scores.warnings()]
