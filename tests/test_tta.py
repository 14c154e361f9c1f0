"""Test-time adaptation: the gradient on a model that can be enumerated, and the rest on real whisper-tiny."""

import itertools
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_front_ends import log_lines, outputs, simuleval
from transformers import WhisperConfig, WhisperForConditionalGeneration

from simulagents import InputError, Options, Stream
from simulagents.audio.decoding import read_whole, write_wav
from simulagents.cli import main
from simulagents.engine.search import Search, sample_search
from simulagents.models.decoder import Window
from simulagents.models.families.whisper_network import Encoded, WhisperDecoder
from simulagents.models.freezing import NOTHING_FROZEN
from simulagents.models.packing import packed
from simulagents.tta import adapter as adapter_module
from simulagents.tta.adapter import Adapter
from simulagents.tta.losses import METHODS
from simulagents.tta.tree import score_candidates
from simulagents.tta.utterances import Utterances, split_long

ROOT = Path(__file__).parents[1]
RATE = 16_000
END, LONGEST = 0, 3
QUICK = {"source_lang": "es", "tta_candidates": 3, "tta_steps": 2}


class Toy:
    """Whisper with three tokens, of which 0 ends the text, and at most three steps."""

    def __init__(self):
        torch.manual_seed(0)
        sizes = dict.fromkeys(["encoder_layers", "decoder_layers", "encoder_attention_heads"], 1)
        ids = dict.fromkeys(["bos_token_id", "eos_token_id", "decoder_start_token_id"], END)
        config = WhisperConfig(vocab_size=3, d_model=12, init_std=0.3, pad_token_id=None, **sizes, **ids)
        self.network = WhisperForConditionalGeneration(config).double().eval()
        self.states = torch.randn(1, 5, 12, dtype=torch.double)
        self.parameters = [value for name, value in self.network.model.decoder.named_parameters() if "norm" in name]
        bodies = [list(body) for length in range(LONGEST + 1) for body in itertools.product([1, 2], repeat=length)]
        self.sequences = [[*body, END][:LONGEST] for body in bodies]

    def decoder(self):
        window = Window(np.zeros(0), {}, [1, 2], np.arange(5), capacity=LONGEST)
        return WhisperDecoder(
            self.network,
            Encoded(self.states, None),
            NOTHING_FROZEN,
            window,
            {},
            self.network.proj_out,
            torch.zeros(3).double(),
        )

    def one_by_one(self, candidates):
        """With transformers' own forward."""
        sums = []
        for tokens in candidates:
            logits = self.network(
                encoder_outputs=(self.states,), decoder_input_ids=torch.tensor([[1, 2, *tokens]])
            ).logits
            steps = torch.distributions.Categorical(logits=logits[0, 1:])
            sums.append(torch.stack([steps.log_prob(torch.tensor([*tokens, END])), steps.entropy()])[:, :-1].sum(1))
        return tuple(torch.stack(sums).T)

    def gradient(self, loss):
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, self.parameters, retain_graph=True)])


@pytest.fixture(scope="module")
def toy():
    return Toy()


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(
    ("method", "unbiased"), [("em-tok", True), ("em-seq", True), ("pg-tok", False), ("ent-tok", False)]
)
def test_the_expected_gradient_is_that_of_the_sequence_entropy(toy, method, unbiased, count):
    exact, _ = toy.one_by_one(toy.sequences)
    assert exact.exp().sum().item() == pytest.approx(1)
    truth = toy.gradient(-(exact.exp() * exact).sum())

    log_probs, entropies = score_candidates(toy.decoder(), toy.sequences)
    draws = map(list, itertools.product(range(len(toy.sequences)), repeat=count))
    expected = sum(
        exact[draw].sum().exp().detach() * METHODS[method].loss(log_probs[draw], entropies[draw]) for draw in draws
    )
    error = (toy.gradient(expected / count) - truth).norm() / truth.norm()
    assert error < 1e-8 if unbiased else error > 0.1


@given(
    st.lists(st.lists(st.integers(0, 2), max_size=6), min_size=1, max_size=8).filter(any),
    st.sampled_from(list(METHODS)),
)
def test_the_prefix_tree_gives_the_loss_and_gradient_of_scoring_one_by_one(toy, candidates, method):
    ours, theirs = score_candidates(toy.decoder(), candidates), toy.one_by_one(candidates)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(toy.gradient(METHODS[method].loss(*scores)) for scores in (ours, theirs)))


@torch.no_grad()
def test_samples_follow_the_models_distribution(toy):
    samples = sample_search(toy.decoder(), Search([], {END}, LONGEST), 20_000, torch.Generator().manual_seed(0))
    counts = Counter(tuple([*sample.tokens, END][:LONGEST]) for sample in samples)
    shares = [counts[tuple(sequence)] / 20_000 for sequence in toy.sequences]
    np.testing.assert_allclose(shares, toy.one_by_one(toy.sequences)[0].exp(), atol=0.01)


