"""Runs in fairseq2's environment, and answers pickled calls on its standard input until that closes."""

import functools
import os
import pickle
import sys
from typing import Any

import numpy as np
import torch
from fairseq2.assets import get_asset_store
from fairseq2.data.audio import WaveformToFbankConverter
from fairseq2.data.tokenizers import load_tokenizer
from fairseq2.models import load_model
from fairseq2.models.s2t_conformer import get_s2t_conformer_model_hub
from fairseq2.models.s2t_transformer import get_s2t_transformer_model_hub
from fairseq2.nn import BatchLayout, IncrementalStateBag

_HUBS = {"s2t_transformer": get_s2t_transformer_model_hub, "s2t_conformer": get_s2t_conformer_model_hub}
_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class Decoder:
    """fairseq2's cache takes one token at a time and can't forget, so it is filled anew for anything else."""

    def __init__(self, network: Any, states: torch.Tensor, heads: dict[int, list[int]], capacity: int) -> None:
        self._network, self._states, self._heads, self._capacity = network, states, heads, capacity
        self._tokens = torch.zeros(1, 0, dtype=torch.long, device=states.device)
        self._cache: Any = None

    def feed(self, new: list[list[int]], predictions: int, queries: int) -> tuple[np.ndarray, np.ndarray]:
        """The logits after the last `predictions` tokens, and the mean attention of the last `queries`."""
        network, tokens = self._network, self._tokens.new_tensor(new)
        self._tokens = torch.cat([self._tokens, tokens], dim=1)
        if self._cache is None or tokens.shape[1] > 1:
            self._cache, tokens = IncrementalStateBag(self._capacity), self._tokens
        weights = []

        def record(heads: list[int], _: torch.nn.Module, arguments: tuple) -> None:
            query, key = arguments[0][:, -queries:, heads].float(), arguments[2][:, :, heads].float()
            weights.append((torch.einsum("bqhw,bkhw->bhqk", query, key) * query.shape[3] ** -0.5).softmax(-1))

        hooks = [
            network.decoder.layers[layer].encoder_decoder_attn.sdpa.register_forward_pre_hook(
                functools.partial(record, heads)
            )
            for layer, heads in self._heads.items()
        ]
        try:
            states = self._states.expand(len(tokens), -1, -1)
            embedded = network.decoder_frontend(tokens, BatchLayout.of(tokens), state_bag=self._cache)
            hidden = network.decoder(*embedded, states, BatchLayout.of(states), state_bag=self._cache)
        finally:
            for hook in hooks:
                hook.remove()
        self._cache.increment_step_nr(tokens.shape[1])
        logits = network.final_proj(hidden[:, -predictions:])
        return logits.float().cpu().numpy(), torch.cat(weights, dim=1).mean(1).cpu().numpy()

    def rewind(self, count: int) -> None:
        self._tokens, self._cache = self._tokens[:, :-count], None

    def select(self, beams: list[int]) -> None:
        order = self._tokens.new_tensor(beams)
        self._tokens = self._tokens[order]
        if self._cache is not None:
            self._cache.reorder(order)


class Model:
    def __init__(self) -> None:
        self._networks: dict[tuple[str, str], Any] = {}
        self.decoders: dict[int, Decoder] = {}

    def cards(self) -> list[str]:
        return [name for name in get_asset_store().asset_names if "s2t" in name]

    def read(self, name: str) -> dict[str, Any] | None:
        """Everything but the weights, if it is a card of such a model."""
        self._card = card = get_asset_store().maybe_retrieve_card(name)
        family = card and card.maybe_get_field("model_family")
        if not family or family.as_(str) not in _HUBS:
            return None
        self._config = config = _HUBS[family.as_(str)]().get_model_config(card)
        tokenizer = load_tokenizer(card)
        pieces = tokenizer._model  # the tokenizer itself spells only whole texts
        languages = tokenizer._target_langs
        return {
            "checkpoint": card.field("checkpoint").as_(str),
            "pieces": [pieces.index_to_token(token) for token in range(pieces.vocabulary_size)],
            "vocabulary_size": config.target_vocab_size,
            "end_token": tokenizer.vocab_info.eos_idx,
            "prompts": {code: tokenizer.create_encoder(lang=code).prefix_indices.tolist() for code in languages},
            "translates": tokenizer._task != "transcription",
            "layers": config.num_decoder_layers,
            "heads": config.num_decoder_attn_heads,
            "audio_positions": config.max_source_seq_len,
            "text_positions": config.max_target_seq_len,
        }

    def load(self, device: str, precision: str) -> None:
        if (device, precision) not in self._networks:
            network = load_model(self._card, device=torch.device(device), dtype=_DTYPES[precision])
            self._networks[device, precision] = network.eval()

    def open(self, key: int, audio: np.ndarray, device: str, precision: str, heads: dict[int, list[int]]) -> int:
        """Returns the number of audio positions."""
        convert = WaveformToFbankConverter(self._config.num_fbank_channels, 2**15, channel_last=True, standardize=True)
        features = convert({"waveform": torch.tensor(audio)[:, None], "sample_rate": 16_000})["fbank"]
        features = features.nan_to_num(0, 0, 0)[None].to(device, _DTYPES[precision])  # digital silence has no variance
        network = self._networks[device, precision]
        states = network.encoder(*network.encoder_frontend(features, BatchLayout.of(features)))
        self.decoders[key] = Decoder(network, states, heads, self._config.max_target_seq_len)
        return states.shape[1]


def main() -> None:
    calls, answers, model = os.fdopen(0, "rb"), os.fdopen(int(sys.argv[1]), "wb"), Model()
    answer: tuple[str | None, Any]  # what went wrong, or the result
    while calls.peek():
        closed, decoder, method, arguments = pickle.load(calls)
        for key in closed:
            model.decoders.pop(key, None)
        try:
            with torch.no_grad():
                answer = None, getattr(model if decoder is None else model.decoders[decoder], method)(*arguments)
        except Exception as error:
            answer = f"{type(error).__name__}: {error} {error.__cause__ or ''}", None
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main()
