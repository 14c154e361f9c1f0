"""What Qwen's audio models share: their chat format, and an encoder that works in separate blocks of audio."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from simulagents.audio import SAMPLE_RATE
from simulagents.models.attention import separate_streams
from simulagents.models.decoder import Network
from simulagents.models.padded import as_bias
from simulagents.models.replay import ReplayedEncoder, with_one_layer
from simulagents.models.speech_llm import Inputs, SpeechLlm

_FRAMES_PER_SECOND = 100


class Qwen(SpeechLlm):
    @abstractmethod
    def block_frames(self) -> int:
        """The mel frames that attend to each other in the encoder, counted from the start of the window."""

    @abstractmethod
    def token_count(self, frames: int) -> int: ...

    def convolved_frames(self) -> int:
        """The mel frames that are convolved together, and whose positions are counted from 0."""
        return 2 * self.config.audio_config.n_window

    def end_tokens(self) -> Collection[int]:
        return self.token("<|im_end|>"), self.token("<|endoftext|>")

    def unchanged(self, inputs: Inputs, last: Inputs, frozen_samples: int) -> tuple[int, Inputs]:
        # Compared, not inferred from time: a louder sound later on raises the floor of all features.
        new, old, size = inputs["input_features"], last["input_features"], self.block_frames()
        # The rest is encoded as it would be in the whole only if it has a full second, which sets the padding.
        most = min(old.shape[-1], new.shape[-1] - _FRAMES_PER_SECOND)
        frames = 0
        while frames + size <= most and new[..., frames : frames + size].equal(old[..., frames : frames + size]):
            frames += size
        unit = self.convolved_frames()
        frames = max(frames, min(frozen_samples * _FRAMES_PER_SECOND // SAMPLE_RATE, most) // unit * unit)
        return self.token_count(frames), {name: value[..., frames:].contiguous() for name, value in inputs.items()}

    def replaying(self, network: Network, encoder: ReplayedEncoder) -> Network:
        def layers(hidden: Tensor, cu_seqlens: Tensor, **_: Any) -> tuple[Tensor]:
            places = torch.arange(len(hidden), device=hidden.device)
            blocks = torch.bucketize(places, cu_seqlens.long(), right=True)  # counted from 1
            return (encoder(hidden[None], blocks[None])[0, : len(hidden)],)

        return with_one_layer(network, "model.audio_tower.layers", layers)

    def encode_padded(self, network: Network, inputs: Tensor, marks: Tensor) -> Tensor:
        """The layers take one run of tokens, which they would split into blocks on the host. A mask does it here."""
        blocks = (marks * len(marks) + torch.arange(len(marks), device=marks.device)[:, None]).flatten()
        mask = as_bias((blocks[:, None] == blocks).to(inputs.dtype))[None, None]
        hidden = inputs.flatten(0, 1)
        with separate_streams([(None, lambda _, keys, values: (keys, values, mask))]):
            for layer in network.model.audio_tower.layers:
                hidden = layer(hidden, torch.tensor([0, len(hidden)]))[0]
        return hidden.view_as(inputs)


class Qwen3Audio(Qwen):
    """Each second is convolved alone into 13 tokens, the last of them half as long as the others."""

    samples_per_token = SAMPLE_RATE / 13

    def block_frames(self) -> int:
        return self.config.audio_config.n_window_infer

    def token_count(self, frames: int) -> int:
        seconds, rest = divmod(frames, _FRAMES_PER_SECOND)
        return 13 * seconds + -(-rest // 8)

    def token_starts(self, count: int) -> NDArray[np.int64]:
        seconds, rest = np.divmod(np.arange(count), 13)
        return seconds * SAMPLE_RATE + rest * 1280
