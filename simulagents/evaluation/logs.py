"""SimulEval's `instances.log`, and the fields that we add to it."""

import json
import logging
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, count, pairwise
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from simulagents.errors import InputError
from simulagents.evaluation.simulstream_log import is_simulstream_line, recordings_of
from simulagents.evaluation.tidying import tidied
from simulagents.files import read_text
from simulagents.files.jsonl import is_whole
from simulagents.text.words import units_of

logger = logging.getLogger(__name__)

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
    index: int | None = None
    elapsed: list[float] | None = None
    source_digest: str | None = None
    recordings: int | None = None  # how many its test set has
    damaged_at: list[float] | None = None  # in seconds
    outside_method: str | None = None  # the agent of another system, if we ran it
    transcript: str | None = None  # what the translator of a cascade was given

    @classmethod
    def from_line(cls, line: dict[str, Any]) -> Self:
        times = line.get("chunk_times")
        return cls(
            source=source_of(line),
            prediction=line["prediction"].strip(),
            delays=list(map(_milliseconds, line["delays"])),
            source_length=line.get("source_length") and _milliseconds(line["source_length"]),
            reference=line.get("reference") or "",
            chunk_times=times and [(float(arrival), float(compute)) for arrival, compute in times],
            compute_ms=line.get("compute_ms") and _milliseconds(line["compute_ms"]),
            settings=line.get("simulagents"),
            memory_mb=line.get("memory_mb"),
            index=line.get("index"),
            elapsed=line.get("elapsed") and list(map(_milliseconds, line["elapsed"])),
            source_digest=line.get("source_digest"),
            recordings=line.get("recordings") and int(line["recordings"]),
            damaged_at=line.get("damaged_at") and list(map(float, line["damaged_at"])),
            outside_method=line.get("agent"),
            transcript=line.get("transcript") if line.get("simulagents") else None,
        )

    @property
    def target_lang(self) -> str | None:
        return self.settings["options"]["target_lang"] if self.settings else None

    @property
    def method(self) -> str | None:
        """The signature of the variant that ran. The first release had none, and all of its rules were always on."""
        if not self.settings:
            return self.outside_method and str(self.outside_method)
        unsigned = f"policy:{self.settings['options'].get('policy')}|rules:all|version:{self.settings.get('version')}"
        return str(self.settings.get("signature", unsigned))

    @property
    def costs(self) -> list[tuple[float, float]]:
        """`chunk_times`, or what a stock SimulEval log tells of them: the compute from one word to the next."""
        if self.chunk_times or not self.elapsed:
            return self.chunk_times or []
        spent = {delay: elapsed - delay for delay, elapsed in zip(self.delays, self.elapsed, strict=False)}
        return [(delay, max(spent[delay] - spent.get(before, 0), 0)) for before, delay in pairwise([-1.0, *spent])]

    def is_timed(self, by_character: bool) -> bool:
        """Whether it has one delay for each such unit."""
        return len(units_of(self.prediction, by_character)) == len(self.delays)

    def retimed(self, by_character: bool) -> Self:
        """If it is timed in the other unit: a character comes with its word, and a word with its last character."""
        if self.is_timed(by_character) or not self.is_timed(not by_character):
            return self
        lengths = list(map(len, self.prediction.split()))
        if by_character:
            delays = [delay for delay, length in zip(self.delays, lengths, strict=True) for _ in range(length)]
        else:
            delays = [self.delays[end - 1] for end in accumulate(lengths)]
        return replace(self, delays=delays, elapsed=None)

    def units(self, by_character: bool) -> list[str]:
        if len(units := units_of(self.prediction, by_character)) != len(self.delays):
            raise InputError(
                f"{self.source} has {len(units)} {'characters' if by_character else 'words'} but "
                f"{len(self.delays)} delays in the log; is the target language right?"
            )
        return units


def source_of(line: dict[str, Any]) -> str:
    """SimulEval logs a list, of the path and then facts about the audio."""
    return str(line["source"][0] if isinstance(line["source"], list) else line["source"])


def _milliseconds(value: Any) -> float:
    if not math.isfinite(time := float(value)):
        raise ValueError(f"it has a time of {value}")
    return time


def position_fields(index: int, count: int) -> dict[str, int]:
    """With the size of the test set, scoring can tell that a log is unfinished."""
    return {"index": index, "recordings": count}


def settings_field(settings: dict[str, Any]) -> dict[str, Any]:
    return {"simulagents": {"format": LOG_FORMAT, **settings}}


def aware_delays(delays: Sequence[float], chunk_times: Sequence[tuple[float, float]]) -> list[float]:
    """When each word would appear live, where a chunk waits for the one before it to be done."""
    done = [0.0]
    for arrival, compute in chunk_times:
        done.append(max(done[-1], arrival) + compute)
    arrivals = [arrival for arrival, _ in chunk_times]
    # The 1 ms allows for resampled audio, whose length SimulEval and the stream round differently.
    return [max(delay, done[bisect_right(arrivals, delay + 1)]) for delay in delays]


def read_log(path: Path) -> list[LoggedTalk]:
    """In SimulEval's format or in simulstream's. A folder stands for its instances.log."""
    path, lines = path / "instances.log" if path.is_dir() else path, {}
    texts = read_text(path).split("\n")
    if len(texts) > 1 and texts[-1].startswith("{") and not is_whole(texts[-1]):
        logger.warning("the last line of %s is cut off, as by a kill or a full disk, and is left out", path)
        texts.pop()
    for number, text in enumerate(texts, 1):
        if text.strip():
            with naming_line(number, path):
                lines[number] = json.loads(text)
    if lines and is_simulstream_line(next(iter(lines.values()))):
        with _naming(str(path), "a simulstream log"):
            return [LoggedTalk.from_line(line) for line in recordings_of(lines.values())]
    talks = []
    for number, line in lines.items():
        with naming_line(number, path):
            talks.append(LoggedTalk.from_line(line))
    return talks


def naming_line(number: int, path: Path | None) -> AbstractContextManager[None]:
    """Turns what a malformed line raises into one message."""
    return _naming(f"line {number} of {path}", "a line of a SimulEval log")


@contextmanager
def _naming(place: str, kind: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{place} has no {error} field") from None
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise InputError(f"{place} is not {kind}: {error}") from None


def each_once(talks: Sequence[LoggedTalk]) -> list[LoggedTalk]:
    """Joined logs may hold a recording twice."""
    first: dict[tuple[str, str], LoggedTalk] = {}
    for talk in talks:
        recording = talk.source_digest + PureWindowsPath(talk.source).name if talk.source_digest else talk.source
        earlier = first.setdefault((recording, tidied(talk.reference)), talk)
        if (earlier.prediction, earlier.delays) != (talk.prediction, talk.delays):
            raise InputError(f"the log has {talk.source} twice, with different outputs; keep one")
    return list(first.values())


def missing_indices(talks: Sequence[LoggedTalk]) -> tuple[int, int]:
    """How many recordings of their test set the talks lack, by their numbers, and the first of them."""
    indices = {talk.index for talk in talks if isinstance(talk.index, int)}
    size = max([0, *(talk.recordings or 0 for talk in talks), *(index + 1 for index in indices)]) if indices else 0
    return size - len(indices), next(index for index in count() if index not in indices)


def representative_settings(talks: Sequence[LoggedTalk]) -> dict[str, Any]:
    """Of a talk with terms, if there is one, since terms change some defaults."""
    logged = [talk.settings or {"options": {}} for talk in talks]
    return next((settings for settings in logged if settings["options"].get("terms")), logged[0])
