"""Write a log in the format of SimulEval or of simulstream."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from simulagents.errors import InputError
from simulagents.evaluation.conversion import simuleval_lines, simulstream_lines
from simulagents.evaluation.logs import read_log
from simulagents.files.jsonl import write_lines

EXAMPLES = """
simulagents convert out --to simulstream --output metrics.jsonl
"""


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("log", type=Path, help="a log in either format, or a folder with an instances.log")
    parser.add_argument("--to", choices=("simuleval", "simulstream"), required=True)
    parser.add_argument("--output", type=Path, required=True, help="the new log")


def execute(args: Namespace) -> None:
    talks = read_log(args.log)
    lines = simulstream_lines(talks) if args.to == "simulstream" else simuleval_lines(talks)
    if args.output.exists():
        raise InputError(f"{args.output} exists; give another --output")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    write_lines(args.output, lines)
