"""Checks all runs of a config, and carries out those that are not finished."""

import dataclasses
import gc
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import psutil
import torch
from filelock import FileLock
from tqdm import tqdm

from simulagents.errors import InputError, at_key, explain
from simulagents.evaluation.corpora import TestSet
from simulagents.evaluation.logs import append_line, finished_lines, read_log
from simulagents.evaluation.scoring import Scores
from simulagents.models import read_model
from simulagents.models.checkpoint import Checkpoint
from simulagents.options import Options, default_model
from simulagents.runner import run_recording
from simulagents.segmented import for_segments, new_stream
from simulagents.sweeps.config import Config, Run
from simulagents.sweeps.folders import RunFolder
from simulagents.sweeps.target import search_cutoff


def model_name(run: Run) -> str:
    assert run.options is not None
    return run.options.model or default_model(run.options.policy)


def _weights(run: Run) -> tuple[str, ...]:
    assert run.options is not None
    return model_name(run), run.options.device, run.options.precision or ("fp32" if run.options.exact else "")


class Sweep:
    """It holds no weights, so it can be sent to a worker."""

    def __init__(self, config: Config, test_sets: dict[str, TestSet], output: Path) -> None:
        self.config, self.test_sets, self.output = config, test_sets, output.absolute()
        self._identities: dict[str, str] = {}
        self._resolved: dict[Options, Options] = {}
        models: dict[str, Checkpoint] = {}
        for run in config.runs:
            with at_key(f"systems.{run.system}, on {run.test_set}"):
                if run.options is None:
                    self.scores(run, run.log)
                    continue
                if (name := model_name(run)) not in models:
                    models[name] = read_model(name)
                    self._identities[name] = models[name].identity
                # The device may exist only where the run is carried out.
                options = for_segments(run.options).replace(device="cpu")
                self._resolved[run.options] = models[name].resolve(options.with_policy_defaults())

    def folder(self, run: Run) -> RunFolder:
        assert run.options is not None
        options, test_set = run.options, self.test_sets[run.test_set]
        if run.latency_target_ms:
            resolved = self._resolved[options.replace(cutoff_ms=None)].replace(
                cutoff_frames=None, cutoff_ms=options.cutoff_ms
            )
        else:
            resolved = self._resolved[options]
        return RunFolder.of(run, resolved, self.output, test_set, self._identities[model_name(run)])

    def scores(self, run: Run, log: Path | None) -> Scores:
        assert log is not None
        test_set, talks = self.test_sets[run.test_set], read_log(log)
        if run.options is not None:  # the folder's digest vouches for the audio, even if it has moved since
            pairs = zip(talks, test_set.recordings, strict=True)
            talks = [dataclasses.replace(talk, source=str(recording.path)) for talk, recording in pairs]
        elif self.config.test_sets[run.test_set].limit:
            wanted = {recording.path.stem for recording in test_set.recordings}
            talks = [talk for talk in talks if PureWindowsPath(talk.source).stem in wanted]
        return Scores(talks, test_set.segmentation, self.config.test_sets[run.test_set].corpus.target_lang)

    def folders(self, run: Run, carry_out: Callable[[RunFolder], None] = lambda _: None) -> list[RunFolder]:
        """One, or for a latency target those of the search so far. `carry_out` gets each that is not finished."""
        found = []

        def finish(trial: Run) -> bool:
            found.append(folder := self.folder(trial))
            if not folder.finished:
                carry_out(folder)
            return folder.finished

        def latency_of(cutoff: int) -> float | None:
            assert run.options is not None
            label = ", ".join(filter(None, [run.label, f"cutoff_ms={cutoff}"]))
            trial = dataclasses.replace(run, label=label, options=run.options.replace(cutoff_ms=cutoff))
            return self.scores(trial, found[-1].log).latency("long_yaal") if finish(trial) else None

        if run.latency_target_ms:
            search_cutoff(run.latency_target_ms, latency_of)
        else:
            finish(run)
        return found

    def unfinished(self) -> list[Run]:
        """Those of one model together."""
        runs = [run for run in self.config.runs if run.options and not self.folders(run)[-1].finished]
        return sorted(runs, key=_weights)

    def work(self, runs: Sequence[Run]) -> None:
        """A run that fails leaves its reason in its folder, and the next one starts."""
        model: Checkpoint | None = None
        loaded = None

        def carry_out(folder: RunFolder) -> None:
            nonlocal model, loaded
            folder.path.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.path / ".lock"):  # a worker of an earlier call may still be at it
                folder.error.unlink(missing_ok=True)
                try:
                    if model is None or loaded != _weights(folder.run):  # two copies might not fit
                        model, loaded = None, _weights(folder.run)
                        gc.collect()
                        model = read_model(model_name(folder.run))
                    self._stream_recordings(folder, model)
                except Exception as error:
                    print(f"{folder.run} failed: {explain(error)}", file=sys.stderr)
                    folder.error.write_text(f"{explain(error)}\n\n{traceback.format_exc()}", encoding="utf-8")

        for run in runs:
            # An error in scoring a trial comes again, and is reported, when the results are collected.
            with suppress(Exception):
                self.folders(run, carry_out)

    def _stream_recordings(self, folder: RunFolder, model: Checkpoint) -> None:
        assert folder.run.options is not None
        if model.identity != self._identities[model.name]:
            raise InputError(f"{model.name} has changed since the comparison began; run the command again")
        done, recordings = len(finished_lines(folder.log)), self.test_sets[folder.run.test_set].recordings
        seconds = sum(recording.seconds or 0 for recording in recordings[done:])
        with tqdm(total=round(seconds), desc=str(folder.run), unit="s", disable=None) as progress:
            for index, recording in list(enumerate(recordings))[done:]:
                stream = new_stream(model, folder.run.options, recording)
                folder.start(stream.settings, resuming=index > 0)
                memory = _Memory()

                def watch(words: list, seconds: float, memory: _Memory = memory) -> None:
                    if words:
                        memory.sample()
                    progress.update(min(seconds, progress.total - progress.n))

                line = run_recording(stream, recording, watch)
                append_line(folder.log, {"index": index, **line, "memory_mb": memory.sample()})
        if progress.disable:
            print(f"finished {folder.run}", file=sys.stderr)


class _Memory:
    """The most seen: on a GPU its own, else the process's resident memory, which is sampled."""

    def __init__(self) -> None:
        self._gpus = [gpu for gpu in range(torch.cuda.device_count()) if torch.cuda.memory_allocated(gpu)]
        self._most = 0
        for gpu in self._gpus:
            torch.cuda.reset_peak_memory_stats(gpu)

    def sample(self) -> int:
        now = sum(map(torch.cuda.max_memory_allocated, self._gpus)) or psutil.Process().memory_info().rss
        self._most = max(self._most, now // 2**20)
        return self._most
