"""What all families share: checking a task against a checkpoint, and holding its weights."""

import copy
import logging
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, Samples
from simulagents.errors import InputError
from simulagents.languages import UNPUNCTUATED, UNSPACED, language_name
from simulagents.models import tap
from simulagents.models.attention import IMPLEMENTATION
from simulagents.models.decoder import Network, Window
from simulagents.models.files import CheckpointFiles
from simulagents.models.hardware import DTYPES, choose_hardware, device_map
from simulagents.models.packing import pack_layers
from simulagents.models.protocols import Decoder
from simulagents.models.tokens import vocabulary_of
from simulagents.options import Options, parse_indices
from simulagents.text import Vocabulary, fit_terms

logger = logging.getLogger(__name__)

_SHORTEST_INPUT = SAMPLE_RATE // 10  # feature extractors need a few frames
_FOR_ANY_LANGUAGE = ("max_audio_ms", "padding_stride", "freeze_ms", "terms_tokens")
_COMMON_DEFAULTS = {
    "text_history": "punctuation",
    "layers": "all",
    "heads": "all",
    "z_score": False,
    "sentence_wait_ms": 0,
    "history_slack_ms": 0,
    "beams": 1,
    "terms_tokens": 256,
    "max_new_tokens": 32,
    "repetition_penalty": 1.0,
    "no_repeat_ngram": 0,
}


