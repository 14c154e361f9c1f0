"""Sentence-by-sentence offline decoding, with the test set's own borders: the usual upper bound on quality."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from simulagents.audio import SAMPLES_PER_MS, Samples
from simulagents.models.protocols import SpeechModel
from simulagents.options import Options
from simulagents.stream import Stream
from simulagents.text import running_text

Span = tuple[float, float]  # start and end, in ms


def new_stream(model: SpeechModel, options: Options, segments: Iterable[Span] | None) -> Stream:
    """Only the offline policy may know the segments. For the others they are part of the answer."""
    if options.policy == "offline" and segments is not None:
        return SegmentedStream(model, options, segments)
    return Stream(model, options)


class SegmentedStream(Stream):
    """Decodes each segment alone, in the chunk in which it ends."""

    def __init__(self, model: SpeechModel, options: Options, segments: Iterable[Span]) -> None:
        super().__init__(model, options.with_defaults(skip_silence=False))
        self._waiting = deque(
            sorted((round(start * SAMPLES_PER_MS), round(end * SAMPLES_PER_MS)) for start, end in segments)
        )

    def _write(self, chunk: Samples, last: bool) -> str:
        history, text = self.history, ""
        history.hear(chunk, np.ones(len(chunk), bool))
        while self._waiting and (last or self._waiting[0][1] <= history.end):
            start, end = self._waiting.popleft()
            stream = Stream(self.model, self.options)
            text += running_text(
                stream.push(history.audio[start - history.start : end - history.start]) + stream.finish()
            )
            self.options = stream.options  # with the language, once it is detected
        history.drop_all_text(min(self._waiting[0][0], history.end) if self._waiting else history.end, context_tokens=0)
        return text
