"""Marian, as in OPUS-MT: a model for one pair of languages, or for several with a tag for the target."""

import warnings
from functools import cached_property
from typing import Any

from transformers import MarianMTModel

from simulagents.errors import InputError
from simulagents.models.decoder import Network
from simulagents.models.protocols import SourceText
from simulagents.models.translator import EncoderDecoderTranslator
from simulagents.options import Options
from simulagents.text.languages import by_language


class Marian(EncoderDecoderTranslator):
    network_class = MarianMTModel

    def read_tokenizer(self) -> Any:
        with warnings.catch_warnings(action="ignore"):  # it asks for sacremoses, which encoding does not use
            tokenizer = super().read_tokenizer()
        if tokenizer.separate_vocabs:
            raise InputError(f"{self.name} has a vocabulary for each language, which is not supported")
        return tokenizer

    @cached_property
    def _targets(self) -> dict[str, str]:
        return by_language({tag[2:-2]: tag for tag in self.ids if tag.startswith(">>") and tag.endswith("<<")})

    def check_task(self, source: str | None, target: str | None) -> None:
        self._require_own(source, self.tokenizer.source_lang, "read")
        if self._targets:
            self.require_language(target, self._targets, "write")
        else:
            self._require_own(target, self.tokenizer.target_lang, "write")

    def _require_own(self, language: str | None, own: str | None, verb: str) -> None:
        if own and len(own) == 2:  # a longer name may be that of a group of languages
            self.require_language(language, by_language({own: own}), verb)

    def task_defaults(self, options: Options) -> dict[str, Any]:
        """Most know no English or no German, so the probe can't find their heads. AlignAtt read the fourth of six."""
        layer = {} if options.heads else {"layers": str(max(2 * self.config.decoder_layers // 3 - 1, 0))}
        return super().task_defaults(options) | layer

    def banned_tokens(self) -> list[int]:
        return [*super().banned_tokens(), *map(self.token, self._targets.values())]

    def around(self, source: SourceText, options: Options) -> tuple[str, str]:
        tag = self._targets.get(str(options.target_lang))
        return f"{tag} " if tag else "", self.tokenizer.eos_token

    def output_layer(self, network: Network) -> Any:
        return lambda hidden: network.lm_head(hidden) + network.final_logits_bias
