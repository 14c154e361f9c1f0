"""What the text models share. Source words take the place of audio positions."""

import logging
import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from simulagents.audio import NO_SAMPLES
from simulagents.errors import InputError
from simulagents.models.checkpoint import Checkpoint
from simulagents.models.decoder import CrossDecoder, Network, TappedDecoder, Window
from simulagents.models.heads import LEAST_STEADINESS, Heard, ranked
from simulagents.models.probe import PROBE
from simulagents.models.protocols import SOURCE_WORD, Decoder, SourceText
from simulagents.models.tokens import tags_of
from simulagents.options import TEXT_OPTIONS, TEXT_RULES, Options, is_policys_own, parse_rules
from simulagents.policies.local_agreement import shared_start
from simulagents.text.languages import UNSPACED, language_name
from simulagents.text.words import Word, running_text

logger = logging.getLogger(__name__)

_OF_THE_TASK = ("model", "source_lang", "target_lang", "preset", "exact")
_WHOLE_SENTENCE = 10**6
_CHARACTERS_IN_A_WORD = 2


class Translator(Checkpoint):
    reads_text = True
    defaults: ClassVar[dict[str, Any]] = {
        "rules": ",".join(TEXT_RULES),
        "chunk_words": 1,
        "cutoff_words": 5,
        "max_source_words": 64,
        "max_history_tokens": 256,
        "max_new_tokens": 24,
        "text_history": "words",
        "skip_silence": False,
    }
    history_lengths: ClassVar[dict[str, int]] = {"punctuation": 0, "words": _WHOLE_SENTENCE, "chars": _WHOLE_SENTENCE}

    @abstractmethod
    def around(self, source: SourceText, options: Options) -> tuple[str, str]:
        """The input before and after the source words, with the model's tags."""

    @abstractmethod
    def max_positions(self) -> int: ...

    @abstractmethod
    def decoder_on(self, window: Window, options: Options, last: Decoder | None) -> TappedDecoder: ...

    def decoder_prompt(self, tokens: list[int], options: Options) -> list[int]:
        """For an input of these tokens."""
        return tokens

    def read_small_files(self) -> None:
        pass

    def task_defaults(self, options: Options) -> dict[str, Any]:
        scale = _CHARACTERS_IN_A_WORD if options.source_lang in UNSPACED else 1
        return self.defaults | {name: scale * self.defaults[name] for name in ("cutoff_words", "max_source_words")}

    def resolve(self, options: Options) -> Options:
        if options.target_lang is None:
            raise InputError(f"give target_lang, the language that {self.name} is to write")
        asked = [name for name in options.chosen if options.sources[name] != "policy" and not is_policys_own(name)]
        if unused := [name for name in asked if name not in (*TEXT_OPTIONS, *_OF_THE_TASK)]:
            raise InputError(f"{self.name} translates text, and has no use for {unused[0]}; leave it out")
        if options.rules:
            rules = ",".join(parse_rules(options.rules, TEXT_RULES)) or "none"
            options = options.changed(options.sources["rules"], {"rules": rules})
        return super().resolve(options)

    def prepare(self, options: Options) -> Options:
        options = super().prepare(options)
        if options.layers or options.heads:
            return options
        return options.filled("probe", {"heads": self._aligning_heads(options)})

    @torch.inference_mode()
    def _aligning_heads(self, options: Options) -> str:
        """No layer suits all models, and in some the mean of all heads does not follow the source at all."""
        if (key := (options.device, options.precision, options.prompt, options.z_score)) not in self._probed:
            heard, task = [], options.replace(source_lang="en", target_lang="de", terms=None)
            for english, german in PROBE:
                source = SourceText([Word(word) for word in english.split()])
                rows = self.rows_by_head(source, self.encode(f" {german}"), task)
                heard.append(Heard(rows.numpy(), np.arange(len(source.words)) * SOURCE_WORD))
            ranking = ranked(heard, bool(options.z_score))
            if ranking.steadiness < LEAST_STEADINESS:
                logger.warning("no head of %s follows English text; try `simulagents calibrate`", self.name)
            self._probed[key] = ranking.heads
        return self._probed[key]

    @cached_property
    def _probed(self) -> dict[tuple[Any, ...], str]:
        return {}

    def require_language(self, language: str | None, known: Any, verb: str) -> None:
        if language is not None and language not in known:
            raise InputError(f"{self.name} can't {verb} {language_name(language)}")

    @cached_property
    def _tags(self) -> re.Pattern[str]:
        return re.compile(f"(?=(?:{'|'.join([*map(re.escape, tags_of(self.tokenizer)), r'>>\w+<<'])}))(.)")

    def as_text(self, text: str) -> str:
        """A space within each tag keeps it from becoming a control token."""
        return self._tags.sub(r"\1 ", text)

    def _encode_source(self, source: SourceText, options: Options) -> tuple[list[int], list[int]]:
        """The input's tokens, and where among them each word begins and the last one ends."""
        before, after = self.around(source, options)
        # Not by offsets, which some tokenizers lack. All but the newest of these are cached.
        texts = [self.as_text(running_text(source.words[:count]).lstrip()) for count in range(len(source.words) + 1)]
        tokens = self.encode(before + texts[-1] + after, tags=True)
        ends = [shared_start(self.encode((before + text).rstrip(" "), tags=True), tokens) for text in texts]
        if len(tokens) + options.max_history_tokens * (not self.config.is_encoder_decoder) > self.max_positions():
            raise InputError(
                f"{self.name} has room for {self.max_positions()} tokens, and the input up to "
                f"{texts[-1][-40:]!r} takes {len(tokens)}; lower max_source_words or context_tokens"
            )
        return tokens, np.maximum.accumulate(ends).tolist()

    def window(self, audio: Any, options: Options) -> Window:
        """Its positions are still tokens, each with the start of its word."""
        tokens, borders = self._encode_source(audio, options)
        starts = np.repeat(np.arange(len(audio.words)) * SOURCE_WORD, np.diff(borders))
        prompt, inputs = self.decoder_prompt(tokens, options), {"input_ids": torch.tensor([tokens])}
        ends = list(self.vocabulary.end_tokens)  # no sentence translates to nothing
        return Window(NO_SAMPLES, inputs, prompt, starts, self.max_positions() - len(prompt), borders[0], ends)

    def open(self, audio: Any, context: Sequence[int], options: Options, last: Decoder | None = None) -> Decoder:
        before = last.decoder if isinstance(last, ByWord) else None
        return ByWord(self.decoder_on(self.window(audio, options), options, before), audio.words)


