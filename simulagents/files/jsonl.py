"""Files of JSON lines that survive a kill or a full disk."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from simulagents.files import write_atomically


def append_line(path: Path, line: dict[str, Any]) -> None:
    """On the disk when this returns."""
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")
        file.flush()
        os.fsync(file.fileno())


def write_lines(path: Path, lines: Iterable[dict[str, Any]]) -> None:
    write_atomically(path, "".join(json.dumps(line) + "\n" for line in lines))


def finished_lines(path: Path) -> list[str]:
    """Readies a file of JSON lines for more. A last line that a kill or a full disk cut short is taken off it."""
    if not path.exists():
        return []
    *whole, rest = path.read_bytes().split(b"\n")
    if rest:
        with path.open("r+b") as file:
            if is_whole(rest):
                file.seek(0, os.SEEK_END)
                file.write(b"\n")
                whole.append(rest)
            else:
                file.truncate(path.stat().st_size - len(rest))
    return [line.decode("utf-8-sig") for line in whole if line.strip()]


def is_whole(line: str | bytes) -> bool:
    try:
        json.loads(line)
    except ValueError, RecursionError:
        return False
    return True