@pytest.mark.parametrize("stored", [torch.float32, torch.float16])
def test_gradients_pass_through_packed_layers(stored):
    linear, inputs = (
        torch.nn.Linear(8, 5).to(stored).float().requires_grad_(False),
        torch.randn(2, 3, 8, requires_grad=True),
    )
    ours, theirs = (torch.autograd.grad(layer(inputs).square().sum(), inputs) for layer in (packed(linear), linear))
    torch.testing.assert_close(ours, theirs)


def adapter_for(model, **options):
    options = model.prepare(Options(**QUICK | {"tta": "em-tok-b", "policy": "offline"} | options))
    return Adapter(model, options), options


def weights(adapter):
    return torch.cat([value.detach().flatten() for value in adapter.parameters])


def timed(model, audio, **options):
    stream = Stream(model, Options(**options))
    return [(word, word.delay_ms) for word in stream.push(audio) + stream.finish()], stream.adapter


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("candidates", [1, 3])
def test_each_method_changes_the_weights_and_restores_them_bit_for_bit(tiny, sample, method, candidates):
    adapter, options = adapter_for(tiny, tta=method, tta_candidates=candidates, tta_steps=1)
    before = weights(adapter)
    with adapter.episode(sample[: 2 * RATE], options):
        assert weights(adapter).isfinite().all() and not weights(adapter).equal(before)
    assert weights(adapter).equal(before)


@torch.no_grad()
def test_adaptation_lowers_the_entropy(tiny, sample):
    adapter, options = adapter_for(tiny, tta_steps=4)
    audio = sample[: 4 * RATE]

    def entropy():
        text = tiny.tokenizer.encode(" Buenos días a todos y muchas gracias", add_special_tokens=False)
        return score_candidates(adapter.model.open(audio, [], options), [text])[1]

    before = entropy()
    with adapter.episode(audio, options):
        assert entropy() < 0.9 * before


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("mode", ["episodic", "continual"])
def test_an_error_or_ctrl_c_in_mid_adaptation_restores_the_weights(tiny, sample, monkeypatch, error, mode):
    stream = Stream(tiny, Options(**QUICK, tta="em-tok-b", policy="offline", tta_mode=mode))
    before = weights(stream.adapter)

    def fail_at_the_second_step(*arguments):
        if stream.adapter.updates:
            raise error
        return score_candidates(*arguments)

    monkeypatch.setattr(adapter_module, "score_candidates", fail_at_the_second_step)
    stream.push(sample[: 2 * RATE])
    with pytest.raises(error):
        stream.finish()
    assert stream.adapter.updates == 1 and weights(stream.adapter).equal(before)


def test_a_loss_that_is_not_finite_and_a_certain_utterance_cause_no_update(tiny, sample, monkeypatch):
    adapter, options = adapter_for(tiny)
    before = weights(adapter)
    adapter.learn(sample[: 2 * RATE], options.replace(tta_stop_entropy=20.0))
    monkeypatch.setattr(adapter_module, "score_candidates", lambda *a: [x * torch.nan for x in score_candidates(*a)])
    adapter.learn(sample[: 2 * RATE], options)
    assert adapter.updates == 0 and weights(adapter).equal(before)


@pytest.mark.parametrize("policy", ["offline", "streamatt"])
@pytest.mark.parametrize("level", [0, 0.05])
def test_silence_and_hiss_cause_no_update_even_when_they_are_not_skipped(tiny, policy, level):
    hiss = np.random.default_rng(0).normal(0, level, 24 * RATE)  # past the longest utterance
    options = {"tta": "em-tok", "policy": policy, "skip_silence": False, "chunk_ms": 6000}
    assert timed(tiny, hiss, **QUICK, **options)[1].updates == 0


@pytest.mark.parametrize(
    "name", ["AirConditioner_6", "CopyMachine_2", "Munching_3", "ShuttingDoor_6", "VacuumCleaner_1"]
)
def test_noise_without_voices_causes_no_update(tiny, shared_data, name):
    noise = np.resize(read_whole(shared_data / "noise" / f"{name}.flac"), 24 * RATE)
    assert timed(tiny, noise, **QUICK, tta="em-tok")[1].updates == 0


def test_the_same_seed_gives_the_same_weights_and_another_seed_others(tiny, sample):
    def adapted(seed):
        adapter, options = adapter_for(tiny, tta="em-tok", seed=seed)
        with adapter.episode(sample[: 3 * RATE], options):
            return weights(adapter)

    first = adapted(1)
    assert first.equal(adapted(1)) and not first.equal(adapted(2))


def test_only_the_chosen_norms_adapt_and_other_streams_never_see_it(tiny, sample):
    audio = sample[: 13 * RATE]
    alone, _ = timed(tiny, audio[: 5 * RATE], source_lang="es")
    adapting = Stream(tiny, Options(**QUICK, tta="em-tok-b", tta_lr=0.05, tta_parameters="decoder-norms"))
    fresh = weights(adapting.adapter)
    assert adapting.push(audio)[0].delay_ms <= 2000
    assert adapting.adapter.updates and not weights(adapting.adapter).equal(fresh)
    assert len(adapting.adapter.parameters) == 2 * (3 * tiny.config.decoder_layers + 1)
    assert timed(tiny, audio[: 5 * RATE], source_lang="es")[0] == alone
    assert weights(Stream(tiny, adapting.options).adapter).equal(fresh)


