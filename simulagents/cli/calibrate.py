"""Rank a model's attention heads by how well they follow the speech, and write the best as options."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import yaml

from simulagents.audio.check import check_audio
from simulagents.audio.decoding import read_audio
from simulagents.errors import InputError
from simulagents.files import write_atomically
from simulagents.flags import add_option_flags, options_from

_LEAST_STEADINESS = 0.5  # three in four pairs of tokens peak in their order

EXAMPLES = """
simulagents calibrate nvidia/canary-1b-v2 talk.mp4 --source-lang en --target-lang de
simulagents run talk.mp4 --options-file heads.yaml --source-lang en --target-lang de
"""


def add_flags(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL AUDIO... [flags]"
    parser.add_argument("model", metavar="MODEL", help="Hub name or folder")
    parser.add_argument("audio", metavar="AUDIO", nargs="+", type=Path, help="speech like that which it will get")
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
    for path in args.audio:
        check_audio(path)

    from simulagents.checks.calibration import listen, rank, utterances_of
    from simulagents.models import read_model

    model = read_model(args.model)
    model.resolve(options)  # refuses a wrong task before any audio is read
    utterances = [one for path in args.audio for one in utterances_of(read_audio(path), args.seconds / len(args.audio))]
    if not utterances:
        raise InputError("the audio holds no speech")
    if options.source_lang is None and model.detects_language:
        options = options.replace(source_lang=model.detect_language(utterances[0], model.prepare(options))[0])
    ranking = rank(listen(model, utterances, model.prepare(options)))

    args.output.parent.mkdir(parents=True, exist_ok=True)
    ranking.save_map(picture := args.output.with_suffix(".png"), Path(model.name).name)
    for layer, head in ranking.chosen:
        print(f"layer {layer}, head {head}: {ranking.scores[layer, head]:.2f}")
    print(f"Their mean has a steadiness of {ranking.steadiness:.2f}. The map of all heads is {picture}")
    if ranking.steadiness < _LEAST_STEADINESS:
        raise InputError("no head follows the speech; check the languages, and try `simulagents check`")
    write_atomically(args.output, yaml.safe_dump({"heads": ranking.heads, "z_score": ranking.z_score}))
    print(f"Use them with --options-file {args.output}")
