"""`simuleval`, `simulagents` and the Python API, as users call them, on real whisper-tiny."""

import csv
import json
import shutil
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import ClassVar

import pytest
from processes import python
from simuleval.data.segments import SpeechSegment
from test_audio import save

from simulagents import Options, Stream, read_audio
from simulagents.agents import StreamAttAgent, WaitKAgent
from simulagents.cli import main
from simulagents.cli.demo import SAMPLE

ROOT = Path(__file__).parents[1]
TASK = ["--model", "openai/whisper-tiny", "--source-lang", "es"]
BY_CLASS = ["--agent-class", "simulagents.agents.StreamAttAgent"]
NAMES = ["first é.wav", "second.mp4", "silent.wav", "again.wav"]


def simuleval(*flags, cwd):
    return python("-m", "simuleval.cli", *flags, cwd=cwd)


def log_lines(folder):
    return [json.loads(line) for line in (folder / "instances.log").read_text().splitlines()]


def outputs(folder):
    return [(line["prediction"], line["delays"], line["source_length"]) for line in log_lines(folder)]


def simuleval_scores(folder):
    with (folder / "scores.tsv").open() as file:
        return {name: float(value) for name, value in next(csv.DictReader(file, delimiter="\t")).items()}


@pytest.fixture(scope="module")
def test_set(tmp_path_factory, sample):
    """Four recordings: one of whole chunks, a stereo video that ends in mid-word, a silent one, the first again."""
    folder = tmp_path_factory.mktemp("set")
    save(folder / NAMES[0], "pcm_s16le", 16_000, 1, sample[:112_000])
    save(folder / NAMES[1], "aac", 48_000, 2, sample[:88_500].repeat(3), with_video=True)
    save(folder / NAMES[2], "pcm_s16le", 8000, 1, sample[:12_000] * 0)
    shutil.copy(folder / NAMES[0], folder / NAMES[3])
    reference = " ".join((SAMPLE / "transcripts.txt").read_text(encoding="utf-8").splitlines()[:2])
    (folder / "source.txt").write_text("\r\n".join(NAMES) + "\r\n\r\n", encoding="utf-8-sig")
    (folder / "references.txt").write_text(f"{reference}\n" * 4, encoding="utf-8")
    (folder / "segments.json").write_text(json.dumps([{"wav": name, "offset": 0, "duration": 7} for name in NAMES]))
    return folder


@pytest.fixture(scope="module")
def long_form(test_set):
    return ["--segments", str(test_set / "segments.json"), "--references", str(test_set / "references.txt")]


