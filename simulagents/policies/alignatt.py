"""AlignAtt (Papi et al., Interspeech 2023), and StreamAtt and DOA, which add history selection to it."""

from simulagents.policies import Proposal


class StreamAtt:
    """Tokens are safe up to the first one that attends to the newest audio. On self-attention, this is DOA."""

    uses_cutoff = stops_early = holds_last_word = True

    def __call__(self, proposal: Proposal) -> int:
        for index, peak in enumerate(proposal.peaks):
            if peak >= proposal.horizon:
                return index
        return len(proposal.tokens)


class AlignAtt(StreamAtt):
    """With no history selection, text and audio leave only when a cap is reached."""

    defaults = {"text_history": "words", "history_length": 10**6}
