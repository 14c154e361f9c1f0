"""Run a grid of systems on test sets, score them, and write a report. The same command resumes."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from simulagents.errors import InputError, at_key
from simulagents.evaluation import comet
from simulagents.experiments.config import read_config
from simulagents.flags import add_trace_flag

EXAMPLES = """
simulagents compare sweep.yaml --output runs/sweep
simulagents compare sweep.yaml --output runs/sweep --gpus 0,1 --trace
simulagents compare sweep.yaml --output runs/sweep --report-only
"""


def gpu_list(text: str) -> list[int]:
    return [int(gpu) for gpu in text.split(",")]


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("config", type=Path, help="a YAML file; see eval_configs/")
    parser.add_argument("--output", type=Path, required=True, help="folder for the runs and the report")
    parser.add_argument(
        "--batch", type=int, default=1, help="recordings that share each pass of the model; leaves out aware latency"
    )
    add_trace_flag(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--gpus", type=gpu_list, help="share the runs among these GPUs, such as 0,1,2,3")
    where.add_argument("--slurm", type=int, metavar="JOBS", help="share the runs among this many Slurm jobs")
    where.add_argument("--dry-run", action="store_true", help="check everything and list the unfinished runs")
    where.add_argument("--report-only", action="store_true", help="report on the runs that are finished")


def execute(args: Namespace) -> None:
    config = read_config(args.config)
    if args.slurm is not None and args.slurm < 1:
        raise InputError("--slurm needs at least 1 job")
    if args.batch < 1:
        raise InputError("--batch must be at least 1")
    if config.comet and not args.report_only:
        comet.require(config.comet)
    test_sets = {}
    for name, spec in config.test_sets.items():
        with at_key(f"{args.config}: test_sets.{name}"):
            test_sets[name] = spec.read()
            if config.comet and spec.corpus.source_lang != spec.corpus.target_lang:
                comet.require_transcripts(test_sets[name].segmentation.values())

    from simulagents.experiments import workers
    from simulagents.experiments.folders import claim
    from simulagents.experiments.results import collect, write_index
    from simulagents.experiments.sweep import Sweep
    from simulagents.report import write_report

    with at_key(str(args.config)):
        sweep = Sweep(config, test_sets, args.output, args.batch, args.report_only, args.trace)
    runs = sweep.unfinished()
    if args.dry_run:
        print(*runs, f"{len(runs)} of {len(config.to_run)} runs are not finished", sep="\n")
        return
    claim(args.output)
    if args.gpus:
        workers.on_gpus(sweep, runs, args.gpus)
    elif args.slurm:
        workers.on_slurm(sweep, runs, args.slurm)
    elif not args.report_only:
        sweep.work(runs)

    results, failures = collect(sweep, runs_comet=not (args.gpus or args.slurm))
    write_index(sweep, results)
    print(write_report(args.output, args.config.stem, config, results, failures))
    for run, reason in failures:
        print(f"simulagents: {run}: {reason}", file=sys.stderr)
    print(f"The report is {args.output / 'report.html'}")
    if failures and not args.report_only:
        raise SystemExit(1)
