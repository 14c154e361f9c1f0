"""The baseline that does not stream."""

from simulagents.policies import Proposal


class Offline:
    """Nothing is written before the utterance is over."""

    idles = True
    defaults = {"text_history": "words", "history_length": 0}

    def __call__(self, proposal: Proposal) -> int:
        return 0
