"""`simulagents compare`, mostly on the test model."""

import hashlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from comparisons import logs, results, write_config
from hypothesis import given
from hypothesis import strategies as st
from test_doa import MODEL, make_talks
from test_mishaps import killed_after

from simulagents import signature
from simulagents.cli import main
from simulagents.evaluation.logs import read_log
from simulagents.experiments import recordings as recordings_module
from simulagents.experiments.target import MOST_TRIALS, search_cutoff
from simulagents.models import checkpoint, speech_llm
from simulagents.provenance import code_digest

ROOT = Path(__file__).parents[1]
HOSTILE = "=1+1 <script>window.ran=1</script> $x_ &"
SYSTEMS = {"DOA": {"cutoff_frames": [0, 10]}, HOSTILE: {"policy": "local-agreement"}, "Offline": {"policy": "offline"}}


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    return make_talks(tmp_path_factory.mktemp("talks"), seed=5, talks=3, sentences=3)


def unaware(folder):
    return [
        [row[key] for key in ("system", "setting", "bleu", "chrf", "long_yaal", "long_laal")] for row in results(folder)
    ]


@pytest.fixture(scope="module")
def compared(talks, tmp_path_factory):
    main(write_config(folder := tmp_path_factory.mktemp("compared"), talks, SYSTEMS))
    return folder


def test_each_run_has_a_folder_and_a_row_with_intervals_and_a_test(compared):
    hasty, patient, agreement, offline = rows = results(compared)
    assert [row["setting"] for row in rows] == ["cutoff_frames=0", "cutoff_frames=10", "", ""]
    assert float(hasty["long_yaal"]) < float(patient["long_yaal"]) < float(offline["long_yaal"])
    assert all(float(row["chrf_low"]) <= float(row["chrf"]) <= float(row["chrf_high"]) for row in rows)
    assert (hasty["chrf_p"], offline["against"]) == ("", "DOA (cutoff_frames=10) on toy")
    assert agreement["system"] == "'" + HOSTILE and float(agreement["memory_mb"]) > 0
    recorded = json.loads((compared / "out" / patient["folder"] / "run.json").read_text())
    assert recorded["options"]["z_score"] is True and "torch" in recorded["versions"] and "model_revision" in recorded
    latex = (compared / "out" / "results.tex").read_text().replace(r"\allowbreak{}", "")
    assert r"\textless{}script" in latex and r"\$x\_ \&" in latex
    assert (compared / "out" / "figures" / "toy-chrf.pdf").read_bytes().startswith(b"%PDF")


def test_a_model_loads_once_and_only_new_options_run_again(compared, talks, tmp_path, monkeypatch):
    shutil.copytree(compared / "out", tmp_path / "out")
    moved = shutil.copytree(talks, tmp_path / "moved")
    before, loads, load = logs(tmp_path), [], checkpoint.Checkpoint.load
    monkeypatch.setattr(checkpoint.Checkpoint, "load", lambda *arguments: loads.append(1) or load(*arguments))
    main(write_config(tmp_path, moved, SYSTEMS))
    assert (logs(tmp_path), loads, unaware(tmp_path)) == (before, [], unaware(compared))
    main(write_config(tmp_path, moved, {"DOA": {"cutoff_frames": [0, 10], "z_score": [None, False]}}))
    assert len(loads) == 1 and len(logs(tmp_path)) == len(before) + 2 and logs(tmp_path).items() > before.items()
    shutil.copy(moved / "audio" / "talk0.wav", moved / "audio" / "talk1.wav")
    main(write_config(tmp_path, moved, {"DOA": {"cutoff_frames": 0}}))
    assert len(logs(tmp_path)) == len(before) + 3


def test_after_a_kill_only_unfinished_recordings_run_again(compared, talks, tmp_path):
    command = write_config(tmp_path, talks, SYSTEMS)
    killed_after(4, "simulagents", *command)
    saved = logs(tmp_path)
    assert sorted(text.count(b"\n") for text in saved.values()) == [1, 3]
    for path, text in saved.items():
        if text.count(b"\n") < 3:
            path.write_bytes(text + b'{"index": 1, "predic')  # as if the kill had come in mid-line
    main(command)
    assert all(logs(tmp_path)[path].startswith(text) for path, text in saved.items())
    assert unaware(tmp_path) == unaware(compared)


