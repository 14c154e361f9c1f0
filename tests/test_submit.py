"""From a comparison on the test model to a bundle."""

import json
import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from comparisons import write_config
from test_doa import MODEL, make_talks
from test_simulstream import free_port, infer, serving, timed, write_yaml

from simulagents.cli import main
from simulagents.models import speech_llm
from simulagents.models.checkpoint import Checkpoint

SYSTEMS = {
    "Poor": {"text_history": "words", "history_length": 0, "cutoff_frames": 0},
    "DOA": {"cutoff_frames": [10, 25]},
    "Offline": {"policy": "offline"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("submit")
    main(write_config(folder, make_talks(folder / "talks", seed=8, talks=2, sentences=6), SYSTEMS))
    main(
        [
            "submit",
            str(folder / "out"),
            "--regime",
            "low",
            "--output",
            str(folder / "bundle"),
            "--contact",
            "a@example.org",
        ]
    )
    return folder


def test_it_holds_the_best_run_of_the_regime_and_binds_to_loopback_outside_docker(folder, tmp_path):
    def config(bundle, name):
        return yaml.safe_load((bundle / name).read_text())

    assert config(folder / "bundle", "en-de/processor.yaml")["cutoff_frames"] == 10
    assert config(folder / "bundle", "server.yaml")["hostname"] == "127.0.0.1"
    assert "a@example.org" in (folder / "bundle" / "README.md").read_text()
    main(["submit", str(folder / "out"), "--regime", "high", "--output", str(tmp_path)])
    assert config(tmp_path, "en-de/processor.yaml")["cutoff_frames"] == 25
    with pytest.raises(SystemExit, match="not empty"):
        main(["submit", str(folder / "out"), "--regime", "high", "--output", str(tmp_path)])


def test_the_dockerfiles_start_command_serves_the_words_of_the_dev_log(folder, tmp_path, monkeypatch):

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    monkeypatch.setenv("PAIR", "en-de")
    bundle, port = shutil.copytree(folder / "bundle", tmp_path / "bundle"), free_port()
    for name, source in [("server-in-docker.yaml", "server.yaml"), ("client.yaml", "client.yaml")]:
        write_yaml(bundle / name, yaml.safe_load((bundle / source).read_text()) | {"port": port})
    start = re.search(r"^CMD (.*)", (bundle / "Dockerfile").read_text(), re.M)[1]
    with serving(f"exec {start}", port, shell=True, cwd=bundle):
        served = infer(
            bundle / "client.yaml", folder / "talks" / "source.txt", tmp_path / "log.jsonl", "English", "German"
        )
    assert served == timed(bundle / "en-de")


def edit_log(change):
    def edit(bundle):
        log = bundle / "en-de" / "simulstream.jsonl"
        lines = filter(None, map(change, map(json.loads, log.read_text().splitlines())))
        log.write_text("".join(json.dumps(line) + "\n" for line in lines))

    return edit


def edit_config(bundle):
    config = bundle / "en-de" / "processor.yaml"
    config.write_text(config.read_text().replace("cutoff_frames: 10", "cutoff_frames: 40"))


@pytest.mark.parametrize(
    ("damage", "regime", "message"),
    [
        (lambda bundle: None, "high", "en-de: its LongYAAL of .* is outside the high regime"),
        (edit_log(lambda line: line["id"] == 0 and line), "low", "en-de: the log lacks 1 .* talk1.wav"),
        (
            edit_log(lambda line: line.get("total_audio_processed", 0) < 10 and line),
            "low",
            "en-de: the segments of talk0.wav reach to 47 s, but its audio is 9 s long",
        ),
        (
            edit_log(
                lambda line: line if line.get("total_audio_processed", 0) < 10 else line | {"generated_tokens": []}
            ),
            "low",
            "en-de: it stalls in talk0.wav",
        ),
        (edit_config, "low", "cutoff_frames=40, but the dev log was made with 10"),
        (lambda bundle: (bundle / "README.md").unlink(), "low", "lacks README.md"),
    ],
)
def test_a_broken_bundle_is_refused_with_its_cause(folder, tmp_path, damage, regime, message):
    damage(bundle := shutil.copytree(folder / "bundle", tmp_path / "bundle"))
    with pytest.raises(SystemExit, match=message):
        main(["submit", str(bundle), "--regime", regime, "--check"])


def test_without_a_run_in_the_regime_nothing_is_written(folder, tmp_path):
    shutil.copytree(folder / "out", tmp_path / "out")
    main(write_config(tmp_path, folder / "talks", {"DOA": {"cutoff_frames": 0}, "Offline": {"policy": "offline"}}))
    with pytest.raises(SystemExit, match=r"no run on toy is in the high regime.*latency_target_ms: 4000"):
        main(["submit", str(tmp_path / "out"), "--regime", "high", "--output", str(tmp_path / "bundle")])
    assert not (tmp_path / "bundle").exists()


def test_checking_a_bundle_runs_nothing_from_it(folder, tmp_path):
    pair = shutil.copytree(folder / "bundle", tmp_path / "bundle") / "en-de"
    tagged = f", note: !!python/object/apply:os.mkdir [{tmp_path / 'ran'}]}}"
    (pair / "segments.yaml").write_text((pair / "segments.yaml").read_text().replace("}", tagged, 1))
    main(check := ["submit", str(pair.parent), "--regime", "low", "--check"])
    assert not (tmp_path / "ran").exists()
    (pair / "scoring.yaml").write_text("{detokenizer_type: hf, hf_model_name: ./model, latency_unit: word}")
    with pytest.raises(SystemExit, match=r"scoring\.yaml must hold"):
        main(check)


def test_a_bundle_has_the_defaults_that_go_with_terms_even_if_the_first_talk_had_none(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(speech_llm.DOA_DEFAULTS, "repetition_penalty", 1.01)
    for name, text in {"none.txt": "", "some.txt": "der", "all.txt": "none.txt\nsome.txt"}.items():
        (tmp_path / name).write_text(text)
    test_set = {"path": str(folder / "talks"), "source_lang": "en", "target_lang": "de", "contexts": "all.txt"}
    main(write_config(tmp_path, None, {"DOA": {"cutoff_frames": 5}}, test_sets={"toy": test_set}))
    main(["submit", str(tmp_path / "out"), "--regime", "low", "--output", str(tmp_path / "bundle")])
    assert yaml.safe_load((tmp_path / "bundle" / "en-de" / "processor.yaml").read_text())["repetition_penalty"] == 1


def test_the_terms_of_a_dev_talk_stay_out_of_the_bundle(tmp_path):
    talks = make_talks(tmp_path / "talks", seed=8, talks=1, sentences=6)
    (tmp_path / "paper.txt").write_text("Hund")
    (tmp_path / "papers.txt").write_text("paper.txt")
    test_set = {"path": str(talks), "source_lang": "en", "target_lang": "de", "contexts": "papers.txt"}
    main(write_config(tmp_path, talks, {"DOA": {"terms": "der", "cutoff_frames": 5}}, test_sets={"toy": test_set}))
    main(["submit", str(tmp_path / "out"), "--regime", "low", "--output", str(tmp_path / "bundle")])
    config = yaml.safe_load((tmp_path / "bundle" / "en-de" / "processor.yaml").read_text())
    assert (config["terms"], config["contexts"]) == ("der", "contexts/list.txt")


def test_a_bundle_has_the_weights_that_made_its_log_and_every_pair_that_was_asked_for(folder, tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    (model / "checkpoint-500").mkdir()
    systems = {"DOA": {"model": str(model), "cutoff_frames": 5, "test_sets": "toy"}}
    toy = {"path": str(folder / "talks"), "source_lang": "en", "target_lang": "de"}
    main(write_config(tmp_path, None, systems, test_sets={"toy": toy, "unrun": toy | {"target_lang": "fr"}}))
    submit = ["submit", str(tmp_path / "out"), "--regime", "low", "--output"]
    with pytest.raises(SystemExit, match="unrun has no finished streaming run"):
        main([*submit, str(tmp_path / "bundle")])
    main([*submit, str(tmp_path / "bundle"), "--test-sets", "toy"])
    assert set(os.listdir(tmp_path / "bundle" / "en-de" / "model")) == set(os.listdir(MODEL))  # noqa: PTH208
    (model / "model.safetensors").write_bytes(b"trained further")
    with pytest.raises(SystemExit, match="has changed since DOA ran on it"):
        main([*submit, str(tmp_path / "later"), "--test-sets", "toy"])


def test_the_images_build_fetches_the_weights_without_loading_them(tmp_path, monkeypatch):
    fetched, file = [], Checkpoint.file
    monkeypatch.setattr(Checkpoint, "load", None)
    monkeypatch.setattr(Checkpoint, "file", lambda self, name: fetched.append(name) or file(self, name))
    monkeypatch.setattr(sys, "argv", ["fetch", str(write_yaml(tmp_path / "p.yaml", {"model": "openai/whisper-tiny"}))])
    runpy.run_module("simulagents.submission.fetch", run_name="__main__")
    assert {"model.safetensors", "generation_config.json"} < set(fetched) and "pytorch_model.bin" not in fetched
