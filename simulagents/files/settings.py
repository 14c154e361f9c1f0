"""YAML as people mean it: `no` is Norwegian, 1e-3 is a number, and a key given twice is a mistake."""

import re
from pathlib import Path
from typing import Any

import yaml

from simulagents.errors import InputError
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
