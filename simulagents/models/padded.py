"""The `Decoder` protocol on passes of a few fixed shapes, which a GPU replays, and which streams in lanes share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from simulagents.models.attention import Attended, separate_streams
from simulagents.models.decoder import Window, ban_first_tokens
from simulagents.models.lanes import ask
from simulagents.models.replay import Replayer, bucket
from simulagents.models.tap import AttentionTap, Heads

_FEWEST_KEYS = 128
_STEP = 2  # tokens in a pass of the search: the last one, and a guess at the next
_FEWEST_IN_A_PREFILL = 32


@dataclass(eq=False)
class PaddedNetwork:
    """A network's decoder. `layers(embedded, positions, mask)` gives its last hidden states, and keeps no cache."""

    layers: Callable[[Tensor, Tensor, Tensor], Tensor]
    embedding: nn.Embedding
    output: nn.Module
    banned: Tensor
    modules: Sequence[Any]  # that the rows are read from
    heads: int
    replayer: Replayer

    def no_keys(self) -> Tensor:
        """(beams, layers, keys and values, heads, positions, width)"""
        first = self.modules[0]
        heads = self.heads // getattr(first, "num_key_value_groups", 1)
        return self.embedding.weight.new_zeros(1, len(self.modules), 2, heads, 0, first.head_dim)

    def cross_keys(self, states: Tensor) -> Tensor:
        """Laid out like `no_keys`."""
        projected = torch.stack([part(states) for module in self.modules for part in (module.k_proj, module.v_proj)], 1)
        return projected.unflatten(3, (self.heads, -1)).transpose(2, 3).unflatten(1, (-1, 2)).contiguous()


class PaddedDecoder:
    """An encoder-decoder gives its encoder's `states`, and for each of them the number of `frames` it stands for."""

    guesses_are_free = True

    def __init__(
        self,
        network: PaddedNetwork,
        window: Window,
        heads: Heads,
        states: Tensor | None = None,
        frames: Tensor | None = None,
    ) -> None:
        self.window, self.states = window, states
        self.prompt, self.capacity, self.starts = window.prompt, window.capacity, window.starts
        self._network, self._heads = network, tuple((module, tuple(chosen)) for module, chosen in heads.items())
        self.held, self.fed = network.no_keys(), 0
        self._audio: tuple[Tensor, int] | None = None
        self.cross: tuple[Tensor, ...] = ()
        if states is not None:
            self.cross = network.cross_keys(states), states.new_ones(states.shape[:2]) if frames is None else frames

    def take_over(self, last: PaddedDecoder, count: int) -> None:
        """Take over the keys and values of the first `count` tokens of the prompt."""
        self.held = last.held[:1, ..., :count, :]

    def place_audio(self, embedded: Tensor, position: int) -> None:
        self._audio = embedded, position

    def feed(self, tokens: Tensor, predictions: int) -> tuple[Tensor, Tensor]:
        embedded = self._network.embedding(tokens.to(self.held.device))
        if not self.fed and self._audio:
            audio, position = self._audio
            embedded[:, position : position + len(audio)] = audio
        embedded = embedded[:, self.held.shape[4] - self.fed :]
        passes = _Passes(self._network, self._heads, embedded.shape[1] > _STEP)
        logits, rows = ask([(self, embedded, predictions)], passes)[0]
        queries = tokens.shape[1] - max(len(self.prompt) - 1 - self.fed, 0)
        self.fed += tokens.shape[1]
        ban_first_tokens(logits, len(self.prompt) - 1 - (self.fed - predictions), self.window)
        return logits, rows[:, -queries:, self.window.columns].clone()

    def rewind(self, count: int) -> None:
        self.fed -= count
        self.held = self.held[..., : self.fed, :]

    def select(self, beams: Sequence[int]) -> None:
        self.held = self.held[list(beams)]


