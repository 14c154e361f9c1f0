"""Policies and families from outside the package."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from comparisons import logs, results, write_config
from scripted import RATE, ScriptedModel, clock, run, scripted_stream, spoken
from test_doa import MODEL, ROOT, make_talks
from test_scripted_front_ends import front_ends  # noqa: F401
from tiny_checkpoints import save_checkpoint

from simulagents import InputError, Options, Stream, load_model, plugins
from simulagents.cli import main
from simulagents.evaluation.logs import read_log
from simulagents.evaluation.scoring import Scores
from simulagents.policies import loading
from simulagents.policies.edatt import EDAtt

HOLD_TWO = "def hold_two(proposal):\n    return len(proposal.tokens) - 2\n"
SCRIPT = spoken("a b c d e f g h")  # three, two and three words in the first seconds
HELD_TWO = [1000, 2000, 2000, 3000, 3000, 3000, 3300, 3300]


@pytest.fixture(autouse=True)
def new_process(monkeypatch, tmp_path):
    """Call it to forget what has been loaded, as a new command would."""

    def forget():
        for cached in (plugins.digest, plugins.snapshot, plugins._import_file, loading.load_policy):
            cached.cache_clear()
        for name in [name for name in sys.modules if name.startswith("lab")]:
            del sys.modules[name]

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    yield forget
    forget()


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    return make_talks(tmp_path_factory.mktemp("talks"), seed=5, talks=1, sentences=3)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def install(folder, group, line):
    write(folder / "lab-1.0.dist-info" / "METADATA", "Name: lab\nVersion: 1.0\n")
    write(folder / "lab-1.0.dist-info" / "entry_points.txt", f"[{group}]\n{line}\n")
    sys.path.insert(0, str(folder))


def delays(**options):
    return [word.delay_ms for word in run(ScriptedModel(SCRIPT), 3.3, **options)]


@pytest.mark.parametrize("policy", ["lab/mine.py:hold_two", "lab.mine:hold_two", "two", "hold-n"])
def test_a_file_a_module_and_an_entry_point_work_in_every_front_end(front_ends, tmp_path, policy):  # noqa: F811
    write(tmp_path / "lab" / "mine.py", HOLD_TWO)
    install(tmp_path, "simulagents.policies", "two = lab.mine:hold_two")
    processor = front_ends(ScriptedModel(SCRIPT), 3.3, {"policy": policy})
    assert [talk.delays for log in ("run", "simuleval") for talk in read_log(tmp_path / log)] == [HELD_TWO] * 4
    chunks = np.split(clock(3), 3)
    assert [processor.process_chunk(chunk).new_string for chunk in chunks] == [" a", " b c", " d e f"]


def test_a_class_keeps_state_for_one_recording_and_has_options_of_its_own(front_ends, tmp_path):  # noqa: F811
    write(
        tmp_path / "mine.py",
        "class Every:\n"
        "    def __init__(self, every_nth: int = 1):\n"
        "        self.nth, self.calls = every_nth, 0\n"
        "    def __call__(self, proposal):\n"
        "        self.calls += 1\n"
        "        return 0 if self.calls % self.nth else len(proposal.tokens)\n",
    )
    front_ends(ScriptedModel(SCRIPT), 3.3, {"policy": "mine.py:Every", "every_nth": 2})
    for talk in (*read_log(tmp_path / "run"), *read_log(tmp_path / "simuleval")):
        assert talk.delays == [2000] * 4 + [3300] * 4 and talk.settings["options"]["every_nth"] == 2
    with pytest.raises(InputError, match="every_nth must be a valid integer"):
        delays(policy="mine.py:Every", every_nth="often")
    with pytest.raises(InputError, match=r"every_nht.*every_nth"):
        delays(policy="mine.py:Every", every_nht=2)


@pytest.mark.parametrize("beams", [1, 2])
def test_rows_and_log_probabilities_come_only_to_a_policy_that_asks(tmp_path, beams):
    text = "seen = []\ndef plain(p):\n    seen.append(p)\n    return 0\ndef asks(p):\n    return plain(p)\n"
    write(tmp_path / "mine.py", text + "asks.wants_attention = asks.wants_log_probs = True\n")
    for name in ("plain", "asks"):
        scripted_stream(ScriptedModel(SCRIPT), policy=f"mine.py:{name}", beams=beams).push(clock(1))
    plain, asking = plugins.load("mine.py:seen")
    assert plain.attention is plain.log_probs is None and plain.pieces == [" a", " b", " c"]
    assert asking.starts[asking.attention.argmax(1)].tolist() == asking.peaks == [1600, 8000, 14400]
    assert asking.log_probs == pytest.approx([-np.log1p(8 * np.exp(-20))] * 3, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (HOLD_TWO, "absent.py:hold_two", "no such file: absent.py"),
        (HOLD_TWO, "mine.py", "as in mine.py:hold_two"),
        (HOLD_TWO, "mine.py:hold_too", "hold_two"),
        (HOLD_TWO, "absent.module:f", "no Python module absent.module"),
        ("f = 3", "mine.py:f", "must be a function"),
        ("def f(proposal, values=1): ...", "mine.py:f", "can't have an option called values"),
        ("def f(proposal, needed): ...", "mine.py:f", "needed is missing"),
    ],
)
def test_a_wrong_name_or_declaration_gets_one_line(tmp_path, text, name, message):
    write(tmp_path / "mine.py", text)
    with pytest.raises(InputError, match=message):
        delays(policy=name)


@pytest.mark.parametrize(("count", "first_delay"), [("-5", 3300), ("99", 1000), ("__import__('numpy').int64(1)", 1000)])
def test_a_count_out_of_range_is_clipped(tmp_path, count, first_delay):
    write(tmp_path / "mine.py", f"def f(proposal):\n    proposal.peaks.clear()\n    return {count}\n")
    words = run(ScriptedModel(SCRIPT), 3.3, policy="mine.py:f")
    assert words == list("abcdefgh") and words[0].delay_ms == first_delay


def test_a_count_that_is_no_number_is_an_error(tmp_path):
    write(tmp_path / "mine.py", "def f(proposal):\n    pass\n")
    with pytest.raises(plugins.PluginError, match="whole number of tokens, not None"):
        delays(policy="mine.py:f")


@pytest.mark.parametrize("error", ["ValueError('bad')", "FileNotFoundError('bad')", "FloatingPointError('bad')"])
def test_its_exceptions_keep_their_traceback_in_commands(front_ends, tmp_path, error):  # noqa: F811
    write(tmp_path / "mine.py", f"def f(proposal):\n    raise {error}\n")
    with pytest.raises(plugins.PluginError) as raised:
        front_ends(ScriptedModel(SCRIPT), 1, {"policy": "mine.py:f"})
    assert re.search(r'mine\.py", line 2, in f', str(raised.getrepr(style="native")))


def test_a_sweep_saves_the_traceback_and_goes_on(talks, tmp_path, capsys):
    write(tmp_path / "mine.py", "def f(proposal):\n    return 1 // 0\n")
    with pytest.raises(SystemExit):
        main(write_config(tmp_path, talks, {"Mine": {"policy": "mine.py:f"}, "DOA": {}}))
    (error,) = (tmp_path / "out").rglob("error.txt")
    assert all('mine.py", line 2, in f' in text for text in (error.read_text(), capsys.readouterr().err))
    assert [row["system"] for row in results(tmp_path)] == ["DOA"]


def test_its_source_is_part_of_a_runs_identity_and_reports_never_run_it(talks, tmp_path, new_process):
    marker = tmp_path / "ran"
    write(tmp_path / "mine.py", f"open({str(marker)!r}, 'w').close()\nfrom lab_helper import hold_two\n")
    helper = write(tmp_path / "lab_helper.py", HOLD_TWO)
    command = write_config(tmp_path, talks, {"Mine": {"policy": "mine.py:hold_two"}})
    main(command)
    (first,) = logs(tmp_path)
    alone = ["run", "--source", str(talks / "source.txt"), "--output", "alone", "--model", str(MODEL)]
    main(alone := [*alone, "--source-lang", "en", "--policy", "mine.py:hold_two"])

    new_process()
    marker.unlink()
    main([*command, "--report-only"])
    main(["score", str(first.parent)])
    main(["convert", "alone", "--to", "simulstream", "--output", "converted.jsonl"])
    main(["submit", "out", "--regime", "low", "--output", "bundle"])
    assert not marker.exists()
    assert re.match(r"policy:mine\.py:hold_two@\w+\|preset:default", results(tmp_path)[0]["method"])
    assert str(tmp_path) not in (tmp_path / "out" / "report.html").read_text()
    policy = yaml.safe_load((tmp_path / "bundle" / "en-de" / "processor.yaml").read_text())["policy"]
    assert (tmp_path / "bundle" / plugins.split(policy)[0]).with_name("lab_helper.py").read_text() == HOLD_TWO

    helper.write_text("# A comment changes nothing.\n" + HOLD_TWO)
    new_process()
    main(command)
    assert list(logs(tmp_path)) == [first]
    helper.write_text(HOLD_TWO.replace("2", "3"))
    new_process()
    main(command)
    assert len(logs(tmp_path)) == 2
    with pytest.raises(SystemExit, match="before its code was changed"):
        main([*alone, "--resume"])


def test_a_slurm_worker_finds_the_file_beside_the_config(talks, tmp_path, monkeypatch):
    import submitit

    class Cluster(submitit.LocalExecutor):
        def update_parameters(self, **parameters):
            super().update_parameters(timeout_min=10)

    monkeypatch.setattr(submitit, "SlurmExecutor", Cluster)
    write(tmp_path / "config" / "mine.py", "def hold(proposal, held=1):\n    return len(proposal.tokens) - held\n")
    systems = {"Mine": {"policy": "mine.py:hold", "held": [1, 4]}, "Ours": {"policy": "hold-n", "hold_tokens": [1, 4]}}
    main([*write_config(tmp_path / "config", talks, systems), "--slurm", "1"])
    lags = [float(row["long_yaal"]) for row in results(tmp_path / "config")]
    assert lags[:2] == lags[2:] and lags[0] < lags[1]


def test_a_family_comes_through_an_entry_point(tmp_path, sample):
    code = (
        "import transformers\n"
        "from simulagents.models.families.canary import Canary\n"
        "class Config(transformers.CanaryConfig):\n"
        "    model_type = 'finch'\n"
        "transformers.AutoConfig.register('finch', Config, exist_ok=True)\n"
        "class Finch(Canary):\n"
        "    defaults = Canary.defaults | {'cutoff_ms': 123}\n"
    )
    write(tmp_path / "lab_finch.py", code)
    (tmp_path / "model").mkdir()
    config = save_checkpoint("canary", tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "finch"}))
    with pytest.raises(InputError, match="is a finch model"):
        load_model(config.parent)
    install(tmp_path, "simulagents.families", "finch = lab_finch:Finch")
    stream = Stream(load_model(config.parent), Options(source_lang="en", max_new_tokens=8))
    assert stream.push(sample[: 2 * RATE]) + stream.finish()
    assert stream.options.cutoff_ms == 123 and "|family:" in stream.settings["signature"]


def test_edatt_stops_where_the_newest_positions_get_too_much():
    rows = np.array([[4, 3, 0, 0, 90], [4, 0, 0, 3, 0], [0, 0, 4, 3, 0]], np.float32)  # shares of 0, 0.6 and 1.4
    proposal = SimpleNamespace(attention=rows, tokens=[1, 2, 3])
    assert [EDAtt(alpha)(proposal) for alpha in (0.5, 0.7, 1.5)] == [1, 2, 3]
    assert EDAtt(0.7, edatt_lambda=1)(proposal) == 3


def test_the_policies_in_the_docs_run_against_an_installed_wheel(wheel, talks, tmp_path):
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```(\w+)\n(.*?)```", page.split("\n## A family")[0], re.S)
    write(tmp_path / "mine.py", "\n".join(text for kind, text in blocks if kind == "python"))
    shutil.copytree(talks, tmp_path / "talks")
    # The test model in place of Canary.
    for kind, text in [(kind, text) for kind, text in blocks if kind == "sh"]:
        path = os.pathsep.join([str(wheel / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PYTHONPATH": str(wheel), "PATH": path, "MODEL": str(MODEL)}
        subprocess.run([kind, "-ec", text], env=environment, check=True)
    own, stock = (read_log(tmp_path / name)[0] for name in ("by-run", "by-simuleval"))
    assert (own.prediction, own.delays) == (stock.prediction, stock.delays) and len(set(own.delays)) > 3
    assert Scores(read_log(tmp_path / "by-simuleval")).quality("chrf") > 80


FAST = HOLD_TWO + "hold_two.defaults = {'chunk_ms': 500}\n"


def test_a_policys_own_chunk_size_holds_in_every_front_end(front_ends, tmp_path):  # noqa: F811
    write(tmp_path / "mine.py", FAST)
    processor = front_ends(ScriptedModel(SCRIPT), 3.3, {"policy": "mine.py:hold_two"})
    own, stock = (read_log(tmp_path / log)[0].delays for log in ("run", "simuleval"))
    assert own == stock and 1500 in own and processor.speech_chunk_size == 0.5


def test_rows_of_a_sweep_never_share_a_folder_with_another_policy_or_value(talks, tmp_path, new_process):
    write(tmp_path / "one" / "mine.py", FAST)
    write(tmp_path / "two" / "mine.py", HOLD_TWO)
    main(write_config(tmp_path, talks, {"Mine": {"policy": "one/mine.py:hold_two"}}))
    main(write_config(tmp_path, talks, {"Mine": {"policy": "one/mine.py:hold_two", "chunk_ms": 1000}}))
    assert sorted(read_log(log)[0].settings["options"]["chunk_ms"] for log in logs(tmp_path)) == [500, 1000]

    write(tmp_path / "one" / "mine.py", FAST.replace("- 2", "- 3"))
    new_process()
    both = {"Mine": {"policy": ["one/mine.py:hold_two", "two/mine.py:hold_two"]}}
    main([*write_config(tmp_path, talks, both), "--report-only"])
    (row,) = results(tmp_path)
    assert "one/mine.py" in row["setting"] and "before its plug-in was changed" in row["flags"]


def test_a_second_plug_in_is_refused_rather_than_given_the_first_ones_helper(tmp_path):
    for folder in ("one", "two"):
        write(tmp_path / folder / "mine.py", "from lab_helper import hold_two\n")
        write(tmp_path / folder / "lab_helper.py", HOLD_TWO)
    assert delays(policy="one/mine.py:hold_two") == HELD_TWO
    with pytest.raises(InputError, match="another module is called lab_helper"):
        delays(policy="two/mine.py:hold_two")


def test_taking_a_digest_makes_nothing_importable(tmp_path):
    write(tmp_path / "lab_mine.py", HOLD_TWO)
    before = list(sys.path)
    assert plugins.digest("lab_mine:hold_two") == plugins.digest("lab_mine.py:hold_two") and sys.path == before


def test_a_default_that_no_flag_could_give_is_left_to_the_policy(tmp_path):
    write(tmp_path / "mine.py", "def f(proposal, band=(1, 2)):\n    return len(proposal.tokens) - band[1]\n")
    assert delays(policy="mine.py:f") == HELD_TWO
