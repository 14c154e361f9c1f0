"""LocalAgreement (Liu et al., Interspeech 2020)."""

import operator
from collections.abc import Sequence
from itertools import takewhile

from simulagents.policies import Proposal


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other, strict=False)))


def local_agreement(proposal: Proposal) -> int:
    """What two chunks in a row agree on."""
    return shared_start(proposal.tokens, proposal.earlier)
