"""A cache of keys and values that appends in place. Transformers' own copies all that it holds at each token."""

from typing import Any

from torch import Tensor
from transformers import DynamicCache, DynamicLayer

_SPARE_POSITIONS = 64


class _RoomyLayer(DynamicLayer):
    """Its `keys` and `values` are the start of a longer block."""

    keys: Tensor
    values: Tensor
    _block: Tensor | None = None

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        held = self.get_seq_length()
        beams, heads, count, width = keys.shape
        if self._block is None or held + count > self._block.shape[3]:
            self._block = keys.new_empty(2, beams, heads, held + count + _SPARE_POSITIONS, width)
            if held:
                self._block[0, :, :, :held], self._block[1, :, :, :held] = self.keys, self.values
        self.keys, self.values = self._block.narrow(3, 0, held + count).unbind()
        self.keys.narrow(2, held, count).copy_(keys)
        self.values.narrow(2, held, count).copy_(values)
        self.is_initialized = True
        return self.keys, self.values

    def reorder_cache(self, beams: Any) -> None:
        if len(beams) > 1 or len(self.keys) > 1:
            super().reorder_cache(beams)
            self._block = None


def roomy_cache() -> DynamicCache:
    cache = DynamicCache()
    cache.layer_class_to_replicate = _RoomyLayer
    return cache
