"""A run's folder. Its name holds a digest of all that decides its results, so other results never get into it."""

import hashlib
import json
import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulagents.errors import InputError
from simulagents.evaluation.corpora import TestSet
from simulagents.experiments.config import AgentRun, Run
from simulagents.files import read_text, unused_name
from simulagents.options import PLAIN_POLICIES, Options

_FIELD_DEFAULTS = {name: field.default for name, field in Options.model_fields.items()}
_REPORT = ("report.html", "results.tsv", "results.tex", "figures", "test_sets", "results.json", "report-traces")


def claim(output: Path) -> None:
    """Mark the folder as a comparison's, unless that would put files of others at risk."""
    marker = output / ".simulagents"
    if not marker.exists() and (taken := [name for name in _REPORT if (output / name).exists()]):
        raise InputError(f"{output / taken[0]} is not from a comparison, and would be replaced; give another --output")
    output.mkdir(parents=True, exist_ok=True)
    marker.touch()


def keep_earlier_report(output: Path, runs: Collection[tuple[str, str]]) -> None:
    """Move it aside if it has a run, by test set and by folder or system, that is not among `runs`."""
    earlier = json.loads(read_text(index))["runs"] if (index := output / "results.json").exists() else []
    if any((run["test_set"], run["folder"] or run["system"]) not in runs for run in earlier):
        (aside := unused_name(output / "earlier-report")).mkdir()
        for name in _REPORT:
            if (output / name).exists():
                (output / name).rename(aside / name)
        print(f"The earlier report had other runs, and is now in {aside}", file=sys.stderr)


def slug(text: str) -> str:
    return re.sub(r"[^\w=.,+-]+", "-", text).strip(".-")[:60] or "_"


def slugs(names: Iterable[str]) -> dict[str, str]:
    """A file name for each. Where two would be the same, on a disk that ignores case too, the later gets a digest."""
    found: dict[str, str] = {}
    for name in names:
        taken = slug(name).casefold() in map(str.casefold, found.values())
        found[name] = slug(name) + taken * f"-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    return found


def _identifying_options(run: Run | AgentRun) -> dict[str, Any]:
    """Only those that were given, so that a release with new options finds old folders."""
    if isinstance(run, AgentRun):
        return {"agent": run.agent.name, "flags": run.agent.flags}
    given = run.options.replace(model=None, translator=None, **run.written_policies).given
    if run.options.preset != "default" or run.options.policy not in PLAIN_POLICIES:
        return given
    # Here nothing replaces a field's default, so naming it makes no other run.
    return {name: value for name, value in given.items() if value != _FIELD_DEFAULTS.get(name)}


@dataclass(frozen=True)
class RunFolder:
    run: Run | AgentRun
    path: Path
    recordings: int

    @classmethod
    def of(
        cls, run: Run | AgentRun, code: dict[str, Any] | None, runs: Path, test_set: TestSet, model_identity: str
    ) -> list[RunFolder]:
        """The run's folders under `runs`. The last is the current one; other code made the others."""
        given = _identifying_options(run)
        spans = isinstance(run, Run) and run.options.is_offline
        audio = [(talk.path.name, talk.fingerprint, talk.terms, spans and talk.spans) for talk in test_set.recordings]
        system, folders = runs / slug(run.system), list[RunFolder]()
        while not folders or folders[-1]._is_outdated(code):
            content = json.dumps([given, model_identity, audio, len(folders)], sort_keys=True)
            digest = hashlib.sha256(content.encode()).hexdigest()[:10]
            name = f"{slug(run.label.replace(' ', ''))}-{digest}" if run.label else digest
            # Looked up by digest alone, since a run's label changes when the grid gets another list.
            folders.append(cls(run, next(system.glob(f"*{digest}"), system / name), len(test_set.recordings)))
        return folders

    def _is_outdated(self, code: dict[str, Any] | None) -> bool:
        if not (file := self.path / "run.json").exists():
            return False
        recorded = json.loads(read_text(file))
        return code is None or (recorded.get("code"), recorded.get("plugins")) != (code["code"], code["plugins"])

    @property
    def log(self) -> Path:
        return self.path / "instances.log"

    @property
    def transcripts(self) -> Path:
        """Shared by the runs on its test set. No system's folder starts with a dot."""
        return self.path.parents[1] / ".transcripts"

    @property
    def error(self) -> Path:
        return self.path / "error.txt"

    @property
    def finished(self) -> bool:
        return self.log.exists() and self.log.read_bytes().count(b"\n") >= self.recordings

    @property
    def about(self) -> dict[str, str]:
        """For run.json."""
        return {"test_set": self.run.test_set, "system": self.run.system, "label": self.run.label}
