"""Other people's SimulEval agents in a sweep, and SimulEval's own latencies on clips."""

import json
import sys

import numpy as np
import pytest
from comparisons import logs, results, write_config
from test_audio import save
from test_front_ends import outputs, simuleval, simuleval_scores

from simulagents import plugins
from simulagents.audio.decoding import write_wav
from simulagents.cli import main
from simulagents.evaluation.logs import read_log

# It knows nothing of us. It counts the seconds that it has heard, and fails if told to.
COUNTER = """
import pathlib
from simuleval.agents import ReadAction, SpeechToTextAgent, WriteAction
from simuleval.utils import entrypoint

@entrypoint
class Counter(SpeechToTextAgent):
    @staticmethod
    def add_args(parser):
        parser.add_argument("--lag", type=int)
        parser.add_argument("--language")
        parser.add_argument("--loud", action="store_true")

    def policy(self):
        states = self.states
        heard = len(states.source) // states.source_sample_rate
        if heard > 5 and pathlib.Path("fail").exists():
            raise ValueError("too long for me")
        words = {"de": "eins zwei drei vier fünf sechs sieben"}[self.args.language].split()
        due = words[len(" ".join(states.target).split()) : max(heard - self.args.lag * (not states.source_finished), 0)]
        text = " ".join(due).upper() if self.args.loud else " ".join(due)
        return WriteAction(text, finished=states.source_finished) if due or states.source_finished else ReadAction()
"""
FLAGS = {"source-segment-size": 500, "language": "{target}", "loud": False}


@pytest.fixture
def clips(tmp_path):
    for name, seconds in {"a.wav": 4.2, "b.wav": 0.5, "c.wav": 7}.items():
        write_wav(tmp_path / name, np.zeros(int(16_000 * seconds), np.float32))
    (tmp_path / "source.txt").write_text("a.wav\nb.wav\nc.wav\n")
    (tmp_path / "target.txt").write_text(
        "eins zwei drei\nnull\neins zwei drei vier fünf sechs sieben acht neun\n", "utf-8"
    )
    (tmp_path / "counter.py").write_text(COUNTER, "utf-8")
    return tmp_path


def test_an_agent_in_a_sweep_has_the_words_and_the_latencies_of_stock_simuleval(clips, capsys):
    systems = {"Theirs": {"agent": "counter.py", "python": sys.executable, "flags": FLAGS | {"lag": [0, 2]}}}
    main(command := write_config(clips, clips, systems))
    flags = ["--source=source.txt", "--target=target.txt", "--source-segment-size=500", "--language=de", "--lag=2"]
    assert simuleval("--agent=counter.py", *flags, "--output=stock", cwd=clips).returncode == 0
    (_, row), stock = results(clips), simuleval_scores(clips / "stock")
    run = clips / "out" / row["folder"]
    assert outputs(run) == outputs(clips / "stock") and row["setting"] == "lag=2"
    for name in ("AL", "LAAL", "DAL", "AP", "ATD"):
        assert float(row[name.lower()]) == pytest.approx(stock[name], abs=1e-3)
    assert stock["AL"] != stock["LAAL"] and float(row["long_yaal_ca"]) > float(row["long_yaal"])
    assert (
        row["method"].startswith("agent:counter.py@")
        and "LAAL & DAL & AP & ATD" in (clips / "out" / "results.tex").read_text()
    )

    # SimulEval's scores of our log are the oracle for the aware ones, since times differ from run to run.
    (clips / "stock" / "instances.log").write_bytes((run / "instances.log").read_bytes())
    printed = simuleval("--score-only", "--output=stock", "--computation-aware", "--latency-metrics", "LAAL", cwd=clips)
    assert float(row["laal_ca"]) == pytest.approx(float(printed.stdout.split()[-1]), abs=1e-3)

    with pytest.raises(SystemExit, match="no finished streaming run"):  # it is not ours to submit
        main(["submit", str(clips / "out"), "--regime=low", f"--output={clips}/bundle"])
    main(["run", "--config", str(run / "run.json"), "--output", str(clips / "again")])
    assert outputs(clips / "again") == outputs(run) and "ATD" in capsys.readouterr().out
    main(["score", str(run), "--json"])
    assert json.loads(capsys.readouterr().out).items() < json.loads((run / "scores.json").read_text()).items()
    before = logs(clips)
    main(command)
    assert logs(clips) == before
    (clips / "counter.py").write_text(COUNTER + "EDITED = True", "utf-8")
    plugins.digest.cache_clear()  # as in a new process
    plugins.snapshot.cache_clear()
    main([*command, "--dry-run"])
    assert "2 of 2 runs are not finished" in capsys.readouterr().out


def test_an_agent_that_fails_is_reported_and_goes_on_later_with_audio_of_any_format(clips, capsys):
    save(clips / "c.mp4", "aac", 48_000, 2, np.zeros(7 * 48_000, np.float32))
    (clips / "source.txt").write_text("a.wav\nb.wav\nc.mp4\n")
    (clips / "fail").touch()
    systems = {"Theirs": {"agent": "counter.Counter", "flags": FLAGS | {"lag": 1, "loud": True}}}
    (clips / "counter.py").write_text(COUNTER.replace("@entrypoint", ""), "utf-8")
    with pytest.raises(SystemExit, match=r"^1$"):
        main(command := write_config(clips, clips, systems))
    assert "counter.Counter failed: ValueError: too long for me" in capsys.readouterr().err
    (begun,) = clips.glob("out/runs/toy/Theirs/*/simuleval/instances.log")
    saved = begun.read_bytes()
    (clips / "fail").unlink()
    main(command)
    assert saved.count(b"\n") == 2 and begun.read_bytes().startswith(saved)
    assert [len(talk.prediction.split()) for talk in read_log(begun.parents[1])] == [4, 0, 7]
    assert read_log(begun.parents[1])[0].prediction == "EINS ZWEI DREI VIER"


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ({"agent": "absent.py"}, "no such file"),
        ({"agent": "Counter"}, "FILE.py or package.module.Class"),
        ({"agent": "counter.py", "python": "env/bin/python"}, "no such program"),
        ({"agent": "counter.py", "flags": {"--output": "x"}}, "sets --output itself"),
        ({"agent": "counter.py", "flags": {"lag": []}}, "lag has no values"),
        ({"agent": "counter.py", "flags": {"lag": {"a": 1}}}, "lag must be one value or a list"),
        ({"agent": "counter.py", "lag": 1}, "unknown key lag"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(clips, system, message):
    with pytest.raises(SystemExit, match=f"systems.A.*{message}"):
        main(write_config(clips, clips, {"A": system}))
    assert not (clips / "out").exists()
