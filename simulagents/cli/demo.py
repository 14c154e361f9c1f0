"""Translate a short bundled sample from Spanish into English, and score it."""

from argparse import ArgumentParser, Namespace

import simulagents
from simulagents.cli.score import table
from simulagents.evaluation.logs import LoggedTalk
from simulagents.evaluation.testsets import Recording, read_segmentation
from simulagents.experiments.runner import run_recording
from simulagents.files import SAMPLE, read_text
from simulagents.flags import add_option_flags, options_from
from simulagents.text.words import Word, running_text

EXAMPLES = """
simulagents demo
simulagents demo --cutoff-ms 300
"""


def add_flags(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [flags]"
    add_option_flags(parser)


def execute(args: Namespace) -> None:
    from simulagents.evaluation.scoring import Scores

    options = options_from(args).with_defaults(source_lang="es", target_lang="en")
    stream = simulagents.Stream(simulagents.load_model(options=options), options)
    print(f"Spoken in Spanish:\n{read_text(SAMPLE / 'transcripts.txt')}")
    print(f"Written by {stream.model.name}, after hearing:")
    line = run_recording(stream, Recording(SAMPLE / "sample.ogg", None), _show)
    references = "transcripts.txt" if options.target_lang == "es" else "references.txt"
    segmentation = read_segmentation(SAMPLE / "segments.yaml", SAMPLE / references)
    print("\n" + table(Scores([LoggedTalk.from_line(line)], segmentation).summary()))


def _show(words: list[Word], _seconds: float) -> None:
    if words:
        print(f"{words[0].delay_ms / 1000:5.1f} s {running_text(words)}", flush=True)
