"""Source words go in and translated words come out: `Stream` for a text model."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from simulagents.engine.reader import Reader
from simulagents.errors import InputError
from simulagents.models.family import Family
from simulagents.options import Options
from simulagents.signature import code_identity, settings_of
from simulagents.text.languages import UNSPACED
from simulagents.text.words import Timed, Word, WordSplitter, source_words


class TextStream:
    """One text of any length on its way through a model. `trace` gets a record of each step."""

    def __init__(self, model: Family, options: Options, trace: Callable[[dict[str, Any]], None] | None = None) -> None:
        if not model.reads_text:
            raise InputError(f"{model.name} is a speech model, and can't translate text")
        if options.model not in (None, model.name):
            raise InputError(f"the options name {options.model}, but the model is {model.name}")
        if options.source_lang is None:
            raise InputError("give source_lang, the language of the text")
        self.model, self.options = model, model.prepare(options.with_defaults(model=model.name))
        self.by_character = self.options.target_lang in UNSPACED
        self._code = code_identity(self.options, model)
        self._reader = Reader(model, self.options)
        self._reader.trace = trace
        self._splitter = WordSplitter()
        self._read = 0
        self._finished = False

    @property
    def withheld(self) -> str:
        """What the model has proposed after the written words. It may still change."""
        return self._reader.withheld

    @property
    def settings(self) -> dict[str, Any]:
        return settings_of(self.options, self.model.revision, self._code)

    @property
    def counts(self) -> dict[str, Any]:
        return self._reader.counts

    def push(self, text: str) -> list[Word]:
        """Add whole words. Returns those that they let us write, whose times count the source's words."""
        written = []
        for word in source_words(text, self.options.source_lang in UNSPACED):
            word.spoken_ms, self._read = self._read, self._read + 1
            written += self.follow([word], self._read)
        return written

    @torch.inference_mode()
    def follow(self, words: Iterable[Word], now_ms: float, tail: Sequence[Word] = (), ends: bool = False) -> list[Word]:
        """Read a recogniser's new words as one chunk. `tail` may still change, and `ends` closes the sentence."""
        if self._finished:
            raise InputError("this stream is finished; make a new one for the next text")
        reader = self._reader
        reader.now_ms = now_ms
        text: Timed = [piece for word in words for piece in reader.read(word)]
        text += reader.close() if ends else reader.write(tail)
        return self._splitter(text, now_ms, self.by_character)

    def finish(self) -> list[Word]:
        """The text is over. Returns every word that is still owed."""
        words = [] if self._finished else self.follow([], self._reader.now_ms, ends=True)
        self._finished = True
        return words
