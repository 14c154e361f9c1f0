"""Picks the best run of each language pair from a comparison's results.json."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulagents.errors import InputError, unknown_name
from simulagents.files import read_text
from simulagents.submission import REGIMES, in_regime


@dataclass(frozen=True)
class Entry:
    pair: str
    name: str
    run_folder: Path
    test_set_folder: Path
    summary: dict[str, Any]
    terms: str | None  # the system's own
    has_contexts: bool


def choose(comparison: Path, regime: str, test_sets: Sequence[str] | None) -> list[Entry]:
    if not (index := comparison / "results.json").exists():
        raise InputError(f"{comparison} has no results.json; give a folder that simulagents compare wrote")
    results = json.loads(read_text(index))
    entries: dict[str, Entry] = {}
    for name in test_sets or results["test_sets"]:
        if name not in results["test_sets"]:
            raise unknown_name("test set", name, results["test_sets"])
        test_set = results["test_sets"][name]
        if (pair := f"{test_set['source_lang']}-{test_set['target_lang']}") in entries:
            raise InputError(f"several test sets are {pair}; name one for each pair with --test-sets")
        # An offline run was told where the sentences end, which no submitted system is.
        ours = [run for run in results["runs"] if run["folder"] and not run.get("agent")]
        runs = [run for run in ours if run["test_set"] == name and not run["offline"]]
        best = _best(runs, regime, name)
        label = f"{best['system']} {best['label']}".strip()
        folders = comparison / best["folder"], comparison / test_set["folder"]
        entries[pair] = Entry(pair, label, *folders, best["scores"], best["terms"], test_set["contexts"])
    return list(entries.values())


def _best(runs: list[dict[str, Any]], regime: str, test_set: str) -> dict[str, Any]:
    if not runs:
        raise InputError(f"{test_set} has no finished streaming run; finish one, or name the others with --test-sets")
    if not (inside := [run for run in runs if in_regime(run["scores"]["long_yaal"], regime)]):
        latencies = sorted(round(run["scores"]["long_yaal"]) for run in runs if run["scores"]["long_yaal"] is not None)
        raise InputError(
            f"no run on {test_set} is in the {regime} regime, {REGIMES[regime][0]} to {REGIMES[regime][1]} ms; "
            f"they have {latencies}. Add a system with latency_target_ms: {REGIMES[regime][1]}"
        )
    if not (steady := [run for run in inside if not run["stalls"]]):
        raise InputError(f"every run on {test_set} in the {regime} regime stalls, as in {inside[0]['stalls'][0]}")
    return max(steady, key=lambda run: run["scores"][run["quality"]] * (-1 if run["quality"] == "wer" else 1))