@dataclass(frozen=True)
class _Passes:
    """Decoders for which this is equal share a pass. A short step would be padded too much in one with a prefill."""

    network: PaddedNetwork
    heads: tuple[tuple[nn.Module, tuple[int, ...]], ...]
    prefills: bool

    @torch.inference_mode()
    def __call__(self, asked: list[tuple[PaddedDecoder, Tensor, int]]) -> list[tuple[Tensor, Tensor]]:
        network, beams = self.network, [len(embedded) for _, embedded, _ in asked]
        with network.replayer.lock:
            held, *others = self._padded(asked, beams)
            hidden, rows = network.replayer.run(self._forward, held, *others)
            own = zip(asked, *(part[: sum(beams)].split(beams) for part in (held, hidden, rows.cpu())), strict=True)
            predicting, all_rows = [], []
            for (decoder, embedded, predictions), own_held, own_hidden, own_rows in own:
                count = embedded.shape[1]
                decoder.held = own_held[..., : decoder.held.shape[4] + count, :].clone()
                predicting.append(own_hidden[:, count - predictions : count].flatten(0, 1))
                all_rows.append(own_rows[:, :count])
            logits = network.output(torch.cat(predicting)).float().add_(network.banned)
        parts = zip(logits.split(list(map(len, predicting))), beams, all_rows, strict=True)
        return [(part.unflatten(0, (count, -1)), own_rows) for part, count, own_rows in parts]

    def _padded(self, asked: list[tuple[PaddedDecoder, Tensor, int]], beams: list[int]) -> list[Tensor]:
        """The arguments of `_forward`."""
        decoders, embedded, _ = zip(*asked, strict=True)
        padded, rows = self.network.replayer.padded, bucket(sum(beams))
        tokens = bucket(max(part.shape[1] for part in embedded), _FEWEST_IN_A_PREFILL if self.prefills else _STEP)
        known = [decoder.held.shape[4] for decoder in decoders]
        counts = [[held, part.shape[1]] for held, part in zip(known, embedded, strict=True) for _ in range(len(part))]
        _, *layout, _, width = decoders[0].held.shape

        def keys(name: str, parts: Sequence[Tensor], positions: int) -> Tensor:
            return padded(name, parts, (rows, *layout, bucket(positions, _FEWEST_KEYS), width))

        def for_each_beam(parts: Sequence[Tensor]) -> list[Tensor]:
            return [part.expand(count, *part.shape[1:]) for part, count in zip(parts, beams, strict=True)]

        buffers = [
            keys("held", [decoder.held for decoder in decoders], max(known) + tokens),
            padded("embedded", embedded, (rows, tokens, embedded[0].shape[2])),
            padded("counts", [torch.tensor(counts)], (rows, 2)),
        ]
        if decoders[0].cross:
            cross, frames = map(for_each_beam, zip(*(decoder.cross for decoder in decoders), strict=True))
            buffers.append(keys("cross", cross, max(part.shape[1] for part in frames)))
            buffers.append(padded("frames", frames, (rows, buffers[-1].shape[4])))
        return buffers

    def _forward(self, held: Tensor, embedded: Tensor, counts: Tensor, *cross: Tensor) -> tuple[Tensor, Tensor]:
        """Writes the new keys and values into `held`. `counts` has each row's held tokens and its new ones."""
        places = counts[:, :1] + torch.arange(embedded.shape[1], device=held.device)
        mask = as_bias((torch.arange(held.shape[4], device=held.device) <= places[:, None, :, None]).to(held.dtype))
        cross_mask = as_bias(cross[1])[:, None, None] if cross else None

        def attended(module: Any, key: Tensor, value: Tensor) -> Attended:
            if not module.is_causal:
                return cross[0][:, module.layer_idx, 0], cross[0][:, module.layer_idx, 1], cross_mask
            keys, values = held[:, module.layer_idx].unbind(1)
            index = places[:, None, :, None].expand_as(key)
            return keys.scatter_(2, index, key), values.scatter_(2, index, value), mask

        # Padding takes the last real position, since a later one may be more than the model has.
        positions = places.minimum((counts.sum(1, keepdim=True) - 1).clamp(min=0))
        tap = AttentionTap(dict(self.heads), embedded.shape[1], slice(None), causal=False)
        with separate_streams([(tap, attended)]):
            return self.network.layers(embedded, positions, mask), tap.mean()


def as_bias(weights: Tensor) -> Tensor:
    """What to add to attention scores, so that a key counts this many times. Finite, so an empty row gives no NaN."""
    return weights.log().clamp(min=torch.finfo(weights.dtype).min / 2)
