"""Whisper: its checkpoints, languages, prompt and defaults."""

import dataclasses
import logging
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from transformers import GenerationConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from simulagents.audio import SAMPLES_PER_MS, Samples
from simulagents.errors import InputError
from simulagents.models.checkpoint import Checkpoint
from simulagents.models.decoder import Network, Window
from simulagents.models.families.whisper_network import (
    SAMPLES_PER_FRAME,
    Encoded,
    WhisperDecoder,
    convolve,
    decode,
    transform,
)
from simulagents.models.freezing import NOTHING_FROZEN, Frozen, LayerCache, frozen_part
from simulagents.models.padded import as_bias
from simulagents.models.protocols import Decoder
from simulagents.options import RULE_NAMES, Options
from simulagents.text import Vocabulary
from simulagents.text.languages import language_code, language_name

logger = logging.getLogger(__name__)

_TRANSLATION_DEFAULTS = {"cutoff_ms": 900, "sentence_wait_ms": 1200}
# StreamAtt's authors have no settings for Whisper. These are the ones that they use for Seamless and Canary alike.
_PUBLISHED = {"text_history": "words", "z_score": True, "cutoff_ms": 640}
_TINY_WIDTH = 384
_TINY_DEFAULTS = {"padding_stride": 5, "cutoff_ms": 400}  # it suffers most from thinning, and its peaks come later
_ENGLISH_ONLY_VOCABULARY = 51864


