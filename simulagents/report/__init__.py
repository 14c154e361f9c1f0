"""The report of a comparison: a page that needs no network, tables in TSV and LaTeX, and PDF figures."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from simulagents.evaluation.columns import COLUMNS
from simulagents.experiments.config import Config
from simulagents.experiments.folders import slugs
from simulagents.experiments.results import Result
from simulagents.files import write_atomically
from simulagents.report.figures import Style, save_figure, styles_of
from simulagents.report.latex import latex
from simulagents.report.tables import Table, averages, table_of, text
from simulagents.report.tsv import tsv
from simulagents.report.webpage import write_page


def write_report(
    folder: Path, title: str, config: Config, results: Sequence[Result], failures: Sequence[tuple[str, str]]
) -> str:
    """Returns the main figures as text."""
    by_set = ([result for result in results if result.run.test_set == name] for name in config.test_sets)
    tables = [table_of(own, config.columns) for own in by_set if own]
    tables += averages(tables)
    styles = styles_of(row.system for row in config.rows)  # of the config, so that a failed run moves no other's
    names = slugs([*config.test_sets, *(table.name.replace(", ", "-") for table in tables if table.averaged)])
    (folder / "figures").mkdir(exist_ok=True)
    figures = [
        _save_figures(table, styles, folder, names[table.name.replace(", ", "-") if table.averaged else table.name])
        for table in tables
    ]
    write_page(folder, title, tables, styles, figures, failures)
    write_atomically(folder / "results.tsv", tsv(results, folder.absolute()))
    write_atomically(folder / "results.tex", latex(title, tables))
    return "\n".join(map(text, tables))


def _save_figures(table: Table, styles: dict[str, Style], folder: Path, name: str) -> dict[str, str]:
    """Returns each one's file under what it shows."""
    files = {}
    for quality, (latency, ending) in itertools.product(
        table.qualities, [(table.latency, ""), (f"{table.latency}_ca", "-aware")]
    ):
        if not ending or any(line.value(latency) is not None for line in table.lines):
            files[f"{COLUMNS[quality]} against {COLUMNS[latency]}"] = file = f"figures/{name}-{quality}{ending}.pdf"
            save_figure(table, quality, latency, styles, folder / file)
    return files
