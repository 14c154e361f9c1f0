"""SimulEval's `instances.log`, and the fields that we add to it."""

import json
import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from simulagents.errors import InputError
from simulagents.evaluation.testsets import read_text

LOG_FORMAT = 1


@dataclass(frozen=True)
class LoggedTalk:
    source: str
    prediction: str
    delays: list[float]
    source_length: float | None = None
    reference: str = ""
    chunk_times: list[tuple[float, float]] | None = None
    compute_ms: float | None = None
    settings: dict[str, Any] | None = None

    @classmethod
    def from_line(cls, line: dict[str, Any]) -> Self:
        source = line["source"]
        times = line.get("chunk_times")
        return cls(
            source=str(source[0] if isinstance(source, list) else source),
            prediction=line["prediction"].strip(),
            delays=[float(delay) for delay in line["delays"]],
            source_length=line.get("source_length"),
            reference=line.get("reference") or "",
            chunk_times=times and [(float(arrival), float(compute)) for arrival, compute in times],
            compute_ms=line.get("compute_ms"),
            settings=line.get("simulagents"),
        )

    @property
    def target_lang(self) -> str | None:
        return self.settings["options"]["target_lang"] if self.settings else None

    def units(self, by_character: bool) -> list[str]:
        units = list("".join(self.prediction.split())) if by_character else self.prediction.split()
        if len(units) != len(self.delays):
            raise InputError(
                f"{self.source} has {len(units)} {'characters' if by_character else 'words'} but "
                f"{len(self.delays)} delays in the log; is the target language right?"
            )
        return units


def own_fields(settings: dict[str, Any], chunk_times: Sequence[tuple[float, float]]) -> dict[str, Any]:
    return {
        "chunk_times": [(arrival, round(compute, 2)) for arrival, compute in chunk_times],
        "simulagents": {"format": LOG_FORMAT, **settings},
    }


def aware_delays(delays: Sequence[float], chunk_times: Sequence[tuple[float, float]]) -> list[float]:
    """When each word would appear live, where a chunk waits for the one before it to be done."""
    done = [0.0]
    for arrival, compute in chunk_times:
        done.append(max(done[-1], arrival) + compute)
    arrivals = [arrival for arrival, _ in chunk_times]
    # Audio at another rate reaches SimulEval a fraction of a millisecond apart from the stream's count.
    return [max(delay, done[bisect_right(arrivals, delay + 1)]) for delay in delays]


def read_log(path: Path) -> list[LoggedTalk]:
    talks = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            talks.append(LoggedTalk.from_line(json.loads(line)))
        except KeyError as error:
            raise InputError(f"line {number} of {path} has no {error} field") from None
        except (ValueError, TypeError, AttributeError, IndexError) as error:
            raise InputError(f"line {number} of {path} is not a line of a SimulEval log: {error}") from None
    return talks


def append_line(path: Path, line: dict[str, Any]) -> None:
    """On the disk when this returns."""
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")
        file.flush()
        os.fsync(file.fileno())


def finished_lines(path: Path) -> list[str]:
    """Readies a file of JSON lines for more. A last line that a kill or a full disk cut short is taken off it."""
    if not path.exists():
        return []
    *whole, rest = path.read_bytes().split(b"\n")
    if rest:
        with path.open("r+b") as file:
            try:
                json.loads(rest)
            except ValueError:
                file.truncate(path.stat().st_size - len(rest))
            else:
                file.seek(0, os.SEEK_END)
                file.write(b"\n")
                whole.append(rest)
    return [line.decode() for line in whole if line.strip()]
