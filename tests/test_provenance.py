"""Results belong to the code, the test set and the command that made them, and tell nothing of the user's machine."""

import json
import shutil
import sys
import unicodedata
from argparse import Namespace
from pathlib import Path

import pytest
import yaml
from comparisons import logs, results, write_config
from filelock import FileLock
from simuleval import cli as simuleval_cli
from simuleval.evaluator import SentenceLevelEvaluator
from test_doa import FLAGS, MODEL, make_talks

import simulagents
from simulagents.agents import DOAAgent
from simulagents.cli import main
from simulagents.evaluation import testsets
from simulagents.provenance import code_digest


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    return make_talks(tmp_path_factory.mktemp("talks"), seed=8, talks=2, sentences=3)


def edit_the_code(monkeypatch):
    for module in ("signature", "experiments.results", "submission.bundle"):
        monkeypatch.setattr(f"simulagents.{module}.code_digest", lambda: "edited")


def scored(capsys, folder):
    capsys.readouterr()
    main(["score", str(folder), "--json"])
    ours, stored = json.loads(capsys.readouterr().out), json.loads((folder / "scores.json").read_text())
    return [[scores[key] for key in ("bleu", "chrf", "long_yaal", "segments")] for scores in (ours, stored)]


@pytest.mark.parametrize(
    ("file", "added", "changes"),
    [
        ("policies/__init__.py", "x = 1", True),
        ("policies/__init__.py", "# a remark", False),
        ("report/tables.py", "x = 1", False),
    ],
)
def test_the_digest_follows_the_code_that_decides_the_words(tmp_path, file, added, changes):
    copy = shutil.copytree(Path(simulagents.__file__).parent, tmp_path / "copy")
    (copy / file).write_text((copy / file).read_text() + added)
    assert (code_digest(copy) != code_digest()) == changes


def test_after_an_edit_old_results_are_marked_and_neither_shown_as_new_nor_continued(talks, tmp_path, monkeypatch):
    main(command := write_config(tmp_path, talks, {"DOA": {}}))
    main(run := ["run", "--source", str(talks / "source.txt"), *FLAGS, "--output", str(tmp_path / "run")])
    (old,) = results(tmp_path)
    edit_the_code(monkeypatch)
    main([*command, "--report-only"])
    (marked,) = results(tmp_path)
    assert marked["folder"] == old["folder"] and "made by other code" in marked["flags"] and not old["flags"]
    for refused in ([*run, "--resume"], ["submit", command[-1], "--regime", "low", "--output", str(tmp_path / "b")]):
        with pytest.raises(SystemExit, match="other code"):
            main(refused)
    main(command)
    (new,) = results(tmp_path)
    assert new["folder"] != old["folder"] and not new["flags"] and len(logs(tmp_path)) == 2


