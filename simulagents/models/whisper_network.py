"""Runs transformers' Whisper layers on a window of audio, without paying for 30 s of padding."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.nn.functional import gelu
from transformers import DynamicCache, EncoderDecoderCache, WhisperFeatureExtractor
from transformers import WhisperForConditionalGeneration as Network

from simulagents.audio import Samples
from simulagents.models.tap import AttentionTap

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


class WhisperDecoder:
    def __init__(
        self,
        network: Network,
        encoded: tuple[torch.Tensor, torch.Tensor | None],
        samples: int,
        prompt: list[int],
        heads: Mapping[torch.nn.Module, torch.Tensor],
        banned: torch.Tensor,
        banned_first: Sequence[int] = (),
    ) -> None:
        self.prompt = prompt
        self.capacity = network.config.max_target_positions - len(prompt)
        self.starts = np.arange(0, samples, SAMPLES_PER_FRAME)
        self._network, self._heads = network, heads
        self._states, self._bias = encoded
        self._banned, self._banned_first = banned, list(banned_first)
        self._cache = EncoderDecoderCache(DynamicCache(), DynamicCache())

    def feed(self, tokens: torch.Tensor, predictions: int) -> tuple[torch.Tensor, torch.Tensor]:
        decoder, device = self._network.model.decoder, self._states.device
        start = self._cache.get_seq_length()
        end = start + tokens.shape[1]
        hidden = decoder.embed_tokens(tokens.to(device)) + decoder.embed_positions.weight[start:end]
        causal = None  # SDPA's own mask is right for a first pass, and one token needs none
        if start and end - start > 1:
            causal = torch.ones(end - start, end, dtype=torch.bool, device=device).tril(start)
        tap = AttentionTap(self._heads)
        for layer in decoder.layers:
            hidden = layer(hidden, causal, self._states, self._bias, cache=self._cache, attention_tap=tap)
        logits = self._network.proj_out(decoder.layer_norm(hidden[:, -predictions:])).float() + self._banned
        if (first := len(self.prompt) - 1 - (end - predictions)) in range(predictions):
            logits[:, first, self._banned_first] = -math.inf
        return logits, tap.rows()[..., : len(self.starts)]

    def rewind(self, count: int) -> None:
        self._cache.self_attention_cache.crop(-count)

    def select(self, beams: Sequence[int]) -> None:
        self._cache.self_attention_cache.reorder_cache(torch.tensor(beams, device=self._states.device))
        # All beams hear the same audio, so they get views of it and not copies.
        for layer in self._cache.cross_attention_cache.layers:
            layer.keys = layer.keys[:1].expand(len(beams), -1, -1, -1)
            layer.values = layer.values[:1].expand(len(beams), -1, -1, -1)
