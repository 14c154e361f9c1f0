"""What the tables hold, whether they are shown on the page, in LaTeX or on a terminal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from tabulate import tabulate

from simulagents.evaluation.clip_latency import CLIP_LATENCY
from simulagents.evaluation.columns import COLUMNS, QUALITIES, UNAWARE, higher_is_better, number
from simulagents.experiments.config import Run
from simulagents.experiments.results import Result

SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Line:
    """One run, or the mean of its runs on several test sets."""

    system: str
    label: str
    results: Sequence[Result]

    @property
    def name(self) -> str:
        return f"{self.system}, {self.label}" if self.label else self.system

    def value(self, key: str) -> float | None:
        values = [result.memory_mb if key == "memory_mb" else result.summary.get(key) for result in self.results]
        return None if None in values else fmean(value or 0 for value in values)

    @property
    def only(self) -> Result | None:
        """Intervals and tests exist only for a single run."""
        return self.results[0] if len(self.results) == 1 else None

    def differs(self, key: str) -> bool:
        return self.only is not None and self.only.p_values.get(key, 1) < SIGNIFICANT

    @property
    def offline(self) -> bool:
        return self.results[0].offline

    @property
    def faults(self) -> set[str]:
        return {kind for result in self.results for kind in result.faults}

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(method for result in self.results for method in [result.summary["method"]] if method))


@dataclass(frozen=True)
class Table:
    name: str
    keys: list[str]
    lines: list[Line]
    averaged: list[str] = field(default_factory=list)  # the test sets, if there are several

    @property
    def baseline(self) -> str | None:
        """Unless nothing was tested against it."""
        return next((line.only.baseline.run.system for line in self.lines if line.only and line.only.baseline), None)

    @property
    def qualities(self) -> list[str]:
        """All that it has, and first those in its columns."""
        return list(
            dict.fromkeys([*(key for key in self.keys if key in QUALITIES), *self.lines[0].results[0].qualities])
        )

    @property
    def latency(self) -> str:
        """The one that its figures show."""
        return next((key.removesuffix("_ca") for key in self.keys if key.removesuffix("_ca") in UNAWARE), "long_yaal")

    @cached_property
    def _best(self) -> dict[str, str]:
        best = {}
        for key in self.keys:
            values = [value for line in self.lines if not line.offline and (value := line.value(key)) is not None]
            if len({number(value, key) for value in values}) > 1:
                best[key] = number(max(values) if higher_is_better(key) else min(values), key)
        return best

    def is_best(self, line: Line, key: str) -> bool:
        """Of the streaming runs, as far as the digits show."""
        return not line.offline and number(line.value(key), key) == self._best.get(key)


def table_of(results: Sequence[Result], chosen: Sequence[str] | None) -> Table:
    """Of the runs on one test set. A column that is empty or does not fit the task is left out."""
    lines, own = [Line(result.run.system, result.run.label, [result]) for result in results], results[0].qualities
    latencies = CLIP_LATENCY if results[0].scores.are_clips else ["long_yaal_ca", "real_time_factor"]
    keys = [
        key for key in dict.fromkeys(chosen or [*own, "long_yaal", *latencies]) if key in own or key not in QUALITIES
    ]
    keys = [key for key in keys if any(line.value(key) is not None for line in lines)]
    return Table(results[0].run.test_set, keys if set(keys) & set(own) else [own[0], *keys], lines)


def averages(tables: Sequence[Table]) -> list[Table]:
    """One for translation and one for transcription, with the runs that are on each of its test sets."""
    found = []
    for task, transcribes in [("translation", False), ("transcription", True)]:
        alike = [table for table in tables if table.lines[0].results[0].transcribes == transcribes]
        if len(alike) > 1:
            first, *others = by_setting = [_by_setting(table) for table in alike]
            settings = [setting for setting in first if all(setting in other for other in others)]
            lines = [Line(*setting, [results[setting] for results in by_setting]) for setting in settings]
            keys = [key for key in alike[0].keys if all(key in table.keys for table in alike)]
            found += [Table(f"Average, {task}", keys, lines, [table.name for table in alike])] if lines else []
    return found


def _by_setting(table: Table) -> dict[tuple[str, str], Result]:
    """A latency target finds another cutoff on each test set, so there the target is the setting."""
    found = {}
    for result in (result for line in table.lines for result in line.results):
        if not (target := isinstance(result.run, Run) and result.run.latency_target_ms):
            found[result.run.system, result.run.label] = result
        elif result.meets_target:
            found[result.run.system, result.run.label.rpartition("cutoff_ms=")[0] + f"under {target} ms"] = result
    return found


def text(table: Table) -> str:
    header = ["System", "Setting", *(COLUMNS[key] for key in table.keys)]
    rows = [
        [line.system, line.label + " (meets the target)" * bool(line.only and line.only.meets_target)]
        + [number(line.value(key), key) for key in table.keys]
        for line in table.lines
    ]
    alignment = ["left", "left", *["right"] * len(table.keys)]
    return f"{table.name}\n{tabulate(rows, header, 'plain', disable_numparse=True, colalign=alignment)}\n"