def test_a_comparison_of_the_first_release_is_scored_reported_and_submitted(tmp_path, capsys):
    if not (kept := Path(__file__).parents[2] / "shared" / "format-1").is_dir():
        pytest.skip("needs the comparison of release 0.1.0 in ../shared/format-1")
    shutil.copytree(kept, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for folder in (tmp_path, *filter(Path.is_dir, tmp_path.rglob("*"))):
        folder.chmod(0o755)
    for log in (before := logs(tmp_path)):
        ours, stored = scored(capsys, log.parent)
        assert ours == pytest.approx(stored)
    main(["submit", str(tmp_path / "out"), "--regime", "low", "--output", str(tmp_path / "bundle")])
    assert "whisper-tiny@169d4a43" in (tmp_path / "bundle" / "es-en" / "processor.yaml").read_text()
    rows, compare = results(tmp_path), ["compare", str(tmp_path / "compare.yaml"), "--output", str(tmp_path / "out")]
    main([*compare, "--dry-run"])
    assert "3 of 3 runs are not finished" in capsys.readouterr().out
    main([*compare, "--report-only"])
    assert [row["chrf"] for row in results(tmp_path)] == [row["chrf"] for row in rows] and logs(tmp_path) == before
    assert all("made by other code than this, of version 0.1.0" in row["flags"] for row in results(tmp_path))


def test_test_sets_with_like_names_stay_apart_and_score_agrees_with_each_run(talks, tmp_path, capsys):
    sets = {
        "dev (noise > 10 dB)": talks,
        "dev (noise < 10 dB)": make_talks(tmp_path / "t", seed=9, talks=1, sentences=3),
    }
    test_sets = {name: {"path": str(path), "source_lang": "en", "target_lang": "de"} for name, path in sets.items()}
    main(write_config(tmp_path, talks, {"DOA": {}}, test_sets=test_sets))
    index = json.loads((tmp_path / "out" / "results.json").read_text())
    for run in index["runs"]:
        kept = tmp_path / "out" / index["test_sets"][run["test_set"]]["folder"] / "references.txt"
        assert kept.read_text() == (sets[run["test_set"]] / "references.txt").read_text()
        ours, stored = scored(capsys, shutil.copytree(tmp_path / "out" / run["folder"], tmp_path / run["test_set"]))
        assert ours == pytest.approx(stored)
    assert len(list((tmp_path / "out" / "figures").glob("dev*-chrf.pdf"))) == len(index["runs"]) == 2


def test_what_is_passed_on_holds_no_path_of_this_machine_and_of_a_model_only_what_it_loads(talks, tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    for name in ("hf_token.txt", "train.jsonl", "trainer_state.json"):
        (model / name).write_text("secret")
    (model / "data").symlink_to(talks)
    main(write_config(tmp_path, talks, {"DOA": {"model": [str(model), str(shutil.copytree(MODEL, tmp_path / "b"))]}}))
    main(["submit", str(tmp_path / "out"), "--regime", "low", "--output", str(bundle := tmp_path / "bundle")])
    assert {file.name for file in (bundle / "en-de" / "model").iterdir()} == {file.name for file in MODEL.iterdir()}
    passed_on = [*bundle.rglob("*"), *(tmp_path / "out").glob("re*.*")]
    assert [file for file in passed_on if file.is_file() and str(tmp_path.parent).encode() in file.read_bytes()] == []


@pytest.fixture
def simuleval(talks, tmp_path, monkeypatch):
    def evaluate(**flags):
        monkeypatch.setattr(sys, "argv", ["simuleval"])
        monkeypatch.setattr("simuleval.utils.agent.EVALUATION_SYSTEM_LIST", agents := [])
        monkeypatch.setattr(simuleval_cli, "EVALUATION_SYSTEM_LIST", agents)
        task = {"model": MODEL, "source_lang": "en", "target_lang": "de", "output": tmp_path}
        simuleval_cli.evaluate(
            DOAAgent, task | {"source": talks / "source.txt", "target": talks / "target.txt"} | flags
        )
        return [table((tmp_path / name).read_text()) for name in ("scores.tsv", "metrics.tsv")]

    def table(text):
        return dict(zip(*(line.split("\t") for line in text.splitlines()[:2]), strict=True))

    return evaluate


def test_only_the_aware_columns_have_compute_time_and_earlier_scores_are_kept(simuleval, tmp_path):
    plain, before = simuleval(), (tmp_path / "scores.tsv").read_text()
    for unaware, aware in zip(plain, simuleval(computation_aware=True), strict=True):
        assert aware.items() > unaware.items() and float(aware["LAAL_CA"]) > float(aware["LAAL"])
    assert yaml.safe_load((tmp_path / "config.yaml").read_text()) == {"source_type": "speech", "target_type": "text"}
    assert (tmp_path / "scores-1.tsv").read_text() == before


def test_a_second_command_on_one_output_is_refused_and_overwriting_waits_for_a_result(
    simuleval, talks, tmp_path, monkeypatch
):
    (log := tmp_path / "instances.log").write_text("precious")
    run = ["run", "--source", str(talks / "source.txt"), *FLAGS, "--output", str(tmp_path), "--overwrite"]
    with FileLock(tmp_path / ".lock"):
        for command in (simuleval, lambda: main(run)):
            with pytest.raises(SystemExit, match="another command is writing"):
                command()
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="can't be written"):
        patch.setattr("os.access", lambda *_: False)
        main(run)
    monkeypatch.setattr("simulagents.stream.Stream.finish", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(run)
    assert log.read_text() == "precious"


def test_simulevals_own_metrics_are_the_same_on_untidy_references(simuleval, talks, tmp_path, caplog):
    untidy = unicodedata.normalize("NFD", (talks / "target.txt").read_text()).replace(" ", "  ")
    (tmp_path / "untidy.txt").write_text(untidy)
    assert simuleval(target=tmp_path / "untidy.txt") == simuleval()
    assert "tidied (nfc+spaces). Without that" in caplog.text


def test_simuleval_checks_each_recording_once(simuleval, monkeypatch):
    checked, check = [], testsets.check_audio
    monkeypatch.setattr(testsets, "check_audio", lambda path, track: checked.append(path.name) or check(path, track))
    simuleval(end_index=1)
    assert checked == ["talk0.wav", "talk1.wav"]


def test_remote_eval_is_refused_before_it_empties_the_log(tmp_path):
    (tmp_path / "instances.log").write_text("precious")
    with pytest.raises(SystemExit, match="would empty the log"):
        SentenceLevelEvaluator(None, {}, {}, Namespace(remote_eval=True, output=tmp_path))
    assert (tmp_path / "instances.log").read_text() == "precious"
