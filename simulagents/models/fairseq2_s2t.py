"""fairseq2's S2T Transformer and Conformer models, by asset card: `fairseq2:s2t_transformer_mustc_st_jt_m`."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from fairseq2.assets import get_asset_store
from fairseq2.data.audio import WaveformToFbankConverter
from fairseq2.data.tokenizers import load_tokenizer
from fairseq2.models import load_model
from fairseq2.models.s2t_conformer import get_s2t_conformer_model_hub
from fairseq2.models.s2t_transformer import get_s2t_transformer_model_hub
from fairseq2.nn import BatchLayout, IncrementalStateBag

from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.errors import InputError, unknown_name
from simulagents.languages import language_name
from simulagents.models.attention import IMPLEMENTATION
from simulagents.models.checkpoint import Checkpoint
from simulagents.models.decoder import Network, TappedDecoder, Window
from simulagents.models.hardware import DTYPES
from simulagents.models.protocols import Decoder
from simulagents.models.tap import active_tap
from simulagents.models.tokens import sentence_piece
from simulagents.options import Options
from simulagents.text import Vocabulary

_HUBS = {"s2t_transformer": get_s2t_transformer_model_hub, "s2t_conformer": get_s2t_conformer_model_hub}
_SAMPLES_PER_POSITION = 640


class Fairseq2S2t(Checkpoint):
    attention_policy = "streamatt"
    precisions: ClassVar[dict[str, str]] = {"cuda": "fp32", "cpu": "fp32"}
    # The StreamAtt paper's, whose own model is such a Conformer.
    defaults: ClassVar[dict[str, Any]] = {
        "text_history": "words",
        "layers": "3",
        "z_score": True,
        "cutoff_frames": 8,
        "max_new_tokens": 128,  # some of these models write characters
        "max_audio_ms": 30_000,
    }

    def read_files(self) -> None:
        store = get_asset_store()
        card = store.maybe_retrieve_card(self._path)
        family = card and card.maybe_get_field("model_family")
        if not family or family.as_(str) not in _HUBS:
            raise unknown_name("speech-to-text card", self._path, (name for name in store.asset_names if "s2t" in name))
        self._card, self.config = card, _HUBS[family.as_(str)]().get_model_config(card)
        self.tokenizer = load_tokenizer(self._card)
        self.revision = self._card.field("checkpoint").as_(str)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        model = self.tokenizer._model  # the tokenizer itself spells only whole texts
        pieces = [sentence_piece(model.index_to_token(token)) for token in range(model.vocabulary_size)]
        pieces += [b""] * (self.config.target_vocab_size - len(pieces))
        return Vocabulary(pieces[: self.config.target_vocab_size], frozenset(self.end_tokens()))

    def end_tokens(self) -> Collection[int]:
        return [self.tokenizer.vocab_info.eos_idx]

    def check_task(self, source: str | None, target: str | None) -> None:
        self.require_language(target, self.tokenizer._target_langs, "write")
        if self.tokenizer._task == "transcription" and source not in (None, target):
            raise InputError(f"{self.name} only transcribes {language_name(str(target))}")

    def resolve(self, options: Options) -> Options:
        options = super().resolve(options)
        if (options.max_audio_ms or 0) > (most := self.config.max_source_seq_len * 40):
            raise InputError(f"max_audio_ms can't exceed {most} for {self.name}")
        return options

    def attention_shape(self) -> tuple[int, int]:
        return self.config.num_decoder_layers, self.config.num_decoder_attn_heads

    def attention_modules(self, network: Network) -> Sequence[torch.nn.Module]:
        return [layer.encoder_decoder_attn.sdpa for layer in network.decoder.layers]

    def output_layer(self, network: Network) -> torch.nn.Module:
        return network.final_proj

    def extract(self, audio: Samples, **settings: Any) -> dict[str, torch.Tensor]:
        convert = WaveformToFbankConverter(self.config.num_fbank_channels, 2**15, channel_last=True, standardize=True)
        waveform = torch.from_numpy(self.long_enough(audio))[:, None]
        features = convert({"waveform": waveform, "sample_rate": SAMPLE_RATE})["fbank"]
        return {"features": features.nan_to_num(0, 0, 0)[None]}  # digital silence has no variance

    def load(self, options: Options, attention: str = IMPLEMENTATION) -> Network:
        network = load_model(self._card, device=torch.device(options.device), dtype=DTYPES[str(options.precision)])
        for module in self.attention_modules(network):
            module.register_forward_pre_hook(_tap)
        return network.eval().requires_grad_(False)

    def window(self, audio: Samples, options: Options) -> Window:
        inputs = self.extract(audio)
        starts = np.arange(-(-inputs["features"].shape[1] // 4)) * _SAMPLES_PER_POSITION
        prompt = self.tokenizer.create_encoder(lang=options.target_lang).prefix_indices.tolist()
        return Window(
            audio, inputs, prompt, starts[starts < len(audio)], self.config.max_target_seq_len - len(prompt) - 1
        )

    def open(self, audio: Samples, context: Sequence[int], options: Options, last: Decoder | None = None) -> Decoder:
        network, window = self.network(options), self.window(audio, options)
        features = window.inputs["features"].to(options.device, DTYPES[str(options.precision)])
        states = network.encoder(*network.encoder_frontend(features, BatchLayout.of(features)))
        return _Decoder(network, states, *self.decoder_parts(window, options))


def _tap(module: torch.nn.Module, arguments: tuple) -> None:
    """It holds no state, so streams can share it."""
    query, _, key = arguments[:3]
    if tap := active_tap():
        tap.record(module, query.transpose(1, 2), key.transpose(1, 2), None, query.shape[3] ** -0.5)


class _Decoder(TappedDecoder):
    """fairseq2's cache takes one token at a time and can't forget, so it is filled anew for anything else."""

    causal = False

    def __init__(self, network: Network, states: torch.Tensor, *common: Any) -> None:
        super().__init__(*common)
        self._network, self._states = network, states
        self._tokens = torch.zeros(1, 0, dtype=torch.long, device=states.device)
        self._cache: Any = None

    def _forward(self, tokens: torch.Tensor) -> torch.Tensor:
        self._tokens = torch.cat([self._tokens, tokens], dim=1)
        if self._cache is None or tokens.shape[1] > 1:
            self._cache, tokens = IncrementalStateBag(len(self.prompt) + self.capacity + 1), self._tokens
        states = self._states.expand(len(tokens), -1, -1)
        embedded = self._network.decoder_frontend(tokens, BatchLayout.of(tokens), state_bag=self._cache)
        hidden = self._network.decoder(*embedded, states, BatchLayout.of(states), state_bag=self._cache)
        self._cache.increment_step_nr(tokens.shape[1])
        return hidden

    def rewind(self, count: int) -> None:
        if count:
            self._fed -= count
            self._tokens, self._cache = self._tokens[:, : self._fed], None

    def select(self, beams: Sequence[int]) -> None:
        order = torch.tensor(beams, device=self._tokens.device)
        self._tokens = self._tokens[order]
        if self._cache is not None:
            self._cache.reorder(order)
