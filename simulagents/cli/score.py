"""Score a log: WER, BLEU, chrF and long-form latency."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from simulagents.errors import InputError
from simulagents.evaluation import comet
from simulagents.evaluation.clip_latency import CLIP_LATENCY
from simulagents.evaluation.columns import LATENCY, QUALITY, UNAWARE, is_proportion
from simulagents.evaluation.logs import read_log
from simulagents.evaluation.scoring_files import saved_method, saved_segmentation
from simulagents.evaluation.testsets import MissingTalksError, read_segmentation
from simulagents.flags import add_comet_flags, add_segmentation_flags

EXAMPLES = """
simulagents score out
simulagents score instances.log --segments segments.yaml --references references.txt --json
"""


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


def execute(args: Namespace) -> None:
    from simulagents.evaluation.scoring import Scores

    talks, saved = read_log(args.log), {}
    segmentation = read_segmentation(args.segments, args.references, args.transcripts)
    # A run's folder has what it was scored against. An earlier log that was moved aside there is another run's.
    run = args.log if args.log.is_dir() else args.log.parent if args.log.name == "instances.log" else None
    if run and not segmentation:
        segmentation, saved = saved_segmentation(run, args.transcripts), saved_method(run)
    try:
        language = args.target_lang or saved.get("target_lang")
        scores = Scores(talks, segmentation, language, args.bleu_tokenizer, complete=not args.partial)
    except MissingTalksError as error:
        raise InputError(f"{error}; --partial scores the others") from None
    if args.comet:
        comet.add_to([scores], args.comet)
    elif saved.get("comet") and not (args.target_lang or args.partial):
        scores.add_comet(*saved["comet"])
    summary = scores.summary()
    print(json.dumps(summary, indent=2) if args.json else table(summary))


def table(summary: dict[str, Any]) -> str:
    def shown(key: str, digits: int) -> str:
        return f"{'-' if summary[key] is None else format(summary[key], f'.{digits}f'):>9}"

    lines = [f"{name:<17}{shown(key, 2)}" for key, name in QUALITY.items()]
    lines += [f"{'COMET':<17}{shown('comet', 4)}"] if "comet" in summary else []
    lines += [f"{'Transcript, WER':<17}{shown('transcript_wer', 2)}"] if "transcript_wer" in summary else []
    lines.append(f"{'Latency, ms':<17}{'unaware':>9}{'aware':>9}")
    for key in ("long_yaal", "long_laal", "stream_laal", *(key for key in CLIP_LATENCY if key in summary)):
        digits = 3 if is_proportion(key) else 0
        lines.append(
            f"  {UNAWARE[key] + ', a share' * bool(digits):<15}{shown(key, digits)}{shown(f'{key}_ca', digits)}"
        )
    lines.append(f"{'Real-time factor':<17}{shown('real_time_factor', 3)}")
    if official := summary.get("official"):
        figures = (f"{name} {official[key]:.2f}" for key, name in (QUALITY | LATENCY).items() if official.get(key))
        lines.append(f"The official tools, which don't tidy the texts, give: {', '.join(figures)}")
    lines += [f"warning: {warning}" for warning in summary["warnings"]]
    return "\n".join([*lines, *filter(None, [summary["method"]]), summary["signature"]])
