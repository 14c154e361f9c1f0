"""Decoder-only models, whose prompt holds the audio as a run of tokens."""

import dataclasses
import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from simulagents.audio import SAMPLES_PER_MS, Samples
from simulagents.errors import InputError
from simulagents.models.checkpoint import Checkpoint, on_device
from simulagents.models.decoder import Network, SelfDecoder, Window
from simulagents.models.hardware import experts_wait_for_the_host, spreads
from simulagents.models.padded import PaddedDecoder
from simulagents.models.protocols import Decoder
from simulagents.models.replay import ReplayedEncoder
from simulagents.models.tokens import unspaced_twins
from simulagents.options import Options
from simulagents.text import Vocabulary
from simulagents.text.languages import name_languages

Inputs = dict[str, torch.Tensor]

# The DOA paper's settings, with the middle one of its cutoffs.
DOA_DEFAULTS = {"z_score": True, "cutoff_frames": 10, "max_audio_ms": 60_000, "layers": "all", "heads": "all"}
_AUDIO_THEN_INSTRUCTION = re.compile(r"((?:<\|audio\w+\|>|\[\w+AUDIO\])?\{audio\}(?:<\|audio\w+\|>)?)(\{instruction\})")


class SpeechLlm(Checkpoint):
    attention_policy = "doa"
    defaults: ClassVar[dict[str, Any]] = DOA_DEFAULTS
    unused_options = ("padding_stride", "context_tokens", "language_contrast")
    published_precisions = Checkpoint.precisions  # the authors load them as they were saved
    spreads_over_gpus = True

    # The prompt, with the model's tags, {audio}, and any of {instruction}, {source} and {target}.
    template: ClassVar[str]
    transcription: ClassVar[str]  # the default instructions
    translation: ClassVar[str]
    terms_lead: ClassVar[str] = "These names and terms may be spoken: "
    samples_per_token: ClassVar[float]

    @abstractmethod
    def features(self, audio: Samples) -> tuple[Inputs, int]:
        """The encoder's inputs, and how many tokens it will make of them."""

    @abstractmethod
    def embed_audio(self, network: Network, inputs: Inputs) -> torch.Tensor:
        """(tokens, width)"""

    def token_starts(self, count: int) -> NDArray[np.int64]:
        return np.arange(count) * int(self.samples_per_token)

    def unchanged(self, inputs: Inputs, last: Inputs, frozen_samples: int) -> tuple[int, Inputs]:
        """How many tokens need no encoding, since they are frozen or have the `last` inputs, and the other inputs."""
        return 0, inputs

    def language_model(self, network: Network) -> Network:
        return network.model.language_model

    def replaying(self, network: Network, encoder: ReplayedEncoder) -> Network:
        """A view of the network whose audio layers go through `encoder`, if the family has `encode_padded`."""
        return network

    def replays(self, options: Options) -> bool:
        has_experts = getattr(self.config.get_text_config(), "num_experts", None)
        return not (spreads(options.device) or (has_experts and experts_wait_for_the_host(options)))

    def decode_padded(
        self, network: Network, embedded: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor
    ) -> torch.Tensor:
        inputs = {"inputs_embeds": embedded, "position_ids": positions, "attention_mask": mask}
        return self.language_model(network)(**inputs, use_cache=False).last_hidden_state

    def audio_token(self) -> int:
        return self.config.audio_token_id

    def max_positions(self) -> int:
        return self.config.get_text_config().max_position_embeddings

    def task_template(self, options: Options) -> str:
        return self.template

    def attention_shape(self) -> tuple[int, int]:
        config = self.config.get_text_config()
        return config.num_hidden_layers, config.num_attention_heads

    def attention_modules(self, network: Network) -> Sequence[torch.nn.Module]:
        return [layer.self_attn for layer in self.language_model(network).layers]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        vocabulary = super().vocabulary
        return dataclasses.replace(vocabulary, openers=unspaced_twins(vocabulary))

    def task_defaults(self, options: Options) -> dict[str, Any]:
        transcribes = options.source_lang == options.target_lang
        # The controls count the prompt as earlier text, so they would forbid the very terms that a user puts there.
        own_words = {"repetition_penalty": 1.0, "no_repeat_ngram": 0} if options.prompt or options.terms else {}
        return self.defaults | own_words | {"prompt": self.transcription if transcribes else self.translation}

    def resolve(self, options: Options) -> Options:
        options = super().resolve(options)
        text = sum(map(len, self._text_around_audio(options)))
        audio = int((options.max_audio_ms or 0) * SAMPLES_PER_MS / self.samples_per_token)
        if text + audio + options.max_history_tokens + (options.max_new_tokens or 0) > self.max_positions():
            raise InputError(
                f"{self.name} has room for {self.max_positions()} tokens, too few for a prompt of {text}, audio of "
                f"{audio} and the text; shorten the prompt or lower max_audio_ms"
            )
        return options

    def instruction(self, options: Options) -> str:
        text = name_languages(options.prompt or "", options.source_lang, options.target_lang)
        return f"{text} {self.terms_lead}{options.terms}".strip() if options.terms else text

    def _text_around_audio(self, options: Options) -> tuple[list[int], list[int]]:
        def encoded(template: str) -> list[int]:
            tokens = []
            for index, part in enumerate(re.split(r"(<[^<>\s]+>|\[/?[A-Z_]+\])", template)):
                if index % 2:
                    tokens.append(self.token(part))
                    continue
                text = name_languages(part, options.source_lang, options.target_lang)
                tokens += self.encode(text.replace("{instruction}", self.instruction(options)))
            return tokens

        template = self.task_template(options)
        if options.instruction_first:
            template = _AUDIO_THEN_INSTRUCTION.sub(r"\2\1", template)
        before, after = template.split("{audio}")
        return encoded(before), encoded(after)

    def window(self, audio: Samples, options: Options) -> Window:
        inputs, count = self.features(audio)
        before, after = self._text_around_audio(options)
        prompt = [*before, *[self.audio_token()] * count, *after]
        starts = self.token_starts(count)
        # Tokens of padding are in the prompt, but they are not the newest audio.
        starts = starts[starts < len(audio)]
        return Window(audio, inputs, prompt, starts, self.max_positions() - len(prompt), len(before))

    def open(self, audio: Samples, context: Sequence[int], options: Options, last: Decoder | None = None) -> Decoder:
        network, window = self.network(options), self.window(audio, options)
        decoder: Any
        if options.cuda_graphs:
            decoder, network = self.padded_decoder(window, options), self.replaying(network, self.replayed(options)[1])
        else:
            decoder = _LlmDecoder(self.language_model(network), *self.decoder_parts(window, options))
        kept, frozen, inputs = 0, 0, window.inputs
        before = window.prompt[: window.first_column]
        if isinstance(last, _LlmDecoder | PaddedDecoder) and last.prompt[: last.window.first_column] == before:
            samples = last.window.frozen_samples(audio, options.freeze_ms)
            kept, inputs = self.unchanged(inputs, last.window.inputs, samples)
            frozen = max(kept, int((last.starts[1:] <= samples).sum()))
            decoder.take_over(last, len(before) + frozen)
        embedded = self.embed_audio(network, on_device(inputs, network))
        if kept + len(embedded) != (expected := window.prompt.count(self.audio_token())):
            raise InputError(f"the encoder of {self.name} made {kept + len(embedded)} tokens, not {expected}")
        decoder.place_audio(embedded[frozen - kept :], len(before) + frozen)
        return decoder


class _LlmDecoder(SelfDecoder):
    batches = True

    def place_audio(self, embedded: torch.Tensor, position: int) -> None:
        self._audio, self._audio_position = embedded, position

    def _inputs(self, tokens: torch.Tensor, skipped: int) -> Inputs:
        embedded = self._language_model.get_input_embeddings()(tokens)
        if not self._fed:
            embedded[:, self._audio_position :][:, : len(self._audio)] = self._audio.to(embedded)
        return {"inputs_embeds": embedded[:, skipped:]}

    def _forward_streams(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return self._language_model(tokens, position_ids=positions, use_cache=False).last_hidden_state
