"""The report of a comparison: one HTML file that needs no network, tables in TSV and LaTeX, and PDF figures."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

import simulagents
from simulagents.evaluation.bootstrap import RESAMPLES
from simulagents.experiments.folders import slugs
from simulagents.experiments.results import Result
from simulagents.files import write_atomically
from simulagents.report import figures, tables


def write_report(folder: Path, title: str, results: Sequence[Result], failures: Sequence[tuple[str, str]]) -> str:
    """Returns the main figures as text."""
    (folder / "figures").mkdir(exist_ok=True)
    by_set = {
        name: [r for r in results if r.run.test_set == name] for name in dict.fromkeys(r.run.test_set for r in results)
    }
    sections = []
    for name, runs in by_set.items():
        plots = {}
        for key in runs[0].qualities:
            figure = figures.quality_against_latency(runs, key)
            plots[tables.NAMES[key]] = figures.save(figure, folder / "figures" / f"{slugs(by_set)[name]}-{key}.pdf")
        sections.append({"name": name, "results": runs, "plots": plots, "timelines": _timelines(runs)})
    templates = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("report.html").render(
        title=title,
        sections=sections,
        failures=failures,
        tables=tables,
        resamples=RESAMPLES,
        version=simulagents.__version__,
    )
    write_atomically(folder / "report.html", page)
    write_atomically(folder / "results.tsv", tables.tsv(results, folder.absolute()))
    write_atomically(folder / "results.tex", "\n".join(tables.latex(name, runs) for name, runs in by_set.items()))
    return "\n".join(tables.text(name, runs) for name, runs in by_set.items())


def _timelines(results: Sequence[Result]) -> dict[str, Any]:
    """All runs of a test set have its talks in the same order."""
    first = results[0].scores
    return {
        "talks": [
            {
                "name": PureWindowsPath(talk.source).name,
                "segments": [[part.offset_ms, part.offset_ms + part.duration_ms, part.reference] for part in segments],
            }
            for talk, segments in zip(first.talks, first.segments, strict=True)
        ],
        "runs": [
            {
                "name": f"{result.run.system} {result.run.label}".strip(),
                "separator": "" if result.scores.by_character else " ",
                "talks": [
                    {"words": words, "delays": list(map(round, talk.delays)), "segments": assigned}
                    for talk, words, assigned in zip(
                        result.scores.talks, result.scores.words, result.scores.assignment, strict=True
                    )
                ],
            }
            for result in results
        ],
    }
