"""report.html. The words of each recording are packed apart, and unpacked only when that recording is chosen."""

import base64
import gzip
import itertools
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

import simulagents
from simulagents.evaluation import columns
from simulagents.evaluation.bootstrap import RESAMPLES
from simulagents.evaluation.logs import representative_settings
from simulagents.experiments.results import Result
from simulagents.files import short_names, write_atomically
from simulagents.report.figures import Style, axis_name
from simulagents.report.settings import commands_of, settings_of
from simulagents.report.tables import SIGNIFICANT, Line, Table
from simulagents.report.traces import explained_steps
from simulagents.submission import REGIMES

_TRACES = "report-traces"  # beside the page, since they can be far larger than all else


def write_page(
    folder: Path,
    title: str,
    tables: Sequence[Table],
    styles: dict[str, Style],
    figures: Sequence[dict[str, str]],
    failures: Sequence[tuple[str, str]],
) -> None:
    """`figures` has the files of each table, under their names."""
    shutil.rmtree(folder / _TRACES, ignore_errors=True)
    sets = [_set_data(table, index, folder.absolute()) for index, table in enumerate(tables)]
    templates = Environment(
        loader=PackageLoader(__package__, "page"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template("report.html").render(
        title=title,
        sections=[(table, files, _packed_talks(table)) for table, files in zip(tables, figures, strict=True)],
        data={"sets": sets, "styles": list(styles.items()), "regimes": list(REGIMES.items())},
        failures=failures,
        columns=columns,
        significant=SIGNIFICANT,
        resamples=RESAMPLES,
        version=simulagents.__version__,
    )
    write_atomically(folder / "report.html", page)


def _set_data(table: Table, index: int, folder: Path) -> dict[str, Any]:
    keys = [*table.qualities, table.latency, f"{table.latency}_ca"]
    talks = [] if table.averaged else table.lines[0].results[0].scores.talks
    runs = []
    for position, line in enumerate(table.lines):
        run = {"name": line.name, "system": line.system, "label": line.label, "offline": line.offline}
        run["values"] = {key: [line.value(key), columns.number(line.value(key), key)] for key in keys}
        runs.append(run | (_run_data(line.only, table.lines, folder, f"{index}-{position}") if line.only else {}))
    return {
        "name": table.name,
        "qualities": table.qualities,
        "latencies": keys[-2:],
        "axes": {key: axis_name(key) for key in keys},
        "talks": short_names([talk.source for talk in talks]) if talks else [],
        "runs": runs,
    }


def _run_data(result: Result, lines: Sequence[Line], folder: Path, name: str) -> dict[str, Any]:
    return {
        "baseline": next((index for index, line in enumerate(lines) if line.only is result.baseline), None),
        "method": result.summary["method"],
        "settings": [[key, str(value)] for key, value in settings_of(result).items()],
        "commands": list(commands_of(result, folder).items()),
        "traces": _write_traces(result, folder, name),
        "separator": "" if result.scores.by_character else " ",
    }


def _packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(errors="replace"), 6, mtime=0)).decode()


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _write_traces(result: Result, folder: Path, name: str) -> dict[int, str]:
    """As scripts, since a page that is opened as a file may load nothing else. Returns the file of each talk."""
    files = {}
    for position, talk in enumerate(result.scores.talks):
        if result.folder and result.options and (trace := result.folder / "trace" / f"{talk.index}.jsonl").exists():
            steps = explained_steps(trace, representative_settings(result.scores.talks)["options"])
            files[position] = f"{_TRACES}/{name}-{position}.js"
            (folder / _TRACES).mkdir(exist_ok=True)
            (folder / files[position]).write_text(f'document.currentScript.packed = "{_packed(_json(steps))}";\n')
    return files


def _packed_talks(table: Table) -> list[str]:
    """For each talk, a line with its segments, and a line for each run. All runs have the talks in one order."""
    results = [line.only for line in table.lines if line.only]
    packed = []
    for talk, segments in enumerate(results[0].scores.segments if results else []):
        spans = [[round(part.offset_ms), round(part.offset_ms + part.duration_ms), part.reference] for part in segments]
        packed.append(_packed("\n".join(map(_json, [spans, *(_writes(result, talk) for result in results)]))))
    return packed


def _writes(result: Result, talk: int) -> list[Any]:
    """The words that came together, with their time and their segment."""
    scores = result.scores
    timed = zip(map(round, scores.talks[talk].delays), scores.assignment[talk], scores.words[talk], strict=True)
    return [[*when, [word for *_, word in words]] for when, words in itertools.groupby(timed, key=lambda one: one[:2])]
