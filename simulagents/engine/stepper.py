"""Holds a window between steps, takes the steps, and carries out their decisions."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from simulagents.audio import SAMPLE_RATE
from simulagents.engine.decision import Decision
from simulagents.engine.history import History
from simulagents.engine.rules import Rules
from simulagents.engine.searcher import Searcher
from simulagents.engine.step import Step
from simulagents.engine.trace import traced
from simulagents.models.protocols import SpeechModel
from simulagents.options import Options
from simulagents.policies.loading import load_policy
from simulagents.text.languages import UNSPACED
from simulagents.text.words import Timed

_MOST_STEPS = 8  # for one chunk, not counting those that make progress
_PROGRESS = SAMPLE_RATE  # how far a step must move the window's start for that


class Stepper:
    step_class = Step

    def __init__(self, model: SpeechModel, options: Options, history: History, max_kept: int) -> None:
        self.history, self.searcher, self.max_kept = history, Searcher(model), max_kept
        self.policy = load_policy(str(options.policy))
        self.trace: Callable[[dict[str, Any]], None] | None = None
        self.steps, self.fired = 0, Counter[str]()
        self.configure(options)

    def configure(self, options: Options) -> None:
        """Again once the language is detected, which is before the first step."""
        self.options = options
        self._step = self.step_class(
            self.searcher, self.policy, self.policy.start(options), Rules(options.active_rules)
        )

    @property
    def withheld(self) -> str:
        return self.searcher.model.vocabulary.text(self.history.draft)

    @property
    def counts(self) -> dict[str, Any]:
        names = [*self.options.active_rules, *self._step.guards]
        return {"steps": self.steps, "rules_fired": {name: self.fired[name] for name in names}}

    def _take_steps(self, flush: bool, fired: tuple[str, ...] = ()) -> Timed:
        """One, and more for as long as each asks for another."""
        text: Timed = []
        steps_left, before = _MOST_STEPS, None
        while True:
            start = self.history.start
            written, again = self._take_step(flush, fired)
            text += written
            crept, pieces = self.history.start - start < _PROGRESS, [piece for piece, _ in written]
            # A noise can give the same text for nearly the same audio, again and again.
            steps_left = 0 if crept and pieces == before else steps_left - crept
            if not (again and steps_left and (self.history.voiced.any() if self._step.rules else self.history.length)):
                return text
            before = pieces

    def _take_step(self, flush: bool, fired: tuple[str, ...]) -> tuple[Timed, bool]:
        history, options = self.history, self.options
        starts = self.searcher.open(history, options)
        window = Decision(history, self.searcher.model.vocabulary, options, starts, self.max_kept, flush, fired=fired)
        step = self._step.decide(window)
        self.steps += 1
        self.fired.update(step.fired)
        if self.trace:
            self.trace(self._traced(step))
        return self._carry_out(step), step.again

    def _traced(self, step: Decision) -> dict[str, Any]:
        return traced(step)

    def _carry_out(self, step: Decision) -> Timed:
        """Returns exactly the text that joins the history. It has no space first if it adds to a word that is out."""
        history, tokens, written, known = self.history, step.tokens, step.written, step.known
        text = step.timed([0, *step.word_ends])
        if not known and self.options.target_lang not in UNSPACED:
            text.insert(0, (" ", 0))  # some models start their text without a space
        history.tokens_written += written - known
        history.words_written += len(step.word_ends)
        history.tokens, history.draft = tokens[:written], tokens[written:]
        history.peaks += step.peaks[known:written]
        history.drop(step.dropped_tokens, step.until, 0 if step.forgets else self.options.context_tokens or 0)
        if step.forgets:
            history.draft = []
        elif step.opener is not None:
            (history.tokens or history.draft)[0] = step.opener
        return text
