"""The engine: audio goes in, words come out, and every front end is a loop around it."""

import dataclasses
import math
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

import simulagents
from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, SAMPLES_PER_MS, Samples
from simulagents.decoding import Ending, Hypothesis, Search, beam_search, greedy_search
from simulagents.errors import InputError
from simulagents.history import History, words_to_drop
from simulagents.languages import UNSPACED
from simulagents.models.protocols import Decoder, SpeechModel
from simulagents.options import Options
from simulagents.policies import POLICIES, Proposal
from simulagents.text import Word, ends_sentence, is_punctuation, split_words
from simulagents.voice import VoiceDetector

_PAUSE = 2 * SAMPLE_RATE  # after this much silence the utterance is over
_LEAD_IN = SAMPLE_RATE  # kept of a silence, in case a word is just starting
_STALL = 2 * SAMPLE_RATE  # speech that the model may leave unwritten after ending its text
_LANGUAGE_CONFIDENCE = 0.9
_LANGUAGE_SPEECH = (SAMPLE_RATE * 3 // 2, 8 * SAMPLE_RATE)  # least and most speech heard before deciding
_FLUSH_ROUNDS = 8
_MARK = 200
_BREATH = 150*16
_CLAUSES=None
_SNAP=1


class Stream:
    """One recording on its way through a model."""

    def __init__(self, model: SpeechModel, options: Options | None = None) -> None:
        options = options or Options()
        if options.model not in (None, model.name):
            raise InputError(f"the options name {options.model}, but the model is {model.name}")
        self.model = model
        self.options = model.prepare(options.with_defaults(model=model.name, skip_silence=not options.exact))
        self.history = History()
        self.chunk_times: list[tuple[float, float]] = []  # when each chunk ended, and what it cost, in ms
        self._voice = VoiceDetector()
        self._chunk = self.options.chunk_ms * SAMPLES_PER_MS
        self._max_audio = (self.options.max_audio_ms or 0) * SAMPLES_PER_MS
        # What may stay after a step, so that the next chunk fits.
        self._max_kept = self._max_audio - min(self._chunk, self._max_audio // 2)
        self._unread = NO_SAMPLES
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
            "model_revision": self.model.revision,
            "options": dataclasses.asdict(self.options),
            "approximations": self.options.approximations,
        }

    def push(self, samples: ArrayLike) -> list[Word]:
        """Add float samples, mono at 16 kHz, of any length. Returns the words that they let us write."""
        array = np.asarray(samples)
        if self._finished:
            raise InputError("this stream is finished; make a new Stream for the next recording")
        if array.ndim != 1 or array.dtype.kind != "f":
            raise InputError(f"samples must be mono floats, not {array.dtype} of shape {array.shape}")
        if not np.isfinite(array).all():
            raise InputError("the audio holds NaN or infinite samples")
        self._unread = np.concatenate([self._unread, array], dtype=np.float32)
        words = []
        while len(self._unread) >= self._chunk:
            chunk, self._unread = self._unread[: self._chunk], self._unread[self._chunk :]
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
        delay_ms = (self.history.end + len(chunk)) / SAMPLES_PER_MS
        tokens: list[int] = []
        while True:  # more than once only for a chunk that the window can't hold
            piece, chunk = np.split(chunk, [self._max_audio - len(self.history.audio)])
            if len(piece):
                self.history.hear(piece, self._voice(piece))
            tokens += self._step(last and not len(chunk))
            if not len(chunk):
                break
        self.chunk_times.append((delay_ms, (time.perf_counter() - started) * 1000))
        return split_words(self.model.vocabulary.text(tokens), delay_ms, self.by_character)

    def _step(self, last: bool) -> list[int]:
        history = self.history
        skips = bool(self.options.skip_silence)
        paused = skips and history.end - history.speech_end >= _PAUSE
        written = []
        if history.tokens or (history.voiced.any() if skips else len(history.audio)):
            if not self._knows_language(must_decide=last or paused or len(history.audio) > self._max_kept):
                return []
            flush = last or paused
            for _ in range(_FLUSH_ROUNDS):
                tokens, again = self._advance(flush)
                written += tokens
                if not again:
                    break
            if not flush:
                return written
        self._drop(len(history.tokens), max(history.end - _LEAD_IN, history.start))
        history.draft = []
        return written

    def _knows_language(self, must_decide: bool) -> bool:
        if self.options.source_lang is not None:
            return True
        least, most = _LANGUAGE_SPEECH
        speech = self.history.speech_after(self.history.start)
        if speech < least and not must_decide:
            return False
        language, probability = self.model.detect_language(self.history.audio, self.options)
        if probability < _LANGUAGE_CONFIDENCE and speech < most and not must_decide:
            return False
        self.options = self.model.prepare(self.options.replace(source_lang=language))
        return True

    def _advance(self, flush: bool) -> tuple[list[int], bool]:
        """Decode, commit and prune once. Returns the tokens to write, and whether the model has no more."""
        history, options = self.history, self.options
        decoder = self.model.open(history.audio, history.context, options)
        horizon = history.end - (options.cutoff_ms or 0) * SAMPLES_PER_MS
        if options.cutoff_frames:
            horizon = history.start + int(decoder.starts[-options.cutoff_frames :][0])
        # Audio is about to be pushed out of the window unwritten, so the policy can wait no longer.
        crowded = history.end - history.written_until > self._max_kept
        known = len(history.tokens)

        def times(hypothesis: Hypothesis) -> list[int]:
            peaks = (history.start + decoder.starts[hypothesis.peaks]).tolist()
            for index, token in enumerate(history.tokens[:known] + hypothesis.tokens):
                if _MARK is not None and index and is_punctuation(self.model.vocabulary.text([token])):
                    peaks[index] = min(peaks[index - 1] + _MARK * 16, history.end - 1)
            return peaks

        def allowed(hypothesis: Hypothesis) -> int:
            peaks = times(hypothesis)[known:]
            if _SNAP:
                marks = [is_punctuation(self.model.vocabulary.text([t])) for t in hypothesis.tokens]
                peaks = [p if m else history.next_speech(p) for p, m in zip(peaks, marks)]
            return POLICIES[str(options.policy)](Proposal(hypothesis.tokens, peaks, horizon))

        unlimited = flush or crowded
        hypothesis = self._search(decoder, unlimited, lambda h: not unlimited and allowed(h) < len(h.tokens))
        peaks = times(hypothesis)
        count = len(hypothesis.tokens) if flush else allowed(hypothesis)
        if crowded:
            middle = history.end - self._max_kept // 2
            count = max(count, sum(peak < middle for peak in peaks[known:]))
        reached = max(peaks, default=history.start)
        ended = hypothesis.ending == "end"
        stalled = ended and known > 0 and history.speech_after(reached) > _STALL
        if ended and not (flush or stalled or history.silence_after(reached) >= _BREATH):
            if ends_sentence(self.model.vocabulary.text(hypothesis.tokens)):
                hypothesis = dataclasses.replace(hypothesis, ending="withheld")
        written = self._commit(hypothesis, count, peaks)
        self._prune(hypothesis.ending, peaks[len(history.tokens) :], stalled)
        return written, stalled or (flush and hypothesis.ending == "budget")

    def _search(self, decoder: Decoder, unlimited: bool, withholds: Callable[[Hypothesis], bool]) -> Hypothesis:
        history, options = self.history, self.options
        budget = decoder.capacity - len(history.tokens)
        if not unlimited:
            budget = min(budget, options.max_new_tokens * math.ceil(self._chunk / SAMPLE_RATE))
        search = Search(history.tokens, self.model.vocabulary.end_tokens, budget, withholds)
        if options.beams > 1:
            return beam_search(decoder, search, options.beams)
        return greedy_search(decoder, search, history.draft)

    def _commit(self, hypothesis: Hypothesis, count: int, peaks: list[int]) -> list[int]:
        """Move the whole words among the first `count` new tokens into the history, and return them."""
        history = self.history
        known = len(history.tokens)
        tokens = history.tokens + hypothesis.tokens
        borders = self.model.vocabulary.borders(tokens, self.by_character)
        if hypothesis.ending in ("end", "loop"):
            borders.append(len(tokens))
        end = max(known, *(border for border in borders if border <= known + count))
        # The model may add to a word that is already out. It remembers that, but half a word is never written.
        first = min((border for border in borders if border >= known), default=end)
        history.tokens, history.peaks, history.draft = tokens[:end], peaks[:end], tokens[end:]
        return tokens[first:end]

    def _prune(self, ending: Ending | None, withheld_peaks: list[int], stalled: bool) -> None:
        """Shorten the window. Returns whether the model was stuck and now starts afresh."""
        history, options, vocabulary = self.history, self.options, self.model.vocabulary
        borders = sorted({*vocabulary.borders(history.tokens, self.by_character), len(history.tokens)})
        words = [vocabulary.text(history.tokens[start:end]) for start, end in pairwise(borders)]
        transcribes = options.source_lang == options.target_lang if _CLAUSES is None else _CLAUSES
        wanted = borders[words_to_drop(words, str(options.text_history), options.history_length or 0, transcribes)]
        if stalled or ending == "loop":
            wanted = len(history.tokens)
        self._drop(*history.capped_cut(wanted, borders, withheld_peaks, self._max_kept, options.max_history_tokens))
        if ending == "loop":
            history.context = []

    def _drop(self, tokens: int, until: int) -> None:
        self.history.drop(tokens, until, self.options.context_tokens or 0)
