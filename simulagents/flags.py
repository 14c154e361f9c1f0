"""Command-line pieces that `simuleval` and `simulagents` share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from simulagents.audio.decoding import Track
from simulagents.errors import unknown_name


def add_segmentation_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--segments", type=Path, help="YAML or JSON list of each sentence's wav, offset, duration")
    parser.add_argument("--references", type=Path, help="one line of reference text for each segment")


def audio_track(text: str) -> Track:
    return "mix" if text == "mix" else int(text)


def add_recording_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--audio-track", type=audio_track, help="from 1, or mix (default: the one a player takes)")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--context", type=Path, help="a glossary, a text or a PDF whose terms go into the prompt")
    either.add_argument("--contexts", type=Path, help="a list of such files, one for each recording")


def add_comet_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--transcripts", type=Path, help="for COMET: one line of what was said for each segment")
    parser.add_argument("--comet", metavar="MODEL", help="add COMET with this checkpoint, such as Unbabel/XCOMET-XL")


def fail_in_one_line(parser: ArgumentParser) -> None:
    """Report a bad flag without pages of usage, and name the nearest flag to an unknown one."""

    def error(message: str) -> NoReturn:
        parser.exit(2, f"simulagents: error: {message}\n")

    def parse_args(args: Sequence[str] | None = None) -> Namespace:
        parsed, extra = parser.parse_known_args(args)
        if extra and extra[0].startswith("-"):
            error(str(unknown_name("option", extra[0].split("=")[0], parser._option_string_actions)))
        if extra:
            error(f"unexpected argument {extra[0]}")
        return parsed

    # Set on the instance, because SimulEval makes its parser itself.
    vars(parser).update(error=error, parse_args=parse_args)
