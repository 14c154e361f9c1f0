"""Shares the runs among several processes, on this machine's GPUs or on a Slurm cluster, through submitit."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import submitit
import torch

from simulagents.errors import InputError, one_line
from simulagents.experiments.config import AgentRun, Run
from simulagents.experiments.results import collect
from simulagents.experiments.sweep import Sweep
from simulagents.models.hardware import gpu_problem

_SLURM_DEFAULTS = {"time": 24 * 60, "gpus_per_node": 1, "cpus_per_task": 4, "job_name": "simulagents"}
_NO_TIME_LIMIT_MIN = 10**7


def on_gpus(sweep: Sweep, runs: Sequence[Run | AgentRun], gpus: Sequence[int]) -> None:
    # A worker without its GPU would go on for days on the CPU.
    if absent := [gpu for gpu in gpus if gpu not in range(torch.cuda.device_count())]:
        raise InputError(f"--gpus names GPU {absent[0]}, but torch sees {torch.cuda.device_count()}, counted from 0")
    # submitit overwrites this variable, so map torch's GPU numbers through it, or a hidden GPU could be used.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    if not all(map(str.isdigit, visible)):
        raise InputError("--gpus needs CUDA_VISIBLE_DEVICES to be unset, or to hold numbers")
    executor = submitit.LocalExecutor(sweep.output / "workers")

    def submit(gpu: int, *task: Any) -> submitit.Job:
        device = int(visible[gpu]) if visible else gpu
        executor.update_parameters(timeout_min=_NO_TIME_LIMIT_MIN, gpus_per_node=1, visible_gpus=[device])
        return executor.submit(*task)

    _wait(sweep, [submit(gpu, _work, sweep, share) for gpu, share in zip(gpus, _shares(runs, len(gpus)), strict=False)])
    if sweep.config.comet:
        _wait(sweep, [submit(gpus[0], _score, sweep)])


def on_slurm(sweep: Sweep, runs: Sequence[Run | AgentRun], jobs: int) -> None:
    try:
        cluster = submitit.SlurmExecutor(sweep.output / "workers")
        cluster.update_parameters(**_SLURM_DEFAULTS | sweep.config.slurm)
        shares = _shares(runs, jobs)
        _wait(sweep, cluster.map_array(_work, [sweep] * len(shares), shares) if shares else [])
        if sweep.config.comet:
            _wait(sweep, [cluster.submit(_score, sweep)])
    except (RuntimeError, ValueError) as error:
        raise InputError(f"slurm: {one_line(error)}") from None


def _work(sweep: Sweep, runs: Sequence[Run | AgentRun]) -> None:
    if torch.cuda.device_count() and (problem := gpu_problem("cuda")):  # it would go on for days on the CPU
        raise InputError(problem)
    sweep.work(runs)


def _score(sweep: Sweep) -> None:
    """Leaves COMET's scores in the comparison's folder."""
    for what, reason in collect(sweep)[1]:
        print(f"{what}: {reason}", file=sys.stderr)


def _shares(runs: Sequence[Run | AgentRun], workers: int) -> list[Sequence[Run | AgentRun]]:
    return [runs[index::workers] for index in range(min(workers, len(runs)))]


def _wait(sweep: Sweep, jobs: Sequence[submitit.Job]) -> None:
    if jobs:
        print(f"{len(jobs)} workers are started; their output is in {sweep.output / 'workers'}", file=sys.stderr)
    try:
        for job in jobs:
            if job.exception() is not None:
                print(f"worker {job.job_id} ended early; see {job.paths.stderr}", file=sys.stderr)
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        raise
