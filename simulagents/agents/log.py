"""Keeps SimulEval from losing results. By itself it empties an old log, and buffers the lines of the new one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from simuleval.evaluator import evaluator

from simulagents.errors import exit_on_input_error
from simulagents.files import unused_name
from simulagents.jsonl import finished_lines

logger = logging.getLogger("simulagents")


def protect_log(log: Path, continuing: bool) -> None:
    """To be called before SimulEval builds its evaluator."""
    vars(evaluator)["open"] = _open  # in that module alone
    if not continuing and log.exists() and log.stat().st_size:
        logger.warning("the earlier log is now %s", log.rename(unused_name(log)))
    finished_lines(log)  # takes off a line that was cut short, on which SimulEval would fail


def _open(path: Path, mode: str = "r") -> Any:
    return _appending(path) if mode == "a" else path.open(mode)


@contextmanager
def _appending(path: Path) -> Iterator[IO[str]]:
    """SimulEval does all its inference within this, so a full disk or a full GPU is explained here."""
    with exit_on_input_error(), path.open("a", buffering=1) as file:
        yield file
