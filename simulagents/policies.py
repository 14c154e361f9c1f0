"""Policies: pure functions that say how many of the proposed tokens may be written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Proposal:
    """What the model would write next. Times are samples since the start of the recording."""

    tokens: Sequence[int]
    peaks: Sequence[int]  # where each token attends most
    horizon: int  # the end of the audio, less the cutoff


def align_att(proposal: Proposal) -> int:
    """Tokens are safe up to the first one that attends to the newest audio."""
    for index, peak in enumerate(proposal.peaks):
        if peak >= proposal.horizon:
            return index
    return len(proposal.tokens)


POLICIES: dict[str, Callable[[Proposal], int]] = {"streamatt": align_att}
