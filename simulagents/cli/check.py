"""Test a checkpoint: tokens against generate, rows against eager attention, and its text against references."""

import itertools
from argparse import SUPPRESS, ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import simulagents
from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, Samples
from simulagents.audio.check import check_audio
from simulagents.audio.decoding import read_audio
from simulagents.checks.quality import Finding, scored, scored_on_bundled_speech
from simulagents.errors import InputError
from simulagents.files import SAMPLE, read_text, unused_name
from simulagents.flags import add_option_flags, options_from
from simulagents.options import EXACT, Options
from simulagents.text.words import running_text

if TYPE_CHECKING:
    from simulagents.models.checkpoint import Checkpoint

_CLIP = 7 * SAMPLE_RATE

EXAMPLES = """
simulagents check openai/whisper-small
simulagents check nvidia/canary-1b-v2 --audio talk.wav --source-lang en --target-lang de
"""


def add_flags(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [flags]"
    parser.add_argument("model", nargs="?", default=SUPPRESS, metavar="MODEL", help="Hub name or folder")
    parser.add_argument("--audio", type=Path, help="its first 7 s are used (default: a bundled Spanish sample)")
    parser.add_argument("--reference", type=Path, help="the right text for all of --audio, to score that instead")
    parser.add_argument("--output", type=Path, help="the picture (default: alignment.png, or the next free number)")
    add_option_flags(parser)


def execute(args: Namespace) -> None:
    options = options_from(args)
    if options.model is None:
        raise InputError("name the model to check")
    if args.audio and not options.source_lang:
        raise InputError("give --source-lang with --audio")
    if args.reference and not args.audio:
        raise InputError("give --audio with --reference")
    if (reference := args.reference and read_text(args.reference).strip()) == "":
        raise InputError(f"{args.reference} is empty")
    picture = _picture_path(args.output)
    audio = _clip(args.audio or SAMPLE / "sample.ogg")

    from simulagents.models import read_model
    from simulagents.models.checkpoint import Checkpoint

    if (model := read_model(options.model)).reads_text:
        raise InputError(f"{model.name} is a text model, and this checks speech models; try `simulagents calibrate`")
    device = model.with_hardware(options).device
    options = options.with_defaults(precision="fp32" if device == "cpu" else None)
    findings = []
    if isinstance(model, Checkpoint):  # the others have no twin in transformers
        findings += _against_transformers(model, audio, _with_a_task(model, options), picture)
    findings += (
        [scored(model, args.audio, reference, options)] if reference else scored_on_bundled_speech(model, options)
    )
    for passed, text in findings:
        print(f"{'ok' if passed else 'FAILED':<10}{text}")
    if not all(finding.passed for finding in findings):
        raise SystemExit(1)


def _against_transformers(model: Checkpoint, audio: Samples, options: Options, picture: Path) -> list[Finding]:
    from simulagents.checks.selftest import SelfTest

    precision = model.resolve(options).precision
    exact = model.prepare(options.replace(exact=True, precision=precision, **dict.fromkeys(EXACT)))
    print(f"{model.name}: {exact.source_lang} to {exact.target_lang}, {exact.policy}, {precision} on {exact.device}")
    test = SelfTest(model, audio, exact)
    print(f"Prompt:   {test.prompt()!r}\nOffline:  {model.vocabulary.text(test.ours.tokens).strip()}")
    stream = simulagents.Stream(model, options)
    words = stream.push(audio) + stream.finish()
    chunks = itertools.groupby(words, lambda word: word.delay_ms)
    print("Streamed:", *(f"[{delay / 1000:g} s]{running_text(written)}" for delay, written in chunks))
    if test.peaks_are_stuck():
        print("warning   most tokens peak at one position, so the policy is blind; try `simulagents calibrate`")
    if test.ours.tokens:
        test.save_picture(picture)
        print(f"The alignment is in {picture}. Its peaks should follow the speech from left to right.")
    return [test.tokens(), test.rows(), Finding(bool(words), f"streaming wrote {len(words)} words")]


def _picture_path(asked: Path | None) -> Path:
    if asked is None:
        return unused_name(usual) if (usual := Path("alignment.png")).exists() else usual
    if asked.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--output names the picture, so {asked} must end in .png, .pdf or .svg")
    if asked.exists():
        raise InputError(f"{asked} exists; give another --output")
    asked.parent.mkdir(parents=True, exist_ok=True)
    return asked


def _clip(path: Path) -> Samples:
    check_audio(path)
    audio = NO_SAMPLES
    for block in read_audio(path):
        if len(audio := np.concatenate([audio, block])) >= _CLIP:
            break
    return audio[:_CLIP]


def _with_a_task(model: Checkpoint, options: Options) -> Options:
    """If none is given, the first that the model can do with the Spanish sample."""
    if options.source_lang:
        return options
    for source, target in [("es", "en"), ("es", "es")]:
        with suppress(InputError):
            model.resolve(task := options.with_defaults(source_lang=source, target_lang=target))
            return task
    return options.replace(source_lang="en")
