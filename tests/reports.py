"""A comparison of made-up logs whose faults and differences are known, and ways to look at its report."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
import yaml

from simulagents.audio.decoding import write_wav
from simulagents.cli import main

SENTENCES, SENTENCE_MS = 12, 5000
WORDS = [
    "haus",
    "baum",
    "wasser",
    "licht",
    "garten",
    "fenster",
    "brücke",
    "straße",
    "wolke",
    "apfel",
    "stuhl",
    "lampe",
    "kirche",
    "hafen",
    "wiese",
    "feuer",
]


def reference(talk, sentence):
    return np.random.default_rng([talk, sentence]).choice(WORDS, 5, replace=False).tolist()


def writes(talk, lag=1000, wrong=lambda sentence, index: False):
    """Each word with its delay. A sentence has a word for each of its five seconds."""
    return [
        ("xyzzy" if wrong(sentence, index) else word, SENTENCE_MS * sentence + 1000 * index + lag)
        for sentence in range(SENTENCES)
        for index, word in enumerate(reference(talk, sentence))
    ]


def stalling(talk):
    return [(word, 42_000 if talk == 1 and 20_000 < delay < 42_000 else delay) for word, delay in writes(talk)]


def looping(talk):
    return sorted([*writes(talk), *[("und", 30_500), ("so", 30_500)] * 10 * (talk == 0)], key=lambda pair: pair[1])


SYSTEMS = {
    "Base": writes,
    "Alike": lambda talk: writes(talk, 1500, lambda sentence, index: (sentence, index) == (3, 2)),
    "Worse": lambda talk: writes(talk, 500, lambda sentence, index: index in (1, 3)),
    "Stalls": stalling,
    "Loops": looping,
}


def compare_logs(folder, systems, sets=("toy",), **more):
    """Each system gives the words of a talk, and has the same log on all test sets, unless it is a dict of them."""
    names, end = ["talk0.wav", "talk1.wav"], SENTENCES * SENTENCE_MS + 2000
    for name in names:
        write_wav(folder / name, np.zeros(16 * end, np.float32))
    (folder / "source.txt").write_text("\n".join(names))
    spans = [{"wav": name, "offset": 5 * sentence, "duration": 5} for name in names for sentence in range(SENTENCES)]
    (folder / "segments.json").write_text(json.dumps(spans))
    lines = [" ".join(reference(talk, sentence)) for talk in (0, 1) for sentence in range(SENTENCES)]
    (folder / "references.txt").write_text("\n".join(lines), encoding="utf-8")

    def log(file, system):
        chunks = [(arrival, 100) for arrival in range(500, end + 1, 500)]
        common = {"source_length": end, "chunk_times": chunks, "compute_ms": 100 * len(chunks)}
        with (folder / file).open("w") as opened:
            for talk, name in enumerate(names):
                words, delays = zip(*system(talk), strict=True)
                print(
                    json.dumps({"source": [name], "prediction": " ".join(words), "delays": delays} | common),
                    file=opened,
                )
        return file

    entries = {}
    for index, (name, system) in enumerate(systems.items()):
        by_set = system if isinstance(system, dict) else dict.fromkeys(sets, system)
        entries[name] = {"logs": {key: log(f"{index}-{at}.log", one) for at, (key, one) in enumerate(by_set.items())}}
    test_sets = {name: {"path": ".", "source_lang": "en", "target_lang": "de"} for name in sets}
    config = {"test_sets": test_sets, "systems": entries, **more}
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    main(["compare", str(folder / "config.yaml"), "--output", str(folder / "out")])
    return folder


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def settle(page):
    """Until it shows what its address says."""
    page.wait_for_function("document.body.dataset.shown === location.hash && document.body.ariaBusy === 'false'")


@contextmanager
def report_page(browser, folder, address="", width=1280):
    """It must need no network, and raise no error."""
    page, problems = browser.new_page(offline=True, viewport={"width": width, "height": 900}), []
    page.set_default_timeout(10_000)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    page.goto((folder / "out" / "report.html").as_uri() + address)
    settle(page)
    yield page
    page.close()
    assert problems == []


ACL = r"\documentclass[11pt,twocolumn]{article}\usepackage[a4paper,margin=2.5cm,columnsep=0.6cm]{geometry}"


def needs_latex():
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")


def typeset(folder, body=r"\input{out/results.tex}"):
    """In a paper of two columns. Returns the PDF's text, and the log's complaints."""
    from pypdf import PdfReader

    needs_latex()
    (folder / "paper.tex").write_text(
        ACL + rf"\usepackage{{booktabs,tabularx}}\begin{{document}}Text. {body}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    result = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", check=False)
    assert result.returncode == 0, result.stdout[-2000:]
    return "\n".join(page.extract_text() for page in PdfReader(folder / "paper.pdf").pages), complaints(folder)


def complaints(folder):
    return re.findall(r"Overfull.*|Float too large.*|.*multiply defined.*", (folder / "paper.log").read_text("latin-1"))
