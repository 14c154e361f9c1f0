"""YAML as people mean it: `no` is Norwegian, 1e-3 is a number, and a key given twice is a mistake."""

import re
from pathlib import Path
from typing import Any

import yaml

from simulagents.audio import SAMPLE_RATE
from simulagents.errors import InputError
from simulagents.files import read_text
from simulagents.options import Options
from simulagents.terms import read_terms
from simulagents.text import join_terms

MOST_MEGABYTES = 1
_SIMULSTREAM_KEYS = ("type", "speech_chunk_size", "detokenizer_type", "latency_unit", "context", "contexts")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        self.flatten_mapping(node)
        node.value = list({key.value: (key, value) for key, value in node.value}.values())  # merges can't pile up
        return super().construct_mapping(node, deep)


# The scalars of YAML 1.2, with merge keys. PyYAML has those of 1.1.
_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?([0-9]*\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def read_settings(path: Path) -> Any:
    text = read_text(path, MOST_MEGABYTES)
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None


def processor_options(config: Any) -> Options:
    """From the keys of a simulstream processor's config."""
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
