"""Cuts running audio into the utterances that adaptation learns from."""

import numpy as np
from numpy.typing import NDArray

from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.engine.history import History, quietest_point

_SHORTEST = 5 * SAMPLE_RATE
_LONGEST = 20 * SAMPLE_RATE
_PAUSE = SAMPLE_RATE // 4
_MARGIN = SAMPLE_RATE // 2
_LEAST_SPEECH = SAMPLE_RATE
_WHISPER_WINDOW = 30 * SAMPLE_RATE


def split_long(audio: Samples, longest: int = _WHISPER_WINDOW) -> list[Samples]:
    pieces = []
    while len(audio) > longest:
        piece, audio = np.split(audio, [longest // 2 + quietest_point(audio[longest // 2 : longest])])
        pieces.append(piece)
    return [*pieces, audio]


class Utterances:
    def __init__(self) -> None:
        self._held = History()

    def hear(self, audio: Samples, voiced: NDArray[np.bool_]) -> list[Samples]:
        """The utterances that this audio completes. Silence is in none of them."""
        held, found = self._held, list[Samples]()
        held.hear(audio, voiced)
        while True:
            speech = held.next_speech(held.start) if held.voiced.any() else held.end
            held.drop_all_text(max(speech - _MARGIN, held.start), context_tokens=0)
            if (end := self._end()) is None:
                return found
            if held.voiced[:end].sum() >= _LEAST_SPEECH:
                found.append(held.audio[:end])
            held.drop_all_text(held.start + end, context_tokens=0)

    def _end(self) -> int | None:
        speech = np.cumsum(self._held.voiced[_SHORTEST - _PAUSE : _LONGEST])
        if len(pauses := np.flatnonzero(speech[_PAUSE:] == speech[:-_PAUSE])):
            return _SHORTEST + int(pauses[0])
        return len(split_long(self._held.audio, _LONGEST)[0]) if len(self._held.audio) > _LONGEST else None
