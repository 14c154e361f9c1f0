"""Rank a model's attention heads by how well they follow the source, and write the best as options."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import yaml

from simulagents.audio.check import check_audio
from simulagents.audio.decoding import read_audio
from simulagents.errors import InputError
from simulagents.files import read_text, write_atomically
from simulagents.flags import add_option_flags, options_from

EXAMPLES = """
simulagents calibrate nvidia/canary-1b-v2 talk.mp4 --source-lang en --target-lang de
simulagents run talk.mp4 --options-file heads.yaml --source-lang en --target-lang de
simulagents calibrate google-t5/t5-small talk.txt --source-lang en --target-lang de
"""


def add_flags(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL AUDIO... [flags]"
    parser.add_argument("model", metavar="MODEL", help="Hub name or folder")
    parser.add_argument("audio", metavar="AUDIO", nargs="+", type=Path, help="speech, or text for a text model")
    parser.add_argument("--seconds", type=int, default=60, help="of speech, shared among the files (default: 60)")
    parser.add_argument("--output", type=Path, default=Path("heads.yaml"), help="the map goes beside it, as .png")
    add_option_flags(parser)


def execute(args: Namespace) -> None:
    options = options_from(args)
    if args.output.suffix not in (".yaml", ".yml"):
        raise InputError(f"--output names the options file, so {args.output} must end in .yaml")
    if taken := [path for path in (args.output, args.output.with_suffix(".png")) if path.exists()]:
        raise InputError(f"{taken[0]} exists; give another --output")
    if args.seconds < 1:
        raise InputError("--seconds must be at least 1")

    from simulagents.checks.calibration import listen, save_map, sentences_of, utterances_of
    from simulagents.models import read_model
    from simulagents.models.heads import LEAST_STEADINESS, rank

    model, seconds = read_model(args.model), args.seconds / len(args.audio)
    resolved = model.resolve(options)  # refuses a wrong task before any audio is read
    utterances: list[Any] = []
    for path in args.audio:
        if model.reads_text:
            utterances += sentences_of(read_text(path), seconds, resolved)
        else:
            check_audio(path)
            utterances += utterances_of(read_audio(path), seconds)
    if not utterances:
        raise InputError("the file holds no text" if model.reads_text else "the audio holds no speech")
    if options.source_lang is None and model.detects_language:
        options = options.replace(source_lang=model.detect_language(utterances[0], model.prepare(options))[0])
    ranking = rank(listen(model, utterances, model.prepare(options)))

    args.output.parent.mkdir(parents=True, exist_ok=True)
    save_map(ranking, picture := args.output.with_suffix(".png"), Path(model.name).name)
    for layer, head in ranking.chosen:
        print(f"layer {layer}, head {head}: {ranking.scores[layer, head]:.2f}")
    print(f"Their mean has a steadiness of {ranking.steadiness:.2f}. The map of all heads is {picture}")
    if ranking.steadiness < LEAST_STEADINESS:
        raise InputError("no head follows the source; check the languages, and try `simulagents check`")
    write_atomically(args.output, yaml.safe_dump({"heads": ranking.heads, "z_score": ranking.z_score}))
    print(f"Use them with --options-file {args.output}")
