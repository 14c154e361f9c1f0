"""The methods, as variations of one loss."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor


@dataclass(frozen=True)
class Method:
    candidates: Literal["greedy", "samples", "beams"]
    # The estimate of the sequence entropy that weighs the policy-gradient term, if there is that term.
    estimate: Literal["entropy", "surprisal"] | None
    entropy_term: bool

    def loss(self, log_probs: Tensor, entropies: Tensor) -> Tensor:
        """Each argument has one sum over tokens for each candidate. The result is not yet divided by the tokens."""
        loss = entropies.sum() * self.entropy_term
        # A lone sample needs no baseline. A lone best beam without one would only ever be pushed down.
        if self.estimate is not None and (len(log_probs) > 1 or self.candidates == "samples"):
            estimates = (entropies if self.estimate == "entropy" else -log_probs).detach()
            others = (estimates.sum() - estimates) / max(len(estimates) - 1, 1)  # 0 for a single candidate
            loss = loss + ((estimates - others) * log_probs).sum()
        return loss


METHODS = {
    "greedy-em": Method("greedy", None, entropy_term=True),
    "em-seq": Method("samples", "surprisal", entropy_term=False),
    "em-tok": Method("samples", "entropy", entropy_term=True),
    "em-tok-b": Method("beams", "entropy", entropy_term=True),
    "pg-tok": Method("samples", "entropy", entropy_term=False),
    "ent-tok": Method("samples", None, entropy_term=True),
}
