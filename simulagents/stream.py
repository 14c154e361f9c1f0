"""The engine: audio goes in, words come out, and every front end is a loop around it."""

import dataclasses
import functools
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

import simulagents
from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, SAMPLES_PER_MS, Samples
from simulagents.audio.voice import VoiceDetector
from simulagents.engine.contrast import ContrastedDecoder, stays_in_source
from simulagents.engine.history import History
from simulagents.engine.search import Hypothesis, Search, best_hypothesis
from simulagents.engine.step import PAUSE, Outcome, Step
from simulagents.errors import InputError
from simulagents.models.protocols import Decoder, SpeechModel
from simulagents.options import Options
from simulagents.policies import POLICIES
from simulagents.provenance import code_digest
from simulagents.text.languages import UNSPACED
from simulagents.text.words import Timed, Word, split_words

_UNLESS_THE_MODEL_SAYS = {"policy": "streamatt", "max_audio_ms": 30_000, "max_new_tokens": 32}
# Under the offline policy a long utterance ends at a shorter pause, before the window is full.
_LONG_UTTERANCE, _SHORT_PAUSE = 20 * SAMPLE_RATE, SAMPLE_RATE // 4
_LEAD_IN = SAMPLE_RATE  # kept of a silence, in case a word is just starting
_LOUDEST = 100  # float files may overshoot 1, but not by 40 dB
_MOST_STEPS = 8  # for one chunk, not counting those that get this much further through the window:
_PROGRESS = SAMPLE_RATE
_LANGUAGE_CONFIDENCE = 0.9
_LANGUAGE_LEAST_SPEECH = SAMPLE_RATE * 3 // 2
_LANGUAGE_MOST_SPEECH = 8 * SAMPLE_RATE


