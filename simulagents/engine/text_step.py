"""A step on text, with three guards that hold under every policy and preset."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from simulagents.engine.decision import Decision
from simulagents.engine.passage import Passage
from simulagents.engine.search import Search
from simulagents.engine.step import Step
from simulagents.policies.local_agreement import shared_start
from simulagents.text.chatter import find_chatter
from simulagents.text.words import is_punctuation

_MOST_TRIES = 4  # at a text without chatter


@dataclass(frozen=True)
class TextStep(Step):
    guards = ("chatter", "tail", "open-end")

    def _propose(self, window: Decision, forbidden: Collection[Sequence[int]] = ()) -> Decision:
        proposed = super()._propose(window, forbidden)
        hypothesis, (start, is_certain) = proposed.hypothesis, _chatter_in(proposed)
        if is_certain:
            if len(forbidden) + 1 < _MOST_TRIES:
                self.searcher.open(window.history, window.options)
                return self._propose(_noting(window, "chatter"), [*forbidden, hypothesis.tokens[: start + 1]])
            rows = hypothesis.rows[: window.known + start]
            before = replace(hypothesis, tokens=hypothesis.tokens[:start], rows=rows, ending="end")
            proposed = replace(_noting(proposed, "chatter"), hypothesis=before)
        if window.flush:
            return proposed
        limits = {"chatter": start, "open-end": _before_the_closing_marks(proposed)}
        return replace(proposed, limits=limits | {"tail": self._same_without_the_tail(proposed, forbidden)})

    def _same_without_the_tail(self, proposed: Decision, forbidden: Collection[Sequence[int]]) -> int:
        """How many of the tokens the model also chooses for the settled words alone."""
        passage, options, tokens = _passage(proposed), proposed.options, proposed.hypothesis.tokens
        if not (passage.tail and tokens):
            return len(tokens)
        self.searcher.open(replace(passage, tail=[]), options)
        search = Search.of(passage.tokens, proposed.vocabulary, len(tokens), options)
        search = replace(search, forbidden=forbidden)
        if options.beams == 1:  # one pass shows it
            search = replace(search, withholds=lambda so_far: so_far.tokens != tokens[: len(so_far.tokens)])
        settled = replace(proposed, hypothesis=self.searcher.best(search, tokens))
        same = shared_start(others := settled.hypothesis.tokens, tokens)
        # Nor may the tail be what ends a word. A mark is only the model's way to close a cut-off sentence.
        goes_on = same < len(others) and not is_punctuation(proposed.vocabulary.pieces[others[same]])
        return max(same - (goes_on and same not in settled.borders()), 0)

    def _count(self, aligned: Decision) -> Decision:
        counted = super()._count(aligned)
        settled = len(list(takewhile(aligned.history.end.__gt__, aligned.peaks[aligned.known :])))
        binding = [one for one in [*aligned.limits.items(), ("tail", settled)] if one[1] < counted.count]
        if not binding:
            return counted
        name, limit = min(binding, key=lambda one: one[1])
        return replace(_noting(counted, name), count=limit)


def _noting(step: Decision, guard: str) -> Decision:
    return step if guard in step.fired else replace(step, fired=(*step.fired, guard))


def _passage(step: Decision) -> Passage:
    assert isinstance(step.history, Passage)
    return step.history


def _chatter_in(step: Decision) -> tuple[int, bool]:
    """The new token at which an LLM may begin to speak for itself, and whether that is certain."""
    text, new = step.vocabulary.text, len(step.hypothesis.tokens)
    if not step.vocabulary.chats:
        return new, False
    written, whole = text(step.history.tokens), text(step.tokens)
    found = find_chatter(whole, len(written), _passage(step).text, str(step.options.target_lang))
    if found is None:
        return new, False
    ends = range(step.known + 1, len(step.tokens) + 1)
    return bisect_right(ends, found.start(), key=lambda end: len(text(step.tokens[:end]))), not found.partial


def _before_the_closing_marks(step: Decision) -> int:
    """A model closes whatever it is given, and after its own full stop it would translate no more."""
    tokens, pieces = step.hypothesis.tokens, step.vocabulary.pieces
    marks = takewhile(lambda token: is_punctuation(pieces[token]), reversed(tokens))
    return len(tokens) - (len(list(marks)) if step.hypothesis.ending == "end" else 0)
