"""Padded passes against the plain ones on a CPU. On a GPU they are replayed as CUDA graphs."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from tiny_checkpoints import save_checkpoint

from simulagents import InputError, Options, Stream, load_model
from simulagents.engine.search import Search, best_hypothesis
from simulagents.models.lanes import interleave
from simulagents.models.replay import Replayer, bucket

RATE = 16_000
FAMILIES = ["whisper", "canary", "phi4", "qwen3_asr", "qwen3_omni", "qwen2_5_omni", "voxtral"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, tmp_path_factory):
    if request.param == "whisper":
        return request.getfixturevalue("tiny")
    return load_model(save_checkpoint(request.param, tmp_path_factory.mktemp(request.param)))


@pytest.fixture
def plain(model):
    task = {"source_lang": "es", "freeze_ms": 0} if model.adapts else {"source_lang": "en", "target_lang": "de"}
    return model.prepare(Options(**task, device="cpu", precision="fp32", max_new_tokens=8, max_audio_ms=6000))


@pytest.fixture(params=DEVICES)
def padded(request, model, plain):
    options = plain.replace(device=request.param)
    return model.prepare(options.replace(cuda_graphs=model.replays(options)))


def hypotheses(model, options, windows, beams=1):
    """Each with a longer prefix, and a draft that is partly right."""
    found, decoder, prefix, draft = [], None, [], []
    for audio in windows:
        decoder = model.open(audio, [], options, decoder)
        found.append(best_hypothesis(decoder, Search(prefix, model.vocabulary.end_tokens, 6), beams, draft))
        prefix, draft = prefix + found[-1].tokens[:2], found[-1].tokens[2:]
    return found


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one.tokens == other.tokens
        np.testing.assert_allclose(one.rows, other.rows, atol=1e-4, rtol=5e-3)
    assert any(one.tokens for one in ours)


@pytest.mark.parametrize("beams", [1, 3])
def test_padding_changes_neither_tokens_nor_rows(model, plain, padded, sample, beams):
    windows = [sample[:end] for end in (9000, 5 * RATE + 123, 11 * RATE)]
    assert_same(hypotheses(model, padded, windows, beams), hypotheses(model, plain, windows, beams))


def test_streams_of_other_lengths_and_beams_share_passes_and_get_what_they_get_alone(
    model, plain, padded, sample, monkeypatch
):
    jobs = [([sample[start:][:size] for size in (size, size + RATE)], beams) for start, size, beams in
            [(0, 3 * RATE, 1), (RATE, 7 * RATE + 55, 2), (5 * RATE, RATE, 1)]]  # fmt: skip
    together, rows, run = {}, set(), Replayer.run
    monkeypatch.setattr(Replayer, "run", lambda *given: rows.add(len(given[2])) or run(*given))
    interleave([partial(lambda i: together.update({i: hypotheses(model, padded, *jobs[i])}), i) for i in range(3)], 3)
    for index, job in enumerate(jobs):
        assert_same(together[index], hypotheses(model, plain, *job))
    assert 4 in rows or not padded.cuda_graphs


def test_a_long_talk_needs_few_shapes():
    assert len({bucket(size) for size in range(1, 4097)}) == 17
    assert all(size <= bucket(size) < 2 * size for size in range(1, 4097))


def test_graphs_are_refused_where_they_cannot_be_used(tiny):
    with pytest.raises(InputError, match="can't use cuda_graphs"):
        Stream(tiny, Options(source_lang="es", tta="em-tok", cuda_graphs=True))


def timed_words(model, options, audio):
    stream = Stream(model, options)
    return [(word, word.delay_ms) for word in stream.push(audio) + stream.finish()]


@pytest.mark.gpu
@pytest.mark.parametrize("graphs", [True, False])
def test_in_fp32_threads_on_a_gpu_write_what_a_cpu_writes(model, plain, sample, graphs):
    clips, options = (
        [sample[: 7 * RATE], sample[9 * RATE : 14 * RATE]],
        plain.replace(device="cuda", cuda_graphs=graphs and model.replays(plain.replace(device="cuda"))),
    )
    with ThreadPoolExecutor(2) as pool:
        words = list(pool.map(partial(timed_words, model, options), clips))
    assert words == [timed_words(model, plain, clip) for clip in clips] and any(words)


@pytest.mark.gpu
def test_in_a_gpus_default_precision_replayed_rows_are_near_those_of_fp32(model, plain, sample):
    def rows(options):
        decoder = model.open(sample[: 3 * RATE], [], options)
        return decoder.feed(torch.tensor([[*decoder.prompt, *range(300, 308)]]), 1)[1].flatten()

    options = model.prepare(Options(source_lang=plain.source_lang, target_lang=plain.target_lang))
    options = options.replace(freeze_ms=0)
    options = options.replace(cuda_graphs=model.replays(options))
    assert options.device == "cuda" and (options.cuda_graphs or "moe" in model.config.model_type)
    assert np.corrcoef(rows(plain), rows(options))[0, 1] > 0.9


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["em-tok", "em-tok-b"])
def test_whisper_adapts_on_a_gpu(tiny, sample, method):
    stream = Stream(tiny, Options(source_lang="es", policy="offline", tta=method, tta_steps=2, device="cuda"))
    words = stream.push(sample[: 7 * RATE]) + stream.finish()
    assert stream.adapter.updates == 2 and "buenos" in " ".join(words).lower()
