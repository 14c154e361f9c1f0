"""NLLB-200, which is told both languages by a tag."""

import re
from functools import cached_property

from transformers import M2M100ForConditionalGeneration

from simulagents.models.protocols import SourceText
from simulagents.models.translator import EncoderDecoderTranslator
from simulagents.options import Options
from simulagents.text.languages import by_language

_LANGUAGE_TAG = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}")


class Nllb(EncoderDecoderTranslator):
    network_class = M2M100ForConditionalGeneration

    @cached_property
    def _languages(self) -> dict[str, str]:
        return by_language({tag: tag for tag in self.ids if _LANGUAGE_TAG.fullmatch(tag)})

    def check_task(self, source: str | None, target: str | None) -> None:
        self.require_language(source, self._languages, "read")
        self.require_language(target, self._languages, "write")

    def banned_tokens(self) -> list[int]:
        return [*super().banned_tokens(), *(token for tag, token in self.ids.items() if _LANGUAGE_TAG.fullmatch(tag))]

    def around(self, source: SourceText, options: Options) -> tuple[str, str]:
        return self._languages[str(options.source_lang)], self.tokenizer.eos_token

    def decoder_prompt(self, tokens: list[int], options: Options) -> list[int]:
        return [self.config.decoder_start_token_id, self.token(self._languages[str(options.target_lang)])]
