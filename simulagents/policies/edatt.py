"""EDAtt (Papi et al., ACL 2023)."""

from dataclasses import dataclass

import numpy as np

from simulagents.policies import Proposal


@dataclass
class EDAtt:
    """Tokens are safe up to the first one that gives the newest audio too much of its attention."""

    edatt_alpha: float = 0.2  # the threshold
    edatt_lambda: int = 2  # how many positions count as the newest

    wants_attention = stops_early = holds_last_word = True

    def __call__(self, proposal: Proposal) -> int:
        assert proposal.attention is not None
        for index, row in enumerate(proposal.attention):
            # As in the authors' code: the very last position is left out, and the rest is scaled to length 1.
            newest, length = row[-1 - self.edatt_lambda : -1].sum(), np.linalg.norm(row[:-1])
            if newest >= self.edatt_alpha * length:
                return index
        return len(proposal.tokens)
