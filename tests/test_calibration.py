"""`simulagents calibrate`, where the truth is known, and the ways to name and load heads."""

import json
from argparse import ArgumentParser

import numpy as np
import pytest
import torch
import yaml
from comparisons import logs, write_config
from test_audio import save
from test_doa import MODEL, RATE, TASK, audio_of, make_talks
from tiny_checkpoints import save_checkpoint

from simulagents import InputError, Options, load_model
from simulagents.audio.decoding import read_audio
from simulagents.checks.calibration import listen, utterances_of
from simulagents.cli import main
from simulagents.evaluation.logs import read_log
from simulagents.experiments.processor_config import processor_options
from simulagents.flags import add_option_flags, options_from
from simulagents.models.heads import Heard, rank


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    return make_talks(tmp_path_factory.mktemp("talks"), seed=21, talks=2, sentences=10)


def test_a_head_that_sits_still_wanders_or_lags_loses_to_those_that_follow_the_speech():
    rng, truth = np.random.default_rng(0), np.arange(10, 90, 2)
    following = [truth + rng.integers(-1, 2, 40) for _ in range(3)]
    peaks = np.array([[truth * 0, following[0], rng.integers(0, 99, 40)], [following[1], truth - 9, following[2]]])
    ranking = rank([Heard(np.eye(100, dtype=np.float32)[peaks], np.arange(100) * 1280)])
    assert (ranking.heads, ranking.z_score) == ("0:1,1:0,1:2", False)


def test_z_scores_are_chosen_where_every_head_has_a_sink():
    rows = np.eye(60, dtype=np.float32)[np.arange(10, 50)] + 2 * np.eye(60, dtype=np.float32)[0]
    ranking = rank([Heard(rows[None, None], np.arange(60) * 1280)])
    assert ranking.z_score and ranking.steadiness == 1


def test_the_test_models_heads_peak_at_the_spoken_words_of_another_talk(talks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["calibrate", str(MODEL), str(talks / "audio" / "talk0.wav"), "--source-lang", "en", "--target-lang", "de"])
    assert (tmp_path / "heads.png").read_bytes().startswith(b"\x89PNG")
    model = load_model(MODEL)
    options = model.prepare(TASK.replace(options_file="heads.yaml"))
    chosen = [(layer, head) for layer, heads in model.chosen_heads(options).items() for head in heads]
    others = [pair for pair in np.ndindex(model.attention_shape()) if pair not in chosen]

    words, hits = json.loads((talks / "words.json").read_text(encoding="utf-8"))["talk1.wav"], []
    for sentence in np.split(words, [n + 1 for n, word in enumerate(words[:-1]) if word["word"].endswith(".")]):
        start, end = min(word["start"] for word in sentence), max(word["end"] for word in sentence)
        audio = audio_of(talks, "talk1.wav")[int(start * RATE) : int(end * RATE)]
        spelt = [model.encode(" " * bool(n) + word["word"].rstrip(".")) for n, word in enumerate(sentence)]
        spans = np.array([(word["start"], word["end"]) for word, own in zip(sentence, spelt, strict=True) for _ in own])
        with torch.inference_mode():
            rows = model.rows_by_head(audio, [token for word in spelt for token in word], options).numpy()
        heard = Heard(rows, model.window(audio, options).starts)
        times = start + np.array([heard.times(options.z_score, heads) for heads in (chosen, others)]) / RATE
        hits.append((times > spans[:, 0] - 0.2) & (times < spans[:, 1] + 0.2))
    ours, rest = np.concatenate(hits, axis=1).mean(1)
    assert ours >= 0.85 and ours > rest + 0.1

    main(write_config(tmp_path, talks, {"Calibrated": {"options_file": "heads.yaml"}}))
    assert read_log(next(iter(logs(tmp_path))))[0].settings["options"]["heads"] == options.heads
    with pytest.raises(SystemExit, match=r"heads\.yaml exists"):
        main(["calibrate", str(MODEL), str(talks / "audio" / "talk0.wav"), "--source-lang", "en"])


def test_whispers_best_heads_are_mostly_its_published_ones(shared_data):
    model = load_model("openai/whisper-base")
    options = model.prepare(Options(source_lang="en", precision="fp32"))
    utterances = utterances_of(read_audio(next((shared_data / "meeting-en").rglob("*.flac"))), 60)
    chosen = rank(listen(model, utterances, options)).chosen
    published = [head in model.chosen_heads(options).get(layer, []) for layer, head in chosen]
    assert published[0] and sum(published) >= 3  # of five; 8 of its 48 heads are published


def test_silence_and_a_model_that_does_not_align_give_no_options(tmp_path, sample, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "silence.wav", "pcm_f32le", RATE, 1, sample * 0)
    save(tmp_path / "speech.wav", "pcm_f32le", RATE, 1, sample)
    with pytest.raises(SystemExit, match="holds no speech"):
        main(["calibrate", str(MODEL), "silence.wav", "--source-lang", "en"])
    (tmp_path / "random").mkdir()
    with pytest.raises(SystemExit, match=r"no head follows the source|wrote only \d+ tokens"):
        main(["calibrate", str(save_checkpoint("phi4", tmp_path / "random")), "speech.wav", "--source-lang", "en"])
    assert not (tmp_path / "heads.yaml").exists()


def test_pairs_name_heads_that_layers_times_heads_cannot(tiny):
    for preset in ("default", "paper"):
        options = load_model(MODEL).resolve(TASK.replace(heads="2:1, 0:3,2:0,2:1", preset=preset))
        assert load_model(MODEL).chosen_heads(options) == {0: [3], 2: [0, 1]}
    for values, message in [
        ({"heads": "1:1", "layers": "2"}, "leave out layers"),
        ({"heads": "1:1,2"}, "must be like 1:1,2:7"),
        ({"heads": "4:0"}, "has layers 0 to 3, not 4"),
        ({"heads": "0:6"}, "has heads 0 to 5, not 6"),
    ]:
        with pytest.raises(InputError, match=message):
            tiny.resolve(Options(source_lang="en", **values))


def test_an_options_file_serves_flags_and_configs_and_yields_to_them(tmp_path):
    (file := tmp_path / "heads.yaml").write_text(yaml.safe_dump({"heads": "1:1", "z_score": False, "cutoff_ms": 9}))
    add_option_flags(parser := ArgumentParser())
    flagged = options_from(parser.parse_args(["--options-file", str(file), "--cutoff-frames", "3"]))
    configured = processor_options({"options_file": str(file), "cutoff_frames": 3})
    assert flagged == configured == Options(heads="1:1", z_score=False, cutoff_frames=3)
    assert (flagged.sources["heads"], flagged.sources["cutoff_frames"]) == ("options file", "flag")
    for text, message in [("- heads", "must hold options"), ("head: 1", r"heads\.yaml.*head")]:
        file.write_text(text)
        with pytest.raises(InputError, match=message):
            Options(options_file=file)