@pytest.mark.parametrize(
    ("error", "message"), [(OSError(28, "No space left"), "the disk is full"), (MemoryError(), "out of memory")]
)
def test_a_failing_run_is_reported_stops_no_other_and_resumes(
    compared, talks, tmp_path, monkeypatch, capsys, error, message
):
    run_recording = recordings_module.run_recording

    def failing(stream, recording, watch):
        if stream.options.cutoff_frames == 0 and recording.path.name == "talk1.wav":
            raise error
        return run_recording(stream, recording, watch)

    command = write_config(tmp_path, talks, SYSTEMS)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"^1$"):
        patch.setattr(recordings_module, "run_recording", failing)
        main(command)
    assert f"DOA (cutoff_frames=0) on toy: {message}" in capsys.readouterr().err
    assert message in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert unaware(tmp_path) == unaware(compared)[1:]
    main(command)
    assert unaware(tmp_path) == unaware(compared) and not list(tmp_path.rglob("error.txt"))


def test_a_half_done_run_does_not_go_on_with_other_settings(compared, talks, tmp_path, capsys):
    shutil.copytree(compared / "out", tmp_path / "out")
    (folder,) = (tmp_path / "out").glob("runs/toy/Offline/*")
    (folder / "instances.log").write_text((folder / "instances.log").read_text().splitlines(keepends=True)[0])
    for file in (folder / "run.json", folder / "instances.log"):
        file.write_text(file.read_text().replace("fp32", "bf16"))
    with pytest.raises(SystemExit):
        main(write_config(tmp_path, talks, SYSTEMS))
    message = f"the log has precision=bf16, this run fp32; run it where it was begun, or delete {folder}"
    assert message in capsys.readouterr().err


def test_a_changed_default_or_one_changed_weight_starts_a_new_run(talks, tmp_path, monkeypatch):
    model = shutil.copytree(MODEL, tmp_path / "model")
    main(command := write_config(tmp_path, talks, {"DOA": {"model": str(model)}}))
    package = shutil.copytree(ROOT / "simulagents", tmp_path / "edited")
    defaults = package / "models" / "speech_llm.py"
    defaults.write_text(defaults.read_text().replace('"cutoff_frames": 10', '"cutoff_frames": 9'))
    monkeypatch.setattr(signature, "code_digest", lambda: code_digest(package))
    main(command)
    main(command)
    assert len(logs(tmp_path)) == 2
    weights = bytearray((model / "model.safetensors").read_bytes())
    weights[-100_000] ^= 1
    (model / "model.safetensors").write_bytes(weights)
    main(command)
    assert len(logs(tmp_path)) == 3


def test_a_models_folder_is_read_once_for_its_digest(talks, tmp_path, monkeypatch):
    model, read, digest = shutil.copytree(MODEL, tmp_path / "model"), [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, kind: read.append(file.name) or digest(file, kind))
    test_sets = {"toy": {"path": str(talks), "source_lang": "en", "target_lang": "de", "limit": 1}}
    main(write_config(tmp_path, talks, {"A": {"model": str(model), "policy": "offline"}}, test_sets=test_sets))
    assert read.count(str(model / "model.safetensors")) == 1


def test_contexts_that_change_a_default_are_run_once(talks, tmp_path, monkeypatch):
    monkeypatch.setitem(speech_llm.DOA_DEFAULTS, "repetition_penalty", 1.05)  # as Qwen's Omni models have
    for name, text in {"none.txt": "", "some.txt": "Hund", "all.txt": "none.txt\nsome.txt\nnone.txt"}.items():
        (tmp_path / name).write_text(text)
    test_set = {"path": str(talks), "source_lang": "en", "target_lang": "de", "contexts": "all.txt"}
    main(command := write_config(tmp_path, talks, {"Offline": SYSTEMS["Offline"]}, test_sets={"toy": test_set}))
    main(command)
    (log,) = logs(tmp_path)
    assert [talk.settings["options"]["repetition_penalty"] for talk in read_log(log)] == [1.05, 1, 1.05]