class Stream:
    """One recording on its way through a model."""

    def __init__(self, model: SpeechModel, options: Options | None = None) -> None:
        options = options or Options()
        if options.model not in (None, model.name):
            raise InputError(f"the options name {options.model}, but the model is {model.name}")
        self.model, self._code = model, code_digest()  # now, since the files may be edited while it runs
        self.options = self._prepare(options.with_defaults(model=model.name).with_policy_defaults())
        self.adapter = None
        if self.options.tta:
            from simulagents.tta.adapter import Adapter  # it imports Whisper

            self.adapter = Adapter(model, self.options)
            self.model = self.adapter.model
        self._policy = POLICIES[str(self.options.policy)]
        self.history = History()
        self.chunk_times: list[tuple[float, float]] = []  # when each chunk ended, and what it cost, in ms
        self._voice = VoiceDetector()
        self._chunk = self.options.chunk_ms * SAMPLES_PER_MS
        self._max_audio = (self.options.max_audio_ms or 0) * SAMPLES_PER_MS
        # What may stay after a step, so that the next chunk fits.
        self._max_kept = self._max_audio - min(self._chunk, self._max_audio // 2)
        self._unread = NO_SAMPLES
        self._heard = 0
        self._decoder: Decoder | None = None
        self._all_written = True  # no speech has come since the model ended its text
        self._after_space = False  # the text so far ends in one, which belongs to the next word
        self._finished = False

    @property
    def by_character(self) -> bool:
        """Whether the words are characters, as in Chinese, Japanese and Thai."""
        return self.options.target_lang in UNSPACED

    @property
    def settings(self) -> dict[str, Any]:
        """What a log should record to make this run repeatable."""
        return {
            "version": simulagents.__version__,
            "code": self._code,
            "model_revision": self.model.revision,
            "options": dataclasses.asdict(self.options),
            "approximations": self.options.approximations,
        }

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

    def _prepare(self, options: Options) -> Options:
        return self.model.prepare(options).with_defaults(**_UNLESS_THE_MODEL_SAYS)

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
        text: Timed = []
        while True:  # more than once only for a chunk that the window can't hold
            piece, chunk = np.split(chunk, [self._max_audio - len(self.history.audio)])
            if len(piece):
                voiced = self._voice(piece)
                self.history.hear(piece, voiced)
                self._all_written = self._all_written and not voiced.any()
                if self.adapter and not self._policy.idles and self.adapter.hear(piece, voiced, self.options):
                    self._decoder = None  # what it has computed is of the weights before
            text += self._decide(last and not len(chunk))
            if not len(chunk):
                return text

    def _decide(self, last: bool) -> Timed:
        history = self.history
        skips, idles = bool(self.options.skip_silence), self._policy.idles
        pause = _SHORT_PAUSE if idles and len(history.audio) >= _LONG_UTTERANCE else PAUSE
        paused = (skips or idles) and history.end - history.speech_end >= pause
        nothing_new = skips and self._all_written
        waits_for_the_end = idles and not (last or paused or len(history.audio) > self._max_kept)
        text: Timed = []
        if len(history.audio) and not (nothing_new or waits_for_the_end):
            if self.options.source_lang is None and self.model.detects_language and not self._detect_language(last):
                return []
            with self._adapted_to_the_window():
                text, outcome = self._steps(flush=last or paused)
            self._all_written = paused or outcome == "ended"
        if paused or len(history.audio) > self._max_kept:
            history.drop_all_text(max(history.end - _LEAD_IN, history.speech_end), self.options.context_tokens or 0)
        return text

    def _steps(self, flush: bool) -> tuple[Timed, Outcome]:
        text: Timed = []
        steps_left, before = _MOST_STEPS, None
        while True:
            start = self.history.start
            written, outcome = self._step(flush).run()
            text += written
            crept, pieces = self.history.start - start < _PROGRESS, [piece for piece, _ in written]
            # The same text for nearly the same audio would come again and again, as for a noise.
            steps_left = 0 if crept and pieces == before else steps_left - crept
            if outcome != "again" or not steps_left or not self.history.voiced.any():
                return text, outcome
            before = pieces

    def _adapted_to_the_window(self) -> AbstractContextManager[None]:
        """Under the offline policy, the window is the utterance."""
        if not (self.adapter and self._policy.idles and self.history.voiced.any()):
            return nullcontext()
        self._decoder = None
        return self.adapter.adapted_to(self.history.audio, self.options)

    def _step(self, flush: bool) -> Step:
        decoder = self._open(self.options)
        decode = functools.partial(self._decode, decoder)
        return Step(decoder, decode, self.model.vocabulary, self.history, self.options, self._max_kept, flush)

    def _open(self, options: Options) -> Decoder:
        last, self._decoder = self._decoder, None
        self._decoder = self.model.open(self.history.audio, self.history.context, options, last)
        return self._decoder

    def _decode(self, decoder: Decoder, search: Search, draft: list[int]) -> Hypothesis:
        options, text = self.options, self.model.vocabulary.text
        found = best_hypothesis(decoder, search, options.beams or 1, draft)
        source, target, weight = str(options.source_lang), str(options.target_lang), options.language_contrast
        if weight and source != target and stays_in_source(text(search.prefix), text(found.tokens), source, target):
            transcribing = self._open(options.replace(target_lang=source))  # Canary's decoders share the encoded audio
            contrasted = ContrastedDecoder(self._open(options), transcribing, weight)
            return best_hypothesis(contrasted, search, options.beams or 1, found.tokens)
        return found

    def _detect_language(self, last: bool) -> bool:
        """The language holds for the whole recording, so words wait until it is clear."""
        history = self.history
        speech = history.speech_after(history.start)
        full = len(history.audio) > self._max_kept
        if speech < _LANGUAGE_LEAST_SPEECH and not (last or full):
            return False
        language, probability = self.model.detect_language(history.audio, self.options)
        if probability < _LANGUAGE_CONFIDENCE and not last:
            if speech < _LANGUAGE_LEAST_SPEECH:  # a whole window with one unclear sound in it
                history.drop_all_text(history.end - min(self._max_kept, PAUSE), context_tokens=0)
                self._all_written = not history.voiced.any()
                return False
            if speech < _LANGUAGE_MOST_SPEECH and not full:
                return False
        self.options = self._prepare(self.options.replace(source_lang=language))
        return True
