"""T5 and Flan-T5, which are told the task by a prefix."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from transformers import T5ForConditionalGeneration

from simulagents.errors import InputError
from simulagents.models.decoder import Network
from simulagents.models.protocols import SourceText
from simulagents.models.translator import EncoderDecoderTranslator
from simulagents.options import Options
from simulagents.text.languages import name_languages

_TRAINED_LENGTH = 512


class T5(EncoderDecoderTranslator):
    network_class = T5ForConditionalGeneration
    unused_options = ("context_tokens", "terms")
    defaults: ClassVar[dict[str, Any]] = EncoderDecoderTranslator.defaults | {
        "prompt": "translate {source} to {target}:"
    }

    def check_task(self, source: str | None, target: str | None) -> None:
        """A prompt of the user's may stand for any task, so `task_defaults` checks it."""

    def task_defaults(self, options: Options) -> dict[str, Any]:
        tasks = getattr(self.config, "task_specific_params", None) or {}
        pairs = [task.split("_")[1::2] for task in tasks if task.startswith("translation_")]
        fits = any(options.source_lang in (None, source) and options.target_lang == target for source, target in pairs)
        if pairs and not fits and options.prompt is None:
            raise InputError(f"{self.name} was trained to translate only {', '.join(map('-'.join, pairs))}")
        return super().task_defaults(options)

    def around(self, source: SourceText, options: Options) -> tuple[str, str]:
        prefix = name_languages(options.prompt or "", options.source_lang, options.target_lang)
        return f"{prefix.strip()} ".lstrip(), self.tokenizer.eos_token

    def max_positions(self) -> int:
        return _TRAINED_LENGTH

    def attention_shape(self) -> tuple[int, int]:
        return self.config.num_decoder_layers, self.config.num_heads

    def attention_modules(self, network: Network) -> Sequence[torch.nn.Module]:
        return [block.layer[1].EncDecAttention for block in network.decoder.block]

    def output_layer(self, network: Network) -> Any:
        scale = self.config.d_model**-0.5 if self.config.scale_decoder_outputs else 1
        return lambda hidden: network.lm_head(hidden * scale)
