"""Reads a comparison's YAML. It opens no test set and no model."""

import itertools
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import simulagents
from simulagents.audio.decoding import Track
from simulagents.errors import InputError, at_key, unknown_name
from simulagents.evaluation.corpora import Corpus, TestSet
from simulagents.evaluation.testsets import with_terms
from simulagents.files import short_names
from simulagents.files.settings import read_settings
from simulagents.options import OPTION_NAMES, Options, overridden
from simulagents.policies import POLICIES
from simulagents.text.languages import language_code

MOST_RUNS = 10_000
_LANGUAGES = ("source_lang", "target_lang")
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
    latency_target_ms: int | None = None  # then it stands for the runs that search the cutoff


@dataclass(frozen=True)
class OutsideLog(Row):
    path: Path


@dataclass(frozen=True)
class Config:
    test_sets: dict[str, TestSetSpec]
    rows: list[Run | OutsideLog]
    baseline: str  # the system that the others are tested against
    comet: str | None
    slurm: dict[str, Any]

    @property
    def runs(self) -> list[Run]:
        return [row for row in self.rows if isinstance(row, Run)]


def read_config(path: Path) -> Config:
    settings = read_settings(path)
    with at_key(str(path)):
        top = _mapping(
            settings, ["test_sets", "options", "systems", "baseline", "comet", "slurm"], ["test_sets", "systems"]
        )
        test_sets = {}
        for name, entry in _entries(top, "test_sets"):
            with at_key(f"test_sets.{name}"):
                test_sets[name] = _test_set(entry, path.parent)
        with at_key("options"):
            common = _mapping(top.get("options"), OPTION_NAMES)
        runs: list[Run | OutsideLog] = []
        for name, entry in _entries(top, "systems"):
            with at_key(f"systems.{name}"):
                runs += itertools.islice(_runs(name, entry, common, test_sets, path.parent), MOST_RUNS + 1)
            if len(runs) > MOST_RUNS:
                raise InputError(f"it asks for more than {MOST_RUNS} runs")
        baseline = str(top.get("baseline", runs[0].system))
        if baseline not in (systems := {run.system for run in runs}):
            raise unknown_name("baseline", baseline, systems)
        with at_key("comet"):
            comet = top.get("comet") and _model_name(_text(top["comet"]), path.parent)
        with at_key("slurm"):
            return Config(test_sets, runs, baseline, comet, _mapping(top.get("slurm")))


def _mapping(value: Any, known: Collection[str] | None = None, required: Collection[str] = ()) -> dict[str, Any]:
    if not isinstance(value := {} if value is None else value, dict):
        raise InputError(f"expected keys with values, not a {type(value).__name__}")
    for key in value:
        if known is not None and key not in known:
            raise unknown_name("key", str(key), known)
    if missing := [key for key in required if value.get(key) in (None, {})]:
        raise InputError(f"{missing[0]} is missing")
    return {str(key): item for key, item in value.items()}


def _entries(top: dict[str, Any], key: str) -> list[tuple[str, Any]]:
    with at_key(key):
        return list(_mapping(top[key]).items())


def _text(value: Any) -> str:
    if isinstance(value, list | dict) or value is None:
        raise InputError(f"expected one value, not a {type(value).__name__}")
    return str(value)


def _count(name: str, value: Any) -> int | None:
    if value is not None and (type(value) is not int or value < 1):
        raise InputError(f"{name} must be a whole number above 0")
    return value


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _path(value: Any, beside: Path) -> Path:
    if unset := [name for name in re.findall(r"\$\{(\w+)\}", _text(value)) if name not in os.environ]:
        raise InputError(f"set the environment variable {unset[0]}")
    return Path(os.path.normpath(beside.absolute() / Path(os.path.expandvars(str(value))).expanduser()))


def _model_name(name: str, beside: Path) -> str:
    folder = _path(name, beside)
    return str(folder) if folder.exists() or name.startswith((".", "/", "~", "$")) else name


