"""The model for a task whose options name none."""

import functools
import logging

from transformers.models.whisper.tokenization_whisper import LANGUAGES

from simulagents.options import Options
from simulagents.text.languages import language_code, language_name

logger = logging.getLogger(__name__)


def chosen_model(options: Options) -> str:
    if options.model:
        return options.model
    if options.policy == "doa":
        return "microsoft/Phi-4-multimodal-instruct"
    source, target = options.source_lang, None if options.translator else options.target_lang
    target = target or source
    whisper_can = source in (None, *_whisper_languages()) and target in (source, "en")
    if whisper_can or options.tta:  # no other model adapts
        return "openai/whisper-small"
    return _other_than_whisper(source, str(target))


@functools.cache
def _whisper_languages() -> set[str]:
    return set(map(language_code, LANGUAGES)) - {"yue"}  # which came with large-v3


@functools.cache  # so that it is said once
def _other_than_whisper(source: str | None, target: str) -> str:
    from simulagents.models.families.canary import LANGUAGES

    if source == "en" and target in LANGUAGES:
        name, about = "nvidia/canary-1b-v2", "4 GB"
    else:
        name, about = "facebook/seamless-m4t-v2-large", "9 GB, for non-commercial use"
    spoken = f"{language_name(source)} speech" if source else "speech in a language that is not named"
    logger.warning("Whisper can't write %s for %s, so the model is %s (%s)", language_name(target), spoken, name, about)
    return name
