"""Time the page of a large comparison in Chromium.

    python scripts/benchmark_report.py references.txt --runs 200 --talks 20

The talks are made of the given sentences. Each run has its own delays, and another word in place of one in five. The
segment of each word is known, so resegmentation is skipped, which changes nothing on the page.
"""

import argparse
import itertools
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from simulagents.evaluation.logs import LoggedTalk
from simulagents.evaluation.scoring import Scores
from simulagents.evaluation.testsets import Segment, Segmentation
from simulagents.experiments.config import OutsideLog
from simulagents.experiments.results import Result
from simulagents.files import read_text
from simulagents.report.figures import styles_of
from simulagents.report.tables import table_of
from simulagents.report.webpage import write_page

WORD_MS = 400


def talks_of(sentences: list[str], talks: int, minutes: int) -> Segmentation:
    endless, found = itertools.cycle(sentences), {}
    for talk in range(talks):
        segments, at = [], 0
        while at < 60_000 * minutes:
            segments.append(Segment(at, length := WORD_MS * len((text := next(endless)).split()), text))
            at += length
        found[f"talk{talk}.wav"] = segments
    return found


def made_up_run(number: int, talks: Segmentation, vocabulary: list[str]) -> Result:
    rng, logged, assignment = np.random.default_rng(number), [], []
    for name, segments in talks.items():
        spoken = [(index, word) for index, part in enumerate(segments) for word in part.reference.split()]
        words = [vocabulary[rng.integers(len(vocabulary))] if rng.random() < 0.2 else word for _, word in spoken]
        times = WORD_MS * np.arange(len(words)) + 200 * (number % 10) + rng.integers(1500, size=len(words))
        logged.append(LoggedTalk(name, " ".join(words), (np.maximum.accumulate(times) // 1000 * 1000 + 1000).tolist()))
        assignment.append([index for index, _ in spoken])
    scores = Scores(logged, talks, "de")
    scores.assignment = assignment
    row = OutsideLog("talks", f"System {number // 10}", f"cutoff_ms={200 * (number % 10)}", Path())
    summary = {key: scores.measure(key).value for key in ("chrf", "long_yaal")}
    about = {"method": None, "signature": "", "recordings": len(talks), "segments": len(scores.instances)}
    return Result(row, scores, False, None, summary | about)


def time_page(file: Path, runs: list[str], talks: list[str]) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        actions: dict[str, Callable[[], object]] = {
            "Open": lambda: page.goto(file.as_uri()),
            "Choose a run": lambda: page.select_option("#a", runs[-1]),
            "Choose a recording": lambda: page.select_option("#talk", talks[-1]),
            "Next sentence": lambda: page.evaluate("later.click()"),
            "Move the cursor": lambda: page.evaluate("cursor.value = cursor.min, cursor.oninput(), cursor.onchange()"),
        }
        print("| Action | Time until it is drawn |\n|---|---|")
        for name, action in actions.items():
            started = time.perf_counter()
            action()
            page.wait_for_function("document.body.dataset.shown === location.hash")
            page.evaluate("new Promise(requestAnimationFrame)")
            print(f"| {name} | {1000 * (time.perf_counter() - started):.0f} ms |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sentences", type=Path, help="German, one on each line")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--talks", type=int, default=20)
    parser.add_argument("--minutes", type=int, default=6, help="of each talk; MCIF's have about 6")
    parser.add_argument("--output", type=Path, help="a folder in which to keep the page")
    args = parser.parse_args()
    text = read_text(args.sentences)
    talks = talks_of([line for line in text.splitlines() if line.strip()], args.talks, args.minutes)
    results = [made_up_run(number, talks, text.split()) for number in range(args.runs)]
    for number, result in enumerate(results[10:]):
        result.baseline = results[number % 10]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (args.output or Path(scratch)).absolute()).mkdir(exist_ok=True)
        table = table_of(results, ["chrf", "long_yaal"])
        write_page(folder, "large", [table], styles_of(line.system for line in table.lines), [{}], [])
        words = sum(len(talk) for result in results for talk in result.scores.words)
        print(f"{words:,} words in {(folder / 'report.html').stat().st_size / 2**20:.1f} MB")
        time_page(folder / "report.html", [line.name for line in table.lines], list(talks))


if __name__ == "__main__":
    main()
