"""SeamlessM4T v1 and v2, from speech to text. They need not be told the spoken language."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from transformers import (
    AutoTokenizer,
    GenerationConfig,
    SeamlessM4TFeatureExtractor,
    SeamlessM4TForSpeechToText,
    SeamlessM4Tv2ForSpeechToText,
)

from simulagents.audio import Samples
from simulagents.models.checkpoint import Checkpoint, on_device
from simulagents.models.decoder import CrossDecoder, Network, Window
from simulagents.models.files import naming_the_model
from simulagents.models.protocols import Decoder
from simulagents.options import Options
from simulagents.text.languages import language_code

_SAMPLES_PER_FRAME = 320


class Seamless(Checkpoint):
    network_class: Any = SeamlessM4TForSpeechToText
    extractor_class = SeamlessM4TFeatureExtractor
    attention_policy = "streamatt"
    precisions: ClassVar[dict[str, str]] = {"cuda": "fp32", "cpu": "fp32"}  # as published
    # The StreamAtt paper's settings, with its second cutoff.
    defaults: ClassVar[dict[str, Any]] = {
        "text_history": "words",
        "layers": "3",
        "heads": "all",
        "z_score": True,
        "cutoff_frames": 4,
        "beams": 5,
        "no_repeat_ngram": 5,
        "max_new_tokens": 128,
        "max_audio_ms": 90_000,
    }

    def published(self, options: Options) -> dict[str, Any]:
        return self.defaults | {"chunk_ms": 500}

    def read_tokenizer(self) -> Any:
        tokenizer = super().read_tokenizer()
        if self.is_local or "▁" in tokenizer.get_vocab():
            return tokenizer
        # Of v2's two SentencePiece files, transformers fetches tokenizer.model. Without a network it looks only for
        # the other one, unless it is given a folder.
        with naming_the_model(self.name):
            folder = self.file("config.json").parent
            return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, mistral_format=False)

    @cached_property
    def _language_tokens(self) -> dict[str, int]:
        listed = getattr(self.read(GenerationConfig), "text_decoder_lang_to_code_id", {})
        # Where codes meet, the first wins: cmn over cmn_Hant.
        return {language_code(code): listed[code] for code in sorted(listed, reverse=True)}

    def check_task(self, source: str | None, target: str | None) -> None:
        self.require_language(target, self._language_tokens, "write")

    def end_tokens(self) -> Collection[int]:
        return [self.config.eos_token_id]

    def attention_shape(self) -> tuple[int, int]:
        return self.config.decoder_layers, self.config.decoder_attention_heads

    def attention_modules(self, network: Network) -> Sequence[torch.nn.Module]:
        return [layer.cross_attention for layer in network.text_decoder.layers]

    def window(self, audio: Samples, options: Options) -> Window:
        inputs = self.extract(audio)
        kernel, stride = self.config.adaptor_kernel_size, self.config.adaptor_stride
        count = (int(inputs["attention_mask"].sum()) + kernel // 2 * 2 - kernel) // stride + 1
        # The adaptor's convolution is centred on each stride.
        starts = (np.arange(count) * stride - kernel // 2).clip(0) * _SAMPLES_PER_FRAME
        prompt = [self.config.decoder_start_token_id, self._language_tokens[str(options.target_lang)]]
        return Window(
            audio, inputs, prompt, starts[starts < len(audio)], self.config.max_position_embeddings - len(prompt)
        )

    def open(self, audio: Samples, context: Sequence[int], options: Options, last: Decoder | None = None) -> Decoder:
        network, window = self.network(options), self.window(audio, options)
        states = network.speech_encoder(**on_device(window.inputs, network)).last_hidden_state
        return CrossDecoder(network.text_decoder, states[:, window.columns], *self.decoder_parts(window, options))


class SeamlessV2(Seamless):
    network_class = SeamlessM4Tv2ForSpeechToText
