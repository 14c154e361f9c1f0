"""Kills, full disks, reruns and oversized files, under `simuleval` and `simulagents run`, on the test model."""

import json
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from processes import python
from test_audio import save
from test_doa import FLAGS, MODEL, make_talks
from test_front_ends import log_lines, outputs, simuleval, simuleval_scores
from tiny_checkpoints import save_checkpoint

from simulagents.cli import main
from simulagents.errors import explain
from simulagents.experiments import run_log

AGENT = ["--agent-class", "simulagents.agents.DOAAgent"]
FRONT_ENDS = {
    "simuleval": ([sys.executable, "-m", "simuleval.cli", *AGENT], "--continue-unfinished"),
    "run": ([sys.executable, "-m", "simulagents", "run"], "--resume"),
}


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    return make_talks(tmp_path_factory.mktemp("talks"), seed=3, talks=4, sentences=3)


@pytest.fixture(scope="module")
def task(talks):
    return [*FLAGS, "--source", str(talks / "source.txt"), "--target", str(talks / "target.txt")]


@pytest.fixture(scope="module")
def whole(task, tmp_path_factory):
    main(["run", *task, "--output", str(folder := tmp_path_factory.mktemp("whole"))])
    return folder


KILLED = """
import itertools, os, runpy, signal, sys
from simulagents.stream import Stream
finish, count, allowed = Stream.finish, itertools.count(), int(sys.argv.pop(1))
Stream.finish = lambda self: finish(self) if next(count) < allowed else os.kill(os.getpid(), signal.SIGKILL)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def killed_after(recordings, module, *flags):
    result = python("-c", KILLED, recordings, module, *flags)
    assert result.returncode == -signal.SIGKILL, result.stderr


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_finished_recordings_survive_a_kill_and_the_run_resumes(front_end, task, whole, tmp_path):
    (program, resume), log = FRONT_ENDS[front_end], tmp_path / "instances.log"
    killed_after(2, *(command := [*program, *task, "--output", tmp_path])[2:])
    saved = log.read_bytes()
    assert saved.endswith(b"\n") and saved.count(b"\n") == 2
    log.write_bytes(saved + b'{"index": 3, "predic')
    python(*command[1:], resume).check_returncode()
    assert log.read_bytes().startswith(saved) and outputs(tmp_path) == outputs(whole)


# As on a disk with room for a line and a half. The kernel's error for this limit differs only in its number.
FULL_DISK = """
import errno, resource, runpy, signal, sys
errno.ENOSPC = errno.EFBIG
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop(1)),) * 2)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.parametrize("program", [["simuleval.cli", *AGENT], ["simulagents", "run"]])
def test_a_full_disk_is_explained_and_leaves_the_finished_recordings_readable(program, task, whole, tmp_path, capsys):
    room = len((whole / "instances.log").read_text().splitlines()[0]) * 3 // 2
    command = [sys.executable, "-B", "-c", FULL_DISK, str(room), *program, *task, "--output", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode and "Traceback" not in result.stderr
    assert "the disk is full. Finished recordings are saved" in result.stderr
    main(["score", str(tmp_path), "--json", "--partial"])
    assert json.loads(capsys.readouterr().out)["recordings"] == 1


def test_simuleval_keeps_an_earlier_log_and_scores_a_last_shard(task, whole, tmp_path):
    shutil.copy(whole / "instances.log", tmp_path)
    result = simuleval(*AGENT, *task, "--output", ".", "--start-index", "3", "--end-index", "9", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "instances-1.log").read_text() == (whole / "instances.log").read_text()
    assert [line["index"] for line in log_lines(tmp_path)] == [3] and "ATD" in simuleval_scores(tmp_path)


def test_simuleval_does_not_go_on_with_other_options(task, whole, tmp_path):
    shutil.copy(whole / "instances.log", tmp_path)
    result = simuleval(*AGENT, *task, "--output", ".", "--continue-unfinished", "--chunk-ms", "2000", cwd=tmp_path)
    assert result.returncode and "can't resume: the log has chunk_ms=1000, this run 2000" in result.stderr


def test_run_fills_a_gap_and_checks_like_recordings_with_one_stream(task, whole, tmp_path, monkeypatch):
    lines, made, new_stream = (whole / "instances.log").read_text().splitlines(keepends=True), [], run_log.new_stream
    (tmp_path / "instances.log").write_text(lines[3] + lines[0] + lines[2])
    monkeypatch.setattr(run_log, "new_stream", lambda *arguments: made.append(1) or new_stream(*arguments))
    main(["run", *task, "--output", str(tmp_path), "--resume"])
    assert outputs(tmp_path) == outputs(whole) and len(made) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [("[1]", "line 1 of .* is not a line of a SimulEval log"), ('{"index": 0}', "line 1 of .* has no 'source' field")],
)
def test_a_malformed_log_is_not_resumed(task, tmp_path, line, message):
    (tmp_path / "instances.log").write_text(line + "\n")
    with pytest.raises(SystemExit, match=message):
        main(["run", *task, "--output", str(tmp_path), "--resume"])