class Whisper(Checkpoint):
    network_class = WhisperForConditionalGeneration
    attention_policy = "streamatt"
    defaults: ClassVar[dict[str, Any]] = {
        "rules": ",".join(name for name in RULE_NAMES if name != "silent-peak"),  # which earns nothing here
        "cutoff_ms": 490,
        "context_tokens": 0,
        "terms_tokens": 64,
        "padding_stride": 16,
        "freeze_ms": 1500,
    }
    history_lengths: ClassVar[dict[str, int]] = {"punctuation": 10, "words": 20, "chars": 100}
    precisions: ClassVar[dict[str, str]] = {"cuda": "fp16", "cpu": "bf16"}
    unused_options = ("prompt", "instruction_first", "language_contrast")
    detects_language = adapts = True

    def __init__(self, *source: Any) -> None:
        super().__init__(*source)
        self._start = self.token("<|startoftranscript|>")
        self._window_ms = self.config.max_source_positions * SAMPLES_PER_FRAME // SAMPLES_PER_MS
        # English-only checkpoints list the language tokens too, but never learnt them.
        self._multilingual = self.config.vocab_size != _ENGLISH_ONLY_VOCABULARY
        self._language_tokens = {
            language_code(code): self.ids[f"<|{code}|>"]
            for code in (LANGUAGES if self._multilingual else ["en"])
            if f"<|{code}|>" in self.ids
        }

    @cached_property
    def extractor(self) -> Any:
        return WhisperFeatureExtractor(feature_size=self.config.num_mel_bins)

    @cached_property
    def _generation(self) -> GenerationConfig:
        if self.has_file("generation_config.json"):
            return self.read(GenerationConfig)
        return GenerationConfig.from_model_config(self.config)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return dataclasses.replace(super().vocabulary, phantom=" you")  # a spoken one gets a capital or a full stop

    def end_tokens(self) -> Collection[int]:
        return [self.token("<|endoftext|>")]

    def banned_tokens(self) -> list[int]:
        return [*super().banned_tokens(), *(self._generation.suppress_tokens or [])]

    def task_defaults(self, options: Options) -> dict[str, Any]:
        translates = options.source_lang != options.target_lang
        defaults = self.defaults | (_TINY_DEFAULTS if self.config.d_model <= _TINY_WIDTH else {})
        defaults |= (_TRANSLATION_DEFAULTS if translates else {}) | {"max_audio_ms": self._window_ms}
        if options.cuda_graphs:  # frozen frames would make too many shapes
            defaults["freeze_ms"] = 0
        if translates and options.text_history in (None, "punctuation"):
            defaults["history_length"] = 14
        if options.text_history is None and options.history_length is None:  # a user's own history is kept to
            defaults["history_slack_ms"] = 14_000
        return defaults

    def published(self, options: Options) -> dict[str, Any]:
        return self.defaults | _PUBLISHED | {"max_audio_ms": self._window_ms}

    def resolve(self, options: Options) -> Options:
        options = super().resolve(options.filled("model", {} if self._multilingual else {"source_lang": "en"}))
        if (options.max_audio_ms or 0) > self._window_ms:
            raise InputError(f"max_audio_ms can't exceed Whisper's window of {self._window_ms}")
        half = self.config.max_target_positions // 2 - 1
        earlier = (options.context_tokens or 0) + (options.terms_tokens or 0 if options.terms else 0)
        if earlier > half or options.max_history_tokens > half - 32:
            raise InputError(
                f"Whisper takes {half} context_tokens plus terms_tokens, and {half - 32} max_history_tokens"
            )
        return options

    def check_task(self, source: str | None, target: str | None) -> None:
        if source is not None and source not in self._language_tokens:
            hint = "SeamlessM4T may" if self._multilingual else "use openai/whisper-small or a larger one"
            raise InputError(f"{self.name} does not know {language_name(source)}; {hint}")
        if target in (None, source):
            return
        if target != "en":
            raise InputError(
                f"Whisper translates into English only. To transcribe {language_name(str(target))}, give it as "
                "the source language too; translating into it takes a model such as SeamlessM4T, Canary, "
                "Phi-4-multimodal or Qwen3-Omni"
            )
        if source is not None and "whisper-large-v3-turbo" in self.name:
            raise InputError(f"{self.name} was not trained to translate; use openai/whisper-large-v3")

    def attention_shape(self) -> tuple[int, int]:
        return self.config.decoder_layers, self.config.decoder_attention_heads

    def attention_modules(self, network: Network) -> Sequence[torch.nn.Module]:
        return [layer.encoder_attn for layer in network.model.decoder.layers]

    def chosen_heads(self, options: Options) -> dict[int, list[int]]:
        return super().chosen_heads(options) if options.layers or options.heads else self._alignment_heads

    @cached_property
    def _alignment_heads(self) -> dict[int, list[int]]:
        layers, heads = self.attention_shape()
        listed = getattr(self._generation, "alignment_heads", None)
        # Distilled checkpoints can still list the heads of their deeper teacher.
        if listed and all(layer < layers and head < heads for layer, head in listed):
            return {layer: [head for other, head in listed if other == layer] for layer, _ in listed}
        message = "%s lists no usable alignment heads; using all heads of decoder layers %d to %d"
        logger.warning(message, self.name, layers // 2, layers - 1)
        return {layer: list(range(heads)) for layer in range(layers // 2, layers)}

    def _prompt(self, context: Sequence[int], options: Options) -> list[int]:
        earlier = [*self.encode(f" {options.terms}."), *context] if options.terms else context
        prompt = [self.token("<|startofprev|>"), *earlier, self._start] if earlier else [self._start]
        if self._multilingual:
            task = "transcribe" if options.source_lang == options.target_lang else "translate"
            prompt += [self._language_tokens[str(options.source_lang)], self.token(f"<|{task}|>")]
        return [*prompt, self.token("<|notimestamps|>")]

    def _window(self, audio: Samples, prompt: list[int], inputs: dict[str, torch.Tensor]) -> Window:
        starts = np.arange(0, len(audio), SAMPLES_PER_FRAME)
        capacity = self.config.max_target_positions - len(prompt)
        return Window(
            audio, inputs, prompt, starts, capacity, banned_first=self._generation.begin_suppress_tokens or []
        )

    def window(self, audio: Samples, options: Options) -> Window:
        return self._window(audio, self._prompt([], options), self.extract(audio))

    def _encode(self, audio: Samples, options: Options, caches: Sequence[LayerCache] = ()) -> Encoded:
        network = self.network(options)
        return transform(network, convolve(network, self.extractor, audio, options.padding_stride or 1), caches)

    def open(self, audio: Samples, context: Sequence[int], options: Options, last: Decoder | None = None) -> Decoder:
        if options.cuda_graphs:
            return self._open_padded(audio, context, options)
        frozen = frozen_part(last, audio, options.freeze_ms, self.config.encoder_layers)
        return self.decoder_on(self._encode(audio, options, frozen.encoder), audio, context, options, frozen=frozen)

    def _open_padded(self, audio: Samples, context: Sequence[int], options: Options) -> Decoder:
        states, bias = convolve(self.network(options), self.extractor, audio, options.padding_stride or 1)
        frames = states.new_ones(states.shape[:2]) if bias is None else bias.exp().view(1, -1)
        states = self.replayed(options)[1](states, frames)[:, : frames.shape[1]]
        return self.padded_decoder(self._window(audio, self._prompt(context, options), {}), options, states, frames)

    def replays(self, options: Options) -> bool:
        return not options.freeze_ms

    def encode_padded(self, network: Network, inputs: torch.Tensor, marks: torch.Tensor) -> torch.Tensor:
        return transform(network, Encoded(inputs, as_bias(marks)[:, None, None])).states

    def decode_padded(
        self, network: Network, embedded: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor
    ) -> torch.Tensor:
        return decode(network.model.decoder, embedded, positions, mask, Encoded(embedded[:, :1], None))

    def decoder_on(
        self,
        encoded: Encoded,
        audio: Samples,
        context: Sequence[int],
        options: Options,
        tapped: bool = True,
        frozen: Frozen = NOTHING_FROZEN,
    ) -> WhisperDecoder:
        window = self._window(audio, self._prompt(context, options), {})  # `convolve` needs no 30 s of features
        _, heads, output, banned = self.decoder_parts(window, options)
        return WhisperDecoder(self.network(options), encoded, frozen, window, heads if tapped else {}, output, banned)

    def detect_language(self, audio: Samples, options: Options) -> tuple[str, float]:
        window, _, output, banned = self.decoder_parts(self._window(audio, [self._start], {}), options)
        encoded = self._encode(audio, options)
        decoder = WhisperDecoder(
            self.network(options), encoded, NOTHING_FROZEN, window, {}, output, torch.zeros_like(banned)
        )
        logits, _ = decoder.feed(torch.tensor([[self._start]]), 1)
        probability, best = logits[0, 0, list(self._language_tokens.values())].softmax(0).max(0)
        return list(self._language_tokens)[int(best)], float(probability)
