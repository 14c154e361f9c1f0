"""Rules for text models. A peak says which word a token translates, but not whether later words would change it."""

import math

from simulagents.engine.decision import Decision
from simulagents.engine.rules.timing import Changes
from simulagents.models.protocols import SOURCE_WORD
from simulagents.policies.local_agreement import shared_start

_FULL_DOUBT, _AGREEMENT = 4 * SOURCE_WORD, 2 * SOURCE_WORD


def wait_in_doubt(step: Decision) -> Changes:
    """The less likely the model finds its own token, the longer that waits."""
    if step.flush:
        return None
    pairs = zip(step.due, step.hypothesis.log_probs, strict=False)
    return {"due": [time + round(_FULL_DOUBT * (1 - math.exp(log_prob))) for time, log_prob in pairs]}


def hasten_what_is_agreed(step: Decision) -> Changes:
    """A token that has outlived a new source word is less likely to change."""
    if step.flush:
        return None
    agreed = shared_start(step.hypothesis.tokens, step.history.draft)
    return {"due": [time - _AGREEMENT * (index < agreed) for index, time in enumerate(step.due)]}
