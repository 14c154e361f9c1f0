"""Score a log: WER, BLEU, chrF and long-form latency."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from simulagents.errors import InputError
from simulagents.evaluation import comet
from simulagents.evaluation.logs import read_log
from simulagents.evaluation.testsets import MissingTalksError, read_segmentation
from simulagents.flags import add_comet_flags, add_segmentation_flags


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("log", type=Path, help="a log of SimulEval or simulstream, or a folder with an instances.log")
    add_segmentation_flags(parser)
    add_comet_flags(parser)
    parser.add_argument("--target-lang", help="default: as the log says, or else the language of the references")
    parser.add_argument(
        "--bleu-tokenizer",
        choices=("13a", "intl", "zh", "char", "ja-mecab", "ko-mecab", "none"),
        help="default: 13a, zh for Chinese, ja-mecab for Japanese, char for other unspaced languages",
    )
    parser.add_argument("--partial", action="store_true", help="score a log that lacks some of the talks")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _references_of_a_run(log: Path) -> Path | None:
    """A comparison's run is scored on its test set's segments, as in its scores.json."""
    run = (log if log.is_dir() else log.parent).resolve()
    if not (run / "run.json").exists():
        return None
    # The first release kept them only once for the whole comparison.
    for folder in (run, *(top / "test_sets" / run.parents[1].name for top in run.parents[3:4])):
        if (folder / "segments.yaml").exists():
            return folder
    raise InputError(f"{log} is a comparison's run without its references; give --segments and --references")


def execute(args: Namespace) -> None:
    from simulagents.evaluation.scoring import Scores

    talks = read_log(args.log)
    if not (args.segments or args.references) and (folder := _references_of_a_run(args.log)):
        args.segments, args.references = folder / "segments.yaml", folder / "references.txt"
    segmentation = read_segmentation(args.segments, args.references, args.transcripts)
    try:
        scores = Scores(talks, segmentation, args.target_lang, args.bleu_tokenizer, complete=not args.partial)
    except MissingTalksError as error:
        raise InputError(f"{error}; --partial scores the others") from None
    if args.comet:
        comet.add_to([scores], args.comet)
    summary = scores.summary()
    print(json.dumps(summary, indent=2) if args.json else table(summary))


def table(summary: dict[str, Any]) -> str:
    from simulagents.evaluation.scoring import LATENCY, QUALITY

    def shown(key: str, digits: int) -> str:
        return f"{'-' if summary[key] is None else format(summary[key], f'.{digits}f'):>9}"

    lines = [f"{name:<17}{shown(key, 2)}" for key, name in QUALITY.items()]
    lines += [f"{'COMET':<17}{shown('comet', 4)}"] if "comet" in summary else []
    lines.append(f"{'Latency, ms':<17}{'unaware':>9}{'aware':>9}")
    for key in ("long_yaal", "long_laal", "stream_laal"):
        lines.append(f"  {LATENCY[key]:<15}{shown(key, 0)}{shown(f'{key}_ca', 0)}")
    lines.append(f"{'Real-time factor':<17}{shown('real_time_factor', 3)}")
    if official := summary.get("official"):
        figures = (f"{name} {official[key]:.2f}" for key, name in (QUALITY | LATENCY).items() if official.get(key))
        lines.append(f"The official tools, which don't tidy the texts, give: {', '.join(figures)}")
    lines += [f"warning: {warning}" for warning in summary["warnings"]]
    return "\n".join([*lines, *filter(None, [summary["method"]]), summary["signature"]])
