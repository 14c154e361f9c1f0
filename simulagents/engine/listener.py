"""Says when a step on speech is due, and drops silence."""

import numpy as np
from numpy.typing import NDArray

from simulagents.audio import SAMPLE_RATE, SAMPLES_PER_MS, Samples
from simulagents.engine.decision import Decision
from simulagents.engine.history import History
from simulagents.engine.rules.endings import LAST_WORD, PAUSE
from simulagents.engine.stepper import Stepper
from simulagents.engine.trace import traced_release
from simulagents.models.protocols import SpeechModel
from simulagents.options import Options
from simulagents.text.words import Timed

# Under the offline policy a long utterance ends at a shorter pause, before the window is full.
_LONG_UTTERANCE, _SHORT_PAUSE = 20 * SAMPLE_RATE, SAMPLE_RATE // 4
_LEAD_IN = SAMPLE_RATE  # kept of a silence, in case a word is just starting


class Listener(Stepper):
    def __init__(self, model: SpeechModel, options: Options) -> None:
        self.max_audio = (options.max_audio_ms or 0) * SAMPLES_PER_MS
        # What stays after a step leaves room for the next chunk.
        max_kept = self.max_audio - min(options.chunk_ms * SAMPLES_PER_MS, self.max_audio // 2)
        super().__init__(model, options, History(), max_kept)
        self._all_written = True  # no speech has come since the model ended its text
        self._tail: Timed | None = None  # the rest of the last hypothesis, if that ended and no audio has come since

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
        text = self._take_steps(flush, ("pause",) if paused and not last else ())
        self._all_written = self._all_written or paused
        return text

    def drop_silence(self, paused: bool, stepped: bool) -> None:
        history = self.history
        self.fired["pause"] += paused and not stepped and bool(history.tokens)  # a step has counted it itself
        if paused or self.is_full:
            history.drop_all_text(max(history.end - _LEAD_IN, history.speech_end), self.options.context_tokens or 0)

    def drop_unclear_sound(self) -> None:
        self.history.drop_all_text(self.history.end - min(self.max_kept, PAUSE), context_tokens=0)
        self._all_written = not self.history.voiced.any()

    def _carry_out(self, step: Decision) -> Timed:
        tokens, written, known = step.tokens, step.written, step.known
        has_ended, is_whole = step.hypothesis.ending == "end", len(step.peaks) == len(tokens)
        rest = [written - known, *(end for end in step.borders() if end > written - known), len(tokens) - known]
        self._tail = step.timed(sorted(set(rest))) if has_ended and is_whole else None
        # Speech that is left after the text is looked at again when the utterance is over.
        is_complete = step.ending == "end" and step.closed and self.history.speech_after(step.reached) <= LAST_WORD
        self._all_written = is_complete and written == len(tokens) and not step.again
        return super()._carry_out(step)
