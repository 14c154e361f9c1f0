"""Audio goes in and words come out. Every front end is a loop around `Stream`."""

import time
from collections import deque
from collections.abc import Callable, MutableSequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, SAMPLES_PER_MS, Samples
from simulagents.audio.voice import VoiceDetector
from simulagents.engine.history import History
from simulagents.engine.listener import Listener
from simulagents.errors import InputError
from simulagents.models.protocols import SpeechModel
from simulagents.options import Options, prefixed
from simulagents.signature import code_identity, settings_of
from simulagents.stages import prepare_stages
from simulagents.text.languages import UNSPACED
from simulagents.text.words import Timed, Word, WordSplitter, split_words, without_closing_marks
from simulagents.text_stream import TextStream
from simulagents.tta.adapter import Adapter

_LOUDEST = 100  # float files may overshoot 1, but not by 40 dB
_TIMED_CHUNKS = _TRANSCRIBED_WORDS = 10_000
_LANGUAGE_CONFIDENCE = 0.9
_LANGUAGE_LEAST_SPEECH = SAMPLE_RATE * 3 // 2
_LANGUAGE_MOST_SPEECH = 8 * SAMPLE_RATE


@dataclass(frozen=True)
class Recognised:
    """What the speech model makes of one chunk."""

    words: list[Word]
    withheld: str
    ends: bool  # the utterance is over


class Stream:
    """One recording on its way through a model, and then any translator. `trace` gets a record of each step."""

    def __init__(
        self, model: SpeechModel, options: Options | None = None, trace: Callable[[dict[str, Any]], None] | None = None
    ) -> None:
        options = options or Options()
        if options.model not in (None, model.name):
            raise InputError(f"the options name {options.model}, but the model is {model.name}")
        self._given = options.with_defaults(model=model.name)
        self._stages, self._trace = prepare_stages(model, self._given), trace
        speech = self._stages.speech
        self._code = code_identity(self.options, model)  # now, since the files may be edited while it runs
        self.adapter = Adapter(model, speech) if speech.tta else None
        self.model = self.adapter.model if self.adapter else model
        self._speech_model = model
        # When each of the latest chunks ended, and what it cost, in ms.
        self.chunk_times: MutableSequence[tuple[float, float]] = deque(maxlen=_TIMED_CHUNKS)
        self.transcript: MutableSequence[Word] = deque(maxlen=_TRANSCRIBED_WORDS)  # its latest words, in a cascade
        self.recognise: Callable[[Samples, bool], Recognised] = self._recognise  # a sweep may replay an earlier run's
        self._listener = Listener(self.model, speech)
        self._listener.trace = trace
        self._translating = self._new_text_stream()
        self._voice, self._splitter = VoiceDetector(), WordSplitter()
        self._chunk = self.options.chunk_ms * SAMPLES_PER_MS
        self._unread = NO_SAMPLES
        self._heard = 0
        self._utterance_ended = self._finished = False

    def _new_text_stream(self) -> TextStream | None:
        translator, options = self._stages.translator, self._stages.text
        return TextStream(translator, options, self._trace) if translator and options and options.source_lang else None

    @property
    def options(self) -> Options:
        """With all defaults."""
        return self._stages.options

    @property
    def history(self) -> History:
        return self._listener.history

    @property
    def withheld(self) -> str:
        """What the model has proposed after the written words. It may still change."""
        return (self._translating or self._listener).withheld

    @property
    def by_character(self) -> bool:
        """Whether the words are characters, as in Chinese, Japanese and Thai."""
        return self.options.target_lang in UNSPACED

    @property
    def settings(self) -> dict[str, Any]:
        """What a log should record to make this run repeatable."""
        translator = self._stages.translator
        return self._settings_of(self.options) | ({"translator_revision": translator.revision} if translator else {})

    @property
    def speech_settings(self) -> dict[str, Any]:
        """All that decides the speech model's words."""
        return self._settings_of(self._stages.speech)

    def _settings_of(self, options: Options) -> dict[str, Any]:
        return settings_of(options, self.model.revision, self._code)

    @property
    def counts(self) -> dict[str, Any]:
        """The steps so far, and in how many of them each rule has fired."""
        return self._listener.counts | prefixed(self._translating.counts if self._translating else {})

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
        heard, delay_ms = self.recognise(chunk, last), self._heard / SAMPLES_PER_MS
        words = self._translate(self._translating, heard, delay_ms, last) if self._translating else heard.words
        self.chunk_times.append((delay_ms, (time.perf_counter() - started) * 1000))
        return words

    def _recognise(self, chunk: Samples, last: bool) -> Recognised:
        self._utterance_ended = False
        text = self._write(chunk, last)
        words = self._splitter(text, self._heard / SAMPLES_PER_MS, self._stages.speech.target_lang in UNSPACED)
        return Recognised(words, self._listener.withheld, self._utterance_ended)

    def _translate(self, translating: TextStream, heard: Recognised, now_ms: float, last: bool) -> list[Word]:
        self.transcript.extend(heard.words)
        # A model closes its text wherever the audio is cut off.
        withheld = without_closing_marks(heard.withheld) if self.options.show_tail else ""
        tail = split_words([(withheld, 0)], now_ms, self.options.source_lang in UNSPACED)
        return translating.follow(heard.words, now_ms, tail, ends=heard.ends or last)

    def _write(self, chunk: Samples, last: bool) -> Timed:
        listener, text = self._listener, []
        while True:  # more than once only for a chunk that the window can't hold
            piece, chunk = np.split(chunk, [listener.max_audio - len(self.history.audio)])
            if len(piece):
                listener.hear(piece, voiced := self._voice(piece))
                if self.adapter and not listener.policy.idles and self.adapter.hear(piece, voiced, self._stages.speech):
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
        self._utterance_ended = last or paused
        return text

    def _adapted_to_the_window(self) -> AbstractContextManager[None]:
        """Under the offline policy, the window is the utterance."""
        has_speech = self.history.voiced.any() or "pause" not in self._stages.speech.active_rules
        if not (self.adapter and self._listener.policy.idles and has_speech):
            return nullcontext()
        self._listener.searcher.forget()
        return self.adapter.adapted_to(self.history.audio, self._stages.speech)

    def _detect_language(self, last: bool) -> bool:
        """The language holds for the whole recording, so words wait until it is clear."""
        history, full = self.history, self._listener.is_full
        speech = history.speech_after(history.start)
        if speech < _LANGUAGE_LEAST_SPEECH and not (last or full):
            return False
        language, probability = self.model.detect_language(history.audio, self._stages.speech)
        if probability < _LANGUAGE_CONFIDENCE and not last:
            if speech < _LANGUAGE_LEAST_SPEECH:  # a whole window with one unclear sound in it
                self._listener.drop_unclear_sound()
                return False
            if speech < _LANGUAGE_MOST_SPEECH and not full:
                return False
        self._stages = prepare_stages(self._speech_model, self._given.filled("detected", {"source_lang": language}))
        self._listener.configure(self._stages.speech)
        self._translating = self._new_text_stream()
        return True
