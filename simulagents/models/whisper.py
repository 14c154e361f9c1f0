"""Whisper: its checkpoints, languages, prompt and defaults."""

import logging
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoTokenizer, GenerationConfig, WhisperConfig, WhisperFeatureExtractor
from transformers.models.whisper.tokenization_whisper import LANGUAGES
from transformers.utils import cached_file

from simulagents.audio import SAMPLES_PER_MS, Samples
from simulagents.errors import InputError
from simulagents.languages import language_code, language_name
from simulagents.models import tap
from simulagents.models.hardware import DTYPES, choose_hardware
from simulagents.models.packing import pack_linears
from simulagents.models.whisper_network import SAMPLES_PER_FRAME, Network, WhisperDecoder, encode
from simulagents.options import Options
from simulagents.text import Vocabulary, byte_level_pieces

logger = logging.getLogger(__name__)

_SHARED_DEFAULTS = {"policy": "streamatt", "text_history": "punctuation", "context_tokens": 0}
_TRANSCRIPTION_DEFAULTS = {"cutoff_ms": 460, "sentence_wait_ms": 0}
_TRANSLATION_DEFAULTS = {"cutoff_ms": 900, "sentence_wait_ms": 1200}
_PADDING_STRIDE = 5
_ENGLISH_ONLY_VOCABULARY = 51864


@dataclass(frozen=True)
class _Weights:
    network: Network
    heads: dict[torch.nn.Module, torch.Tensor]
    banned: torch.Tensor  # added to the logits


