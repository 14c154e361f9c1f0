"""Canary's real weights, against NeMo's prompt and human references. `make test-canary` runs these."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import torch

from simulagents import Options, Stream, load_model, running_text
from simulagents.audio.decoding import read_whole
from simulagents.cli import main
from simulagents.engine.search import Search, greedy_search
from simulagents.models.families import canary

pytestmark = [pytest.mark.canary, pytest.mark.timeout(1800)]

NAME = "nvidia/canary-1b-v2"
RATE = 16_000


@pytest.fixture(scope="module")
def model():
    return load_model(NAME)


def scores(capsys, folder, output, *flags):
    files = ["--segments", str(folder / "segments.yaml"), "--references", str(folder / "references.txt")]
    main(["run", "--source", str(folder / "source.txt"), *files, "--output", str(output), *flags])
    capsys.readouterr()
    main(["score", str(output), *files, "--json"])
    return json.loads(capsys.readouterr().out)


def test_the_prompt_is_nemos(model, sample):
    options = model.resolve(Options(source_lang="en", target_lang="de"))
    assert model.window(sample, options).prompt == [16053, 7, 4, 16, 64, 78, 5, 9, 11, 13]


def test_check_passes(tmp_path):
    main(["check", NAME, "--output", str(tmp_path / "picture.png")])
    assert (tmp_path / "picture.png").exists()


def test_check_fails_without_the_first_piece_of_the_prompt(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(canary, "_PROMPT", canary._PROMPT.removeprefix("▁ "))
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["check", NAME, "--output", str(tmp_path / "picture.png")])
    assert re.findall(r"FAILED +(.{21})", capsys.readouterr().out) == ["the es-en translation"]


def test_offline_spanish_is_as_good_as_the_model_card_says(shared_data, tmp_path, capsys):
    flags = ["--model", NAME, "--source-lang", "es", "--target-lang", "en", "--policy", "offline"]
    assert scores(capsys, shared_data / "talks-es-en", tmp_path, *flags)["bleu"] > 25.5 - 2


def test_a_real_talk_is_translated_nearly_as_well_as_offline_by_the_default_model(shared_data, tmp_path, capsys):
    folder, task = shared_data / "mcif-en-de", ["--source-lang", "en", "--target-lang", "de"]
    offline = scores(capsys, folder, tmp_path / "offline", *task, "--policy", "offline")
    streamed = scores(capsys, folder, tmp_path / "streamed", *task)
    assert streamed["chrf"] > max(offline["chrf"] - 2, 55) and streamed["long_yaal"] < 2000


def test_a_long_cut_off_window_does_not_stay_in_english(model, shared_data):
    audio = read_whole(shared_data / "mcif-en" / "audio" / "ccpXHNfaoy.flac")[int(21.8 * RATE) :][: 19 * RATE]
    stream = Stream(model, Options(source_lang="en", target_lang="fr", policy="offline"))
    text = " ".join(stream.push(audio) + stream.finish()).lower()
    assert "travail" in text and not re.search(r"\b(previous|work|has|mainly)\b", text)


@pytest.mark.parametrize(("target", "beams"), [("de", 5), ("it", 1)])
def test_the_preset_paper_writes_what_the_authors_class_writes(model, shared_data, tmp_path, target, beams):
    audio = read_whole(shared_data / "mcif-en" / "audio" / "ccpXHNfaoy.flac")[: int(24.5 * RATE)]
    soundfile.write(tmp_path / "clip.wav", audio, RATE, "FLOAT")
    (tmp_path / "source.txt").write_text("clip.wav\n")
    peer = [sys.executable, shared_data.parent / "peers" / "simulstream_canary_log.py", tmp_path / "source.txt"]
    theirs = json.loads(subprocess.check_output([*peer, "--target-lang", target, "--beams", str(beams)]))

    changes = {} if beams == 5 else {"beams": beams}
    stream = Stream(model, Options(preset="paper", source_lang="en", target_lang=target, **changes))
    words = stream.push(audio) + stream.finish()
    assert running_text(words).strip() == theirs["prediction"]
    assert [word.delay_ms for word in words if word.spaced] == theirs["delays"]  # their log times a word by its start
    assert len(words) > 30 and stream.history.start > 5 * RATE  # so history selection has had its part


@torch.inference_mode()
def test_in_int8_the_next_token_has_nearly_the_probabilities_of_fp32(model, shared_data):
    audio = read_whole(shared_data / "mcif-en" / "audio" / "ccpXHNfaoy.flac")[22 * RATE :][: 10 * RATE]
    task = Options(source_lang="en", target_lang="de", device="cpu")
    fp32, int8 = (model.prepare(task.replace(precision=name)) for name in ("fp32", "int8"))
    text = greedy_search(model.open(audio, [], fp32), Search([], model.vocabulary.end_tokens, 60)).tokens

    def log_probs(options):
        decoder = model.open(audio, [], options)
        return decoder.feed(torch.tensor([decoder.prompt + text]), len(text))[0][0].log_softmax(-1).clamp(min=-50)

    exact = log_probs(fp32)
    assert len(text) > 20 and 0 < (exact.exp() * (exact - log_probs(int8))).sum(-1).mean() < 0.015


def test_calibration_on_a_talk_finds_the_default_heads(model, shared_data, tmp_path):
    talk, task = shared_data / "mcif-en" / "audio" / "ccpXHNfaoy.flac", ["--source-lang", "en", "--target-lang", "de"]
    main(["calibrate", NAME, str(talk), *task, "--output", str(tmp_path / "heads.yaml")])
    found, default = Options(options_file=tmp_path / "heads.yaml"), model.resolve(Options(source_lang="en"))
    assert len(set(found.heads.split(",")) & set(default.heads.split(","))) >= 4 and not found.z_score


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_its_file_does_not_stay_mapped_beside_the_packed_weights(model):
    model.prepare(Options(source_lang="en"))
    assert str(model.file("model.safetensors").resolve()) not in Path("/proc/self/maps").read_text()
