"""Wait-k (Ma et al., ACL 2019), with a fixed length of speech for each source word (Ma et al., AACL 2020)."""

from simulagents.policies import Proposal


def wait_k(proposal: Proposal, wait_k: int = 3, word_ms: int = 280) -> int:
    """Stays k source words behind."""
    heard = int(proposal.unwritten_ms / word_ms) - proposal.continues
    counts = [0, *proposal.word_ends, len(proposal.tokens)]
    return counts[min(max(heard - wait_k + 1, 0), len(counts) - 1)]