def _test_set(entry: Any, beside: Path) -> TestSetSpec:
    entry = _mapping(
        entry, ["path", *_LANGUAGES, "segments", "limit", "contexts", "audio_track"], ["path", "source_lang"]
    )
    source = language_code(_text(entry["source_lang"]))
    target = str(Options(target_lang=_text(entry.get("target_lang", source))).target_lang)  # which checks its script
    bundled = entry["path"] == _BUNDLED_SAMPLE
    folder = Path(simulagents.__file__).parent / "sample" if bundled else _path(entry["path"], beside)
    segments = _path(entry["segments"], beside) if "segments" in entry else None
    contexts = _path(entry["contexts"], beside) if "contexts" in entry else None
    track: Track = "mix" if entry.get("audio_track") == "mix" else _count("audio_track", entry.get("audio_track"))
    return TestSetSpec(Corpus(folder, source, target, segments, track), _count("limit", entry.get("limit")), contexts)


def _uses_cutoff(policy: Any) -> bool:
    """The default policy does, and one that is unknown is refused later."""
    return not isinstance(policy, str) or policy not in POLICIES or POLICIES[policy].uses_cutoff


def _applies(key: str, grid: dict[str, list[Any]]) -> bool:
    policies = grid.get("policy", [None])
    if key in ("wait_k", "word_ms"):
        return "wait-k" in policies
    if key.startswith("cutoff_") or key == "sentence_wait_ms":
        return any(map(_uses_cutoff, policies))
    return any(grid.get("tta", [])) or not key.startswith("tta_")


def _runs(
    system: str, entry: Any, common: dict[str, Any], sets: dict[str, TestSetSpec], beside: Path
) -> Iterator[Run | OutsideLog]:
    entry = _mapping(entry, [*OPTION_NAMES, "test_sets", "latency_target_ms", "logs"])
    if "logs" in entry:
        for name, paths in _mapping(_mapping(entry, ["logs"], ["logs"])["logs"], sets).items():
            for path, label in zip(paths := _list(paths), short_names(list(map(_text, paths))), strict=True):
                yield OutsideLog(name, system, label if len(paths) > 1 else "", _path(path, beside))
        return
    names = list(_mapping(dict.fromkeys(map(_text, _list(entry.pop("test_sets", list(sets))))), sets))
    if "latency_target_ms" in entry:
        common = {key: value for key, value in common.items() if not key.startswith("cutoff_")}
    grid = {key: _list(value) for key, value in overridden(common, entry).items()}
    if given := [key for key in _LANGUAGES if key in grid]:
        raise InputError(f"{given[0]} belongs to the test set")
    if unused := [key for key in entry if not _applies(key, grid)]:
        raise InputError(f"{unused[0]} would have no effect with this system's policy and tta")
    if empty := [key for key, values in (grid | {"test_sets": names}).items() if not values]:
        raise InputError(f"{empty[0]} has no values")
    folders = [model for model in grid.get("model", []) if isinstance(model, str) and Path(model).is_absolute()]
    short = dict(zip(folders, short_names(folders), strict=True))  # a label goes into files that are passed on
    for name, values in itertools.product(names, itertools.islice(itertools.product(*grid.values()), MOST_RUNS + 1)):
        chosen = dict(zip(grid, values, strict=True))
        for key, value in chosen.items():
            with at_key(key):
                _text("" if value is None else value)
        shown = chosen | ({"model": short[chosen["model"]]} if chosen.get("model") in short else {})
        label = ", ".join(f"{key}={value}" for key, value in shown.items() if len(grid[key]) > 1)
        target = _count("latency_target_ms", chosen.pop("latency_target_ms", None))
        if isinstance(chosen.get("model"), str):
            chosen["model"] = _model_name(chosen["model"], beside)
        corpus = sets[name].corpus
        options = Options(**chosen, source_lang=corpus.source_lang, target_lang=corpus.target_lang)
        if target and not (
            _uses_cutoff(options.policy) and options.cutoff_ms is None and options.cutoff_frames is None
        ):
            raise InputError("latency_target_ms searches the cutoff, so it needs an attention policy and no cutoff")
        yield Run(name, system, label, options, latency_target_ms=target)
