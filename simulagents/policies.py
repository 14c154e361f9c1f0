"""Policies: pure functions that say how many of the proposed tokens may be written."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any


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


def shared_start(one: Sequence[int], other: Sequence[int]) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))


def offline(proposal: Proposal) -> int:
    """Nothing is written before the utterance is over."""
    return 0


@dataclass(frozen=True)
class Policy:
    allows: Callable[[Proposal], int]
    idles: bool = False  # it allows nothing, so the model need not run until the engine has to write
    defaults: Mapping[str, Any] = field(default_factory=dict)  # options, which go before the model's own defaults


# DOA and StreamAtt are one rule. They differ in where the model's rows come from.
POLICIES = {
    "doa": Policy(align_att),
    "streamatt": Policy(align_att),
    "offline": Policy(offline, idles=True, defaults={"text_history": "words", "history_length": 0}),
}
