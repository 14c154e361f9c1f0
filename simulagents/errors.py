"""The one exception that means "the user can fix this", and how commands report it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, option or model that can't be used. The message is one line and names the cause."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    return InputError(f"unknown {kind} {name}; the nearest is {nearest[0]}")


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        raise SystemExit(f"simulagents: error: {one_line(error)}") from None
