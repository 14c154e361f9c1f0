"""Canary v2: transcription in 25 European languages, and translation between them and English."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from transformers import CanaryForConditionalGeneration, ParakeetFeatureExtractor
from transformers.models.canary.processing_canary import LANGUAGE_CODE_TO_NAME

from simulagents.audio import Samples
from simulagents.errors import InputError
from simulagents.models.checkpoint import Checkpoint, on_device
from simulagents.models.decoder import Network, Window
from simulagents.models.families.canary_encoder import CACHES_PER_LAYER, Conformer, with_linear_layers
from simulagents.models.freezing import NOTHING_FROZEN, FreezingDecoder, frozen_part
from simulagents.models.packing import detach_from_file, pack_layers
from simulagents.models.padded import PaddedDecoder
from simulagents.models.protocols import Decoder
from simulagents.options import Options

LANGUAGES = frozenset(LANGUAGE_CODE_TO_NAME)
# NeMo spells the tags with SentencePiece, which puts a word's start before them. The model was trained so.
_PROMPT = (
    "▁ <|startofcontext|> <|startoftranscript|> <|emo:undefined|> <|{source}|> <|{target}|> "
    "<|pnc|> <|noitn|> <|notimestamp|> <|nodiarize|>"
)
# The heads whose peaks move steadily through the audio. The others attend mostly to its first position.
_ALIGNING_HEADS = "0:5,1:1,1:4,2:7,3:1"
# simulstream's canary_streamatt.yaml. It names another layer, but under a key that its code does not read.
_PUBLISHED = {
    "chunk_ms": 960,
    "cutoff_frames": 8,
    "text_history": "words",
    "layers": "3",
    "heads": "all",
    "z_score": True,
    "beams": 5,
    "max_new_tokens": 64,
    "max_audio_ms": 160_000,
}
_PUBLISHED_SHAPE = (8, 8)
_LAYERS_AT_A_TIME = 8
_TRANSLATION_DEFAULTS = {"cutoff_ms": 1600, "language_contrast": 0.5}


class _CanaryDecoder(FreezingDecoder):
    samples_per_frame = 1280


class Canary(Checkpoint):
    network_class = CanaryForConditionalGeneration
    extractor_class = ParakeetFeatureExtractor
    attention_policy = "streamatt"
    history_lengths: ClassVar[dict[str, int]] = {"punctuation": 10, "words": 20, "chars": 100}
    precisions: ClassVar[dict[str, str]] = {"cuda": "bf16", "cpu": "int8"}
    unused_options = tuple(name for name in Checkpoint.unused_options if name not in ("language_contrast", "freeze_ms"))
    defaults: ClassVar[dict[str, Any]] = {
        "cutoff_ms": 800,
        "max_audio_ms": 40_000,  # the longest that it was trained on
    }

    def task_defaults(self, options: Options) -> dict[str, Any]:
        defaults = self.defaults | (_TRANSLATION_DEFAULTS if options.source_lang != options.target_lang else {})
        if not (options.layers or options.heads) and self.attention_shape() == _PUBLISHED_SHAPE:
            return defaults | {"heads": _ALIGNING_HEADS}
        # The mean of whole layers needs z-scores, which take out the first position.
        return defaults | {"z_score": not options.names_head_pairs}

    def published(self, options: Options) -> dict[str, Any]:
        return _PUBLISHED

    def check_task(self, source: str | None, target: str | None) -> None:
        if source is None:
            raise InputError(f"{self.name} can't detect the language; give source_lang")
        self.require_language(source, LANGUAGES, "understand spoken")
        self.require_language(target, LANGUAGES, "write")
        if source != target and "en" not in (source, target):
            raise InputError(f"{self.name} translates only from and into English; SeamlessM4T has other pairs")

    def end_tokens(self) -> Collection[int]:
        return [self.config.eos_token_id]

    def attention_shape(self) -> tuple[int, int]:
        return self.config.decoder_config.num_hidden_layers, self.config.decoder_config.num_attention_heads

    def attention_modules(self, network: Network) -> Sequence[torch.nn.Module]:
        return [layer.encoder_attn for layer in network.model.decoder.layers]

    def window(self, audio: Samples, options: Options) -> Window:
        return self._window(audio, self.extract(audio, return_attention_mask=True), options)

    def _positions(self, inputs: dict[str, Tensor]) -> int:
        return -(-int(inputs["attention_mask"].sum()) // self.config.encoder_config.subsampling_factor)

    def _window(self, audio: Samples, inputs: dict[str, Tensor], options: Options) -> Window:
        stride = self.config.encoder_config.subsampling_factor * self.extractor.hop_length
        starts = np.arange(self._positions(inputs)) * stride
        starts = starts[starts < len(audio)]
        if (
            options.preset == "paper"
            and inputs["attention_mask"].shape[1] * self.extractor.hop_length > len(starts) * stride
        ):
            starts = np.append(starts, len(audio) - 1)  # the authors' cutoff counts this position, which is padding
        pieces = _PROMPT.format(source=options.source_lang, target=options.target_lang).split()
        prompt = list(map(self.token, pieces))
        capacity = self.config.decoder_config.max_position_embeddings - len(prompt)
        return Window(audio, inputs, prompt, starts, capacity)

    def open(self, audio: Samples, context: Sequence[int], options: Options, last: Decoder | None = None) -> Decoder:
        network = self.network(options)
        if isinstance(last, _CanaryDecoder | PaddedDecoder) and last.window.audio is audio and last.states is not None:
            window, states = self._window(audio, last.window.inputs, options), last.states
            frozen = last.reused if isinstance(last, _CanaryDecoder) else NOTHING_FROZEN
        else:
            window = self.window(audio, options)
            inputs = on_device(window.inputs, network)
            features, marks = inputs["input_features"], inputs["attention_mask"]
            caches = CACHES_PER_LAYER * self.config.encoder_config.num_hidden_layers
            frozen = frozen_part(last, audio, options.freeze_ms, caches)
            if options.cuda_graphs:
                states = self.replayed(options)[1](features, marks)[:, : self._positions(window.inputs)]
            else:
                states = network.conformer.encode(
                    features[:, : int(window.inputs["attention_mask"].sum())], frozen.encoder
                )
        if options.cuda_graphs:
            return self.padded_decoder(window, options, states)
        return _CanaryDecoder(network.model.decoder, states, frozen, *self.decoder_parts(window, options))

    def pack(self, network: Network, options: Options) -> None:
        layers, int8 = network.model.encoder.layers, options.precision == "int8"
        for first in range(0, len(layers), _LAYERS_AT_A_TIME):
            # What is read of the 4 GB file stays resident while any view of it lives, so each part maps it anew.
            part = (self.load_quietly(options) if int8 else network).model.encoder.layers[first:][:_LAYERS_AT_A_TIME]
            for number, layer in enumerate(part, first):
                pack_layers(with_linear_layers(layer), int8)
                detach_from_file(layer)
                layers[number] = layer
        super().pack(network, options)
        detach_from_file(network)
        network.conformer = Conformer(network.model.encoder)

    def replays(self, options: Options) -> bool:
        return not options.freeze_ms

    def encode_padded(self, network: Network, inputs: Tensor, marks: Tensor) -> Tensor:
        return network.model.encoder(inputs, attention_mask=marks).last_hidden_state

    def decode_padded(self, network: Network, embedded: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        stand_ins = {"encoder_hidden_states": embedded[:, :1], "encoder_attention_mask": mask}
        return network.model.decoder(
            inputs_embeds=embedded, position_ids=positions, attention_mask=mask, use_cache=False, **stand_ins
        ).last_hidden_state
