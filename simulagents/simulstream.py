"""A speech processor for simulstream's runner and servers: `type: simulagents.simulstream.Processor`."""

import itertools
import threading
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from simulstream.server.speech_processors import SpeechProcessor
from simulstream.server.speech_processors.incremental_output import IncrementalOutput

from simulagents.errors import exit_on_input_error
from simulagents.evaluation.testsets import read_source_list
from simulagents.experiments.processor_config import chunk_seconds, processor_options
from simulagents.loading import chunk_ms_of
from simulagents.models import read_model
from simulagents.models.choice import chosen_model
from simulagents.models.family import Family
from simulagents.options import Options
from simulagents.stages import preload_stages
from simulagents.stream import Stream
from simulagents.text.terms import read_terms
from simulagents.text.words import Word, join_terms, running_text


class Processor(SpeechProcessor):
    """Serves one client at a time. The processors of a server share the model's weights."""

    _models: ClassVar[dict[str, Family]] = {}
    _next_terms: ClassVar[dict[str, Iterator[str]]] = {}
    _lock = threading.RLock()

    @classmethod
    def load_model(cls, config: SimpleNamespace) -> None:
        with exit_on_input_error(), cls._lock:
            options = processor_options(vars(config))
            preload_stages(cls._model(options), options)
            if (listed := getattr(config, "contexts", None)) and listed not in cls._next_terms:
                cls._next_terms[listed] = itertools.cycle(list(map(read_terms, read_source_list(Path(listed)))))

    @classmethod
    def _model(cls, options: Options) -> Family:
        """If the config names none, it depends on a client's languages."""
        with cls._lock:
            if (name := chosen_model(options)) not in cls._models:
                cls._models[name] = read_model(name)
            return cls._models[name]

    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__(config)
        self.load_model(config)
        self._configured = processor_options(vars(config))
        self._chunk_seconds, self._by_character = chunk_seconds(chunk_ms_of(self._configured)), False
        self.clear()

    def clear(self) -> None:
        self._options = self._configured
        self._stream: Stream | None = None
        self._owed: list[Word] = []

    @property
    def speech_chunk_size(self) -> float:
        return self._chunk_seconds

    def set_source_language(self, language: str) -> None:
        self._change(source_lang=language)

    def set_target_language(self, language: str) -> None:
        self._change(target_lang=language)

    def _change(self, **language: Any) -> None:
        if (options := self._options.replace(**language)) != self._options:
            self._finish()
            self._options = options

    def _finish(self) -> None:
        if self._stream is not None:
            self._owed += self._stream.finish()
            self._by_character, self._stream = self._stream.by_character, None

    def process_chunk(self, waveform: np.ndarray) -> IncrementalOutput:
        if self._stream is None:
            options = self._options
            if listed := getattr(self.config, "contexts", None):  # simulstream does not say which recording this is
                options = options.replace(terms=join_terms(options.terms, next(self._next_terms[listed])))
            self._stream = Stream(self._model(options), options)
        self._owed += self._stream.push(waveform, catch_up=True)  # a chunk is as long as the packets make it
        self._by_character = self._stream.by_character
        return self._output()

    def end_of_stream(self) -> IncrementalOutput:
        self._finish()
        return self._output()

    def _output(self) -> IncrementalOutput:
        words, self._owed = self._owed, []
        return IncrementalOutput(words, running_text(words), [], "")

    def tokens_to_string(self, tokens: list[str]) -> str:
        """With the space before them, since clients append this to what they have."""
        spaced = not self._by_character  # for tokens that have been through JSON
        return running_text(token if isinstance(token, Word) else Word(token, spaced=spaced) for token in tokens)
