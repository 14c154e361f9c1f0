"""What each of our rules earns: every system of a config runs with all its rules, and without one at a time.

    python scripts/ablate_rules.py eval_configs/rules.yaml --output runs/rules

A system's test sets are scored as one. A recording runs again only without a rule that fired in it. Finished
recordings are kept in the output.
"""

import argparse
import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simulagents import Options, load_model
from simulagents.evaluation.corpora import TestSet
from simulagents.evaluation.logs import LoggedTalk
from simulagents.evaluation.scoring import Scores
from simulagents.evaluation.testsets import Recording
from simulagents.experiments.config import read_config
from simulagents.experiments.runner import new_stream, run_recording
from simulagents.files import write_atomically
from simulagents.options import RULE_NAMES
from simulagents.provenance import code_digest

_model = functools.cache(load_model)


def log_line(options: Options, recording: Recording, output: Path) -> dict[str, Any]:
    identity = json.dumps([options.given, recording.fingerprint, code_digest()], sort_keys=True)
    if not (file := output / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json").exists():
        stream = new_stream(_model(str(options.model)), options, recording)
        write_atomically(file, json.dumps(run_recording(stream, recording)))
    return json.loads(file.read_bytes())


def column(tasks: Sequence[tuple[Options, TestSet]], output: Path) -> dict[str, str]:
    talks = [(options, recording) for options, test_set in tasks for recording in test_set.recordings]
    segmentation = {name: part for _, test_set in tasks for name, part in (test_set.segmentation or {}).items()}
    quality = "wer" if tasks[0][0].source_lang == tasks[0][0].target_lang else "chrf"

    def scored(lines: Sequence[dict[str, Any]]) -> tuple[float, float]:
        summary = Scores(list(map(LoggedTalk.from_line, lines)), segmentation).summary()
        return summary[quality], summary["long_yaal"]

    whole = [log_line(*talk, output) for talk in talks]
    score, latency = scored(whole)
    cells = {"All rules": f"{quality} {score:.1f}, {latency:.0f} ms; {sum(line['steps'] for line in whole)} steps"}
    for rule in RULE_NAMES:
        fired = [line["rules_fired"].get(rule, 0) for line in whole]
        lines = [
            log_line(options.replace(without=rule), recording, output) if count else line
            for (options, recording), line, count in zip(talks, whole, fired, strict=True)
        ]
        if any(fired):
            other_score, other_latency = scored(lines)
            cells[f"`{rule}`"] = f"{other_score - score:+.1f}, {other_latency - latency:+.0f} ms ({sum(fired)})"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--systems", nargs="+", help="default: all")
    args = parser.parse_args()
    config, columns = read_config(args.config), {}
    args.output.mkdir(parents=True, exist_ok=True)
    for system in args.systems or dict.fromkeys(run.system for run in config.runs):
        tasks = [(run.options, config.test_sets[run.test_set].read()) for run in config.runs if run.system == system]
        columns[system] = column(tasks, args.output)
    print("| Without |", " | ".join(columns), "|\n|---|" + "---|" * len(columns))
    for row in ("All rules", *(f"`{rule}`" for rule in RULE_NAMES)):
        print(f"| {row} |", " | ".join(cells.get(row, "") for cells in columns.values()), "|")


if __name__ == "__main__":
    main()
