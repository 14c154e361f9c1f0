"""Reads and checks settings. In their YAML, `no` is Norwegian, 1e-3 is a number, and a repeated key is a mistake."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, ValidationError

from simulagents.errors import InputError, shown, unknown_name
from simulagents.files import read_text

MOST_MEGABYTES = 1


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
        # One pair for each key, or merges of merges would grow exponentially.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())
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
    return parse_settings(read_text(path, MOST_MEGABYTES), path)


def parse_settings(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None


class Section(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True):
    """One mapping of a settings file. A field that is left empty counts as not given.

    Give nested mappings the type `Any`, and parse each when it is needed: YAML's aliases can make the whole huge.
    """

    @classmethod
    def parse(cls, values: Any) -> Self:
        if not isinstance(values, dict | None):
            raise InputError(f"expected keys with values, not {shown(values)}")
        fields = cls.model_fields
        given = {str(key): value for key, value in (values or {}).items() if value is not None or key not in fields}
        with cls.naming_the_key():
            return cls.model_validate(given)

    @classmethod
    @contextmanager
    def naming_the_key(cls) -> Iterator[None]:
        """Turns pydantic's report into one line."""
        try:
            yield
            return
        except ValidationError as failure:
            errors, fields = failure.errors(include_url=False), cls.model_fields
        # A misspelt key comes first, since it is why another is missing.
        error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
        if error["type"] == "value_error":
            raise InputError(str(error["ctx"]["error"]))
        key = str(error["loc"][0])
        match error["type"]:
            case "extra_forbidden":
                raise unknown_name("key", key, fields)
            case "too_short" if error["input"] == []:
                raise InputError(f"{key} has no values")
            case "missing" | "too_short":
                raise InputError(f"{key} is missing")
        # A union has one error for each of its members.
        wanted = dict.fromkeys(one["msg"].removeprefix("Input should be ") for one in errors if one["loc"][0] == key)
        raise InputError(f"{key} must be {' or '.join(wanted)}, not {shown(error['input'])}")
