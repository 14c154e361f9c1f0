"""Policies: pure functions that say how many of the proposed tokens may be written."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simulagents.options import Options


@dataclass(frozen=True)
class Proposal:
    """What the model would write next. Times are samples since the start of the recording."""

    tokens: Sequence[int]
    peaks: Sequence[int]  # where each token attends most
    horizon: int  # the end of the audio, less the cutoff
    earlier: Sequence[int]  # what the model proposed one chunk ago, less what has been written since
    word_ends: Sequence[int]  # the token counts at which a word is complete
    unwritten_ms: float  # the speech since the last written word began, and the silence after it
    continues: bool  # whether such a word is still in the window
    options: Options


def align_att(proposal: Proposal) -> int:
    """Tokens are safe up to the first one that attends to the newest audio."""
    for index, peak in enumerate(proposal.peaks):
        if peak >= proposal.horizon:
            return index
    return len(proposal.tokens)


def shared_start(one: Sequence[int], other: Sequence[int]) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other, strict=False)))


def local_agreement(proposal: Proposal) -> int:
    """What two chunks in a row agree on."""
    return shared_start(proposal.tokens, proposal.earlier)


def wait_k(proposal: Proposal) -> int:
    """Stays k source words behind. They are counted from the last written word, so that no error builds up."""
    heard = int(proposal.unwritten_ms / (proposal.options.word_ms or 1)) - proposal.continues
    words = max(heard - (proposal.options.wait_k or 1) + 1, 0)
    return [0, *proposal.word_ends, len(proposal.tokens)][min(words, len(proposal.word_ends) + 1)]


def offline(proposal: Proposal) -> int:
    """Nothing is written before the utterance is over."""
    return 0


@dataclass(frozen=True)
class Policy:
    allows: Callable[[Proposal], int]
    uses_cutoff: bool = False  # it reads `horizon`, so a comparison can search the cutoff for a latency
    stops_early: bool = False  # it has no use for what follows the first withheld token, now or in the next chunk
    idles: bool = False  # it allows nothing, so the model need not run until the engine has to write
    defaults: Mapping[str, Any] = field(default_factory=dict)  # options, which go before the model's own defaults


POLICIES = {
    # DOA and StreamAtt are one rule. They differ in where the model's rows come from.
    "doa": Policy(align_att, uses_cutoff=True, stops_early=True),
    "streamatt": Policy(align_att, uses_cutoff=True, stops_early=True),
    # With no history selection, text and audio leave only when a cap is reached.
    "alignatt": Policy(
        align_att, uses_cutoff=True, stops_early=True, defaults={"text_history": "words", "history_length": 10**6}
    ),
    "local-agreement": Policy(local_agreement),
    "wait-k": Policy(wait_k, defaults={"wait_k": 3, "word_ms": 280}),
    "offline": Policy(offline, idles=True, defaults={"text_history": "words", "history_length": 0}),
}
