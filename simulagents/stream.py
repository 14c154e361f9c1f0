"""Audio goes in and words come out. Every front end is a loop around `Stream`."""

import time
from collections import deque
from collections.abc import Callable, MutableSequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, SAMPLES_PER_MS, Samples
from simulagents.audio.voice import VoiceDetector
from simulagents.defaults import with_all_defaults
from simulagents.engine.history import History
from simulagents.engine.listener import Listener
from simulagents.errors import InputError
from simulagents.models.protocols import SpeechModel
from simulagents.options import Options
from simulagents.signature import code_identity, settings_of
from simulagents.text.languages import UNSPACED
from simulagents.text.words import Timed, Word, split_words
from simulagents.tta.adapter import Adapter

_LOUDEST = 100  # float files may overshoot 1, but not by 40 dB
_TIMED_CHUNKS = 10_000
_LANGUAGE_CONFIDENCE = 0.9
_LANGUAGE_LEAST_SPEECH = SAMPLE_RATE * 3 // 2
_LANGUAGE_MOST_SPEECH = 8 * SAMPLE_RATE


class Stream:
    """One recording on its way through a model. `trace` gets a record of each step."""

    def __init__(
        self, model: SpeechModel, options: Options | None = None, trace: Callable[[dict[str, Any]], None] | None = None
    ) -> None:
        options = options or Options()
        if options.model not in (None, model.name):
            raise InputError(f"the options name {options.model}, but the model is {model.name}")
        self._given = options.with_defaults(model=model.name)
        self.options = with_all_defaults(self._given, model.prepare)
        self._code = code_identity(self.options.policy, model)  # now, since the files may be edited while it runs
        self.adapter = Adapter(model, self.options) if self.options.tta else None
        self.model = self.adapter.model if self.adapter else model
        # When each of the latest chunks ended, and what it cost, in ms.
        self.chunk_times: MutableSequence[tuple[float, float]] = deque(maxlen=_TIMED_CHUNKS)
        self._listener = Listener(self.model, self.options)
        self._listener.trace = trace
        self._voice = VoiceDetector()
        self._chunk = self.options.chunk_ms * SAMPLES_PER_MS
        self._unread = NO_SAMPLES
        self._heard = 0
        self._after_space = False  # the text so far ends in one, which belongs to the next word
        self._finished = False

    @property
    def history(self) -> History:
        return self._listener.history

    @property
    def withheld(self) -> str:
        """What the model has proposed after the written words. It may still change."""
        return self.model.vocabulary.text(self.history.draft)

    @property
    def by_character(self) -> bool:
        """Whether the words are characters, as in Chinese, Japanese and Thai."""
        return self.options.target_lang in UNSPACED

    @property
    def settings(self) -> dict[str, Any]:
        """What a log should record to make this run repeatable."""
        return settings_of(self.options, self.model.revision, self._code)

    @property
    def counts(self) -> dict[str, Any]:
        """The steps so far, and in how many of them each rule has fired."""
        fired = self._listener.fired
        return {"steps": self._listener.steps, "rules_fired": {name: fired[name] for name in self.options.active_rules}}

    def push(self, samples: ArrayLike, catch_up: bool = False) -> list[Word]:
        """Add float samples, mono at 16 kHz, of any length. Returns the words that they let us write.

        With `catch_up`, samples that make a chunk or more are read as one, with all that is waiting. That is how a
        live stream that is behind recovers.
        """
        array = np.asarray(samples)
        if self._finished:
            raise InputError("this stream is finished; make a new Stream for the next recording")
        if array.ndim != 1 or array.dtype.kind != "f":
            raise InputError(f"samples must be mono floats, not {array.dtype} of shape {array.shape}")
        if not np.isfinite(array).all():
            raise InputError("the audio holds NaN or infinite samples")
        if np.abs(array).max(initial=0) > _LOUDEST:
            raise InputError("samples must lie between -1 and 1, and these are on the scale of integers")
        self._unread = np.concatenate([self._unread, array], dtype=np.float32)
        words = []
        while len(self._unread) >= self._chunk:
            size = len(self._unread) if catch_up and len(array) >= self._chunk else self._chunk
            chunk, self._unread = self._unread[:size], self._unread[size:]
            words += self._read(chunk, last=False)
        return words

    def finish(self) -> list[Word]:
        """The recording is over. Returns every word that is still owed."""
        if self._finished:
            return []
        self._finished = True
        return self._read(self._unread, last=True)

    @torch.inference_mode()
    def _read(self, chunk: Samples, last: bool) -> list[Word]:
        started = time.perf_counter()
        self._heard += len(chunk)
        text, delay_ms = self._write(chunk, last), self._heard / SAMPLES_PER_MS
        self.chunk_times.append((delay_ms, (time.perf_counter() - started) * 1000))
        text = [(" ", 0), *text] if self._after_space else text
        self._after_space = "".join(piece for piece, _ in text)[-1:].isspace()
        return split_words(text, delay_ms, self.by_character)

    def _write(self, chunk: Samples, last: bool) -> Timed:
        listener, text = self._listener, []
        while True:  # more than once only for a chunk that the window can't hold
            piece, chunk = np.split(chunk, [listener.max_audio - len(self.history.audio)])
            if len(piece):
                listener.hear(piece, voiced := self._voice(piece))
                if self.adapter and not listener.policy.idles and self.adapter.hear(piece, voiced, self.options):
                    listener.searcher.forget()
            text += self._decide(last and not len(chunk))
            if not len(chunk):
                return text

    def _decide(self, last: bool) -> Timed:
        listener, text = self._listener, []
        if due := listener.is_due(last, paused := listener.is_paused()):
            if self.options.source_lang is None and self.model.detects_language and not self._detect_language(last):
                return []
            with self._adapted_to_the_window():
                text = listener.write(last, paused)
        listener.drop_silence(paused, stepped=due)
        return text

    def _adapted_to_the_window(self) -> AbstractContextManager[None]:
        """Under the offline policy, the window is the utterance."""
        has_speech = self.history.voiced.any() or "pause" not in self.options.active_rules
        if not (self.adapter and self._listener.policy.idles and has_speech):
            return nullcontext()
        self._listener.searcher.forget()
        return self.adapter.adapted_to(self.history.audio, self.options)

    def _detect_language(self, last: bool) -> bool:
        """The language holds for the whole recording, so words wait until it is clear."""
        history, full = self.history, self._listener.is_full
        speech = history.speech_after(history.start)
        if speech < _LANGUAGE_LEAST_SPEECH and not (last or full):
            return False
        language, probability = self.model.detect_language(history.audio, self.options)
        if probability < _LANGUAGE_CONFIDENCE and not last:
            if speech < _LANGUAGE_LEAST_SPEECH:  # a whole window with one unclear sound in it
                self._listener.drop_unclear_sound()
                return False
            if speech < _LANGUAGE_MOST_SPEECH and not full:
                return False
        self.options = with_all_defaults(self._given.filled("detected", {"source_lang": language}), self.model.prepare)
        self._listener.configure(self.options)
        return True
