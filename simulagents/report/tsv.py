"""Every figure of every run, for a spreadsheet."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path

from simulagents.experiments.results import Result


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
