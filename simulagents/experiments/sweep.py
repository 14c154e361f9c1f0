"""Checks all runs of a config, and carries out those that are not finished."""

import dataclasses
import functools
import gc
import itertools
import shutil
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from filelock import FileLock

from simulagents.errors import InputError, at_key, explain
from simulagents.evaluation.corpora import TestSet
from simulagents.evaluation.logs import LoggedTalk, read_log
from simulagents.evaluation.scoring import Scores
from simulagents.evaluation.scoring_files import save_segmentation
from simulagents.evaluation.testsets import representative
from simulagents.experiments.config import AgentRun, Config, OutsideLog, Run
from simulagents.experiments.folders import RunFolder, slugs
from simulagents.experiments.record import write_record
from simulagents.experiments.recordings import stream_recordings
from simulagents.experiments.runner import with_own_terms
from simulagents.experiments.target import search_cutoff
from simulagents.files import LOCK
from simulagents.models import read_model
from simulagents.models.choice import chosen_model
from simulagents.models.family import Family
from simulagents.models.lanes import interleave
from simulagents.options import POLICY_OPTIONS, Options
from simulagents.plugins import PluginError
from simulagents.segmented import for_segments
from simulagents.signature import code_identity
from simulagents.stages import resolve_stages, translator_of


def model_name(run: Run) -> str:
    return chosen_model(run.options)


def _weights(run: Run | AgentRun) -> tuple[str, ...]:
    if isinstance(run, AgentRun):
        return ()
    return (
        model_name(run),
        run.options.device,
        run.options.precision or ("fp32" if run.options.exact else run.options.preset),
        run.options.translator or "",
    )


def _models(model: Family, run: Run) -> list[Family]:
    return [model, translator_of(model, run.options.translator)] if run.options.translator else [model]


def _code_key(run: Run | AgentRun) -> tuple[str | None, ...]:
    if isinstance(run, AgentRun):
        return (run.agent.name,)
    return model_name(run), *map(run.options.values.get, POLICY_OPTIONS)


def _batches(run: Run) -> bool:
    """An adapting run has its own weights, and a cascade's transcript is timed for the runs that will share it."""
    return not (run.options.tta or run.options.translator)


