"""Shares the runs among several processes, on this machine's GPUs or on a Slurm cluster, through submitit."""

import os
import sys
from collections.abc import Sequence

import submitit

from simulagents.errors import InputError
from simulagents.sweeps.config import Run
from simulagents.sweeps.sweep import Sweep

_SLURM_DEFAULTS = {"time": 24 * 60, "gpus_per_node": 1, "cpus_per_task": 4, "job_name": "simulagents"}
_NO_TIME_LIMIT_MIN = 10**7


def _work(sweep: Sweep, runs: Sequence[Run], gpu: str | None) -> None:
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    sweep.work(runs)


def _executor(sweep: Sweep, slurm: bool) -> submitit.Executor:
    folder = sweep.output / "workers"
    if not slurm:
        executor = submitit.LocalExecutor(folder)
        executor.update_parameters(timeout_min=_NO_TIME_LIMIT_MIN)
        return executor
    try:
        cluster = submitit.SlurmExecutor(folder)
        cluster.update_parameters(**_SLURM_DEFAULTS | sweep.config.slurm)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"slurm: {error}") from None
    return cluster


def work_in_parallel(sweep: Sweep, runs: Sequence[Run], gpus: Sequence[str | None], slurm: bool) -> None:
    """One worker for each of `gpus`, where None is whichever Slurm grants. Returns when all have ended."""
    gpus = gpus[: len(runs)]
    shares = [runs[index :: len(gpus)] for index in range(len(gpus))]
    jobs = _executor(sweep, slurm).map_array(_work, [sweep] * len(gpus), shares, gpus)
    print(
        f"{len(jobs)} workers are on {len(runs)} runs; their output is in {sweep.output / 'workers'}", file=sys.stderr
    )
    try:
        for job in jobs:
            if job.exception() is not None:
                print(f"worker {job.job_id} ended early; see {job.paths.stderr}", file=sys.stderr)
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        raise
