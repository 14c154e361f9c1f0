"""Tells whether two results come from the same code."""

import ast
import functools
import hashlib
from pathlib import Path

_PACKAGE = Path(__file__).parent
# These read, score or show results, and have no part in which words are written when.
_ONLOOKERS = {"agents", "cli", "evaluation", "report", "submission", "checks", "experiments"}


@functools.cache
def code_digest(package: Path = _PACKAGE) -> str:
    """Of the engine, the policies and the models. Comments and layout don't count."""
    files = sorted(file for file in package.rglob("[!.]*.py") if file.relative_to(package).parts[0] not in _ONLOOKERS)
    trees = "".join(ast.dump(ast.parse(file.read_bytes())) for file in files)
    return hashlib.sha256(trees.encode()).hexdigest()[:12]