class ByWord:
    """A decoder whose rows have the attention on each source word, which is that on its tokens together."""

    def __init__(self, decoder: TappedDecoder, words: Sequence[Word]) -> None:
        self.decoder, self.prompt, self.capacity = decoder, decoder.prompt, decoder.capacity
        self.guesses_are_free = getattr(decoder, "guesses_are_free", True)
        self.starts = np.arange(len(words)) * SOURCE_WORD
        self._belongs = torch.from_numpy(decoder.starts[:, None] == self.starts).float()

    def feed(self, tokens: Tensor, predictions: int) -> tuple[Tensor, Tensor]:
        logits, rows = self.decoder.feed(tokens, predictions)
        return logits, rows @ self._belongs

    def rows_by_head(self, text: Sequence[int]) -> Tensor:
        return self.decoder.rows_by_head(text) @ self._belongs

    def rewind(self, count: int) -> None:
        self.decoder.rewind(count)

    def select(self, beams: Sequence[int]) -> None:
        self.decoder.select(beams)


class EncoderDecoderTranslator(Translator):
    """It takes one sentence, and encodes it again at each step."""

    attention_policy = "streamatt"
    precisions: ClassVar[dict[str, str]] = {"cuda": "fp32", "cpu": "fp32"}  # they are small, and T5 overflows in fp16
    unused_options: ClassVar[tuple[str, ...]] = ("context_tokens", "prompt", "terms")

    def end_tokens(self) -> list[int]:
        return [self.config.eos_token_id]

    def max_positions(self) -> int:
        return self.config.max_position_embeddings

    def attention_shape(self) -> tuple[int, int]:
        return self.config.decoder_layers, self.config.decoder_attention_heads

    def attention_modules(self, network: Network) -> Sequence[torch.nn.Module]:
        return [layer.encoder_attn for layer in network.get_decoder().layers]

    def decoder_prompt(self, tokens: list[int], options: Options) -> list[int]:
        return [self.config.decoder_start_token_id]

    def decoder_on(self, window: Window, options: Options, last: Decoder | None) -> TappedDecoder:
        network = self.network(options)
        states = network.get_encoder()(window.inputs["input_ids"].to(network.device)).last_hidden_state
        return CrossDecoder(network.get_decoder(), states, *self.decoder_parts(window, options))
