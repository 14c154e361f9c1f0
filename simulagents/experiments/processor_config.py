"""The options in a simulstream processor's config."""

import re
from typing import Annotated, Any

from pydantic import Field

from simulagents.audio import SAMPLE_RATE
from simulagents.errors import InputError
from simulagents.files.settings import Section
from simulagents.options import Options
from simulagents.text.terms import read_terms
from simulagents.text.words import join_terms


class _Processor(Section, extra="allow", frozen=True):
    """The other keys are options."""

    type: Any = None
    detokenizer_type: Any = None
    latency_unit: Any = None
    speech_chunk_size: Annotated[float, Field(strict=True, gt=0, lt=1e6)] | None = None
    context: str | None = None
    contexts: str | None = None


def chunk_seconds(chunk_ms: int) -> float:
    # simulstream rounds a chunk down to whole samples, finds it too short, and waits for a second one.
    if int(SAMPLE_RATE * (seconds := chunk_ms / 1000)) / SAMPLE_RATE < seconds:
        raise InputError(f"simulstream would double chunks of {seconds} s; take {round(seconds + 0.01, 3)}")
    return seconds


def processor_options(config: Any) -> Options:
    if config is None:
        raise InputError("the processor's config is empty")
    processor = _Processor.parse(config)
    values = dict(processor.model_extra or {})
    if processor.speech_chunk_size is not None:
        chunk_ms = round(processor.speech_chunk_size * 1000)
        if values.setdefault("chunk_ms", chunk_ms) != chunk_ms:
            raise InputError("speech_chunk_size must be in seconds, and agree with chunk_ms if that is given")
    for key, value in values.items():  # simulstream reads YAML 1.1, in which `no` is false and 1e-3 is a string
        if key.endswith("_lang") and value is False:
            values[key] = "no"
        elif key == "tta_lr" and isinstance(value, str) and re.fullmatch(r"\d+e-\d+", value):
            values[key] = float(value)
    options = Options(**values)
    chunk_seconds(options.chunk_ms)
    if processor.context:
        return options.replace(terms=join_terms(options.terms, read_terms(processor.context)))
    return options