class Sweep:
    """It holds no weights, so it can be sent to a worker."""

    def __init__(
        self,
        config: Config,
        test_sets: dict[str, TestSet],
        output: Path,
        batch: int = 1,
        reports_only: bool = False,
        traces: bool = False,
    ) -> None:
        self.config, self.test_sets, self.output = config, test_sets, output.absolute()
        self.batch, self._reports_only, self.slugs = batch, reports_only, slugs(config.test_sets)
        self._traces = traces
        self._identities: dict[str, str] = {}
        self._code: dict[tuple[str | None, ...], dict[str, Any] | None] = {}
        read, checked = functools.cache(read_model), set[tuple[str, Options]]()
        for row in config.rows:
            with at_key(f"systems.{row.system}, on {row.test_set}"):
                if isinstance(row, OutsideLog):
                    self.outside_scores(row)
                    continue
                if isinstance(row, AgentRun):
                    self._code[_code_key(row)] = self._code_of(row.agent.code)
                    if row.agent.python and not (reports_only or shutil.which(row.agent.python)):
                        raise InputError(f"no such program: {row.agent.python}")
                    continue
                model = read(model_name(row))
                self._identities |= {one.name: one.identity for one in _models(model, row)}
                self._code[_code_key(row)] = self._code_of(functools.partial(code_identity, row.options, model))
                # Resolving the options runs a plug-in's code, which a report must not do.
                if not reports_only and (row.test_set, row.options) not in checked:
                    checked.add((row.test_set, row.options))
                    recording = representative(test_sets[row.test_set].recordings)
                    # The device may exist only where the run is carried out.
                    options = with_own_terms(for_segments(row.options), recording)
                    resolve_stages(model, options.replace(device="cpu", translator_device=None))

    def _code_of(self, digests: Callable[[], dict[str, Any]]) -> dict[str, Any] | None:
        try:
            return digests()
        except InputError, PluginError:
            if self._reports_only:  # on someone else's runs, whose plug-in may not be here
                return None
            raise

    def code(self, run: Run | AgentRun) -> dict[str, Any] | None:
        """The digests of today's code for it. None if its plug-in is not here."""
        return self._code[_code_key(run)]

    def folder(self, run: Run | AgentRun) -> RunFolder:
        runs = self.output / "runs" / self.slugs[run.test_set]
        names = [model_name(run), run.options.translator] if isinstance(run, Run) else []
        identity = " ".join(self._identities[name] for name in names if name)
        folders = RunFolder.of(run, self.code(run), runs, self.test_sets[run.test_set], identity)
        finished = (folder for folder in reversed(folders) if self._reports_only and folder.finished)
        return next(finished, folders[-1])

    def scores(self, folder: RunFolder) -> Scores:
        """With the audio's current paths. The folder's digest shows that it is the same audio, even if it was moved."""
        talks = sorted(read_log(folder.log), key=lambda talk: talk.index or 0)
        pairs = zip(talks, self.test_sets[folder.run.test_set].recordings, strict=True)
        moved = [dataclasses.replace(talk, source=str(recording.path)) for talk, recording in pairs]
        return self._scores(moved, folder.run.test_set)

    def outside_scores(self, log: OutsideLog) -> Scores:
        talks = read_log(log.path)
        if self.config.test_sets[log.test_set].limit:
            wanted = {recording.path.stem for recording in self.test_sets[log.test_set].recordings}
            talks = [talk for talk in talks if PureWindowsPath(talk.source).stem in wanted]
        return self._scores(talks, log.test_set)

    def _scores(self, talks: Sequence[LoggedTalk], test_set: str) -> Scores:
        return Scores(talks, self.test_sets[test_set].segmentation, self.config.test_sets[test_set].corpus.target_lang)

    def folders(self, run: Run | AgentRun, carry_out: Callable[[RunFolder], None] = lambda _: None) -> list[RunFolder]:
        """One, or for a latency target those of the search so far. `carry_out` gets each that is not finished."""
        found = []

        def finish(trial: Run | AgentRun) -> bool:
            found.append(folder := self.folder(trial))
            if not folder.finished:
                carry_out(folder)
            return folder.finished

        def latency_of(run: Run, cutoff: int) -> float | None:
            label = ", ".join(filter(None, [run.label, f"cutoff_ms={cutoff}"]))
            trial = dataclasses.replace(run, label=label, options=run.options.replace(cutoff_ms=cutoff))
            return self.scores(found[-1]).latency("long_yaal") if finish(trial) else None

        if isinstance(run, Run) and run.latency_target_ms:
            search_cutoff(run.latency_target_ms, functools.partial(latency_of, run))
        else:
            finish(run)
        return found

    def unfinished(self) -> list[Run | AgentRun]:
        """Sorted, so that runs on the same weights follow each other."""
        runs = [run for run in self.config.to_run if not self.folders(run)[-1].finished]
        return sorted(runs, key=_weights)

    def work(self, runs: Sequence[Run | AgentRun]) -> None:
        """A run that fails leaves its reason in its folder, and the next one starts."""
        for run in runs:
            if isinstance(run, AgentRun):
                self._do(run, functools.partial(self._run_agent, run))
        for (name, *_), sharing in itertools.groupby([run for run in runs if isinstance(run, Run)], key=_weights):
            self._work_on(list(sharing), functools.cache(functools.partial(read_model, name)))
            gc.collect()  # the next model, or COMET, might not fit beside these weights
            torch.cuda.empty_cache()

    def _do(self, run: Run | AgentRun, fill: Callable[[RunFolder], None]) -> None:
        def carry_out(folder: RunFolder) -> None:
            folder.path.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.path / LOCK):  # a worker of an earlier command may still be writing it
                folder.error.unlink(missing_ok=True)
                try:
                    save_segmentation(self.test_sets[run.test_set].segmentation, folder.path)
                    fill(folder)
                except Exception as error:
                    print(f"{folder.run} failed: {explain(error)}", file=sys.stderr)
                    if isinstance(error, PluginError):
                        traceback.print_exception(error.__cause__)
                    folder.error.write_text(f"{explain(error)}\n\n{traceback.format_exc()}", encoding="utf-8")

        try:
            self.folders(run, carry_out)
        except Exception as error:  # in making its folder, or in scoring a trial
            print(f"{run} failed: {explain(error)}", file=sys.stderr)

    def _run_agent(self, run: AgentRun, folder: RunFolder) -> None:
        recordings = self.test_sets[run.test_set].recordings
        write_record(folder.path, folder.about | run.agent.settings, recordings)
        run.agent.run(recordings, folder.path / "simuleval", folder.log)
        print(f"finished {run}", file=sys.stderr)

    @torch.inference_mode()  # around all lanes: they share the mode, and one that ended would turn it off for all
    def _work_on(self, runs: Sequence[Run], model: Callable[[], Family]) -> None:
        def stream(width: int, folder: RunFolder) -> None:
            trial = folder.run
            assert isinstance(trial, Run)
            for one in _models(model(), trial):
                if one.identity != self._identities[one.name]:
                    raise InputError(f"{one.name} has changed since the comparison began; run it again")
            stream_recordings(
                folder, trial.options, self.test_sets[trial.test_set].recordings, model(), width, self._traces
            )

        def do(run: Run, width: int) -> None:
            self._do(run, functools.partial(stream, width))

        # Latency searches may share a folder, so only their recordings are batched.
        alone = [run for run in runs if run.latency_target_ms or not _batches(run)]
        together = {self.folder(run).path: run for run in runs if _batches(run) and not run.latency_target_ms}
        width = min(len(together), self.batch) or 1
        interleave((functools.partial(do, run, self.batch // width) for run in together.values()), width)
        for run in alone:
            do(run, self.batch if _batches(run) else 1)
