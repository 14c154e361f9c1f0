"""Scores the finished runs, and tests each against the baseline."""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simulagents.errors import InputError, explain, one_line
from simulagents.evaluation import comet
from simulagents.evaluation.diagnosis import Place, faults, flags_of, stalls
from simulagents.evaluation.scoring import Scores
from simulagents.evaluation.scoring_files import save_scores, segmentation_of
from simulagents.evaluation.testsets import write_segmentation
from simulagents.experiments.config import AgentRun, OutsideLog, Run
from simulagents.experiments.folders import keep_earlier_report
from simulagents.experiments.record import RUN_FORMAT
from simulagents.files import without_folders, write_atomically
from simulagents.options import Options
from simulagents.provenance import code_digest

if TYPE_CHECKING:
    from simulagents.experiments.sweep import Sweep


@dataclass
class Result:
    run: Run | AgentRun | OutsideLog
    scores: Scores
    transcribes: bool
    folder: Path | None  # None for a log of another system
    summary: dict[str, Any] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    baseline: Result | None = None  # the baseline system's run that is nearest in latency
    meets_target: bool = False

    @property
    def options(self) -> Options | None:
        return self.run.options if isinstance(self.run, Run) else None

    @property
    def offline(self) -> bool:
        return self.options is not None and self.options.is_offline

    @cached_property
    def faults(self) -> dict[str, list[Place]]:
        return faults(self.scores, waits=self.offline)

    @property
    def latency(self) -> float:
        return self.scores.latency("long_yaal")

    @property
    def qualities(self) -> list[str]:
        """The first is the main one."""
        return ["wer"] if self.transcribes else [key for key in ("comet", "chrf", "bleu") if key in self.summary]

    @property
    def memory_mb(self) -> float | None:
        return max((talk.memory_mb for talk in self.scores.talks if talk.memory_mb), default=None)

    @cached_property
    def p_values(self) -> dict[str, float]:
        if self.baseline is None:
            return {}
        return {key: self.scores.measure(key).p_value(self.baseline.scores.measure(key)) for key in self.qualities}

    @property
    def made_with(self) -> set[str]:
        """What can differ between runs although their folders are named alike."""
        settings = filter(None, (talk.settings for talk in self.scores.talks))
        return {f"version {made['version']} in {made['options']['precision']}" for made in settings}


def _results_of(sweep: Sweep, run: Run | AgentRun | OutsideLog) -> tuple[list[Result], list[tuple[str, str]]]:
    corpus = sweep.config.test_sets[run.test_set].corpus
    transcribes = corpus.source_lang == corpus.target_lang
    if isinstance(run, OutsideLog):
        return [Result(run, sweep.outside_scores(run), transcribes, None)], []
    results, failures = [], []
    for folder in sweep.folders(run):
        if folder.finished:
            results.append(Result(folder.run, sweep.scores(folder), transcribes, folder.path))
        else:
            reason = folder.error.read_text(encoding="utf-8") if folder.error.exists() else "not finished"
            failures.append((str(folder.run), reason.split("\n")[0]))
    if isinstance(run, Run) and run.latency_target_ms and results:
        if under := [trial for trial in results if trial.latency < run.latency_target_ms]:
            max(under, key=lambda trial: trial.latency).meets_target = True
        else:
            failures.append((str(run), f"no cutoff got under {run.latency_target_ms} ms; try a smaller chunk_ms"))
    return results, failures


def collect(sweep: Sweep, runs_comet: bool = True) -> tuple[list[Result], list[tuple[str, str]]]:
    """The results, and each failure with its reason. Without `runs_comet`, COMET's scores must be cached."""
    results, failures = [], []
    for run in sweep.config.rows:
        try:
            found, failed = _results_of(sweep, run)
            for result in found:
                result.summary = result.scores.summary()
                result.flags = flags_of(result.scores, result.faults)
        except Exception as error:
            found, failed = [], [(str(run), f"scoring failed: {explain(error)}")]
        results += found
        failures += failed

    if sweep.config.comet:
        try:
            translations = [result.scores for result in results if not result.transcribes]
            comet.add_to(translations, sweep.config.comet, sweep.output / "comet.jsonl", computes=runs_comet)
        except InputError as error:
            failures.append(("COMET", one_line(error)))
    for result in results:
        result.summary = result.scores.summary()  # now with COMET
        alike = [r.made_with for r in results if r.run.system == result.run.system and r.options]
        if result.options and not result.options.precision and len(set().union(*alike)) > 1:
            result.flags.append(f"made with {' and '.join(sorted(result.made_with))}, unlike other runs of this system")
        rivals = [r for r in results if (r.run.test_set, r.run.system) == (result.run.test_set, sweep.config.baseline)]
        if rivals and result.run.system != sweep.config.baseline:
            result.baseline = min(rivals, key=lambda rival: _distance(rival.latency, result.latency))
        if isinstance(result.run, Run):
            if (made := result.scores.talks[0].settings or {}).get("code") != code_digest():
                result.flags.append(f"made by other code than this, of version {made.get('version')}")
            if (code := sweep.code(result.run)) and made.get("plugins", {}) != code["plugins"]:
                result.flags.append("made before its plug-in was changed")
        if result.folder:
            save_scores(result.scores, result.folder, result.flags)
    return results, [(run, without_folders(reason)) for run, reason in failures]


def _distance(one: float, other: float) -> float:
    return math.inf if math.isnan(one - other) else abs(one - other)


def write_index(sweep: Sweep, results: list[Result]) -> None:
    """results.json and a copy of the references, so that the folder is all that `submit` needs."""
    runs: list[dict[str, Any]] = [
        {
            "test_set": result.run.test_set,
            "system": result.run.system,
            "label": result.run.label,
            "folder": result.folder and result.folder.relative_to(sweep.output).as_posix(),
            "offline": result.offline,
            "agent": isinstance(result.run, AgentRun),
            "terms": result.options and result.options.terms,
            "quality": result.qualities[0],
            "stalls": list(map(str, stalls(result.scores))),
            "scores": result.summary,
        }
        for result in results
    ]
    keep_earlier_report(sweep.output, {(run["test_set"], run["folder"] or run["system"]) for run in runs})
    test_sets: dict[str, dict[str, Any]] = {
        name: {
            "source_lang": spec.corpus.source_lang,
            "target_lang": spec.corpus.target_lang,
            "folder": f"test_sets/{sweep.slugs[name]}",
            "contexts": spec.contexts is not None,
        }
        for name, spec in sweep.config.test_sets.items()  # also those without results, which `submit` refuses
    }
    for name, scores in {result.run.test_set: result.scores for result in results}.items():
        write_segmentation(segmentation_of(scores), sweep.output / test_sets[name]["folder"])
    write_atomically(
        sweep.output / "results.json",
        json.dumps({"format": RUN_FORMAT, "test_sets": test_sets, "runs": runs}, indent=1),
    )
