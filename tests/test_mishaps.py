"""Kills, full disks, reruns and oversized files, under `simuleval` and `simulagents run`, on the test model."""

import json
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from test_doa import FLAGS, make_talks
from test_front_ends import log_lines, outputs, simuleval, simuleval_scores

from simulagents.cli import main
from simulagents.errors import explain

AGENT = ["--agent-class", "simulagents.agents.DOAAgent"]
FRONT_ENDS = {
    "simuleval": ([Path(sys.executable).with_name("simuleval"), *AGENT], "--continue-unfinished"),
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


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_finished_recordings_survive_a_kill_and_the_run_resumes(front_end, task, whole, tmp_path):
    (program, resume), log = FRONT_ENDS[front_end], tmp_path / "instances.log"
    process = subprocess.Popen(command := [*program, *task, "--output", tmp_path], stderr=subprocess.DEVNULL)
    while not (log.exists() and b"\n" in log.read_bytes()) and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.wait()
    saved = log.read_bytes()
    assert saved.endswith(b"\n") and saved.count(b"\n") < 4
    log.write_bytes(saved + b'{"index": 3, "predic')
    subprocess.run([*command, resume], check=True, capture_output=True)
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
    main(["score", str(tmp_path), "--json"])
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


def test_run_does_not_go_on_without_an_option_that_the_log_has(talks, tmp_path):
    command = ["run", str(talks / "audio" / "talk0.wav"), *FLAGS, "--output", str(tmp_path)]
    main([*command, "--terms", "Hund"])
    with pytest.raises(SystemExit, match="the log has terms=Hund, this run None"):
        main([*command, "--resume"])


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
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["9000", "char"]


def test_the_last_file_of_a_list_is_named_before_anything_runs(talks, tmp_path):
    (tmp_path / "last.wav").write_bytes((talks / "audio" / "talk0.wav").read_bytes()[:50_000])
    (tmp_path / "list.txt").write_text(f"{talks / 'audio' / 'talk0.wav'}\n" * 19 + "last.wav\n")
    for command in ([*FRONT_ENDS["simuleval"][0], "--no-scoring"], FRONT_ENDS["run"][0]):
        flags = [*FLAGS, "--source", tmp_path / "list.txt", "--output", tmp_path / "out"]
        assert "last.wav is cut off" in subprocess.run([*command, *flags], capture_output=True, text=True).stderr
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
        (["run", "a.wav", "--config", "FILE"], f"beams: [{ALIASES}]", "beams must be of type int"),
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