class Whisper:
    def __init__(self, name: str) -> None:
        self.name = name
        self._config = WhisperConfig.from_pretrained(name)
        self.revision = None if Path(name).is_dir() else Path(str(cached_file(name, "config.json"))).parent.name
        self._extractor = WhisperFeatureExtractor(feature_size=self._config.num_mel_bins)
        self._ids: dict[str, int] = AutoTokenizer.from_pretrained(name).get_vocab()
        if "<|startoftranscript|>" not in self._ids:
            raise InputError(f"{name} has no Whisper tokenizer; save the processor beside the weights")
        self._end = self._ids["<|endoftext|>"]
        text_tokens = sorted(self._ids, key=self._ids.__getitem__)[: self._end]
        self.vocabulary = Vocabulary(byte_level_pieces(text_tokens), frozenset({self._end}))
        # English-only checkpoints list the language tokens too, but never learnt them.
        self._multilingual = self._config.vocab_size != _ENGLISH_ONLY_VOCABULARY
        self._language_tokens = {
            language_code(code): self._ids[f"<|{code}|>"]
            for code in (LANGUAGES if self._multilingual else ["en"])
            if f"<|{code}|>" in self._ids
        }
        self._loaded: dict[tuple[str, str | None], _Weights] = {}
        self._loading = threading.Lock()

    def prepare(self, options: Options) -> Options:
        window_ms = self._config.max_source_positions * SAMPLES_PER_FRAME // SAMPLES_PER_MS
        options = choose_hardware(options).with_defaults(
            source_lang=None if self._multilingual else "en",
            max_audio_ms=window_ms,
            padding_stride=1 if options.exact else _PADDING_STRIDE,
            history_length=100 if options.text_history == "chars" else 20,
            **_SHARED_DEFAULTS,
        )
        self._check_languages(options.source_lang, options.target_lang)
        if (options.max_audio_ms or 0) > window_ms:
            raise InputError(f"max_audio_ms can't exceed Whisper's window of {window_ms}")
        if options.source_lang is not None:
            options = options.with_defaults(target_lang=options.source_lang)
            transcribes = options.source_lang == options.target_lang
            options = options.with_defaults(**_TRANSCRIPTION_DEFAULTS if transcribes else _TRANSLATION_DEFAULTS)
        half = self._config.max_target_positions // 2 - 1
        if (options.context_tokens or 0) > half or options.max_history_tokens > half - 32:
            raise InputError(f"Whisper has room for {half} context_tokens and {half - 32} max_history_tokens")
        self._weights(options)
        return options

    def _check_languages(self, source: str | None, target: str | None) -> None:
        if source is not None and source not in self._language_tokens:
            hint = "see docs/models.md" if self._multilingual else "use openai/whisper-small or a larger one"
            raise InputError(f"{self.name} does not know {language_name(source)}; {hint}")
        if target in (None, source):
            return
        if target != "en":
            raise InputError(
                f"Whisper translates into English only. To transcribe {language_name(str(target))}, give it as "
                "the source language too; translating into it takes a model such as SeamlessM4T, "
                "Phi-4-multimodal or Qwen3-Omni, which this version does not run"
            )
        if source is not None and "whisper-large-v3-turbo" in self.name:
            raise InputError(f"{self.name} was not trained to translate; use openai/whisper-large-v3")

    def _weights(self, options: Options) -> _Weights:
        key = (options.device, options.precision)
        with self._loading:
            if key not in self._loaded:
                self._loaded[key] = self._load(options)
        return self._loaded[key]

    def _load(self, options: Options) -> _Weights:
        device, dtype = options.device, DTYPES[str(options.precision)]
        network, report = Network.from_pretrained(
            self.name, dtype=dtype, attn_implementation=tap.IMPLEMENTATION, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}")
        network.requires_grad_(False).to(device)
        pack_linears(network)
        pairs = torch.tensor(self._alignment_heads(network.generation_config), device=device)
        heads = {
            layer.encoder_attn: pairs[pairs[:, 0] == index, 1]
            for index, layer in enumerate(network.model.decoder.layers)
            if index in pairs[:, 0]
        }
        banned = torch.zeros(self._config.vocab_size, device=device)
        banned[network.generation_config.suppress_tokens or []] = -math.inf
        banned[self._end + 1 :] = -math.inf  # task tokens and timestamps
        return _Weights(network, heads, banned)

    def _alignment_heads(self, generation: GenerationConfig) -> list[list[int]]:
        layers, heads = self._config.decoder_layers, self._config.decoder_attention_heads
        listed = getattr(generation, "alignment_heads", None)
        # Distilled checkpoints can still list the heads of their deeper teacher.
        if listed and all(layer < layers and head < heads for layer, head in listed):
            return listed
        message = "%s lists no usable alignment heads; using all heads of decoder layers %d to %d"
        logger.warning(message, self.name, layers // 2, layers - 1)
        return [[layer, head] for layer in range(layers // 2, layers) for head in range(heads)]

    def detect_language(self, audio: Samples, options: Options) -> tuple[str, float]:
        start = [self._ids["<|startoftranscript|>"]]
        weights = self._weights(options)
        encoded = encode(weights.network, self._extractor, audio, options.padding_stride or 1)
        nothing_banned = torch.zeros_like(weights.banned)
        decoder = WhisperDecoder(weights.network, encoded, len(audio), start, weights.heads, nothing_banned)
        logits, _ = decoder.feed(torch.tensor([start]), 1)
        probability, best = logits[0, 0, list(self._language_tokens.values())].softmax(0).max(0)
        return list(self._language_tokens)[int(best)], float(probability)

    def open(self, audio: Samples, context: Sequence[int], options: Options) -> WhisperDecoder:
        weights = self._weights(options)
        prompt = [self._ids["<|startofprev|>"], *context] if context else []
        prompt.append(self._ids["<|startoftranscript|>"])
        if self._multilingual:
            task = "transcribe" if options.source_lang == options.target_lang else "translate"
            prompt += [self._language_tokens[str(options.source_lang)], self._ids[f"<|{task}|>"]]
        prompt.append(self._ids["<|notimestamps|>"])
        encoded = encode(weights.network, self._extractor, audio, options.padding_stride or 1)
        banned_first = weights.network.generation_config.begin_suppress_tokens or []
        return WhisperDecoder(weights.network, encoded, len(audio), prompt, weights.heads, weights.banned, banned_first)