class Checkpoint(CheckpointFiles, ABC):
    """A `SpeechModel` in the format of transformers."""

    extractor_class: ClassVar[Any]
    attention_policy: ClassVar[str]
    defaults: ClassVar[dict[str, Any]]
    history_lengths: ClassVar[dict[str, int]] = {"punctuation": 0, "words": 10, "chars": 20}
    precisions: ClassVar[dict[str, str]] = {"cuda": "bf16", "cpu": "fp32"}
    unused_options: ClassVar[Collection[str]] = (
        "padding_stride",
        "freeze_ms",
        "context_tokens",
        "prompt",
        "instruction_first",
        "terms",
    )
    detects_language = False
    adapts: ClassVar[bool] = False
    spreads_over_gpus: ClassVar[bool] = False

    def __init__(self, name: str, path: str, revision: str | None) -> None:
        super().__init__(name, path, revision)
        self._networks: dict[tuple[str, str | None], tuple[Network, torch.Tensor]] = {}
        self._lock = threading.Lock()

    # What a family has to say.

    @abstractmethod
    def end_tokens(self) -> Collection[int]: ...

    @abstractmethod
    def check_task(self, source: str | None, target: str | None) -> None:
        """Raise an `InputError` for languages that the model can't do."""

    @abstractmethod
    def attention_shape(self) -> tuple[int, int]:
        """The decoder's layers, and its heads in each."""

    @abstractmethod
    def attention_modules(self, network: Network) -> Sequence[torch.nn.Module]:
        """The module of each layer that the rows are read from."""

    @abstractmethod
    def window(self, audio: Samples, options: Options) -> Window: ...

    @abstractmethod
    def open(
        self, audio: Samples, context: Sequence[int], options: Options, last: Decoder | None = None
    ) -> Decoder: ...

    def output_layer(self, network: Network) -> torch.nn.Module:
        return network.get_output_embeddings()

    def task_defaults(self, options: Options) -> dict[str, Any]:
        return self.defaults

    def detect_language(self, audio: Samples, options: Options) -> tuple[str, float]:
        raise InputError(f"{self.name} can't detect the language; give source_lang")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.tokenizer, self.config.get_text_config(decoder=True).vocab_size, self.end_tokens())

    @cached_property
    def extractor(self) -> Any:
        return self.read(self.extractor_class)

    def extract(self, audio: Samples, **settings: Any) -> dict[str, torch.Tensor]:
        return dict(self.extractor(self.long_enough(audio), sampling_rate=SAMPLE_RATE, return_tensors="pt", **settings))

    @staticmethod
    def long_enough(audio: Samples) -> Samples:
        return np.pad(audio, (0, max(_SHORTEST_INPUT - len(audio), 0)))

    # Options.

    def prepare(self, options: Options) -> Options:
        self.network(options := self.resolve(options))
        return options

    def preload(self, options: Options) -> None:
        """Load the weights while the languages may still be unknown."""
        if options.source_lang and options.target_lang:
            self.prepare(options)
        else:
            self.network(choose_hardware(options, self.precisions))

    def resolve(self, options: Options) -> Options:
        """`prepare` without loading the weights."""
        options = choose_hardware(options, self.precisions).with_defaults(
            policy=self.attention_policy, target_lang=options.source_lang
        )
        if options.tta and not self.adapts:
            raise InputError(f"tta adapts Whisper only, not {self.name}")
        if options.policy in {"doa", "streamatt"} - {self.attention_policy}:
            raise InputError(f"{options.policy} does not fit {self.name}; its policy is {self.attention_policy}")
        if options.target_lang is None and not self.detects_language:
            raise InputError(f"{self.name} can't detect the language; give target_lang, source_lang or both")
        for name in self.unused_options:
            if getattr(options, name):
                raise InputError(f"{self.name} has no use for {name}; leave it out")
        self.check_task(options.source_lang, options.target_lang)

        defaults = _COMMON_DEFAULTS | self.task_defaults(options)
        by_words = defaults["text_history"] == "words"
        if options.target_lang in UNPUNCTUATED or (options.target_lang in UNSPACED and by_words):
            defaults["text_history"] = "chars"
        if options.source_lang is None and self.detects_language:  # the rest depends on the language
            defaults = {name: value for name, value in defaults.items() if name in _FOR_ANY_LANGUAGE}
        options = options.with_defaults(**defaults)
        if options.terms:
            fitting = fit_terms(options.terms, options.terms_tokens or 0, lambda text: len(self.encode(text)))
            options = options.replace(terms=fitting)
        self.chosen_heads(options)
        return options.with_defaults(history_length=self.history_lengths.get(str(options.text_history)))

    def require_language(self, language: str | None, known: Collection[str], verb: str) -> None:
        if language is not None and language not in known:
            raise InputError(
                f"{self.name} can't {verb} {language_name(language)}. Whisper transcribes about 100 languages "
                "and translates them into English; SeamlessM4T translates between about 100"
            )

    def chosen_heads(self, options: Options) -> dict[int, list[int]]:
        """For each layer that is read, its heads."""
        layers, heads = self.attention_shape()
        chosen = parse_indices("heads", options.heads, heads)
        return dict.fromkeys(parse_indices("layers", options.layers, layers), chosen)

    # Weights.

    def load(self, options: Options, attention: str = IMPLEMENTATION) -> Network:
        """A new copy of the network, as transformers builds it."""
        settings = {"dtype": DTYPES[str(options.precision)], **device_map(options.device, self.spreads_over_gpus)}
        too_large = InputError(f"{self.name} does not fit in the free memory of the GPUs")
        try:
            network, report = self.read(
                self.network_class,
                attn_implementation=attention,
                output_loading_info=True,
                use_kernels=False,  # on a GPU, it would fetch code from the Hub and run it
                **settings,
            )
        except InputError as error:
            raise too_large if "offload_folder" in str(error) else error from None
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}")
        if "disk" in getattr(network, "hf_device_map", {}).values():
            raise too_large
        return network.requires_grad_(False)

    def banned_tokens(self) -> list[int]:
        """Tokens without text, such as tags, have no place in the output."""
        pieces, ends = self.vocabulary.pieces, self.vocabulary.end_tokens
        return [token for token, piece in enumerate(pieces) if not piece and token not in ends]

    def network(self, options: Options) -> Network:
        """The copy that streams share."""
        return self._network_and_bans(options)[0]

    def with_network(self, network: Network, options: Options) -> Self:
        """The same model on other weights."""
        twin = copy.copy(self)
        twin._networks = {(options.device, options.precision): (network, self._network_and_bans(options)[1])}
        return twin

    @torch.inference_mode(False)  # adaptation can't take gradients through tensors that are made in that mode
    def _network_and_bans(self, options: Options) -> tuple[Network, torch.Tensor]:
        key = (options.device, options.precision)
        with self._lock:
            if key not in self._networks:
                # A broken small file should fail before the large ones are fetched.
                self.extract(NO_SAMPLES)
                banned = torch.zeros(len(self.vocabulary.pieces))
                banned[self.banned_tokens()] = -math.inf
                logger.debug("loading %s at %s", self.name, self.revision)  # fixes a folder's revision, off the clock
                network = self.load(options)
                if options.device != "cpu":  # it plans anew for each length of the keys, which changes at every token
                    torch.backends.cuda.enable_cudnn_sdp(False)
                self._networks[key] = network, banned.to(next(network.parameters()).device)
                pack_layers(network)
        return self._networks[key]

    def decoder_parts(self, window: Window, options: Options) -> tuple[Window, tap.Heads, Network, torch.Tensor]:
        """The arguments of a `TappedDecoder`."""
        network, banned = self._network_and_bans(options)
        modules = self.attention_modules(network)
        heads = {modules[layer]: chosen for layer, chosen in self.chosen_heads(options).items()}
        return window, heads, self.output_layer(network), banned


def on_device(inputs: dict[str, torch.Tensor], network: Network) -> dict[str, torch.Tensor]:
    return {
        name: value.to(network.device, network.dtype if value.is_floating_point() else None)
        for name, value in inputs.items()
    }
