"""What all families share: checking a task against a model, and filling in its defaults."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.defaults import with_all_defaults
from simulagents.errors import InputError
from simulagents.models.hardware import choose_hardware
from simulagents.models.protocols import Decoder
from simulagents.options import RULE_NAMES, TEXT_RULES, TRANSLATORS, Options, parse_heads, parse_rules
from simulagents.text import Vocabulary
from simulagents.text.languages import UNPUNCTUATED, UNSPACED, language_name

_SHORTEST_INPUT = SAMPLE_RATE // 10  # feature extractors need a few frames
_OF_TEXT = ("chunk_words", "cutoff_words", "max_source_words")
_PUBLISHED_LENGTHS = {"punctuation": 0, "words": 10, "chars": 20}


class Family(ABC):
    """A `SpeechModel`, wherever its weights are."""

    name: str
    attention_policy: ClassVar[str]
    defaults: ClassVar[dict[str, Any]]
    history_lengths: ClassVar[dict[str, int]] = _PUBLISHED_LENGTHS
    published_precisions: ClassVar[dict[str, str]] = {"cuda": "fp32", "cpu": "fp32"}
    precisions: ClassVar[dict[str, str]] = {"cuda": "bf16", "cpu": "fp32"}
    unused_options: ClassVar[Collection[str]] = (
        "padding_stride",
        "freeze_ms",
        "context_tokens",
        "prompt",
        "instruction_first",
        "terms",
        "language_contrast",
    )
    plugin: ClassVar[str | None] = None  # its address, if it came through an entry point
    detects_language = reads_text = False
    adapts: ClassVar[bool] = False

    # What a family has to say.

    @property
    @abstractmethod
    def revision(self) -> str | None: ...

    @property
    @abstractmethod
    def identity(self) -> str:
        """Differs whenever the weights do."""

    @property
    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def end_tokens(self) -> Collection[int]: ...

    @abstractmethod
    def check_task(self, source: str | None, target: str | None) -> None:
        """Raise an `InputError` for languages that the model can't do."""

    @abstractmethod
    def attention_shape(self) -> tuple[int, int]:
        """The decoder's layers, and its heads in each."""

    @abstractmethod
    def load_weights(self, options: Options) -> None:
        """Unless they are loaded for this device and precision."""

    @abstractmethod
    def open(self, audio: Any, context: Sequence[int], options: Options, last: Decoder | None = None) -> Decoder: ...

    def task_defaults(self, options: Options) -> dict[str, Any]:
        return self.defaults

    def published(self, options: Options) -> dict[str, Any]:
        """The defaults of the preset paper: the settings of the method's authors for this model."""
        return self.task_defaults(options)

    def detect_language(self, audio: Samples, options: Options) -> tuple[str, float]:
        raise InputError(f"{self.name} can't detect the language; give source_lang")

    def banned_tokens(self) -> list[int]:
        """Tokens without text, such as tags, have no place in the output."""
        pieces, ends = self.vocabulary.pieces, self.vocabulary.end_tokens
        return [token for token, piece in enumerate(pieces) if not piece and token not in ends]

    @staticmethod
    def long_enough(audio: Samples) -> Samples:
        return np.pad(audio, (0, max(_SHORTEST_INPUT - len(audio), 0)))

    # Options.

    def prepare(self, options: Options) -> Options:
        self.load_weights(options := self.resolve(options))
        return options

    def preload(self, options: Options) -> None:
        """Load the weights while the languages may still be unknown."""
        with_all_defaults(options, self.with_hardware)  # refuses a wrong policy now
        self.load_weights(self.with_hardware(options))

    def resolve(self, options: Options) -> Options:
        """`prepare` without loading the weights."""
        options = with_all_defaults(options, self._with_own_defaults)
        self.chosen_heads(options)
        return options

    def with_hardware(self, options: Options) -> Options:
        return choose_hardware(options, self.published_precisions if options.preset == "paper" else self.precisions)

    def _with_own_defaults(self, options: Options) -> Options:
        options = self.with_hardware(options).filled("model", {"policy": self.attention_policy})
        options = options.filled("built-in", {"target_lang": options.source_lang})
        if options.translator:
            raise InputError("this takes one model at a time; leave out translator")
        if idle := [name for name in options.given if name.startswith(TRANSLATORS) or name == "show_tail"]:
            raise InputError(f"{idle[0]} has no effect without a translator; give one, or leave it out")
        if options.tta and not self.adapts:
            raise InputError(f"tta adapts Whisper only, not {self.name}")
        if options.policy in {"doa", "streamatt"} - {self.attention_policy}:
            raise InputError(f"{options.policy} does not fit {self.name}; its policy is {self.attention_policy}")
        if options.target_lang is None and not self.detects_language:
            raise InputError(f"{self.name} can't detect the language; give target_lang, source_lang or both")
        for name in (*self.unused_options, *([] if self.reads_text else _OF_TEXT)):
            if getattr(options, name) or (name in _OF_TEXT and name in options.given):  # a cutoff of 0 would count
                raise InputError(f"{self.name} has no use for {name}; leave it out")
        fitting = TEXT_RULES if self.reads_text else RULE_NAMES
        if unfit := [name for name in parse_rules(options.rules) if name not in fitting]:
            raise InputError(f"the rule {unfit[0]} is for {'speech' if self.reads_text else 'text'}, not {self.name}")
        self.check_task(options.source_lang, options.target_lang)

        is_paper = options.preset == "paper"
        source = "preset paper" if is_paper else "model"
        defaults = {"text_history": "punctuation"} | (
            self.published(options) if is_paper else self.task_defaults(options)
        )
        by_words = defaults["text_history"] == "words"
        if options.target_lang in UNPUNCTUATED or (options.target_lang in UNSPACED and by_words):
            defaults["text_history"] = "chars"
        options = options.filled(source, defaults)
        lengths = _PUBLISHED_LENGTHS if is_paper and not self.reads_text else self.history_lengths
        return options.filled(source, {"history_length": lengths[str(options.text_history)]})

    def require_language(self, language: str | None, known: Collection[str], verb: str) -> None:
        if language is not None and language not in known:
            raise InputError(
                f"{self.name} can't {verb} {language_name(language)}. Whisper transcribes about 100 languages "
                "and translates them into English; SeamlessM4T translates between about 100"
            )

    def chosen_heads(self, options: Options) -> dict[int, list[int]]:
        """For each layer that is read, its heads."""
        return parse_heads(options.layers, options.heads, *self.attention_shape())

    def rows_by_head(self, audio: Any, text: Sequence[int], options: Options) -> torch.Tensor:
        """The attention of each token of `text`: (layers, heads, tokens, positions), in a pass for each head."""
        rows, decoder = [], None
        for layer, head in np.ndindex(shape := self.attention_shape()):
            decoder = self.open(audio, [], options.replace(layers=None, heads=f"{layer}:{head}"), decoder)
            rows.append(decoder.feed(torch.tensor([[*decoder.prompt, *text[:-1]]]), 1)[1][0])
        return torch.stack(rows).unflatten(0, shape)
