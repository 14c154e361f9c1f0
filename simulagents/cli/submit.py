"""Make an IWSLT submission from the best dev runs of a comparison, or check one."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from simulagents.errors import InputError
from simulagents.submission import REGIMES

EXAMPLES = """
simulagents submit runs/sweep --regime low --output bundle
simulagents submit bundle --regime low --check
"""


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="the output of compare; with --check, a bundle")
    parser.add_argument("--regime", choices=REGIMES, required=True, help="unaware LongYAAL of 0-2 s, or of 2-4 s")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--output", type=Path, help="a new folder for the bundle")
    action.add_argument("--check", action="store_true", help="validate a bundle again")
    parser.add_argument("--contact", help="name and email address for the README, which the organisers require")
    parser.add_argument("--test-sets", nargs="+", metavar="NAME", help="the dev sets, one for each pair (default: all)")


def execute(args: Namespace) -> None:
    if not (find_spec("simulstream") and find_spec("mweralign")):
        raise InputError("submit validates with the official tools; install the simulstream extra")

    from simulagents.submission.bundle import write_bundle
    from simulagents.submission.choice import choose
    from simulagents.submission.validation import validate

    if args.check:
        scores = validate(args.folder, args.regime)
    else:
        if args.output.exists() and any(args.output.iterdir()):
            raise InputError(f"{args.output} is not empty; give another --output")
        scores = write_bundle(choose(args.folder, args.regime, args.test_sets), args.regime, args.contact, args.output)
    for pair, found in scores.items():
        print(f"{pair}: " + ", ".join(f"{name} {value:.2f}" for name, value in found.items()))
    print(f"{args.output or args.folder} is valid for the {args.regime} regime")
    if args.output and not args.contact:
        print(f"Before you send it, put a name and an email address into {args.output / 'README.md'}")
