"""Runs transformers' Whisper layers on a window of audio, without paying for 30 s of padding."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import gelu
from transformers import WhisperFeatureExtractor

from simulagents.audio import Samples
from simulagents.models.attention import Attended
from simulagents.models.decoder import Network
from simulagents.models.freezing import FreezingDecoder, Frozen, LayerCache

SAMPLES_PER_FRAME = 320
# Padding frames that are never thinned: the model finds the end of speech and of its input there.
_FRAMES_AFTER_AUDIO = 16
_FRAMES_AT_END = 8
# Enough frames of zeros for the last two to be out of reach of the audio, through STFT and convolutions.
_SETTLING_FRAMES = 6
# Kernels are compiled for each new shape, which costs more than a few extra frames.
_FRAME_STEP = 32


def thinned_frames(real: int, total: int, stride: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The frames to encode, and how many of the `total` each stands for."""
    last = total - _FRAMES_AT_END
    first = min(real + _FRAMES_AFTER_AUDIO, last)
    edges = torch.cat([torch.arange(first), torch.arange(first, last, stride), torch.arange(last, total + 1)])
    counts = edges.diff()
    return edges[:-1] + counts // 2, counts


class Encoded(NamedTuple):
    states: torch.Tensor
    bias: torch.Tensor | None  # on attention scores: it lets a kept padding frame count for those it replaces


def convolve(network: Network, extractor: WhisperFeatureExtractor, audio: Samples, padding_stride: int) -> Encoded:
    """The input of the encoder's first layer."""
    encoder = network.model.encoder
    total = network.config.max_source_positions
    real = math.ceil(len(audio) / SAMPLES_PER_FRAME / _FRAME_STEP) * _FRAME_STEP
    frames, counts = (tensor.to(network.device) for tensor in thinned_frames(real, total, padding_stride))
    bias = counts.log().to(network.dtype).view(1, 1, 1, -1) if len(frames) < total else None

    # Convolved padding is one vector throughout, except in the last frame. A short stretch gives both.
    convolved = min(real + _SETTLING_FRAMES, total)
    padded = np.pad(audio, (0, convolved * SAMPLES_PER_FRAME - len(audio)))
    mel = extractor(padded, sampling_rate=extractor.sampling_rate, padding="longest", return_tensors="pt")
    hidden = gelu(encoder.conv2(gelu(encoder.conv1(mel.input_features.to(network.device, network.dtype)))))
    sources = frames.clamp(max=convolved - 2)
    sources[-1] = convolved - 1

    return Encoded(hidden.mT[:, sources] + encoder.embed_positions.weight[frames], bias)


def transform(network: Network, convolved: Encoded, caches: Sequence[LayerCache] = ()) -> Encoded:
    """The frames that `caches` hold are frozen, and get no states. The others attend to them, and are added."""
    encoder = network.model.encoder
    hidden = convolved.states[:, len(caches[0]) if caches else 0 :]
    for layer, cache in zip_longest(encoder.layers, caches):
        hidden = layer(hidden, convolved.bias, cache=cache)
    return Encoded(encoder.layer_norm(hidden), convolved.bias)


def decode(
    decoder: Network, embedded: torch.Tensor, positions: Any, mask: Any, encoded: Encoded, cache: Any = None
) -> torch.Tensor:
    """Transformers' own forward has no way to pass the padding's bias on."""
    hidden = embedded + decoder.embed_positions.weight[positions]
    for layer in decoder.layers:
        hidden = layer(hidden, mask, encoded.states, encoded.bias, cache=cache)
    return decoder.layer_norm(hidden)


class WhisperDecoder(FreezingDecoder):
    batches = True
    samples_per_frame, frame_step = SAMPLES_PER_FRAME, _FRAME_STEP

    def __init__(self, network: Network, encoded: Encoded, frozen: Frozen, *common: Any) -> None:
        super().__init__(network.model.decoder, encoded.states, frozen, *common)
        self.encoded = encoded

    def _forward(self, tokens: torch.Tensor) -> torch.Tensor:
        start, end = self._fed, self._fed + tokens.shape[1]
        causal = None  # SDPA's own mask is right for a first pass, and one token needs none
        if start and end - start > 1:
            causal = torch.ones(end - start, end, dtype=torch.bool, device=tokens.device).tril(start)
        return self._layers(tokens, slice(start, end), causal, self.states, self._cache)

    def _forward_streams(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        stand_in = self.states[:, :1].expand(len(tokens), -1, -1)  # `keys_and_values` has the real ones
        return self._layers(tokens, positions, None, stand_in, cache=None)

    def keys_and_values(self, module: Any, key: torch.Tensor, value: torch.Tensor) -> Attended:
        if module.is_causal:
            return super().keys_and_values(module, key, value)
        cached = self._cache.cross_attention_cache.layers[module.layer_idx]
        return cached.keys, cached.values, self.encoded.bias

    def tree_logits(self, tokens: torch.Tensor, sees: torch.Tensor) -> torch.Tensor:
        """Uncached, from the prompt's last token on. `sees[i, j]` says whether token j is token i or an ancestor."""
        sees = sees.to(self.states.device)
        hidden = self._layers(tokens.to(sees.device), sees.sum(1) - 1, sees, self.states, cache=None)
        return self._logits(hidden[:, len(self.prompt) - 1 :], first_of_text=0).squeeze(0)

    def _layers(
        self, tokens: torch.Tensor, positions: Any, mask: Any, states: torch.Tensor, cache: Any
    ) -> torch.Tensor:
        embedded = self._decoder.embed_tokens(tokens)
        return decode(self._decoder, embedded, positions, mask, Encoded(states, self.encoded.bias), cache)
