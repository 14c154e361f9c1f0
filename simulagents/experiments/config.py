"""Reads a comparison's YAML. It opens no test set and no model."""

import difflib
import itertools
import math
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from simulagents import plugins
from simulagents.errors import InputError, at_key, unknown_name
from simulagents.evaluation.columns import COLUMNS
from simulagents.evaluation.corpora import Corpus, TestSet
from simulagents.evaluation.testsets import with_terms
from simulagents.experiments.outside_agent import OutsideAgent
from simulagents.files import SAMPLE, short_names, without_folders
from simulagents.files.settings import Section, read_settings
from simulagents.options import (
    MODEL_OPTIONS,
    OPTION_NAMES,
    POLICY_OPTIONS,
    TRANSLATORS,
    Options,
    overridden,
    unprefixed,
    without_prefixed,
)
from simulagents.policies.loading import BUILT_IN, load_policy
from simulagents.text.languages import language_code

MOST_RUNS = 10_000
_BUNDLED_SAMPLE = "sample:"


@dataclass(frozen=True)
class TestSetSpec:
    corpus: Corpus
    limit: int | None
    contexts: Path | None

    def read(self) -> TestSet:
        whole = self.corpus.read()
        return TestSet(with_terms(whole.recordings, None, self.contexts), whole.segmentation).first(self.limit)


@dataclass(frozen=True)
class Row:
    """What gets a row in the report."""

    test_set: str
    system: str
    label: str  # the values that tell it from the system's other rows

    def __str__(self) -> str:
        return f"{self.system}{f' ({self.label})' if self.label else ''} on {self.test_set}"


@dataclass(frozen=True)
class Run(Row):
    options: Options
    latency_target_ms: int | None = None  # if set, this stands for the several runs that search the cutoff
    # As the config has them, which stays the same when the folder is moved.
    written_policies: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class AgentRun(Row):
    agent: OutsideAgent


@dataclass(frozen=True)
class OutsideLog(Row):
    path: Path


@dataclass(frozen=True)
class Config:
    test_sets: dict[str, TestSetSpec]
    rows: list[Run | AgentRun | OutsideLog]
    baseline: str  # the system that the others are tested against
    comet: str | None
    slurm: dict[str, Any]
    columns: list[str] | None = None

    @property
    def runs(self) -> list[Run]:
        """Those of our engine."""
        return [row for row in self.rows if isinstance(row, Run)]

    @property
    def to_run(self) -> list[Run | AgentRun]:
        return [row for row in self.rows if isinstance(row, Run | AgentRun)]


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


type _Count = Annotated[int, Field(strict=True, gt=0)]
type _OneOrMore[T] = Annotated[list[T], Field(min_length=1, fail_fast=True), BeforeValidator(_list)]
type _Entries = Annotated[dict[str, Any], Field(min_length=1)]


class _File(Section, frozen=True):
    test_sets: _Entries
    systems: _Entries
    options: dict[str, Any] = Field(default_factory=dict)
    baseline: str | None = None
    comet: str | None = None
    slurm: dict[str, Any] = Field(default_factory=dict)
    columns: _OneOrMore[str] | None = None


class _TestSet(Section, frozen=True):
    path: str
    source_lang: str
    target_lang: str | None = None
    segments: str | None = None
    contexts: str | None = None
    limit: _Count | None = None
    audio_track: _Count | Literal["mix"] | None = None


class _System(Section, frozen=True, extra="allow"):
    """The other keys are options, and `Options` checks them."""

    test_sets: _OneOrMore[str] | None = None
    latency_target_ms: _OneOrMore[_Count | None] | None = None


class _AgentSystem(Section, frozen=True):
    agent: str
    flags: dict[str, Any] = Field(default_factory=dict)
    python: str | None = None
    test_sets: _OneOrMore[str] | None = None


class _OutsideSystem(Section, frozen=True):
    logs: _Entries


class _Logs(Section, frozen=True):
    logs: _OneOrMore[str]


