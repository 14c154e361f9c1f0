"""Canary v2: transcription in 25 European languages, and translation between them and English."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from transformers import CanaryForConditionalGeneration, ParakeetFeatureExtractor
from transformers.models.canary.processing_canary import LANGUAGE_CODE_TO_NAME

from simulagents.audio import Samples
from simulagents.errors import InputError
from simulagents.models.checkpoint import Checkpoint, on_device
from simulagents.models.decoder import CrossDecoder, Network, Window
from simulagents.models.protocols import Decoder
from simulagents.options import Options

_TAGS = "startofcontext startoftranscript emo:undefined {source} {target} pnc noitn notimestamp nodiarize"


class Canary(Checkpoint):
    network_class = CanaryForConditionalGeneration
    extractor_class = ParakeetFeatureExtractor
    attention_policy = "streamatt"
    history_lengths: ClassVar[dict[str, int]] = {"punctuation": 10, "words": 20, "chars": 100}
    defaults: ClassVar[dict[str, Any]] = {
        "z_score": True,  # in every layer, most tokens attend most to the first position
        "cutoff_ms": 800,
        "max_audio_ms": 40_000,  # the longest that it was trained on
    }

    def check_task(self, source: str | None, target: str | None) -> None:
        if source is None:
            raise InputError(f"{self.name} can't detect the language; give source_lang")
        self.require_language(source, LANGUAGE_CODE_TO_NAME, "understand spoken")
        self.require_language(target, LANGUAGE_CODE_TO_NAME, "write")
        if source != target and "en" not in (source, target):
            raise InputError(f"{self.name} translates only from and into English; SeamlessM4T has other pairs")

    def end_tokens(self) -> Collection[int]:
        return [self.config.eos_token_id]

    def attention_shape(self) -> tuple[int, int]:
        return self.config.decoder_config.num_hidden_layers, self.config.decoder_config.num_attention_heads

    def attention_modules(self, network: Network) -> Sequence[torch.nn.Module]:
        return [layer.encoder_attn for layer in network.model.decoder.layers]

    def window(self, audio: Samples, options: Options) -> Window:
        inputs = self.extract(audio, return_attention_mask=True)
        stride = self.config.encoder_config.subsampling_factor
        starts = np.arange(0, int(inputs["attention_mask"].sum()), stride) * self.extractor.hop_length
        tags = _TAGS.format(source=options.source_lang, target=options.target_lang).split()
        prompt = [self.token(f"<|{tag}|>") for tag in tags]
        capacity = self.config.decoder_config.max_position_embeddings - len(prompt)
        return Window(audio, inputs, prompt, starts[starts < len(audio)], capacity)

    def open(self, audio: Samples, context: Sequence[int], options: Options, last: Decoder | None = None) -> Decoder:
        network, window = self.network(options), self.window(audio, options)
        encoded = network.model.encoder(**on_device(window.inputs, network))
        states = encoded.last_hidden_state[:, : int(encoded.attention_mask.sum())]
        return CrossDecoder(network.model.decoder, states, *self.decoder_parts(window, options))
