"""SimulEval's `instances.log`, and the fields that we add to it."""

import json
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from simulagents.errors import InputError
from simulagents.evaluation.simulstream_log import is_simulstream_line, recordings_of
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
    memory_mb: float | None = None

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
            memory_mb=line.get("memory_mb"),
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
    """In SimulEval's format or in simulstream's."""
    lines = {}
    for number, text in enumerate(read_text(path).split("\n"), 1):
        if text.strip():
            with _naming(f"line {number} of {path}", "a line of a SimulEval log"):
                lines[number] = json.loads(text)
    if lines and is_simulstream_line(next(iter(lines.values()))):
        with _naming(str(path), "a simulstream log"):
            return [LoggedTalk.from_line(line) for line in recordings_of(lines.values())]
    talks = []
    for number, line in lines.items():
        with _naming(f"line {number} of {path}", "a line of a SimulEval log"):
            talks.append(LoggedTalk.from_line(line))
    return talks


@contextmanager
def _naming(place: str, kind: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{place} has no {error} field") from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{place} is not {kind}: {error}") from None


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