def read_config(path: Path) -> Config:
    settings, beside = read_settings(path), path.parent
    with at_key(str(path)):
        file = _File.parse(settings)
        test_sets = {}
        for name, entry in file.test_sets.items():
            with at_key(f"test_sets.{name}"):
                test_sets[name] = _test_set(_TestSet.parse(entry), beside)
        rows: list[Run | AgentRun | OutsideLog] = []
        for name, entry in file.systems.items():
            with at_key(f"systems.{name}"):
                for row in _rows(name, entry, file.options, test_sets, beside):
                    rows.append(row)
                    _check_count(len(rows))
        if (baseline := file.baseline or rows[0].system) not in file.systems:
            raise unknown_name("baseline", baseline, file.systems)
        if unknown := [key for key in file.columns or () if key not in COLUMNS]:
            raise unknown_name("column", unknown[0], COLUMNS)
        if "comet" in (file.columns or ()) and not file.comet:
            raise InputError("the column comet needs the key comet, which names a checkpoint")
        with at_key("comet"):
            comet = file.comet and _model_name(file.comet, beside)
        return Config(test_sets, rows, baseline, comet, file.slurm, file.columns)


def _rows(
    system: str, entry: Any, common: dict[str, Any], sets: dict[str, TestSetSpec], beside: Path
) -> Iterator[Run | AgentRun | OutsideLog]:
    match entry:
        case {"logs": _}:
            return _outside_logs(system, entry, sets, beside)
        case {"agent": _}:
            return _agent_runs(system, _AgentSystem.parse(entry), sets, beside)
    return _runs(system, entry, common, sets, beside)


def _check_count(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"it asks for more than {MOST_RUNS} runs")


def _check_names(names: Collection[str], sets: Collection[str]) -> None:
    if unknown := [name for name in names if name not in sets]:
        raise unknown_name("key", unknown[0], sets)


def _with_variables(value: str) -> str:
    if unset := [name for name in re.findall(r"\$\{(\w+)\}", value) if name not in os.environ]:
        raise InputError(f"set the environment variable {unset[0]}")
    return os.path.expandvars(value)


def _path(value: str, beside: Path) -> Path:
    return Path(os.path.normpath(beside.absolute() / Path(_with_variables(value)).expanduser()))


def _model_name(name: str, beside: Path) -> str:
    folder = _path(name, beside)
    return str(folder) if folder.exists() or name.startswith((".", "/", "~", "$")) else name


def _test_set(entry: _TestSet, beside: Path) -> TestSetSpec:
    source = language_code(entry.source_lang)
    target = str(Options(target_lang=entry.target_lang or source).target_lang)  # Options checks its script
    folder = SAMPLE if entry.path == _BUNDLED_SAMPLE else _path(entry.path, beside)
    segments, contexts = (_path(path, beside) if path else None for path in (entry.segments, entry.contexts))
    return TestSetSpec(Corpus(folder, source, target, segments, entry.audio_track), entry.limit, contexts)


def may_use_cutoff(policy: Any) -> bool:
    """The default policy does, and a plug-in may: asking it would run its code."""
    return not isinstance(policy, str) or policy not in BUILT_IN or load_policy(policy).uses_cutoff


def _applies(key: str, grid: dict[str, list[Any]]) -> bool:
    if key.startswith(TRANSLATORS):
        return _applies(key.removeprefix(TRANSLATORS), unprefixed(grid))
    policies = grid.get("policy", [None])
    if key in ("wait_k", "word_ms"):
        return any(policy not in (None, *BUILT_IN) or policy == "wait-k" for policy in policies)
    if key.startswith("cutoff_") or key == "sentence_wait_ms":
        return any(map(may_use_cutoff, policies))
    return any(grid.get("tta", [])) or not key.startswith("tta_")


def _outside_logs(system: str, entry: Any, sets: Collection[str], beside: Path) -> Iterator[OutsideLog]:
    _check_names(logs := _OutsideSystem.parse(entry).logs, sets)
    for name, listed in logs.items():
        paths = _Logs.parse({"logs": listed}).logs
        for path, label in zip(paths, short_names(paths), strict=True):
            yield OutsideLog(name, system, label if len(paths) > 1 else "", _path(path, beside))


