"""Language names as people write them, reduced to one code each."""

import re
from collections.abc import Mapping

import langcodes

from simulagents.errors import InputError

# Written without spaces, so output and latency count characters.
UNSPACED = frozenset({"zh", "yue", "ja", "th", "lo", "km", "my", "bo"})
# These also have no mark for the end of a sentence.
UNPUNCTUATED = frozenset({"th", "lo", "km", "my", "bo"})
# Where speech models use another code than the standard's preferred one.
_MODEL_CODES = {"fil": "tl", "nb": "no", "zlm": "ms", "pbt": "ps", "fuv": "ff", "quy": "qu"}


def language_code(name: str) -> str:
    """`de`, `DE`, `deu`, `de-DE` and `German` all give `de`."""
    try:
        language = langcodes.get(name) if langcodes.tag_is_valid(name) else langcodes.find(name)
    except LookupError:
        language = None
    if language is None or language.language is None:
        raise InputError(f"unknown language {name!r}; give a code or a name, such as de or German")
    code = language.prefer_macrolanguage().language or language.language  # cmn is zh, arb is ar
    return _MODEL_CODES.get(code, code)


def by_language[T](by_name: Mapping[str, T]) -> dict[str, T]:
    """By code, for a model's own names such as `deu` or `zho_Hans`. Only a language's usual script counts."""
    found: dict[str, T] = {}
    for name, value in sorted(by_name.items()):
        if langcodes.tag_is_valid(name) and langcodes.get(name).language and not has_unusual_script(name):
            found.setdefault(language_code(name), value)
    return found


def language_name(code: str) -> str:
    return langcodes.get(code).display_name()


def name_languages(text: str, source: str | None, target: str | None) -> str:
    """Fills in {source} and {target}."""
    if source is None:
        text = re.sub(r"\{source\} ?", "", text)
    for field, language in [("{source}", source), ("{target}", target)]:
        text = text.replace(field, language_name(language)) if field in text and language else text
    return text


def has_unusual_script(name: str) -> bool:
    """As `zh-TW` and `sr-Latn` have."""
    tag = langcodes.get(name).prefer_macrolanguage() if langcodes.tag_is_valid(name) else langcodes.Language.make()
    return tag.maximize().script != langcodes.Language.make(tag.language).maximize().script
