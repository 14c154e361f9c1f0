"""Scores the finished runs, and tests each against the baseline."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simulagents.errors import InputError, one_line
from simulagents.evaluation import comet
from simulagents.evaluation.diagnosis import diagnose
from simulagents.evaluation.scoring import Scores
from simulagents.sweeps.config import Run
from simulagents.sweeps.folders import write_atomically

if TYPE_CHECKING:
    from simulagents.sweeps.sweep import Sweep


@dataclass
class Result:
    run: Run
    scores: Scores
    transcribes: bool
    folder: Path | None  # None for a log of another system
    summary: dict[str, Any] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    baseline: "Result | None" = None  # the baseline system's run that is nearest in latency
    meets_target: bool = False

    @property
    def offline(self) -> bool:
        return self.run.options is not None and self.run.options.policy == "offline"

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

    def p_value(self, key: str) -> float | None:
        return self.baseline and self.scores.measure(key).p_value(self.baseline.scores.measure(key))


def collect(sweep: "Sweep") -> tuple[list[Result], list[tuple[str, str]]]:
    """The results, and what has none with the reason."""
    results, failures = [], []
    for run in sweep.config.runs:
        corpus = sweep.config.test_sets[run.test_set].corpus
        transcribes = corpus.source_lang == corpus.target_lang
        if run.options is None:
            results.append(Result(run, sweep.scores(run, run.log), transcribes, None))
            continue
        trials = []
        for folder in sweep.folders(run):
            if folder.finished:
                trials.append(Result(folder.run, sweep.scores(folder.run, folder.log), transcribes, folder.path))
            else:
                reason = folder.error.read_text(encoding="utf-8") if folder.error.exists() else "not finished"
                failures.append((str(folder.run), reason.split("\n")[0]))
        if run.latency_target_ms and trials:
            if under := [trial for trial in trials if trial.latency < run.latency_target_ms]:
                max(under, key=lambda trial: trial.latency).meets_target = True
            else:
                failures.append((str(run), f"no cutoff got under {run.latency_target_ms} ms; try a smaller chunk_ms"))
        results += trials

    if sweep.config.comet:
        try:
            translations = [result.scores for result in results if not result.transcribes]
            comet.add_to(translations, sweep.config.comet, cache=sweep.output / "comet.jsonl")
        except InputError as error:
            failures.append(("COMET", one_line(error)))
    for result in results:
        result.summary = result.scores.summary()
        result.flags = [*diagnose(result.scores, waits=result.offline), *result.summary["warnings"]]
        rivals = [r for r in results if (r.run.test_set, r.run.system) == (result.run.test_set, sweep.config.baseline)]
        if rivals and result.run.system != sweep.config.baseline:
            result.baseline = min(rivals, key=lambda rival: _distance(rival.latency, result.latency))
        if result.folder:
            write_atomically(
                result.folder / "scores.json", json.dumps(result.summary | {"flags": result.flags}, indent=2)
            )
    return results, failures


def _distance(one: float, other: float) -> float:
    return math.inf if math.isnan(one - other) else abs(one - other)
