"""A stream's hold on its model: the decoder of the current window, which may reuse that of the last."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from simulagents.engine.contrast import ContrastedDecoder
from simulagents.engine.history import History
from simulagents.engine.search import Hypothesis, Search, best_hypothesis
from simulagents.models.protocols import Decoder, SpeechModel
from simulagents.options import Options


class Searcher:
    def __init__(self, model: SpeechModel) -> None:
        self.model = model
        self._last: Decoder | None = None

    def forget(self) -> None:
        """Nothing that was computed holds any more, as when the weights have changed."""
        self._last = None

    def open(self, history: History, options: Options) -> NDArray[np.int64]:
        """Returns where the window's audio positions start in the recording."""
        self._history, self._options = history, options
        decoder = self._open(options)
        self.capacity = decoder.capacity
        return history.start + decoder.starts

    def _open(self, options: Options) -> Decoder:
        last, self._last = self._last, None  # it is used up, even if opening fails
        self._last = self.model.open(self._history.source, self._history.context, options, last)
        return self._last

    def best(self, search: Search, draft: Sequence[int]) -> Hypothesis:
        assert self._last is not None
        return best_hypothesis(self._last, search, self._options.beams or 1, draft)

    def contrasted(self, search: Search, draft: Sequence[int]) -> Hypothesis:
        options = self._options
        transcribing = self._open(options.replace(target_lang=options.source_lang))  # the two share the encoded audio
        decoder = ContrastedDecoder(self._open(options), transcribing, options.language_contrast or 0)
        return best_hypothesis(decoder, search, options.beams or 1, draft)