def test_run_does_not_go_on_without_an_option_that_the_log_has(talks, tmp_path):
    command = ["run", str(talks / "audio" / "talk0.wav"), *FLAGS, "--output", str(tmp_path)]
    main([*command, "--terms", "Hund"])
    with pytest.raises(SystemExit, match="the log has terms=Hund, this run None"):
        main([*command, "--resume"])


def test_a_run_does_not_go_on_with_other_audio_or_weights_under_the_same_names(talks, tmp_path):
    model, audio = shutil.copytree(MODEL, tmp_path / "model"), tmp_path / "a.wav"
    shutil.copy(talks / "audio" / "talk0.wav", audio)
    command = ["run", str(audio), *FLAGS, "--output", str(tmp_path / "out"), "--resume", "--model"]
    main([*command, str(model)])
    main([*command, str(shutil.copytree(model, tmp_path / "moved"))])
    weights = bytearray((model / "model.safetensors").read_bytes())
    weights[-100_000] ^= 1
    (model / "model.safetensors").write_bytes(weights)
    with pytest.raises(SystemExit, match="model has changed since the log was begun; give another --output"):
        main([*command, str(model)])
    shutil.copy(talks / "audio" / "talk1.wav", audio)
    with pytest.raises(SystemExit, match="is not the audio that"):
        main([*command, str(MODEL)])
    assert len(log_lines(tmp_path / "out")) == 1


def test_an_offline_run_does_not_go_on_with_other_segments(talks, tmp_path):
    (tmp_path / "references.txt").write_text("Hund")
    command = ["run", str(talks / "audio" / "talk0.wav"), *FLAGS, "--policy=offline", "--resume"]
    command += [f"--output={tmp_path}", f"--segments={tmp_path}/s.yaml", f"--references={tmp_path}/references.txt"]
    (tmp_path / "s.yaml").write_text("- {wav: talk0.wav, offset: 0, duration: 3}")
    main(command)
    main(command)
    (tmp_path / "s.yaml").write_text("- {wav: talk0.wav, offset: 0, duration: 4}")
    with pytest.raises(SystemExit, match="other segments"):
        main(command)


def test_a_run_goes_on_with_the_hub_revision_that_it_was_begun_with(talks, tiny, tmp_path):
    command = [
        "run",
        str(talks / "audio" / "talk0.wav"),
        "--source-lang=en",
        "--chunk-ms=30000",
        f"--output={tmp_path}",
    ]
    main([*command, "--model", tiny.name])
    main([*command, "--resume", "--model", f"{tiny.name}@{tiny.revision}"])
    (log := tmp_path / "instances.log").write_text(log.read_text().replace(tiny.revision, "0" * 40))
    with pytest.raises(SystemExit, match=f"has changed since the log was begun; give --model {tiny.name}@0000"):
        main([*command, "--resume", "--model", tiny.name])


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_a_resumed_run_is_scored_against_the_corrected_references(front_end, task, whole, tmp_path):
    lines = [line | {"reference": "falsch"} for line in log_lines(whole)[:2]]
    (tmp_path / "instances.log").write_text("".join(json.dumps(line) + "\r\n" for line in lines), encoding="utf-8-sig")
    program, resume = FRONT_ENDS[front_end]
    python(*program[1:], *task, "--output", tmp_path, resume).check_returncode()
    assert [line["reference"] for line in log_lines(tmp_path)] == [line["reference"] for line in log_lines(whole)]
    assert log_lines(tmp_path)[0]["elapsed"] == lines[0]["elapsed"]


def test_an_unfinished_log_is_scored_only_when_asked(talks, whole, tmp_path, capsys):
    (tmp_path / "instances.log").write_text((whole / "instances.log").read_text().splitlines()[0])
    command = ["score", str(tmp_path), f"--segments={talks}/segments.yaml", f"--references={talks}/references.txt"]
    with pytest.raises(SystemExit, match=r"lacks 3 .* first talk1.wav; --partial"):
        main(command)
    main([*command, "--partial"])
    assert "warning: the scores leave out 3 of the talks, first talk1.wav" in capsys.readouterr().out


