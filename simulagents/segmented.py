"""Sentence-by-sentence offline decoding, with the test set's own borders: the usual upper bound on quality."""

import hashlib
import json
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from simulagents.audio import SAMPLES_PER_MS, Samples
from simulagents.engine.history import History
from simulagents.models.protocols import SpeechModel
from simulagents.options import Options
from simulagents.stream import Stream
from simulagents.text.words import Timed

Span = tuple[float, float]  # start and end, in ms


def for_segments(options: Options) -> Options:
    """A reference segment holds speech, whatever the voice detector makes of it."""
    return options.with_defaults(skip_silence=False) if options.is_offline else options


class SegmentedStream(Stream):
    """Decodes each segment alone, in the chunk in which it ends."""

    def __init__(self, model: SpeechModel, options: Options, segments: Iterable[Span], trace: Any = None) -> None:
        super().__init__(model, for_segments(options), trace)
        self._held = History()
        self._waiting = deque(
            sorted((round(start * SAMPLES_PER_MS), round(end * SAMPLES_PER_MS)) for start, end in segments)
        )
        self._digest = hashlib.sha256(json.dumps(list(self._waiting)).encode()).hexdigest()[:16]

    def _settings_of(self, options: Options) -> dict[str, Any]:
        settings = super()._settings_of(options)
        signature = settings["signature"].replace("|rules:", "|segments:reference|rules:")
        return settings | {"signature": signature, "segments_digest": self._digest}

    def _write(self, chunk: Samples, last: bool) -> Timed:
        held, text = self._held, []
        held.hear(chunk, np.ones(len(chunk), bool))
        while self._waiting and (last or self._waiting[0][1] <= held.end):
            start, end = self._waiting.popleft()
            self._listener.history = History(start)
            self._listener.searcher.forget()
            text += super()._write(held.audio[start - held.start : end - held.start], last=True)
        held.drop_all_text(min(self._waiting[0][0], held.end) if self._waiting else held.end, context_tokens=0)
        return text
