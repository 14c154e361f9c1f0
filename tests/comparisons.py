"""Writes a comparison on the test model, and reads what it leaves."""

import csv

import yaml
from test_doa import MODEL


def write_config(folder, talks, systems, **more):
    test_sets = {"toy": {"path": str(talks), "source_lang": "en", "target_lang": "de"}}
    config = {"test_sets": test_sets, "options": {"model": str(MODEL), "device": "cpu"}, "systems": systems, **more}
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    return ["compare", str(folder / "config.yaml"), "--output", str(folder / "out")]


def results(folder):
    with (folder / "out" / "results.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def logs(folder):
    return {path: path.read_bytes() for path in (folder / "out").glob("runs/*/*/*/instances.log")}