def test_each_local_worker_sees_one_gpu(monkeypatch, talks, tmp_path):
    import submitit

    seen, start = [], submitit.local.local.start_controller
    monkeypatch.setattr(
        submitit.local.local, "start_controller", lambda **given: seen.append(given["cuda_devices"]) or start(**given)
    )
    monkeypatch.setattr(
        "simulagents.experiments.workers.torch", SimpleNamespace(cuda=SimpleNamespace(device_count=lambda: 3))
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    command = write_config(tmp_path, talks, {"Offline": {"policy": "offline", "beams": [1, 2]}})
    with pytest.raises(SystemExit, match="names GPU 3, but torch sees 3"):
        main([*command, "--gpus", "2,3"])
    main([*command, "--gpus", "0,2"])
    assert seen == ["4", "7"] and len(results(tmp_path)) == 2


def test_slurm_jobs_give_the_same_results(compared, talks, tmp_path, monkeypatch):
    import submitit

    asked = {}

    class Cluster(submitit.LocalExecutor):
        def update_parameters(self, **parameters):
            asked.update(parameters)
            super().update_parameters(timeout_min=10)

    monkeypatch.setattr(submitit, "SlurmExecutor", Cluster)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    main([*write_config(tmp_path, talks, SYSTEMS, slurm={"partition": "gpu"}), "--slurm", "2"])
    assert unaware(tmp_path) == unaware(compared)
    assert asked["partition"] == "gpu" and len(list((tmp_path / "out" / "workers").glob("*result.pkl"))) == 2
    assert asked.keys() <= submitit.slurm.slurm.SlurmExecutor._valid_parameters()


def test_a_latency_target_is_met_in_a_few_runs(talks, tmp_path):
    main(write_config(tmp_path, talks, {"DOA": {"latency_target_ms": 2000}}))
    (best,) = [row for row in results(tmp_path) if row["meets_target"] == "True"]
    assert 1800 < float(best["long_yaal"]) < 2000 and len(results(tmp_path)) <= MOST_TRIALS


@given(
    floor=st.floats(200, 1800), slope=st.floats(0.6, 1.6), bend=st.floats(0, 1e-4), target=st.sampled_from([2000, 4000])
)
def test_the_search_ends_just_under_the_target(floor, slope, bend, target):
    tried = search_cutoff(target, lambda cutoff: floor + slope * cutoff + bend * cutoff**2)
    assert 0.95 * target <= list(tried.values())[-1] < target


def test_logs_of_other_systems_join_in_either_format(compared, talks, tmp_path):
    patient = results(compared)[1]
    lines = [
        json.loads(line) for line in (compared / "out" / patient["folder"] / "instances.log").read_text().splitlines()
    ][::-1]
    stock = [{key: line[key] for key in ("source", "prediction", "delays", "source_length")} for line in lines]
    chunks = [{"model_loading_time": 1}]
    for number, line in enumerate(lines):
        chunks.append({"id": number, "metadata": {"wav_name": line["source"][0]}})
        for word, delay in zip(line["prediction"].split(), line["delays"], strict=True):
            chunk = {"id": number, "total_audio_processed": delay / 1000, "computation_time": 0.01}
            chunks.append(chunk | {"generated_tokens": ["▁" + word[:2], "x"], "deleted_tokens": []})
            chunks.append(chunk | {"generated_tokens": [word[2:]], "deleted_tokens": ["x"]})
    for name, content in [("a.log", stock), ("b.jsonl", chunks)]:
        (tmp_path / name).write_text("".join(json.dumps(line) + "\n" for line in content))
    main(write_config(tmp_path, talks, {"A": {"logs": {"toy": "a.log"}}, "B": {"logs": {"toy": "b.jsonl"}}}))
    assert [row[2:] for row in unaware(tmp_path)] == [unaware(compared)[1][2:]] * 2
    assert results(tmp_path)[1]["chrf_p"] == "1.0"


@pytest.mark.parametrize(
    ("systems", "more", "message"),
    [
        ({"A": {"cutof_ms": 5}}, {}, "systems.A: unknown option cutof_ms; the nearest is cutoff_ms"),
        ({"A": {"latency_target": 5}}, {}, "systems.A: unknown key latency_target; the nearest is latency_target_ms"),
        ({"A": {"latency_target_ms": [5, 0]}}, {}, "systems.A: latency_target_ms must be greater than 0, not 0$"),
        ({"A": {"test_sets": []}}, {}, "systems.A: test_sets has no values"),
        ({"A": {"logs": {"toy": []}}}, {}, "systems.A: logs has no values"),
        ({"A": {"logs": {"toy": "a"}, "beams": 2}}, {}, "systems.A: unknown key beams"),
        ({"A": ["beams"]}, {}, "systems.A: expected keys with values, not a list"),
        ({"A": {}}, {"test_sets": {"x": {"pat": "."}}}, "test_sets.x: unknown key pat; the nearest is path"),
        ({"A": {}}, {"test_sets": {"x": {"path": "."}}}, "test_sets.x: source_lang is missing"),
        (
            {"A": {}},
            {"test_sets": {"x": {"path": ".", "source_lang": "en", "audio_track": True}}},
            "test_sets.x: audio_track must be a valid integer or 'mix', not True",
        ),
        ({"A": {"beams": [1, "two"]}}, {}, "systems.A: beams must be a valid integer"),
        ({"A": {"beams": []}}, {}, "systems.A: beams has no values"),
        ({"A": {"layers": 7}}, {}, "systems.A, on toy: the model has layers 0 to 2"),
        ({"A": {"policy": "streamatt"}}, {}, "systems.A, on toy: streamatt does not fit"),
        ({"A": {"policy": "wait-k", "latency_target_ms": 2000}}, {}, "systems.A: latency_target_ms"),
        ({"A": {"test_sets": "tyo"}}, {}, "systems.A: unknown key tyo; the nearest is toy"),
        ({"A": {"logs": {"toy": "absent.log"}}}, {}, "systems.A, on toy: no such file"),
        ({"A": {"cutoff_ms": list(range(200)), "seed": list(range(200))}}, {}, "more than 10000 runs"),
        ({"A": {"wait_k": [1, 3]}}, {}, "systems.A: wait_k would have no effect"),
        ({}, {}, "systems is missing"),
        ({"A": {}}, {"sistems": {}}, "unknown key sistems"),
        ({"A": {}}, {"columns": ["chrf", "long_yal"]}, "unknown column long_yal; the nearest is long_yaal"),
        ({"A": {}}, {"baseline": "B"}, "unknown baseline B"),
        (
            {"A": {}},
            {"test_sets": {"x": {"path": "${UNSET_FOLDER}", "source_lang": "en"}}},
            "test_sets.x: set .*UNSET_FOLDER",
        ),
        ({"A": {}}, {"test_sets": {"x": {"path": ".", "source_lang": "en"}}}, "test_sets.x: .* is not a test set"),
    ],
)
def test_a_mistake_is_named_with_its_key_before_any_model_loads(talks, tmp_path, monkeypatch, systems, more, message):
    monkeypatch.setattr(checkpoint.Checkpoint, "load", None)
    with pytest.raises(SystemExit, match=message):
        main(write_config(tmp_path, talks, systems, **more))
    assert not (tmp_path / "out").exists()


def test_a_batch_of_recordings_and_settings_gives_the_same_words_and_resumes_in_any_order(compared, talks, tmp_path):
    def written(folder):
        return {path.relative_to(folder): [(t.prediction, t.delays) for t in read_log(path)] for path in logs(folder)}

    main([*(command := write_config(tmp_path, talks, SYSTEMS)), "--batch", "8"])
    assert written(tmp_path) == written(compared) and unaware(tmp_path) == unaware(compared)
    assert {row["long_yaal_ca"] for row in results(tmp_path)} == {""}
    path, text = logs(tmp_path).popitem()
    path.write_bytes(last := text.splitlines(keepends=True)[2])
    main(command)
    assert written(tmp_path) == written(compared) and path.read_bytes().endswith(last)


def test_nothing_in_the_output_folder_is_replaced_unasked(compared, talks, tmp_path):
    (own := tmp_path / "out" / "test_sets" / "toy").mkdir(parents=True)
    with pytest.raises(SystemExit, match="test_sets is not from a comparison"):
        main(write_config(tmp_path, talks, SYSTEMS))
    assert not list(own.iterdir())
    shutil.copytree(compared / "out", tmp_path / "out", dirs_exist_ok=True)
    main(write_config(tmp_path, talks, SYSTEMS))
    assert not list((tmp_path / "out").glob("earlier*"))
    before = (tmp_path / "out" / "report.html").read_text()
    main(write_config(tmp_path, talks, {"Offline": SYSTEMS["Offline"]}))
    assert (tmp_path / "out" / "earlier-report-1" / "report.html").read_text() == before
