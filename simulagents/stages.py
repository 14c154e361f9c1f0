"""The stages of a system: a speech model alone, or a cascade in which a text model translates its transcript."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from simulagents.defaults import with_all_defaults
from simulagents.errors import InputError, at_key
from simulagents.models import read_model
from simulagents.models.family import Family
from simulagents.options import TEXT_OPTIONS, Options, is_policys_own, prefixed, unprefixed, without_prefixed
from simulagents.text.words import join_terms

_OF_THE_CASCADE = ("translator", "show_tail", "target_lang")
_SHARED = ("source_lang", "target_lang", "preset", "exact", "device")
_AS_GIVEN = ("terms", "device")  # they depend on the other stage's, so a log must not fix them

_translators: WeakKeyDictionary[Any, dict[str, Family]] = WeakKeyDictionary()
_lock = threading.Lock()


@dataclass(frozen=True)
class Stages:
    """With all defaults filled."""

    options: Options  # of the whole, as logs record them
    speech: Options
    translator: Family | None = None  # also none if both languages are the same
    text: Options | None = None


def translator_of(model: Any, name: str) -> Family:
    """It lives as long as the speech model does, so that streams share the weights of both."""
    with _lock, at_key("translator"):
        if name not in (known := _translators.setdefault(model, {})):
            if not (translator := read_model(name)).reads_text:
                raise InputError(f"{name} is a speech model; give it as the model")
            known[name] = translator
        return known[name]


def resolve_stages(model: Family, options: Options) -> Stages:
    """Refuses what the models can't do, and loads no weights."""
    return _stages(model, options, attrgetter("resolve"))


def prepare_stages(model: Any, options: Options) -> Stages:
    if options.translator and isinstance(model, Family):
        resolve_stages(model, options)  # the second stage is checked before the first is fetched
    return _stages(model, options, attrgetter("prepare"))


def preload_stages(model: Family, options: Options) -> None:
    """Loads the weights while the languages may still be unknown."""
    if options.source_lang and options.target_lang:
        prepare_stages(model, options)
    elif options.translator:
        translator = translator_of(model, options.translator)
        model.preload(_for_speech(model, translator, options))
        with at_key("translator"):
            translator.preload(_for_text(translator, options))
    else:
        model.preload(options)


def _stages(model: Any, options: Options, filler: Callable[[Any], Callable[[Options], Options]]) -> Stages:
    if getattr(model, "reads_text", False):
        raise InputError(f"{model.name} is a text model; for speech, give it as the translator")
    if not options.translator:
        options = with_all_defaults(options, filler(model))
        return Stages(options, options)
    if options.target_lang is None:
        raise InputError("give target_lang, the language that the translator is to write")
    if options.source_lang is None and not model.detects_language:
        raise InputError(f"{model.name} can't detect the language; give source_lang")
    translator = translator_of(model, options.translator)
    options = options.filled("cascade", {"show_tail": True})
    speech = with_all_defaults(_for_speech(model, translator, options), filler(model))
    if speech.source_lang == options.target_lang:
        return Stages(_joined(options, speech, None), speech)
    task = options.filled("model", {"source_lang": speech.source_lang})
    with at_key("translator"):
        text = _for_text(translator, task).filled("cascade", {"policy": "offline" if speech.is_offline else None})
        text = filler(translator)(text)
    return Stages(_joined(options, speech, text), speech, translator, text)


def _for_speech(model: Any, translator: Family, options: Options) -> Options:
    # If neither stage takes terms, the speech model says so.
    passes_terms = "terms" in getattr(model, "unused_options", ()) and "terms" not in translator.unused_options
    others = (*_OF_THE_CASCADE, *["terms"] * passes_terms)
    speech = options.mapped(lambda own: {name: own[name] for name in without_prefixed(own) if name not in others})
    if not options.show_tail or "early-stop" in (speech.without or ""):
        return speech
    # That rule would leave no more of the tail than one token.
    return speech.changed("cascade", {"without": ",".join(filter(None, [speech.without, "early-stop"]))})


def _for_text(translator: Family, options: Options) -> Options:
    text = options.mapped(lambda own: {name: own[name] for name in _SHARED if name in own} | unprefixed(own))
    if options.terms and "terms" not in translator.unused_options:
        text = text.replace(terms=join_terms(text.terms, options.terms))
    return text.with_defaults(model=translator.name)


def _joined(options: Options, speech: Options, text: Options | None) -> Options:
    def join(part: Callable[[Options], dict[str, Any]]) -> dict[str, Any]:
        kept = {name: value for name, value in part(options).items() if name in (*_OF_THE_CASCADE, "terms")}
        own = {
            name: value
            for name, value in (part(text) if text else {}).items()
            if is_policys_own(name) or (name in TEXT_OPTIONS and name not in _AS_GIVEN)
        }
        return part(speech) | kept | prefixed(unprefixed(part(options)) | own)

    return Options.from_sources(join(attrgetter("given")), join(attrgetter("sources")))
