"""The one exception that means "the user can fix this", and how commands report it."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, option or model that can't be used. The message is one line and names the cause."""


_SELF_EXPLAINING = (InputError, OSError, FloatingPointError)
_NEAR = 0.65  # two swapped letters of three
_FEW = 12  # names that a message can list
_KEPT = 400  # characters at each end of a long message
_NO_MEMORY = re.compile(r"out of memory|_ALLOC_FAILED|can't allocate memory", re.IGNORECASE)


def nearest(name: str, known: Iterable[str]) -> str | None:
    """None unless it could be a slip. The dashes of flags make no two alike."""
    by_stem = {one.lstrip("-"): one for one in known}
    return next((by_stem[stem] for stem in difflib.get_close_matches(name.lstrip("-"), by_stem, cutoff=_NEAR)), None)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    if near := nearest(name, known := list(known)):
        return InputError(f"unknown {kind} {name}; the nearest is {near}")
    return InputError(f"unknown {kind} {name}" + f"; there are {', '.join(known)}" * (0 < len(known) <= _FEW))


def shown(value: object) -> str:
    """For a message. Through YAML's aliases, a list can be far larger than its file."""
    return f"a {type(value).__name__}" if isinstance(value, list | dict) else repr(value)


def one_line(error: BaseException | str) -> str:
    """Of a length that can be read. What is left out of the middle is the user's own text."""
    line = " ".join(str(error).split())
    return line if len(line) <= 2 * _KEPT else f"{line[:_KEPT]} ... {line[-_KEPT:]}"


@contextmanager
def at_key(key: str) -> Iterator[None]:
    """Says where an `InputError` arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {one_line(error)}") from None


def explain(error: Exception) -> str:
    """What went wrong, and what to do where that is known."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full. Finished recordings are saved; make room and resume the run"
    if is_out_of_memory(error):
        advice = "free some, or lower max_audio_ms, beams, precision or --batch"
        return f"out of memory. Finished recordings are saved; {advice}. {one_line(error)}".strip()
    named = isinstance(error, _SELF_EXPLAINING)
    return one_line(error) if named else f"{type(error).__name__}: {one_line(error)}"


def is_out_of_memory(error: Exception) -> bool:
    """torch says so in several ways, depending on who allocates."""
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(_NO_MEMORY.search(str(error))))


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (isinstance(error, _SELF_EXPLAINING) or is_out_of_memory(error)):
            raise
        raise SystemExit(f"simulagents: error: {explain(error)}") from None
