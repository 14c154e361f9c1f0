"""The results as TSV, LaTeX and plain text."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from simulagents.evaluation.scoring import LATENCY, QUALITY
from simulagents.experiments.results import Result

NAMES = QUALITY | LATENCY | {"comet": "COMET", "long_yaal_ca": "LongYAAL, aware"}
LATENCIES = ["long_yaal", "long_yaal_ca", "stream_laal"]
SIGNIFICANT = 0.05
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
}


def number(value: float | None, key: str) -> str:
    digits = {"comet": 3, "real_time_factor": 2, "p": 3}.get(key, 2 if key in QUALITY else 0)
    return "–" if value is None or math.isnan(value) else f"{value:.{digits}f}"


def tsv(results: Sequence[Result], output: Path) -> str:
    rows: list[dict[str, object]] = []
    for result in results:
        row: dict[str, object] = {
            "test_set": result.run.test_set,
            "system": result.run.system,
            "setting": result.run.label,
        }
        row |= {key: value for key, value in result.summary.items() if key not in ("warnings", "official")}
        row |= {f"{key}_official": value for key, value in result.summary.get("official", {}).items()}
        for key in [*result.qualities, "long_yaal"]:
            row[f"{key}_low"], row[f"{key}_high"] = result.scores.measure(key).interval
        row |= {f"{key}_p": result.p_values.get(key) for key in result.qualities}
        extra = {"against": result.baseline and result.baseline.run, "memory_mb": result.memory_mb}
        folder = result.folder and result.folder.relative_to(output).as_posix()
        rows.append(
            row | extra | {"meets_target": result.meets_target, "flags": "; ".join(result.flags), "folder": folder}
        )
    file = io.StringIO()
    writer = csv.DictWriter(file, list({key: None for row in rows for key in row}), delimiter="\t", lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    return file.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else round(value, 4)
    if value is None or isinstance(value, int):
        return value
    # A spreadsheet would run these as formulas.
    return f"'{value}" if str(value).lstrip().startswith(("=", "+", "-", "@")) else value


def _rows(results: Sequence[Result], significant: str) -> list[list[str]]:
    keys = [*results[0].qualities, *LATENCIES[:2], "real_time_factor"]
    rows = [["System", "Setting", *(NAMES.get(key, "RTF") for key in keys)]]
    for result in results:
        marked = [key for key in result.qualities if result.p_values.get(key, 1) < SIGNIFICANT]
        numbers = (number(result.summary[key], key) + significant * (key in marked) for key in keys)
        rows.append([result.run.system, result.run.label + " (meets the target)" * result.meets_target, *numbers])
    return rows


def text(test_set: str, results: Sequence[Result]) -> str:
    header, *rows = _rows(results, significant="")
    alignment = ["left", "left", *["right"] * (len(header) - 2)]
    return f"{test_set}\n{tabulate(rows, header, 'plain', disable_numparse=True, colalign=alignment)}\n"


def latex(test_set: str, results: Sequence[Result]) -> str:
    def escaped(words: str) -> str:
        return words.translate(str.maketrans(_LATEX))

    rows = _rows(results, significant=r"$^\dagger$")
    header, *body = (" & ".join([*map(escaped, row[:2]), *row[2:]]).replace("–", "--") + r" \\" for row in rows)
    caption = f"{escaped(test_set)}. Latency in ms."
    if baseline := next((result.baseline for result in results if result.baseline), None):
        caption += (
            rf" $\dagger$: differs from {escaped(baseline.run.system)} at the nearest latency ($p<{SIGNIFICANT}$)."
        )
    table = [
        rf"\begin{{tabular}}{{ll{'r' * (len(rows[0]) - 2)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
    ]
    methods = [
        f"% {' '.join(f'{result.run}: {result.summary["method"]}'.split())}"
        for result in results
        if result.summary["method"]
    ]
    lines = [r"% Needs \usepackage{booktabs}.", *methods, r"\begin{table*}", r"\centering", *table, r"\end{tabular}"]
    return "\n".join([*lines, rf"\caption{{{caption}}}", r"\end{table*}", ""])
