"""Tells whether two results come from the same code."""

import ast
import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = Path(__file__).parent
# These read, score or show results, and have no part in which words are written when.
_ONLOOKERS = {"agents", "checks", "cli", "evaluation", "experiments", "files", "report", "submission"}
_ONLOOKING_FILES = {"flags.py", "writers.py", "simulstream.py"}


def digest_of(sources: Iterable[bytes]) -> str:
    """Comments and layout don't count."""
    trees = "".join(ast.dump(ast.parse(source)) for source in sources)
    return hashlib.sha256(trees.encode()).hexdigest()[:12]


@functools.cache
def code_digest(package: Path = _PACKAGE) -> str:
    """Of the engine, the policies and the models."""
    files = sorted(file for file in package.rglob("[!.]*.py") if file.name not in _ONLOOKING_FILES)
    return digest_of(file.read_bytes() for file in files if file.relative_to(package).parts[0] not in _ONLOOKERS)
