"""One step on one window, as in the StreamAtt and DOA papers. What we add to them is in `rules`."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import numpy as np

from simulagents.audio import SAMPLE_RATE, SAMPLES_PER_MS
from simulagents.engine.decision import Decision
from simulagents.engine.history import words_to_drop
from simulagents.engine.loops import LoopGuard
from simulagents.engine.rules import Rules
from simulagents.engine.search import Hypothesis, Search
from simulagents.engine.searcher import Searcher
from simulagents.policies import Proposal
from simulagents.policies.loading import Policy

_WORD = SAMPLE_RATE // 2  # if no text is kept, the audio is cut this long after the last peak


@dataclass(frozen=True)
class Step:
    searcher: Searcher
    policy: Policy
    allows: Callable[[Proposal], int]  # that policy, with this recording's state
    rules: Rules
    guards: ClassVar[tuple[str, ...]] = ()  # what it counts beside the rules

    def decide(self, window: Decision) -> Decision:
        after = self.rules.after
        proposed = after("propose", self._propose(after("open", window)))
        aligned = after("align", align(proposed))
        counted = after("count", self._count(aligned))
        whole = after("words", whole_words(counted, self.policy.holds_last_word))
        selected = after("select", select_history(whole))
        return after("prune", self._cut_within_the_caps(selected))

    def _propose(self, window: Decision, forbidden: Collection[Sequence[int]] = ()) -> Decision:
        history, options, hurried = window.history, window.options, window.flush or window.crowded
        seconds = math.ceil((history.length if hurried else history.newest) / SAMPLE_RATE)
        budget = min(self.searcher.capacity - window.known, (options.max_new_tokens or 0) * seconds)
        search = Search.of(history.tokens, window.vocabulary, budget, options)
        search = replace(search, log_probs=self.policy.wants_log_probs or "doubt" in self.rules, forbidden=forbidden)
        if "loop" in self.rules:
            search = replace(search, loops=LoopGuard(window.starts, bool(options.z_score)))

        def withholds(hypothesis: Hypothesis) -> bool:
            so_far = self.rules.after("align", align(replace(window, hypothesis=hypothesis)))
            return self._count(so_far).count < len(hypothesis.tokens)

        # With z-scores, later tokens move the peaks of earlier ones.
        stops_early = "early-stop" in self.rules and self.policy.stops_early and not (hurried or options.z_score)
        search = replace(search, withholds=withholds) if stops_early else search
        found = self.searcher.best(search, history.draft)
        return replace(
            window,
            hypothesis=found,
            contrasted=lambda: self.searcher.contrasted(search, found.tokens),
            stops_early=stops_early,
            fired=window.fired + ("early-stop",) * (found.ending == "withheld"),
        )

    def _count(self, aligned: Decision) -> Decision:
        history, hypothesis = aligned.history, aligned.hypothesis
        if aligned.flush:
            return replace(aligned, count=len(hypothesis.tokens))
        rows = hypothesis.rows[aligned.known :]
        proposal = Proposal(
            tokens=list(hypothesis.tokens),
            pieces=[aligned.vocabulary.text([token]) for token in hypothesis.tokens],
            peaks=list(aligned.due),
            now=history.end,
            horizon=aligned.horizon,
            earlier=list(history.draft),
            written=history.tokens_written,
            word_ends=aligned.borders(),
            unwritten_ms=aligned.unwritten_ms,
            continues=aligned.continues,
            options=aligned.options,
            starts=aligned.starts.copy(),
            attention=np.array(rows, np.float32).reshape(-1, len(aligned.starts))
            if self.policy.wants_attention
            else None,
            log_probs=list(hypothesis.log_probs) if self.policy.wants_log_probs else None,
        )
        return replace(aligned, count=self.allows(proposal))

    def _cut_within_the_caps(self, selected: Decision) -> Decision:
        """If what the text history keeps is over a cap, more words go, with their audio."""
        borders, end = word_borders(selected), selected.history.end
        for tokens in borders[-1:] if selected.afresh else borders[selected.dropped_words :]:
            if selected.written - tokens <= selected.options.max_history_tokens:
                cut = cut_audio(selected, tokens)
                cut = self.rules.after("cut", cut) if tokens else cut
                if end - cut.until <= selected.max_kept:
                    return cut
        return replace(selected, dropped_tokens=selected.written, until=end - selected.max_kept)


def align(proposed: Decision) -> Decision:
    """Each token belongs to the audio position that it attends to most."""
    history, options, hypothesis = proposed.history, proposed.options, proposed.hypothesis
    peaks = proposed.starts[hypothesis.peaks(bool(options.z_score))].tolist()
    return replace(
        proposed,
        peaks=peaks,
        due=peaks[proposed.known :],
        proposed=list(zip(hypothesis.tokens, peaks[proposed.known :], strict=True)),
        unwritten_ms=history.end / SAMPLES_PER_MS - history.words_written * (options.word_ms or 0),
    )


def whole_words(counted: Decision, holds_last_word: bool) -> Decision:
    """The allowed tokens are cut back to a whole word. At the end of the utterance, the last word is one."""
    ends = counted.ending == "end" and (counted.flush or counted.crowded)
    out_of_budget = counted.flush and counted.ending == "budget"
    # If one word has used up the budget, another step would get no further.
    counted = replace(counted, closed=counted.closed or ends or (out_of_budget and not counted.borders()))
    ends_of_words = counted.borders(counted.count if holds_last_word else None)
    word_ends = [end for end in ends_of_words if end <= counted.count]
    return replace(counted, word_ends=word_ends, again=counted.again or out_of_budget)


def word_borders(whole: Decision) -> list[int]:
    return sorted({*whole.vocabulary.borders(whole.tokens[: whole.written]), whole.written})


def select_history(whole: Decision) -> Decision:
    options, tokens = whole.options, whole.tokens
    words = [whole.vocabulary.text(tokens[start:end]) for start, end in pairwise(word_borders(whole))]
    dropped = words_to_drop(words, str(options.text_history), options.history_length or 0)
    return replace(whole, words=words, dropped_words=dropped)


def cut_audio(selected: Decision, tokens: int) -> Decision:
    """The audio before the earliest peak of the kept text goes with the first `tokens`."""
    history, dropped = selected.history, selected.peaks[:tokens]
    if not dropped:
        return replace(selected, until=history.start)
    kept = selected.peaks[tokens : selected.written] or selected.peaks[tokens:]
    until = min(min(kept, default=max(dropped) + _WORD), history.end)
    earliest = max((peak for peak in dropped if peak < until), default=until)
    return replace(selected, dropped_tokens=tokens, gap=(earliest, until), until=until)
