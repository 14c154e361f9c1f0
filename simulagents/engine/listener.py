"""Holds the window between steps: says when a step is due, and carries out its decision."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulagents.audio import SAMPLE_RATE, SAMPLES_PER_MS, Samples
from simulagents.engine.decision import Decision
from simulagents.engine.history import History
from simulagents.engine.rules import Rules
from simulagents.engine.rules.endings import LAST_WORD, PAUSE
from simulagents.engine.searcher import Searcher
from simulagents.engine.step import Step
from simulagents.engine.trace import traced, traced_release
from simulagents.models.protocols import SpeechModel
from simulagents.options import Options
from simulagents.policies.loading import load_policy
from simulagents.text.languages import UNSPACED
from simulagents.text.words import Timed

# Under the offline policy a long utterance ends at a shorter pause, before the window is full.
_LONG_UTTERANCE, _SHORT_PAUSE = 20 * SAMPLE_RATE, SAMPLE_RATE // 4
_LEAD_IN = SAMPLE_RATE  # kept of a silence, in case a word is just starting
_MOST_STEPS = 8  # for one chunk, not counting those that make progress
_PROGRESS = SAMPLE_RATE  # how far a step must move the window's start for that


class Listener:
    def __init__(self, model: SpeechModel, options: Options) -> None:
        self.history, self.searcher = History(), Searcher(model)
        self.policy = load_policy(str(options.policy))
        self.trace: Callable[[dict[str, Any]], None] | None = None
        self.steps, self.fired = 0, Counter[str]()
        self.max_audio = (options.max_audio_ms or 0) * SAMPLES_PER_MS
        # What may stay after a step, so that the next chunk fits.
        self.max_kept = self.max_audio - min(options.chunk_ms * SAMPLES_PER_MS, self.max_audio // 2)
        self._all_written = True  # no speech has come since the model ended its text
        self._tail: Timed | None = None  # the rest of the last hypothesis, if that ended and no audio has come since
        self.configure(options)

    def configure(self, options: Options) -> None:
        """Again once the language is detected, which is before the first step."""
        self.options = options
        self._step = Step(self.searcher, self.policy, self.policy.start(options), Rules(options.active_rules))

    def hear(self, audio: Samples, voiced: NDArray[np.bool_]) -> None:
        self.history.hear(audio, voiced)
        self._all_written, self._tail = self._all_written and not voiced.any(), None

    @property
    def is_full(self) -> bool:
        return len(self.history.audio) > self.max_kept

    def is_paused(self) -> bool:
        """The rule `pause`: a silence ends the utterance."""
        history, idles = self.history, self.policy.idles
        needed = _SHORT_PAUSE if idles and len(history.audio) >= _LONG_UTTERANCE else PAUSE
        watches = "pause" in self._step.rules and bool(self.options.skip_silence or idles)
        return watches and history.end - history.speech_end >= needed

    def is_due(self, last: bool, paused: bool) -> bool:
        if not len(self.history.audio) or (self.options.skip_silence and self._all_written):
            return False
        return not self.policy.idles or last or paused or self.is_full

    def write(self, last: bool, paused: bool) -> Timed:
        rules = self._step.rules
        # As in the authors' code, the end of the stream only releases what the last step withheld.
        if last and self._tail is not None and not rules:
            if self.trace:
                self.trace(traced_release(self.history, self.searcher.model.vocabulary))
            self.history.draft = []
            return self._tail
        # Without the rule `crowded`, nothing else would make the offline policy write a full window.
        flush = last or paused or (self.policy.idles and "crowded" not in rules)
        text: Timed = []
        steps_left, before = _MOST_STEPS, None
        while True:
            start = self.history.start
            written, again = self._take_step(flush, ("pause",) if paused and not last else ())
            text += written
            crept, pieces = self.history.start - start < _PROGRESS, [piece for piece, _ in written]
            # A noise can give the same text for nearly the same audio, again and again.
            steps_left = 0 if crept and pieces == before else steps_left - crept
            if not (again and steps_left and (self.history.voiced.any() or not rules)):
                self._all_written = self._all_written or paused
                return text
            before = pieces

    def drop_silence(self, paused: bool, stepped: bool) -> None:
        history = self.history
        self.fired["pause"] += paused and not stepped and bool(history.tokens)  # a step has counted it itself
        if paused or self.is_full:
            history.drop_all_text(max(history.end - _LEAD_IN, history.speech_end), self.options.context_tokens or 0)

    def drop_unclear_sound(self) -> None:
        self.history.drop_all_text(self.history.end - min(self.max_kept, PAUSE), context_tokens=0)
        self._all_written = not self.history.voiced.any()

    def _take_step(self, flush: bool, fired: tuple[str, ...]) -> tuple[Timed, bool]:
        history, options = self.history, self.options
        starts = self.searcher.open(history, options)
        window = Decision(history, self.searcher.model.vocabulary, options, starts, self.max_kept, flush, fired=fired)
        step = self._step.decide(window)
        self.steps += 1
        self.fired.update(step.fired)
        if self.trace:
            self.trace(traced(step))
        return self._carry_out(step), step.again

    def _carry_out(self, step: Decision) -> Timed:
        """Returns exactly the text that joins the history. It has no space first if it adds to a word that is out."""
        history, tokens, written, known = self.history, step.tokens, step.written, step.known
        text = step.timed([0, *step.word_ends])
        if not known and self.options.target_lang not in UNSPACED:
            text.insert(0, (" ", 0))  # some models start their text without a space
        has_ended, is_whole = step.hypothesis.ending == "end", len(step.peaks) == len(tokens)
        rest = [written - known, *(end for end in step.borders() if end > written - known), len(tokens) - known]
        self._tail = step.timed(sorted(set(rest))) if has_ended and is_whole else None
        # Speech that is left after the text is looked at again when the utterance is over.
        is_complete = step.ending == "end" and step.closed and history.speech_after(step.reached) <= LAST_WORD
        self._all_written = is_complete and written == len(tokens) and not step.again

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