def test_forgetting_bounds_the_drift(tiny, sample):
    def drift(forgetting):
        settings = {"tta_steps": 1, "tta_lr": 1e-3, "tta_parameters": "decoder-norms", "tta_forgetting": forgetting}
        adapter, options = adapter_for(tiny, tta="greedy-em", tta_mode="continual", **settings)
        before = weights(adapter)
        for _ in range(8):
            adapter.learn(sample[: 2 * RATE], options)
        return (weights(adapter) - before).abs().max()

    assert drift(0.5) < 2.5e-3 < 5e-3 < drift(0.0)


def test_a_long_utterance_is_split_and_not_skipped(tiny, sample):
    audio = np.resize(sample, 50 * RATE)
    pieces = split_long(audio)
    assert np.array_equal(np.concatenate(pieces), audio) and max(map(len, pieces)) <= 30 * RATE
    adapter, options = adapter_for(tiny, tta="greedy-em", tta_steps=1, tta_parameters="decoder-norms")
    adapter.learn(audio, options)
    assert adapter.updates == len(pieces) > 1


@given(st.lists(st.tuples(st.integers(1, 250), st.integers(0, 60)), min_size=1, max_size=6), st.integers(3, 90))
def test_utterances_are_short_in_order_and_hold_all_the_speech(runs, chunk):
    tenths = np.concatenate([[True] * (speech + 10) + [False] * pause for speech, pause in [*runs, (60, 60)]])
    voiced = tenths.astype(bool).repeat(RATE // 10)
    clock, utterances, found = np.arange(len(voiced), dtype=np.float32), Utterances(), []
    for start in range(0, len(voiced), step := chunk * RATE // 10):
        found += utterances.hear(clock[start : start + step], voiced[start : start + step])
    heard = np.concatenate(found).astype(int)
    assert (np.diff(heard) > 0).all() and max(map(len, found)) <= 20 * RATE
    assert voiced[heard].sum() == voiced.sum()


def test_options_that_do_not_go_together_are_refused():
    with pytest.raises(InputError, match="offline policy"):
        Options(tta="em-tok", tta_mode="episodic")


def test_simuleval_and_the_command_agree(tmp_path, sample):
    write_wav(tmp_path / "a.wav", sample[: 3 * RATE])
    (tmp_path / "source.txt").write_text("a.wav\n")
    flags = ["--source", str(tmp_path / "source.txt"), "--model", "openai/whisper-tiny", "--source-lang", "es"]
    flags += ["--policy", "offline", "--tta-steps", "2", "--tta-candidates", "3"]
    result = simuleval(
        "--agent", ROOT / "tta" / "whisper_tta.py", *flags, "--no-scoring", "--output", "theirs", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    main(["run", *flags, "--tta", "em-tok-b", "--output", str(tmp_path / "ours")])
    assert outputs(tmp_path / "ours") == outputs(tmp_path / "theirs")
    (line,) = log_lines(tmp_path / "theirs")
    assert line["prediction"] and line["simulagents"]["options"]["tta_mode"] == "episodic"


def test_the_recipe_mixes_noise_at_the_snr_and_prints_the_beam_control(tmp_path, sample):
    def recipe(name, *flags):
        return subprocess.check_output([sys.executable, ROOT / "tta" / name, *flags], cwd=tmp_path, text=True)

    (clean := tmp_path / "clean").mkdir()
    write_wav(clean / "a.wav", sample[: 2 * RATE] / 4)
    write_wav(tmp_path / "hum.wav", np.sin(np.arange(5000, dtype=np.float32)) / 2)
    (clean / "source.txt").write_text("a.wav\n")
    (clean / "target.txt").write_text("Buenos días a todos\n", encoding="utf-8")
    for output in ("noisy", "again"):
        recipe("add_noise.py", "clean", "--noise", "gaussian", "hum.wav", "--snr", "10", "--output", output)
    for noise in ("gaussian", "hum"):
        mixed, again = (read_whole(tmp_path / name / noise / "audio" / "00000-a.wav") for name in ("noisy", "again"))
        speech = read_whole(clean / "a.wav")
        assert np.array_equal(mixed, again)
        assert np.square(speech).sum() / np.square(mixed - speech).sum() == pytest.approx(10, rel=0.01)

    flags = ["--model", "openai/whisper-tiny", "--source-lang", "es", "--tta-steps", "1", "--tta-candidates", "2"]
    table = recipe("evaluate.py", "noisy/gaussian", "noisy/hum", "--methods", "em-tok-b", *flags, "--output", "out")
    header, _, *rows = (line.split(" | ") for line in table.splitlines())
    assert header[2:4] == ["gaussian", "hum"]
    assert [row[:2] for row in rows] == [
        [f"| {m}", search] for m in ("none", "em-tok-b") for search in ("greedy", "2 beams")
    ]
