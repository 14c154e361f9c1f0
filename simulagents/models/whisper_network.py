"""Runs transformers' Whisper layers on a window of audio, without paying for 30 s of padding."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn.functional import gelu
from transformers import WhisperFeatureExtractor

from simulagents.audio import Samples
from simulagents.models.decoder import CrossDecoder, Network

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


def encode(
    network: Network, extractor: WhisperFeatureExtractor, audio: Samples, padding_stride: int
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Encoder states, and the attention bias that lets a kept padding frame count for those it replaces."""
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

    hidden = hidden.mT[:, sources] + encoder.embed_positions.weight[frames]
    for layer in encoder.layers:
        hidden = layer(hidden, bias)
    return encoder.layer_norm(hidden), bias


class WhisperDecoder(CrossDecoder):
    def __init__(self, network: Network, encoded: tuple[torch.Tensor, torch.Tensor | None], *common: Any) -> None:
        states, self._bias = encoded
        super().__init__(network.model.decoder, states, *common)

    def _forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Transformers' own forward has no way to pass the padding's bias on."""
        decoder, start, end = self._decoder, self._fed, self._fed + tokens.shape[1]
        hidden = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[start:end]
        causal = None  # SDPA's own mask is right for a first pass, and one token needs none
        if start and end - start > 1:
            causal = torch.ones(end - start, end, dtype=torch.bool, device=tokens.device).tril(start)
        for layer in decoder.layers:
            hidden = layer(hidden, causal, self._states, self._bias, cache=self._cache)
        return decoder.layer_norm(hidden)
