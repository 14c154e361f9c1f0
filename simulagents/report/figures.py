"""Quality against latency, as wide as a paper's column."""

import math
import textwrap
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simulagents.evaluation.columns import COLUMNS, higher_is_better, is_proportion
from simulagents.report.tables import Line, Table
from simulagents.submission import REGIMES

# Safe for the colour-blind. The two counts share no factor, so 56 systems differ in one or the other.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_MARKERS = "os^Dv<>P"
_WIDTH, _HEIGHT, _LEGEND_LINE = 3.03, 2.2, 0.15  # in inches
# Publishers refuse the default Type 3 fonts.
_SETTINGS: Any = {"pdf.fonttype": 42, "font.size": 8}


class Style(NamedTuple):
    colour: str
    marker: str


def styles_of(systems: Iterable[str]) -> dict[str, Style]:
    numbered = enumerate(dict.fromkeys(systems))
    return {name: Style(_COLOURS[count % len(_COLOURS)], _MARKERS[count % len(_MARKERS)]) for count, name in numbered}


def axis_name(key: str) -> str:
    if key == "wer":
        return "WER (%, lower is better)"
    return COLUMNS[key] + " (ms)" * (not higher_is_better(key) and not is_proportion(key))


def quality_against_latency(table: Table, quality: str, latency: str, styles: dict[str, Style]) -> Figure:
    curves: dict[str, list[Line]] = {}
    for line in table.lines:  # a system is one curve, but each of its offline runs is a line of its own
        if line.value(quality) is not None and (line.offline or line.value(latency) is not None):
            curves.setdefault(_offline_name(line) if line.offline else line.system, []).append(line)
    columns = 2 if max(map(len, curves), default=0) <= 20 else 1
    names = [textwrap.fill(name, 45) for name in curves]
    rows = math.ceil(sum(name.count("\n") + 1 for name in names) / columns)
    figure = Figure(figsize=(_WIDTH, _HEIGHT + _LEGEND_LINE * rows), layout="constrained")
    axes, handles = figure.subplots(), []
    for lines in curves.values():
        colour, marker = styles[lines[0].system]
        points = sorted((line.value(latency) or 0, line.value(quality) or 0) for line in lines)
        if lines[0].offline:
            handles.append(axes.axhline(points[0][1], color=colour, linestyle="--", linewidth=1))
        else:
            handles += axes.plot(*zip(*points, strict=True), color=colour, marker=marker, markersize=4, linewidth=1.2)
    axes.set(xlabel=axis_name(latency), ylabel=axis_name(quality))
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if latency == "long_yaal":
        _mark_regimes(axes)
    legend = figure.legend(
        handles, [""] * len(names), loc="outside lower center", ncols=columns, frameon=False, fontsize=7
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)  # set here, since a label that starts with _ would be hidden
    return figure


def _offline_name(line: Line) -> str:
    return line.name if "offline" in line.name.casefold() else f"{line.name} (offline)"


def _mark_regimes(axes: Axes) -> None:
    left, right = axes.get_xlim()
    for (name, (start, end)), shade in zip(REGIMES.items(), (0.06, 0.025), strict=True):
        if (shown := min(end, right) - (first := max(start, left))) > 0:
            axes.axvspan(first, first + shown, color="black", alpha=shade, linewidth=0)
        if shown > (right - left) / 4:
            place = axes.get_xaxis_transform()
            axes.text(first + shown / 2, 1.01, f"IWSLT {name}", transform=place, ha="center", size=7, color="0.35")
    axes.set_xlim(left, right)


def save_figure(table: Table, quality: str, latency: str, styles: dict[str, Style], path: Path) -> None:
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        quality_against_latency(table, quality, latency, styles).savefig(path)
