"""A run's folder is enough to repeat the run and to score it again."""

import json
import shutil
import sys

import pytest
from comparisons import results, write_config
from simuleval import cli as simuleval_cli
from simuleval.utils import EVALUATION_SYSTEM_LIST
from test_doa import FLAGS, MODEL, make_talks
from test_front_ends import outputs, simuleval_scores

from simulagents import Options, plugins
from simulagents.cli import main
from simulagents.evaluation.logs import read_log
from simulagents.evaluation.scoring import Scores
from simulagents.evaluation.scoring_files import save_scores, saved_segmentation
from simulagents.experiments.record import Record

POLICY = "def hold(proposal, tokens: int = 2):\n    return len(proposal.tokens) - tokens\n"


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    return make_talks(tmp_path_factory.mktemp("talks"), seed=5, talks=2, sentences=2)


@pytest.fixture
def scored(talks):
    return [f"--{name.split('.')[0]}={talks / name}" for name in ("source.txt", "segments.yaml", "references.txt")]


@pytest.fixture
def simuleval(monkeypatch):
    def run(*flags):
        monkeypatch.setattr(sys, "argv", ["simuleval", *map(str, flags)])
        EVALUATION_SYSTEM_LIST.clear()
        simuleval_cli.main()

    yield run
    EVALUATION_SYSTEM_LIST.clear()


def repeated(run, *flags):
    main(
        ["run", "--config", str(run / "run.json"), "--output", str(again := run.with_name(f"{run.name}-again")), *flags]
    )
    return again


def score(run, capsys):
    capsys.readouterr()
    main(["score", str(run), "--json"])
    return json.loads(capsys.readouterr().out)


def saved_scores(run):
    return {key: value for key, value in json.loads((run / "scores.json").read_text()).items() if key != "flags"}


