"""Audio that has had `freeze_ms` after it keeps its keys and values, in an encoder and in the cross-attention."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from simulagents.audio import Samples
from simulagents.models.decoder import CrossDecoder, Network


class LayerCache:
    """Tensors whose third axis is the frames. Transformers' own caches want a layer index, which encoders lack."""

    def __init__(self, *held: Tensor) -> None:
        self.held = held

    def __len__(self) -> int:
        return self.held[0].shape[2] if self.held else 0

    def first(self, frames: int) -> LayerCache:
        return LayerCache(*(part[:1, :, :frames] for part in self.held))

    def extend(self, *new: Tensor) -> tuple[Tensor, ...]:
        self.held = tuple(torch.cat(pair, 2) for pair in zip(self.held, new, strict=True)) if self.held else new
        return self.held

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, ...]:
        """As a layer of transformers calls it."""
        return self.extend(keys, values)


class Frozen(NamedTuple):
    """What the first frames have left in each layer."""

    encoder: Sequence[LayerCache]
    decoder: Sequence[LayerCache] = ()


NOTHING_FROZEN = Frozen(())


class FreezingDecoder(CrossDecoder):
    """Its `states` are those of the frames after the `frozen` ones, whose encoder caches have all frames by now."""

    samples_per_frame: ClassVar[int]
    frame_step: ClassVar[int] = 1  # frames freeze in blocks of this many

    def __init__(self, decoder: Network, states: Tensor, frozen: Frozen, *common: Any) -> None:
        super().__init__(decoder, states, *common)
        self.reused = frozen
        for index, cache in enumerate(frozen.decoder):  # the first pass appends the keys and values of `states`
            self._cache.cross_attention_cache.update(*cache.held, index)

    def frozen(self, audio: Samples, freeze_ms: int | None) -> Frozen | None:
        """What a decoder of `audio` need not compute again."""
        samples = self.window.frozen_samples(audio, freeze_ms) if self.reused.encoder and self._fed else 0
        if not (frames := samples // self.samples_per_frame // self.frame_step * self.frame_step):
            return None
        cross = [LayerCache(layer.keys, layer.values) for layer in self._cache.cross_attention_cache.layers]
        return Frozen(*([cache.first(frames) for cache in caches] for caches in (self.reused.encoder, cross)))


def frozen_part(last: object, audio: Samples, freeze_ms: int | None, caches: int) -> Frozen:
    """From the stream's last decoder. If nothing is frozen yet, the encoder gets this many empty caches."""
    found = last.frozen(audio, freeze_ms) if isinstance(last, FreezingDecoder) else None
    return found or Frozen([LayerCache() for _ in range(caches if freeze_ms else 0)])
