"""DOA on the trained test model, with talks that it has never heard."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from test_front_ends import outputs, simuleval

from simulagents import Options, Stream, load_model
from simulagents.audio.decoding import read_whole
from simulagents.checks.reference import PlainStream
from simulagents.cli import main
from simulagents.engine.search import Hypothesis, Search, greedy_search
from simulagents.evaluation.logs import LoggedTalk
from simulagents.evaluation.scoring import Scores
from simulagents.evaluation.testsets import read_recordings, read_segmentation, read_source_list
from simulagents.experiments.runner import new_stream, run_recording
from simulagents.models import tap
from simulagents.models.families.whisper import Whisper

ROOT = Path(__file__).parents[1]
MODEL = ROOT / "tests" / "data" / "tiny-speech-llm"
TASK = Options(source_lang="en", target_lang="de", device="cpu")
FLAGS = ["--model", str(MODEL), "--source-lang", "en", "--target-lang", "de", "--device", "cpu"]
RATE = 16_000


def make_talks(folder, seed, talks, sentences):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng to speak the test talks")
    flags = ["--seed", seed, "--output", folder, "--talks", talks, "--sentences", sentences]
    subprocess.run([sys.executable, ROOT / "scripts" / "make_test_talks.py", *map(str, flags)], check=True)
    return folder


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    return make_talks(tmp_path_factory.mktemp("talks"), seed=2027, talks=3, sentences=12)


@pytest.fixture(scope="module")
def model():
    return load_model(MODEL, TASK)


@pytest.fixture(scope="module")
def score(model, talks):
    segmentation = read_segmentation(talks / "segments.yaml", talks / "references.txt")
    recordings = read_recordings(read_source_list(talks / "source.txt"), None, segmentation)

    def bleu_and_latency(**changes):
        lines = [run_recording(new_stream(model, TASK.replace(**changes), talk), talk) for talk in recordings]
        scores = Scores([LoggedTalk.from_line(line) for line in lines], segmentation)
        return scores.quality("bleu"), scores.latency("long_yaal")

    return bleu_and_latency


def audio_of(talks, name="talk0.wav"):
    return read_whole(talks / "audio" / name)


def test_doa_keeps_the_offline_quality_at_much_less_latency_and_both_rise_with_the_cutoff(score):
    offline_bleu, offline_latency = score(policy="offline", chunk_ms=100)
    (low, early), (middle, later), (default, latest) = score(cutoff_ms=0), score(cutoff_frames=2), score()
    assert offline_bleu >= 90
    assert default >= 0.9 * offline_bleu and latest <= 0.7 * offline_latency
    assert low < middle <= default <= offline_bleu and early < later < latest


@torch.inference_mode()
def test_tokens_peak_at_the_word_that_they_translate(model, talks):
    options, distances = model.prepare(TASK), []
    for name, words in json.loads((talks / "words.json").read_text(encoding="utf-8")).items():
        audio = audio_of(talks, name)
        for sentence in np.split(words, [n + 1 for n, word in enumerate(words[:-1]) if word["word"].endswith(".")]):
            start, end = min(word["start"] for word in sentence), max(word["end"] for word in sentence)
            decoder = model.open(audio[int(start * RATE) : int(end * RATE)], [], options)
            spelt = [
                model.tokenizer.encode(" " * bool(n) + word["word"].rstrip(".")) for n, word in enumerate(sentence)
            ]
            _, (rows,) = decoder.feed(torch.tensor([decoder.prompt + [token for word in spelt for token in word]]), 1)
            peaks = start + decoder.starts[Hypothesis([], list(rows.numpy())).peaks(options.z_score)] / RATE
            spoken = [word for word, tokens in zip(sentence, spelt, strict=True) for _ in tokens]
            distances += [
                max(word["start"] - peak, peak - word["end"]) for word, peak in zip(spoken, peaks, strict=False)
            ]
    assert len(distances) > 300
    assert np.mean(np.array(distances) <= 0.2) >= 0.85


@pytest.mark.parametrize("z_score", [True, False])
def test_the_same_words_come_at_the_same_times_as_in_the_plain_procedure(model, talks, z_score):
    options, audio = model.prepare(TASK.replace(preset="paper", z_score=z_score)), audio_of(talks)
    stream, plain = Stream(model, options), PlainStream(model, model.load(options, attention="eager"), options)
    ours = [(word, word.delay_ms) for word in stream.push(audio) + stream.finish()]
    steps = [*map(plain.push, np.split(audio, range(RATE, len(audio), RATE))), plain.finish()]
    assert ours == [(word, delay) for text, delay in steps for word in text.split()] and len(ours) > 100


@torch.inference_mode()
def test_an_infinite_cutoff_gives_the_offline_text(model, talks):
    audio = audio_of(talks)[: 7 * RATE]
    stream = Stream(model, TASK.replace(cutoff_ms=10**6, exact=True))
    offline = greedy_search(model.open(audio, [], stream.options), Search([], model.vocabulary.end_tokens, 99))
    assert stream.push(audio) == []
    assert stream.finish() == model.tokenizer.decode(offline.tokens).split() != []


@torch.inference_mode()
def test_guessing_the_closing_mark_saves_the_last_pass_and_changes_nothing(model, talks):
    first = json.loads((talks / "words.json").read_text(encoding="utf-8"))["talk0.wav"]
    sentence = first[: next(n for n, word in enumerate(first, 1) if word["word"].endswith("."))]
    audio, results = audio_of(talks)[: int(max(word["end"] for word in sentence) * RATE) + 3000], []
    for draft in ([], model.encode(".")):
        decoder = model.open(audio, [], model.prepare(TASK))
        decoder.feed = mock.Mock(wraps=decoder.feed)
        results.append((greedy_search(decoder, Search([], model.vocabulary.end_tokens, 99), draft), decoder.feed))
    (plain, passes), (guessed, fewer) = results
    assert guessed.tokens == plain.tokens and fewer.call_count == passes.call_count - 1
    np.testing.assert_allclose(guessed.rows, plain.rows, atol=1e-5)


def test_z_scores_ignore_a_position_that_draws_every_token_and_need_three_rows():
    rows = list(np.array([[0.8, 0.2, 0, 0], [0.8, 0, 0.2, 0], [0.8, 0, 0, 0.2]], np.float32))
    assert Hypothesis([], rows).peaks() == [0, 0, 0]
    assert Hypothesis([], rows).peaks(z_score=True) == [1, 2, 3]
    assert Hypothesis([], rows[:2]).peaks(z_score=True) == [0, 0]


def test_the_kept_text_never_starts_with_a_space(model, talks):
    stream, firsts = Stream(model, TASK), []
    for chunk in np.array_split(audio_of(talks), 60):
        stream.push(chunk)
        firsts += stream.history.tokens[:1]
    assert len(set(firsts)) > 2 and not any(model.vocabulary.pieces[token].startswith(b" ") for token in firsts)


@pytest.mark.parametrize(
    ("agent", "policy"),
    [(["--agent-class", "simulagents.agents.DOAAgent"], "doa"), (["--agent", ROOT / "agents/offline.py"], "offline")],
)
def test_simuleval_and_the_command_agree(tmp_path, agent, policy):
    talks = make_talks(tmp_path / "talks", seed=1, talks=2, sentences=3)
    lists = {"--source": "source.txt", "--segments": "segments.yaml", "--references": "references.txt"}
    flags = [*FLAGS, *(str(part) for flag, name in lists.items() for part in (flag, talks / name))]
    result = simuleval(*agent, *flags, "--output", "theirs", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    main(["run", *flags, "--policy", policy, "--output", str(tmp_path / "ours")])
    assert outputs(tmp_path / "ours") == outputs(tmp_path / "theirs")
    moments = [len(set(delays)) for _, delays, _ in outputs(tmp_path / "ours")]
    assert moments == [3, 3] if policy == "offline" else min(moments) > 9


def test_check_passes_saves_a_picture_and_keeps_the_last_one(tmp_path, monkeypatch, capsys):
    talks = make_talks(tmp_path / "talks", seed=3, talks=1, sentences=4)
    audio = talks / (talks / "source.txt").read_text().strip()
    monkeypatch.chdir(tmp_path)
    main(["check", *FLAGS, "--audio", str(audio), "--reference", str(talks / "references.txt")])
    assert capsys.readouterr().out.count("\nok ") == 4
    main(["check", "openai/whisper-tiny"])
    assert capsys.readouterr().out.count("\nok ") == 5
    assert [path.read_bytes()[1:4] for path in tmp_path.glob("*.png")] == [b"PNG", b"PNG"]


def test_check_fails_a_wrong_prompt_that_transformers_agrees_with(tmp_path, monkeypatch, capsys):
    prompt = Whisper._prompt
    monkeypatch.setattr(
        Whisper, "_prompt", lambda self, context, task: prompt(self, context, task.replace(target_lang="es"))
    )
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["check", "openai/whisper-tiny", "--output", str(tmp_path / "picture.png")])
    (failure,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("FAILED")]
    assert "the es-en translation has chrF" in failure


def test_check_fails_when_the_rows_are_wrong(tmp_path, monkeypatch, capsys):
    rows = tap.AttentionTap.mean
    monkeypatch.setattr(tap.AttentionTap, "mean", lambda self: rows(self).roll(1, -1))
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["check", str(MODEL), "--output", str(tmp_path / "picture.png")])
    assert "FAILED    the rows differ" in capsys.readouterr().out