def test_each_run_of_a_sweep_is_repeated_and_scored_from_a_copy_of_its_folder(talks, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(POLICY)
    for name, text in {"none.txt": "", "some.txt": "Hund", "all.txt": "none.txt\nsome.txt"}.items():
        (tmp_path / name).write_text(text)
    test_set = {"path": str(talks), "source_lang": "en", "target_lang": "de", "contexts": "all.txt"}
    systems = {"Mine": {"policy": "mine.py:hold", "tokens": 3, "preset": "paper"}, "Offline": {"policy": "offline"}}
    main(write_config(tmp_path, talks, systems, test_sets={"toy": test_set}))
    for name in ("mine.py", "some.txt"):
        (tmp_path / name).unlink()
    for row in results(tmp_path):
        copy = shutil.copytree(tmp_path / "out" / row["folder"], tmp_path / row["system"])
        assert score(copy, capsys) == saved_scores(copy) and saved_scores(copy)["segments"] == 4
        again = repeated(copy)
        assert outputs(again) == outputs(copy) == outputs(repeated(again))
        assert all(saved_scores(again)[key] == saved_scores(copy)[key] for key in ("chrf", "long_yaal", "method"))
        assert [talk.settings["options"]["terms"] for talk in read_log(again)] == [None, "Hund"]
        moved = [shutil.copy(talks / "audio" / f"talk{n}.wav", tmp_path / f"renamed{n}.wav") for n in (0, 1)]
        elsewhere = repeated(copy, *map(str, moved), "--overwrite")
        assert read_log(elsewhere)[1].settings["options"]["terms"] == "Hund"
        assert all(saved_scores(elsewhere)[key] == saved_scores(copy)[key] for key in ("chrf", "long_yaal", "method"))
    assert outputs(repeated(tmp_path / "Mine", "--tokens=1", "--overwrite")) != outputs(tmp_path / "Mine")


def test_the_copy_of_a_policy_is_the_code_that_was_loaded(tmp_path):
    (tmp_path / "mine.py").write_text(POLICY)
    plugins.load(address := f"{tmp_path}/mine.py:hold")
    (tmp_path / "mine.py").write_text("edited = True")
    assert plugins.copy_source(address, tmp_path / "copy").read_text() == POLICY


def test_after_a_change_of_code_a_repeat_keeps_the_old_defaults_and_the_signature(scored, tmp_path, caplog):
    main(["run", *scored, *FLAGS, "--preset=paper", "--output", str(run := tmp_path / "run")])
    recorded = json.loads((run / "run.json").read_text())
    recorded["options"]["cutoff_frames"], recorded["code"] = 3, "other"
    (run / "run.json").write_text(json.dumps(recorded))
    (talk, _), (first, _) = read_log(repeated(run)), read_log(run)
    assert (talk.settings["options"]["cutoff_frames"], talk.method) == (3, first.method) and "other code" in caplog.text


def test_a_repeat_of_simuleval_on_clips_has_their_references(simuleval, talks, tmp_path):
    (tmp_path / "target.txt").write_text("ein Hund\neine Katze\n")
    files = ["--source", talks / "source.txt", "--target", tmp_path / "target.txt", "--output", tmp_path / "run"]
    simuleval("--agent-class", "simulagents.agents.DOAAgent", *FLAGS, *files)
    again = saved_scores(repeated(tmp_path / "run"))
    assert again["laal"] == pytest.approx(simuleval_scores(tmp_path / "run")["LAAL"], abs=1e-3)


def test_a_run_of_the_command_is_repeated_from_another_folder_and_flags_win(talks, tmp_path, monkeypatch, capsys):
    shutil.copytree(MODEL, tmp_path / "model")
    shutil.copy(talks / "audio" / "talk0.wav", tmp_path)
    (tmp_path / "target.txt").write_text("ein Hund\n")
    monkeypatch.chdir(tmp_path)
    main(["run", "talk0.wav", *FLAGS, "--model=model", "--cutoff-frames=0", "--target=target.txt", "--output=out"])
    monkeypatch.chdir(talks)
    run = tmp_path / "out"
    assert score(run, capsys) == saved_scores(run)
    assert outputs(repeated(run)) == outputs(run) != outputs(repeated(run, "--cutoff-ms=2000", "--overwrite"))
    with (tmp_path / "talk0.wav").open("r+b") as file:
        file.seek(1000)
        file.write(b"other")
    with pytest.raises(SystemExit, match=r"talk0\.wav has changed since the run"):
        repeated(run)
    (tmp_path / "talk0.wav").unlink()
    with pytest.raises(SystemExit, match="is not here; give --source"):
        repeated(run)
    assert outputs(repeated(run, "audio/talk0.wav", "--overwrite")) == outputs(run)
    (tmp_path / "model" / "more.json").write_text("{}")
    with pytest.raises(SystemExit, match="has changed since the run; give --model"):
        repeated(run)


def test_a_clip_that_is_listed_twice_keeps_both_its_references(talks, tmp_path, capsys):
    (tmp_path / "target.txt").write_text("ein Hund\neine Katze\n")
    clip, run = str(talks / "audio" / "talk0.wav"), tmp_path / "run"
    main(["run", clip, clip, *FLAGS, f"--target={tmp_path}/target.txt", f"--output={run}"])
    assert score(run, capsys) == saved_scores(run) and saved_scores(repeated(run))["segments"] == 2


def test_a_record_with_a_slip_in_its_syntax_is_called_that(tmp_path, capsys):
    (tmp_path / "RUN.JSON").write_text('{"format": 1, "versions": {},}')
    with pytest.raises(SystemExit):
        main(["run", "--config", str(tmp_path / "RUN.JSON")])
    assert "RUN.JSON is not valid JSON" in capsys.readouterr().err


def test_comets_scores_are_read_back_without_comet(scored, tmp_path, capsys):
    main(["run", *scored, *FLAGS, "--output", str(tmp_path)])
    (scores := Scores(read_log(tmp_path), saved_segmentation(tmp_path))).add_comet("a/comet", [0.2, 0.4, 0.6, 0.9])
    save_scores(scores, tmp_path, [])
    assert score(tmp_path, capsys) == saved_scores(tmp_path) and saved_scores(tmp_path)["comet"] == pytest.approx(0.525)


@pytest.mark.parametrize("name", ["run.json", "scores.json"])
def test_a_users_file_is_not_replaced_by_the_runs(scored, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(SystemExit, match=f"{name} is not from a run"):
        main(["run", *scored, *FLAGS, "--output", str(tmp_path)])
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_a_run_of_the_first_release_gives_its_settings_and_its_weights(shared_data, caplog):
    for file in (files := list((shared_data.parent / "format-1").glob("out/runs/*/*/*/run.json"))):
        recorded, values = json.loads(file.read_text()), Options.of(Record.read(file).layers({})).given
        assert values.pop("model") == f"openai/whisper-tiny@{recorded['model_revision']}"
        assert values.items() < recorded["options"].items() and values["precision"] == "bf16"
        assert sum(map(len, saved_segmentation(file.parent).values())) == 5
    assert len(files) == 3 and "other code" in caplog.text


def test_simuleval_takes_options_from_its_system_config_and_leaves_a_run_to_repeat(simuleval, scored, tmp_path):
    (system := tmp_path / "system").mkdir()
    (system / "mine.py").write_text(POLICY)
    options = f"model: {MODEL}\nsource-lang: en\ntarget_lang: de\npolicy: mine.py:hold\ntokens: 1\n"
    (system / "main.yaml").write_text(f"agent_class: simulagents.agents.DOAAgent\nsource_segment_size: 500\n{options}")
    agent = ["--agent-class", "simulagents.agents.StreamingAgent", *scored, "--output"]
    simuleval(*agent, run := tmp_path / "a", "--system-config", system / "main.yaml")
    settings = read_log(run)[0].settings["options"]
    assert (settings["tokens"], settings["chunk_ms"]) == (1, 500) and read_log(run)[0].chunk_times[0][0] == 500
    with pytest.raises(SystemExit) as stop:
        simuleval("--system-dir", system, *scored, "--output", tmp_path / "b")
    simuleval(*agent, tmp_path / "c", "--system-config", run / "run.json")
    assert stop.value.code is None and (tmp_path / "b" / "scores.tsv").exists()
    assert outputs(run) == outputs(tmp_path / "b") == outputs(tmp_path / "c") == outputs(repeated(run))
    simuleval(*agent, run, "--system-config", system / "main.yaml", "--chunk-ms", "2000")
    assert read_log(run)[0].chunk_times[0][0] == 2000 and (run / "run-1.json").exists()
    with pytest.raises(SystemExit, match="no such file"):
        simuleval(*agent, run, "--system-config", "absent.yaml")


PIPELINE = """
import time
from simuleval.agents import AgentPipeline, ReadAction, TextToTextAgent, WriteAction
from simuleval.utils import entrypoint
from simulagents.agents import DOAAgent

class Shout(TextToTextAgent):
    def policy(self):
        text, self.states.source = " ".join(self.states.source), []
        time.sleep(0.05)
        finished = self.states.source_finished
        return WriteAction(text.upper(), finished=finished) if text or finished else ReadAction()

@entrypoint
class Both(AgentPipeline):
    pipeline = [DOAAgent, Shout]
"""


def test_in_a_pipeline_aware_latency_counts_every_agent(simuleval, scored, tmp_path):
    (tmp_path / "both.py").write_text(PIPELINE)
    simuleval("--agent", tmp_path / "both.py", *FLAGS, *scored, "--output", tmp_path / "out", "--computation-aware")
    scores, talk = simuleval_scores(tmp_path / "out"), read_log(tmp_path / "out")[0]
    assert scores["LongLAAL_CA"] >= scores["LongLAAL"] + 50 and talk.prediction.isupper()
    assert talk.settings["options"]["policy"] == "doa" and not (tmp_path / "out" / "run.json").exists()
