"""What the engine needs from a model, whether it is an encoder-decoder or a decoder alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.options import Options
from simulagents.text import Vocabulary
from simulagents.text.words import Word

SOURCE_WORD = SAMPLE_RATE // 2  # the engine counts time in samples, and a word of text takes this many


@dataclass(frozen=True)
class SourceText:
    """What a text model opens in place of audio. Each word is one position."""

    words: Sequence[Word]
    earlier: Sequence[tuple[str, Sequence[int]]] = ()  # the sentences before, each with the tokens of its translation


class TimeAxis(Protocol):
    @property
    def starts(self) -> NDArray[np.int64]:
        """The first sample of each audio position, from the start of the window."""

    @property
    def capacity(self) -> int:
        """How many tokens fit after the prompt."""


class Decoder(TimeAxis, Protocol):
    """A model opened on one window of audio. It holds the key-value cache.

    If it sets `guesses_are_free`, greedy search feeds a guess at the next token along with each token.
    """

    prompt: list[int]  # the tokens before the text; in a decoder-only model, the audio's among them

    def feed(self, tokens: torch.Tensor, predictions: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Append `tokens` (beams, T) to what was fed before.

        Returns fp32 logits (beams, predictions, vocabulary) after each of the last `predictions` tokens,
        and attention rows (beams, rows, audio positions) for the tokens from the last of the prompt on.
        A row belongs to the token that it predicts. The first call holds the whole prompt.
        """

    def rewind(self, count: int) -> None:
        """Forget the last `count` tokens."""

    def select(self, beams: Sequence[int]) -> None:
        """Go on with these beams, in this order. A beam may be named several times."""


class SpeechModel(Protocol):
    """Weights and a vocabulary. It holds nothing of any recording, so streams can share it."""

    name: str
    detects_language: bool

    @property
    def revision(self) -> str | None: ...

    @property
    def vocabulary(self) -> Vocabulary: ...

    def prepare(self, options: Options) -> Options:
        """Refuse what the model can't do, load its weights, and fill in its defaults.

        It is called again once a missing source language has been detected.
        """

    def detect_language(self, audio: Samples, options: Options) -> tuple[str, float]:
        """The likeliest spoken language and its probability."""

    def open(self, audio: Any, context: Sequence[int], options: Options, last: Decoder | None = None) -> Decoder:
        """`audio` is samples, or a `SourceText` for a text model. `context` is the text written just before it.

        `last` is the stream's previous decoder, which is given up: the new one may take what still holds from it.
        """
