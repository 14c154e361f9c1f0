"""Hold-n (Liu et al., Interspeech 2020)."""

from simulagents.policies import Proposal


def hold_n(proposal: Proposal, hold_tokens: int = 2) -> int:
    """All but the last few tokens."""
    return len(proposal.tokens) - hold_tokens
