"""The `simulagents` command."""

import io
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

import simulagents
from simulagents.cli import calibrate, check, compare, convert, demo, run, score, submit
from simulagents.cli.install import Install
from simulagents.environments import COMET, FAIRSEQ2
from simulagents.errors import exit_on_input_error
from simulagents.flags import end_help_with, fail_in_one_line

_COMMANDS: dict[str, Any] = {
    "demo": demo,
    "run": run,
    "score": score,
    "compare": compare,
    "submit": submit,
    "convert": convert,
    "check": check,
    "calibrate": calibrate,
    "install-comet": Install(COMET),
    "install-fairseq2": Install(FAIRSEQ2),
}
EXAMPLES = """
simulagents demo
simulagents run talk.mp4 --source-lang en --target-lang de
simulagents compare eval_configs/quickstart.yaml --output runs/quickstart
"""


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = ArgumentParser(prog="simulagents", description=simulagents.__doc__)
    parser.add_argument("--version", action="version", version=simulagents.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
        command.add_flags(subparser)
        if examples := getattr(command, "EXAMPLES", None):
            end_help_with(subparser, examples)
        subparser.set_defaults(execute=command.execute)
        fail_in_one_line(subparser)
    fail_in_one_line(parser)
    end_help_with(parser, EXAMPLES)
    # A command's own parser knows which of its flags is nearest to a mistyped one.
    if argv and argv[0] in _COMMANDS:
        args = subparsers.choices[argv[0]].parse_args(argv[1:])
    else:
        args = parser.parse_args(argv or ["--help"])
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding is the locale's, which may lack the words' script
        sys.stdout.reconfigure(encoding="utf-8")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with exit_on_input_error():
        try:
            args.execute(args)
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except BrokenPipeError:  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(141) from None
