"""Make the separate environment that COMET runs in, at $SIMULAGENTS_COMET or in ~/.cache/simulagents."""

from argparse import ArgumentParser, Namespace

from simulagents.evaluation import comet


def add_flags(parser: ArgumentParser) -> None:
    pass


def execute(args: Namespace) -> None:
    comet.install()
    print(f"COMET is ready in {comet.environment()}")
