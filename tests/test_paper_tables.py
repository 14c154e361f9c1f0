"""results.tex and the PDF figures, as they go into a paper."""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from comparisons import results
from matplotlib.figure import Figure
from pypdf import PdfReader
from reports import SYSTEMS, compare_logs, complaints, needs_latex, typeset, writes
from test_doa import MODEL, make_talks

from simulagents.evaluation.columns import COLUMNS
from simulagents.evaluation.logs import read_log
from simulagents.experiments.config import Run
from simulagents.options import Options
from simulagents.report.latex import latex
from simulagents.report.tables import Line, Table, averages

SIGNATURE = "policy:mine.py:Confident@81d2c3aa04e9|preset:paper+cutoff_frames={}|rules:none|version:0.1.0+5c1f0e7a92bd"


@pytest.fixture
def blank_figures():
    """Here they are drawn."""


def floats(folder):
    return (folder / "out" / "results.tex").read_text(encoding="utf-8").replace(r"\allowbreak{}", "").split("\n\n")[1:]


def test_a_table_marks_the_best_the_faults_and_real_differences_and_explains_only_its_marks(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: drawn.append(figure))
    on_both = {"Base": writes, "Alike": {"a": SYSTEMS["Alike"], "b": writes}}
    systems = {name: {"a": SYSTEMS[name]} for name in ("Worse", "Stalls", "Loops")} | on_both
    compare_logs(tmp_path, systems, sets=("a", "b"), baseline="Base", columns=["chrf", "long_yaal"])
    first, second, mean = floats(tmp_path)
    assert r"System & chrF & LongYAAL \\" in first and r"\begin{table}" in first and r"\label{tab:config-a}" in first
    assert re.search(r"Worse & [\d.]+\$\^\\dagger\$ & \\textbf\{500\}", first) and r"Base & \textbf{100.00} &" in first
    assert r"Stalls\textsuperscript{S}" in first and r"Loops\textsuperscript{L}" in first
    for explanation in ("differs from Base", "S: the output stalls", "L: the output loops", "Bold"):
        assert explanation in first and explanation not in second
    assert "Mean over a, b" in mean and re.search(r"Alike & [\d.]+ & 1250 ", mean) and "Worse" not in mean
    text, problems = typeset(tmp_path)
    assert problems == [] and "Table 3: Mean over a, b" in text

    looks = [
        {
            name.get_text(): (line.get_color(), line.get_marker())
            for name, line in zip(legend.texts, legend.legend_handles, strict=True)
        }
        for figure in drawn
        for legend in figure.legends
    ]
    assert (
        len(looks) == 12 and len(set(looks[0].values())) == 5 and all(one.items() <= looks[0].items() for one in looks)
    )
    assert drawn[0].axes[0].get_xlabel() == "LongYAAL (ms)"


def stand_in(method, value, run=None, **fields):
    summary = dict.fromkeys(COLUMNS, value) | {"method": method}
    common = {"p_values": {"chrf": 0.01}, "faults": {"stalls": [], "loops": []}, "offline": False, "transcribes": False}
    baseline = SimpleNamespace(run=SimpleNamespace(system="Base_1"))
    return SimpleNamespace(summary=summary, memory_mb=value, baseline=baseline, run=run, **common | fields)


def test_any_names_columns_and_number_of_runs_fit_the_page(tmp_path):
    rng, tables = random.Random(0), []
    for keys in [["chrf"], ["chrf", "long_yaal"], list(COLUMNS), *(rng.sample(list(COLUMNS), n) for n in range(2, 9))]:
        names = [
            "".join(rng.choices("MWmwil é ß=,/_&%$#{}\\~^<>|[]*-`\"'!?\n", k=rng.randint(1, 90))) for _ in range(2)
        ]
        lines = [
            Line(name, f"cutoff_frames={count}", [stand_in(SIGNATURE.format(count), 12345.678 - 2999 * count)])
            for name in [*names, rng.choice("Wmi") * 70, "LocalAgreement"]
            for count in range(8)
        ]
        tables.append(Table(names[0], keys, lines))
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "results.tex").write_text(latex("#", tables), encoding="utf-8")
    text, problems = typeset(tmp_path)
    assert problems == [] and SIGNATURE.format(7).replace("_", "") in "".join(text.split())  # LaTeX draws _ as a rule


def test_a_table_that_is_too_wide_would_be_noticed(tmp_path):
    assert typeset(tmp_path, r"\begin{table}\begin{tabular}{l}" + "wide " * 30 + r"\end{tabular}\end{table}")[1]


def test_runs_that_meet_a_latency_target_are_averaged_although_their_cutoffs_differ():
    def table(name, trials):
        runs = [Run(name, "DOA", f"cutoff_ms={cutoff}", Options(), 2000) for cutoff in trials]
        found = [
            stand_in(None, value, run, meets_target=value < 2000)
            for run, value in zip(runs, trials.values(), strict=True)
        ]
        return Table(name, ["long_yaal"], [Line("DOA", one.run.label, [one]) for one in found])

    (mean,) = averages([table("a", {900: 2200, 700: 1900}), table("b", {900: 2100, 800: 1960})])
    assert [(line.name, line.value("long_yaal")) for line in mean.lines] == [("DOA, under 2000 ms", 1930)]


def test_the_docs_lead_from_a_policy_file_to_a_paper_with_an_installed_wheel(wheel, tmp_path):
    needs_latex()
    page = (Path(__file__).parents[1] / "docs" / "paper.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"as `([\w.]+)`:\n\n```\w+\n(.*?)```", page, re.S):
        (tmp_path / name).write_text(text, encoding="utf-8")
    make_talks(tmp_path / "talks", seed=5, talks=1, sentences=3)
    path = os.pathsep.join([str(wheel / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": str(wheel), "PATH": path, "MODEL": str(MODEL)}  # in place of Canary
    for commands in re.findall(r"```sh\n(.*?)```", page, re.S):
        subprocess.run([shutil.which("sh"), "-ec", commands], cwd=tmp_path, env=environment, check=True)
    rows = results(tmp_path)
    assert [row["system"] for row in rows] == ["Published"] * 2 + ["Hold back"] * 2 + ["Offline"]
    assert all(float(row["chrf"]) > 80 for row in rows)
    assert read_log(tmp_path / "again")[0].delays == read_log(tmp_path / "out" / rows[2]["folder"])[0].delays
    text = " ".join(page.extract_text() for page in PdfReader(tmp_path / "paper.pdf").pages)
    assert complaints(tmp_path) == [] and "??" not in text
    assert all(part in text for part in ("Hold back, tokens=1", "LongYAAL (ms)", "Table 1", "Figure 1", "preset:paper"))
