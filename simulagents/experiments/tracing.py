"""Where `--trace` writes."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

type Trace = Callable[[dict[str, Any]], None]


def trace_of(index: int, output: Path | None) -> Trace:
    """For the recording with this index in the log. Each has its own file, which starts anew with the recording."""
    if output is None:
        return lambda step: print(json.dumps(step), file=sys.stderr)
    (path := output / "trace" / f"{index}.jsonl").parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"")

    def write(step: dict[str, Any]) -> None:
        with path.open("a", encoding="utf-8") as file:
            print(json.dumps(step, ensure_ascii=False), file=file)

    return write