def _agent_runs(system: str, entry: _AgentSystem, sets: dict[str, TestSetSpec], beside: Path) -> Iterator[AgentRun]:
    _check_names(names := dict.fromkeys(entry.test_sets or sets), sets)
    grid = {flag.lstrip("-"): _list(values) for flag, values in entry.flags.items()}
    if empty := [flag for flag, values in grid.items() if not values]:
        raise InputError(f"{empty[0]} has no values")
    python = entry.python and str(_path(entry.python, beside))
    common = {"name": _with_variables(entry.agent), "folder": str(beside.absolute()), "python": python}
    for name, *values in itertools.product(names, *grid.values()):
        corpus, chosen = sets[name].corpus, dict(zip(grid, values, strict=True))
        flags = {flag: _for_the_task(value, corpus) for flag, value in chosen.items()}
        agent = OutsideAgent.parse(common | {"flags": flags, "target_lang": corpus.target_lang})
        yield AgentRun(name, system, _label(chosen, grid), agent)


def _for_the_task(value: Any, corpus: Corpus) -> Any:
    if not isinstance(value, str):
        return value
    return _with_variables(value).replace("{source}", corpus.source_lang).replace("{target}", corpus.target_lang)


def _label(chosen: dict[str, Any], grid: dict[str, list[Any]]) -> str:
    """Labels go into reports, which should not show the user's folders."""

    def short(key: str) -> object:
        folders = [value for value in grid[key] if isinstance(value, str) and Path(value).is_absolute()]
        return (
            short_names(folders)[folders.index(chosen[key])]
            if chosen[key] in folders
            else without_folders(str(chosen[key]))
        )

    return ", ".join(f"{key}={short(key)}" for key in chosen if len(grid[key]) > 1)


def _grid(own: dict[str, Any], common: dict[str, Any]) -> dict[str, list[Any]]:
    """The values of each of a system's settings."""
    if "latency_target_ms" in common:
        raise InputError("latency_target_ms belongs to a system, not under options")
    if "latency_target_ms" in own:
        common = {key: value for key, value in common.items() if not key.startswith("cutoff_")}
    if not (common | own).get("translator"):
        common = {key: value for key, value in without_prefixed(common).items() if key != "show_tail"}
    grid = {key: _list(value) for key, value in overridden(common, own).items()}
    for key, values in grid.items():
        if key in ("source_lang", "target_lang"):
            raise InputError(f"{key} belongs to the test set")
        if key in own and key.removeprefix(TRANSLATORS) in OPTION_NAMES and not _applies(key, grid):
            raise InputError(f"{key} would have no effect with this system's policy and tta")
        if not values:
            raise InputError(f"{key} has no values")
    _check_count(math.prod(map(len, grid.values())))
    return grid


def _found(key: str, value: str, beside: Path) -> Any:
    if key in MODEL_OPTIONS:
        return _model_name(value, beside)
    if key in POLICY_OPTIONS and plugins.is_file(value):
        file, name = plugins.split(value)
        return f"{_path(file, beside)}:{name}"
    return _path(value, beside) if key.removeprefix(TRANSLATORS) == "options_file" else value


def _options(values: dict[str, Any], corpus: Corpus, beside: Path) -> Options:
    values = {key: _found(key, value, beside) if isinstance(value, str) else value for key, value in values.items()}
    try:
        return Options(**values, source_lang=corpus.source_lang, target_lang=corpus.target_lang)
    except InputError:
        own_keys = [*_System.model_fields, *_OutsideSystem.model_fields, "agent"]  # Options can't suggest these
        for key in values:
            if key not in own_keys and difflib.get_close_matches(key, own_keys, cutoff=0.8):
                raise unknown_name("key", key, own_keys) from None
        raise


def _runs(system: str, entry: Any, common: dict[str, Any], sets: dict[str, TestSetSpec], beside: Path) -> Iterator[Run]:
    _check_names(names := dict.fromkeys(_System.parse(entry).test_sets or sets), sets)
    grid = _grid({str(key): value for key, value in (entry or {}).items() if key != "test_sets"}, common)
    for name, *values in itertools.product(names, *grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        given = {key: value for key, value in chosen.items() if key != "latency_target_ms"}
        options, target = _options(given, sets[name].corpus, beside), chosen.get("latency_target_ms")
        has_cutoff = options.cutoff_ms is not None or options.cutoff_frames is not None
        if target and (has_cutoff or not may_use_cutoff(options.policy)):
            raise InputError("latency_target_ms searches the cutoff, so it needs an attention policy and no cutoff")
        written = {key: given[key] for key in POLICY_OPTIONS if given.get(key)}
        yield Run(name, system, _label(chosen, grid), options, target, written)
