"""Quality against latency of the policies on a text model, run and scored by `simuleval`.

    python scripts/benchmark_text.py en.txt de.txt --lines 260::4 --output runs/text --model google-t5/t5-small \
        --source-lang en --target-lang de

Flags that this script does not know go to the agent. Finished runs in the output are kept.
"""

import argparse
import csv
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from matplotlib.figure import Figure
from sacrebleu import corpus_chrf

from simulagents.evaluation.logs import read_log
from simulagents.files import read_text

AGENT = [sys.executable, "-m", "simuleval.cli", "--agent-class", "simulagents.agents.TextAgent", "--no-progress-bar"]
CURVES = {
    "Attention": [f"--cutoff-words={words}" for words in (1, 2, 3, 5)],
    "Attention, without doubt and agreed": [f"--without=doubt,agreed --cutoff-words={words}" for words in (2, 4)],
    "LocalAgreement": [f"--policy=local-agreement --chunk-words={words}" for words in (1, 2, 3)],
    "Wait-k": [f"--policy=wait-k --wait-k={words}" for words in (3, 4, 6)],
    "Offline": ["--policy=offline"],
}
Scores = dict[str, float]


def folder_of(flags: str, output: Path) -> Path:
    return output / flags.replace("--", "").replace(" ", ",")


def scores_of(flags: str, common: list[str], output: Path) -> Scores:
    if not ((folder := folder_of(flags, output)) / "scores.tsv").exists():
        subprocess.run([*AGENT, *common, *flags.split(), f"--output={folder}"], check=True, stdout=subprocess.DEVNULL)
    with (folder / "scores.tsv").open(encoding="utf-8") as file:
        return {name: float(value) for name, value in next(csv.DictReader(file, delimiter="\t")).items()}


def draw(scores: dict[str, Scores], path: Path) -> None:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    for axes, quality in zip(figure.subplots(1, 2), ("chrF", "BLEU"), strict=True):
        for (name, settings), marker in zip(CURVES.items(), "os^Dv", strict=True):
            points = [(scores[flags]["LAAL"], scores[flags][quality]) for flags in settings]
            if name == "Offline":
                axes.axhline(points[0][1], color="black", linestyle="--", linewidth=1, label=name)
            else:
                axes.plot(*zip(*points, strict=True), marker=marker, label=name)
        axes.set(xlabel="LAAL (source words)", ylabel=quality)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False, fontsize=8)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--lines", default=":", help="a slice, as in Python")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    args, common = parser.parse_known_args()
    args.output.mkdir(parents=True, exist_ok=True)
    chosen = slice(*(int(part) if part else None for part in args.lines.split(":")))
    for side in ("source", "target"):
        lines = read_text(getattr(args, side)).splitlines(keepends=True)[chosen]
        (file := args.output / f"{side}.txt").write_text("".join(lines), encoding="utf-8")
        common.append(f"--{side}={file}")

    settings = [flags for curve in CURVES.values() for flags in curve]
    with ThreadPoolExecutor(args.jobs) as pool:
        found = pool.map(lambda flags: scores_of(flags, common, args.output), settings)
        scores = dict(zip(settings, found, strict=True))
    texts = {flags: [line.prediction for line in read_log(folder_of(flags, args.output))] for flags in settings}
    print("| Flags | LAAL | chrF | BLEU | chrF against the offline output |")
    for flags, own in scores.items():
        likeness = corpus_chrf(texts[flags], [texts[CURVES["Offline"][0]]]).score
        print(f"| `{flags}` | {own['LAAL']:.2f} | {own['chrF']:.1f} | {own['BLEU']:.1f} | {likeness:.1f} |")
    draw(scores, args.output / "curves.svg")


if __name__ == "__main__":
    main()