@pytest.fixture(scope="module")
def evaluated(test_set, long_form, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    lists = ["--source", test_set / "source.txt", "--target", test_set / "references.txt"]
    result = simuleval(*BY_CLASS, *TASK, *lists, *long_form, "--output", ".", "--computation-aware", cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder


def test_all_front_ends_give_the_same_words_and_delays(evaluated, test_set, tiny, tmp_path):
    main(["run", "--source", str(test_set / "source.txt"), *TASK, "--output", str(tmp_path)])
    assert outputs(tmp_path) == outputs(evaluated)
    for name, (prediction, delays, _) in zip(NAMES, outputs(evaluated), strict=True):
        stream = Stream(tiny, Options(source_lang="es"))
        words = [word for block in read_audio(test_set / name) for word in stream.push(block)] + stream.finish()
        assert (" ".join(words), [word.delay_ms for word in words]) == (prediction, delays)
    for ours, theirs in zip(log_lines(tmp_path), log_lines(evaluated), strict=True):
        assert ours.keys() == theirs.keys()
        assert ours["simulagents"] == theirs["simulagents"]
        assert ours["compute_ms"] >= sum(cost for _, cost in ours["chunk_times"]) - 1 > 0


def test_last_words_are_written_and_nothing_leaks_into_the_next_recording(evaluated):
    first, second, silent, again = outputs(evaluated)
    assert first == again
    assert len(first[1]) > 12
    assert second[1][-1] == second[2]
    assert silent == ("", [], 1500)


def test_simuleval_and_score_report_the_same_numbers(evaluated, long_form, capsys):
    main(["score", str(evaluated / "instances.log"), *long_form, "--json"])
    ours = json.loads(capsys.readouterr().out)
    keys = {"WER": "wer", "BLEU": "bleu", "chrF": "chrf"}
    for name, key in {"LongYAAL": "long_yaal", "LongLAAL": "long_laal", "StreamLAAL": "stream_laal"}.items():
        keys |= {name: key, f"{name}_CA": f"{key}_ca"}
    assert simuleval_scores(evaluated) == {name: round(ours[key], 3) for name, key in keys.items()}
    assert ours["long_laal_ca"] > ours["long_laal"]


def test_omnisteval_reads_our_log(evaluated, test_set):
    from omnisteval.io import load_resegmentation_inputs

    files = [str(test_set / "segments.json"), None, str(test_set / "references.txt"), str(evaluated / "instances.log")]
    _, hypotheses, _, _ = load_resegmentation_inputs(*files, fix_emission_ca_flag=True)
    assert [[word.emission_cu for word in talk] for talk in hypotheses] == [
        delays for _, delays, _ in outputs(evaluated)
    ]


def test_rescoring_with_named_metrics(evaluated, long_form):
    metrics = ["--latency-metrics", "LongLAAL", "--quality-metrics", "chrF"]
    result = simuleval(
        "--score-only", "--user-dir", "simulagents", "--output", ".", *metrics, *long_form, cwd=evaluated
    )
    assert result.returncode == 0, result.stderr
    expected = simuleval_scores(evaluated)
    assert [float(value) for value in result.stdout.split()[-2:]] == [expected["chrF"], expected["LongLAAL"]]


def test_the_entry_file_with_simulevals_own_flags_and_metrics(test_set, tiny, tmp_path):
    lists = ["--source", test_set / "source.txt", "--target", test_set / "references.txt", "--end-index", "3"]
    flags = ["--source-segment-size", "2010", "--dtype", "fp32", "--output", "."]
    result = simuleval("--agent", ROOT / "agents" / "streamatt.py", *TASK, *lists, *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    line, _, silent = log_lines(tmp_path)
    assert silent["delays"] == []
    assert set(line["delays"]) <= {2010, 4020, 6030, 7000}
    assert line["simulagents"]["options"].items() >= {"chunk_ms": 2010, "precision": "fp32"}.items()
    assert {"BLEU", "LAAL"} <= simuleval_scores(tmp_path).keys()


def test_an_agents_defaults_add_to_its_parents_and_flags_win():
    class Mine(WaitKAgent):
        defaults: ClassVar = {"wait_k": 5, "chunk_ms": 500, "seed": 7, "exact": True, "cutoff_ms": 100}

    Mine.add_args(parser := ArgumentParser(conflict_handler="resolve"))
    plain, flagged = (Mine(parser.parse_args(flags)).options for flags in ([], ["--seed=0", "--cutoff-frames=2"]))
    assert plain == Options(policy="wait-k", **Mine.defaults)
    assert flagged == plain.replace(seed=0, cutoff_ms=None, cutoff_frames=2)


def test_the_agent_takes_stereo_at_any_rate_from_another_loader(sample):
    agent = StreamAttAgent(Namespace(model="openai/whisper-tiny", source_lang="es"))
    states = agent.build_states()
    stereo = sample[:64_000].repeat(3)[:, None].repeat(2, axis=1).reshape(4, 48_000, 2)
    segments = [
        SpeechSegment(content=part.tolist(), sample_rate=48_000, finished=n == 3) for n, part in enumerate(stereo)
    ]
    written = [agent.pushpop(segment, states) for segment in segments]
    assert [segment.finished for segment in written] == [False, False, False, True]
    assert "gracias" in " ".join(segment.content for segment in written if not segment.is_empty)
    assert states.history.end == 64_000
    assert states.source == states.target == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--source", "absent.txt"], "no such file: absent.txt"),
        (["--cutof-ms", "5"], "unknown option --cutof-ms; the nearest is --cutoff-ms"),
        (["--target-lang", "de"], "English only"),
    ],
)
def test_a_mistake_gives_one_line_and_leaves_the_old_log(test_set, long_form, tmp_path, flags, message):
    (tmp_path / "instances.log").write_text("precious")
    common = ["--source", test_set / "source.txt", *TASK, *long_form, "--output", tmp_path, *flags]
    ours = [sys.executable, "-m", "simulagents", "run", "--overwrite", *common]
    for result in (simuleval(*BY_CLASS, *common, cwd=tmp_path), python(*ours[1:])):
        (line,) = [line for line in result.stderr.splitlines() if "| INFO " not in line]
        assert result.returncode and message in line
    assert (tmp_path / "instances.log").read_text() == "precious"


def test_run_prints_words_and_keeps_or_resumes_an_existing_log(evaluated, test_set, tmp_path, capsys):
    files = [str(test_set / name) for name in NAMES[:2]]
    flags = [*TASK, "--output", str(tmp_path)]
    main(["run", files[0], *flags])
    assert capsys.readouterr().out == outputs(evaluated)[0][0] + "\n"
    for extra, message in [([], "exists"), (["--resume", "--beams", "2"], "beams=1")]:
        with pytest.raises(SystemExit, match=message):
            main(["run", *files, *flags, *extra])
    main(["run", *files, *flags, "--resume"])
    assert outputs(tmp_path) == outputs(evaluated)[:2]
    assert [line["index"] for line in log_lines(tmp_path)] == [0, 1]


def test_help_and_option_errors_come_without_torch():
    program = "import sys; sys.modules['torch'] = None; from simulagents.cli import main; main()"
    assert b"--cutoff-ms" in subprocess.check_output([sys.executable, "-c", program, "run", "--help"])
    result = subprocess.run([sys.executable, "-c", program, "run", "absent.wav"], capture_output=True, text=True)
    assert result.stderr == "simulagents: error: no such file: absent.wav\n"


def test_the_demo_runs_from_a_built_wheel(wheel):
    assert {path.name.split("-")[0] for path in wheel.glob("[!.]*")} == {"bin", "simulagents"}
    program = "import simulagents.cli as cli; print(cli.__file__); cli.main()"
    demo = [sys.executable, "-c", program, "demo", "--model", "openai/whisper-tiny"]
    output = subprocess.check_output(demo, cwd=wheel, text=True)
    assert output.startswith(str(wheel))
    assert "LongYAAL" in output and "20.5 s" in output
