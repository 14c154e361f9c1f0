"""The options in a simulstream processor's config."""

import re
from typing import Any

from simulagents.audio import SAMPLE_RATE
from simulagents.errors import InputError
from simulagents.options import Options
from simulagents.text.terms import read_terms
from simulagents.text.words import join_terms

_SIMULSTREAM_KEYS = ("type", "speech_chunk_size", "detokenizer_type", "latency_unit", "context", "contexts")


def processor_options(config: Any) -> Options:
    if not isinstance(config, dict):
        raise InputError("a processor's config must be keys with values")
    values = {str(key): value for key, value in config.items() if key not in _SIMULSTREAM_KEYS}
    if (seconds := config.get("speech_chunk_size")) is not None:
        chunk_ms = round(seconds * 1000) if type(seconds) in (int, float) and seconds < 1e6 else None
        if chunk_ms is None or values.setdefault("chunk_ms", chunk_ms) != chunk_ms:
            raise InputError("speech_chunk_size must be in seconds, and agree with chunk_ms if that is given")
    for key, value in values.items():  # simulstream reads YAML 1.1, in which these are a truth value and a string
        if key.endswith("_lang") and value is False:
            values[key] = "no"
        elif key == "tta_lr" and isinstance(value, str) and re.fullmatch(r"\d+e-\d+", value):
            values[key] = float(value)
    if any(not isinstance(config.get(key), str | None) for key in ("context", "contexts")):
        raise InputError("context and contexts are each the path of one file")
    options = Options(**values)
    # simulstream rounds a chunk down to whole samples, finds it too short, and waits for a second one.
    if int(SAMPLE_RATE * (seconds := options.chunk_ms / 1000)) / SAMPLE_RATE < seconds:
        raise InputError(f"simulstream would double chunks of {seconds} s; take {round(seconds + 0.01, 3)}")
    if context := config.get("context"):
        return options.replace(terms=join_terms(options.terms, read_terms(context)))
    return options
