"""Quality against latency."""

import base64
import io
import itertools
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simulagents.experiments.results import Result
from simulagents.report.tables import NAMES
from simulagents.submission import REGIMES

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]  # safe for the colour-blind
_MARKERS = "os^Dv"


def quality_against_latency(results: Sequence[Result], key: str) -> Figure:
    figure = Figure(figsize=(9, 3.9), layout="constrained")
    unaware, aware = figure.subplots(1, 2, sharey=True)
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
    handles, names = [], []
    for system, (colour, marker) in zip(dict.fromkeys(result.run.system for result in results), styles, strict=False):
        for name, runs in _curves([result for result in results if result.run.system == system]).items():
            for axes, is_aware in [(unaware, False), (aware, True)]:
                points = sorted(
                    (run.scores.latency("long_yaal", is_aware) / 1000, run.scores.quality(key)) for run in runs
                )
                if runs[0].offline:
                    handle = axes.axhline(points[0][1], color=colour, linestyle="--", linewidth=1.2)
                else:
                    (handle,) = axes.plot(*zip(*points, strict=True), color=colour, marker=marker, markersize=5)
            handles.append(handle)
            names.append(name)
    for axes, kind in [(unaware, "computation-unaware"), (aware, "computation-aware")]:
        axes.set_xlabel(f"LongYAAL, {kind} (s)")
        axes.set_xlim(0, max(axes.get_xlim()[1], 2.4))
        axes.grid(axis="y", alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    _mark_regimes(unaware)
    unaware.set_ylabel(NAMES[key] + (" (lower is better)" if key == "wer" else ""))
    legend = figure.legend(
        handles, [""] * len(names), loc="outside lower center", ncols=min(len(names), 5), frameon=False
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)  # set here, since a label that starts with _ would be hidden
    return figure


def _curves(runs: Sequence[Result]) -> dict[str, list[Result]]:
    """A system is one curve, but each of its offline runs is a line of its own."""
    curves: dict[str, list[Result]] = {}
    for result in runs:
        curves.setdefault(f"{result.run.system} {result.run.label if result.offline else ''}".strip(), []).append(
            result
        )
    return curves


def _mark_regimes(axes: Axes) -> None:
    right = axes.get_xlim()[1]
    for (name, (start, end)), shade in zip(REGIMES.items(), (0.10, 0.04), strict=True):
        axes.axvspan(start / 1000, min(end / 1000, right), color="black", alpha=shade * 0.6, linewidth=0)
        middle = (start / 1000 + min(end / 1000, right)) / 2
        if not math.isnan(middle):
            axes.text(
                middle, 1.01, f"IWSLT {name}", transform=axes.get_xaxis_transform(), ha="center", size=8, color="0.35"
            )


def save(figure: Figure, pdf: Path) -> str:
    """Returns it as the address of an image too."""
    svg = io.BytesIO()
    # Publishers refuse the default Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(pdf)
        figure.savefig(svg, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