def test_terms_that_the_model_refuses_do_not_cost_the_old_log(talks, tmp_path):
    (tmp_path / "instances.log").write_text("precious")
    (tmp_path / "terms.txt").write_text("Hund")
    model = save_checkpoint("canary", tmp_path / "model")
    flags = [f"--model={model}", f"--context={tmp_path}/terms.txt", f"--output={tmp_path}", "--overwrite"]
    with pytest.raises(SystemExit, match="no use for terms"):
        main(["run", str(talks / "audio" / "talk0.wav"), *FLAGS, *flags])
    assert (tmp_path / "instances.log").read_text() == "precious"


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_a_fault_that_the_header_hides_names_its_file_and_leaves_the_earlier_results(front_end, talks, whole, tmp_path):
    save(tmp_path / "nan.wav", "pcm_f32le", 16_000, 1, np.repeat(np.float32([0, np.nan, 0]), 80_000))
    (tmp_path / "list.txt").write_text(f"{talks / 'audio' / 'talk0.wav'}\nnan.wav\n")
    flags = [*FLAGS, "--source", tmp_path / "list.txt", "--output", tmp_path, *["--no-scoring"] * (front_end != "run")]
    result = python(*FRONT_ENDS[front_end][0][1:], *flags)
    assert result.returncode and "nan.wav: the audio holds NaN" in result.stderr and "Traceback" not in result.stderr
    assert outputs(tmp_path) == outputs(whole)[:1]


def test_simulevals_python_entry_and_unspaced_targets_get_the_right_segments_and_units(talks, tmp_path):
    (tmp_path / "zh.txt").write_text("我们今天去公园玩。\n" * 4, encoding="utf-8")
    config = {"model": "openai/whisper-tiny", "source_lang": "zh", "chunk_ms": 9000, "output": str(tmp_path)}
    config |= {"source": str(talks / "source.txt"), "target": str(tmp_path / "zh.txt"), "end_index": 1}
    program = (
        "from simuleval.utils.agent import EVALUATION_SYSTEM_LIST as agents, build_system_args\n"
        "from simulagents.agents import StreamAttAgent\n"
        f"agents.append(StreamAttAgent); args = build_system_args({config})[1]\n"
        "print(args.source_segment_size, args.eval_latency_unit)"
    )
    assert python("-c", program).stdout.split() == ["9000", "char"]


def test_the_last_file_of_a_list_is_named_before_anything_runs(talks, tmp_path):
    (tmp_path / "last.wav").write_bytes((talks / "audio" / "talk0.wav").read_bytes()[:50_000])
    (tmp_path / "list.txt").write_text(f"{talks / 'audio' / 'talk0.wav'}\n" * 19 + "last.wav\n")
    for command in ([*FRONT_ENDS["simuleval"][0], "--no-scoring"], FRONT_ENDS["run"][0]):
        flags = [*FLAGS, "--source", tmp_path / "list.txt", "--output", tmp_path / "out"]
        result = python(*command[1:], *flags)
        assert result.returncode and "last.wav is cut off" in result.stderr
    for content in (b"", b"not audio", None):
        (tmp_path / "last.wav").unlink()
        if content is not None:
            (tmp_path / "last.wav").write_bytes(content)
        with pytest.raises(SystemExit, match=r"last\.wav"):
            main(["run", *map(str, flags)])
    assert not (tmp_path / "out").exists()


def test_running_out_of_memory_is_explained_however_torch_says_it():
    with pytest.raises(RuntimeError) as on_the_cpu:
        torch.empty(2**60, dtype=torch.uint8)
    on_a_gpu = torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")
    assert all("Finished recordings are saved; free some" in explain(error) for error in (on_the_cpu.value, *on_a_gpu))


ALIASES = "".join(f"&a{n} [{f'*a{n - 1}, ' * 9 if n else 'x'}], " for n in range(12))


@pytest.mark.parametrize(
    ("command", "content", "message"),
    [
        (["compare", "FILE", "--output", "out"], 2**21, "larger than such a file may be, 1 MB"),
        (["compare", "FILE", "--output", "out"], f"? [{ALIASES}]\n: 1", "a key must be a name"),
        (["compare", "FILE", "--output", "out"], "[" * 100_000, "not valid YAML"),
        (["run", "a.wav", "--config", "FILE"], f"beams: [{ALIASES}]", "beams must be one value"),
        (["run", "a.wav", "--segments", "FILE", "--references", "x"], 2**25, "16 MB"),
        (["run", "a.wav", "--segments", "FILE", "--references", "x"], f"- {{wav: a, offset: [{ALIASES}]}}", "offset"),
        (["run", "--source", "FILE"], 2**32, "256 MB"),
        (["score", "FILE"], 2**32, "256 MB"),
        (["score", "FILE"], "[" * 100_000, "is not a line of a SimulEval log"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_input_past_a_limit_is_refused_in_one_line_under_a_memory_cap(tmp_path, command, content, message):
    with (tmp_path / "FILE").open("w") as file:
        file.truncate(content) if isinstance(content, int) else file.write(content)
    result = subprocess.run(
        [sys.executable, "-m", "simulagents", *command],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
        capture_output=True,
        text=True,
    )
    assert message in result.stderr and result.stderr.count("\n") == 1 and len(result.stderr) < 2000
