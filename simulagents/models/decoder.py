"""The `Decoder` protocol on a network of transformers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache, EncoderDecoderCache

from simulagents.audio import SAMPLES_PER_MS, Samples
from simulagents.models.attention import Attended, separate_streams
from simulagents.models.cache import roomy_cache
from simulagents.models.lanes import ask, in_lane
from simulagents.models.tap import AttentionTap, Heads, HeadTap

Network = Any  # a model of transformers


@dataclass(frozen=True)
class Window:
    """A stretch of audio and the task, as the network takes them."""

    audio: Samples
    inputs: dict[str, torch.Tensor]  # the features, named as `generate` wants them
    prompt: list[int]
    starts: NDArray[np.int64]
    capacity: int
    first_column: int = 0  # where the audio begins among the keys
    banned_first: Sequence[int] = ()  # tokens that the text may not start with

    @property
    def columns(self) -> slice:
        return slice(self.first_column, self.first_column + len(self.starts))

    def frozen_samples(self, audio: Samples, freeze_ms: int | None) -> int:
        """How much of `audio` had `freeze_ms` after it in this window. None has, once the start has moved."""
        if not freeze_ms or not np.array_equal(self.audio, audio[: len(self.audio)]):
            return 0
        return max(len(self.audio) - freeze_ms * SAMPLES_PER_MS, 0)


@torch.no_grad()  # what has no probability gets no gradient anyway
def ban_first_tokens(logits: torch.Tensor, first_of_text: int, window: Window) -> None:
    """`first_of_text` is the prediction of the text's first token, if that is among the logits."""
    if window.banned_first and first_of_text in range(logits.shape[1]):
        logits[:, first_of_text, list(window.banned_first)] = -math.inf


class TappedDecoder(ABC):
    causal: bool  # whether the rows come from self-attention
    batches = False  # whether it can share a pass with the decoders of other streams

    def __init__(self, window: Window, heads: Heads, output: torch.nn.Module, banned: torch.Tensor) -> None:
        self.window = window
        self.prompt, self.capacity, self.starts = window.prompt, window.capacity, window.starts
        self._heads, self._output, self._banned = heads, output, banned
        self._text_cache = DynamicCache()
        self._fed = 0

    @abstractmethod
    def _forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The last hidden states of `tokens`, which follow the `_fed` tokens before them."""

    def _forward_streams(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """For a decoder that `batches`: `_forward` on one token of each of several streams, without a cache."""
        raise NotImplementedError

    def keys_and_values(self, module: Any, key: torch.Tensor, value: torch.Tensor) -> Attended:
        """In such a pass, what this stream's token attends to in one attention module."""
        keys, values = self._text_cache.update(key, value, module.layer_idx)
        return keys, values, None

    def feed(self, tokens: torch.Tensor, predictions: int) -> tuple[torch.Tensor, torch.Tensor]:
        if self.batches and in_lane() and self._fed >= len(self.prompt) and tokens.numel() == 1:
            return ask([(self, tokens)], _feed_together)[0]
        queries = tokens.shape[1] - max(len(self.prompt) - 1 - self._fed, 0)
        with self._tap(queries) as tap:
            hidden = self._forward(tokens.to(self._banned.device))
        self._fed += tokens.shape[1]
        logits = self._logits(hidden[:, -predictions:], len(self.prompt) - 1 - (self._fed - predictions))
        return logits, tap.mean().cpu() if self._heads else torch.zeros(len(tokens), queries, 0)

    def rows_by_head(self, text: Sequence[int]) -> torch.Tensor:
        """In place of any `feed`: (layers, heads, tokens, positions)."""
        with HeadTap(self._heads, len(text), self.window.columns, self.causal) as tap:
            self._forward(torch.tensor([[*self.prompt, *text[:-1]]], device=self._banned.device))
        return tap.by_head()

    def _tap(self, queries: int) -> AttentionTap:
        return AttentionTap(self._heads, queries, self.window.columns, self.causal)

    def _logits(self, hidden: torch.Tensor, first_of_text: int) -> torch.Tensor:
        banned = self._banned
        logits = self._output(hidden).to(banned).add_(banned)
        ban_first_tokens(logits, first_of_text, self.window)
        return logits

    def rewind(self, count: int) -> None:
        if count:
            self._text_cache.crop(-count)
            self._fed -= count

    def select(self, beams: Sequence[int]) -> None:
        self._text_cache.reorder_cache(torch.tensor(beams, device=self._banned.device))


def _feed_together(steps: list[tuple[TappedDecoder, torch.Tensor]]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """One pass for several decoders of one network. Each attends within its own cache, so nothing is padded."""
    decoders, first = [decoder for decoder, _ in steps], steps[0][0]
    tokens = torch.cat([token for _, token in steps]).to(first._banned.device)
    taps = [decoder._tap(1) for decoder in decoders]
    with separate_streams([(tap, decoder.keys_and_values) for tap, decoder in zip(taps, decoders, strict=True)]):
        hidden = first._forward_streams(tokens, tokens.new_tensor([[decoder._fed] for decoder in decoders]))
    for decoder in decoders:
        decoder._fed += 1
    return [(logits, tap.mean().cpu()) for logits, tap in zip(first._logits(hidden, -1).split(1), taps, strict=True)]


class SelfDecoder(TappedDecoder):
    """A decoder-only model, whose prompt holds the source."""

    causal = True

    def __init__(self, language_model: Network, *common: Any) -> None:
        super().__init__(*common)
        self._language_model, self._text_cache = language_model, roomy_cache()
        self._inherited = 0

    @property
    def guesses_are_free(self) -> bool:
        """A pass is bound by reading weights. A second token adds little, unless it has experts or leaves a batch."""
        return not (in_lane() or getattr(self._language_model.config, "num_experts", None))

    def take_over(self, last: SelfDecoder, count: int) -> None:
        """Take over the keys and values of the first `count` tokens of the prompt. `last` can't be used again."""
        last.select([0])
        last.rewind(last._fed - count)
        self._text_cache, self._inherited = last._text_cache, count

    def _inputs(self, tokens: torch.Tensor, skipped: int) -> dict[str, torch.Tensor]:
        return {"input_ids": tokens[:, skipped:]}

    def _forward(self, tokens: torch.Tensor) -> torch.Tensor:
        inputs = self._inputs(tokens, 0 if self._fed else self._inherited)
        return self._language_model(**inputs, cache=self._text_cache, use_cache=True).last_hidden_state


class CrossDecoder(TappedDecoder):
    """The decoder of an encoder-decoder, on the encoder's `states` (1, positions, width)."""

    causal = False

    def __init__(self, decoder: Network, states: torch.Tensor, *common: Any) -> None:
        super().__init__(*common)
        self._decoder, self.states = decoder, states
        self._cache = EncoderDecoderCache(self._text_cache, DynamicCache())

    def _forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states = self.states.expand(len(tokens), -1, -1)
        return self._decoder(tokens, encoder_hidden_states=states, cache=self._cache, use_cache=True).last_hidden_state

    def select(self, beams: Sequence[int]) -> None:
        super().select(beams)
        # All beams hear the same audio, so they get views of it and not copies.
        for layer in self._cache.cross_attention_cache.layers:
            layer.keys = layer.keys[:1].expand(len(beams), -1, -1, -1)
            layer.values = layer.values[:1].expand(len(beams), -1, -1, -1)
