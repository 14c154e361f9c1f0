"""The fairseq2 back end on small random models, loaded by asset card. `make test-fairseq2` runs these."""

import io
import itertools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

from simulagents import InputError, Options, Stream, load_model
from simulagents.cli.demo import SAMPLE
from simulagents.engine.search import Search, beam_search, greedy_search
from simulagents.environments import FAIRSEQ2

pytestmark = pytest.mark.fairseq2
ORACLE = Path(__file__).with_name("fairseq2_oracle.py")
RATE = 16_000
TASK = Options(target_lang="de", exact=True, device="cpu")
SIZES = {"model_dim": 16, "num_encoder_layers": 1, "num_decoder_layers": 4, "ffn_inner_dim": 16}
SIZES |= {"num_encoder_attn_heads": 2, "num_decoder_attn_heads": 2}


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    import sentencepiece

    folder, vocabulary = tmp_path_factory.mktemp("cards"), io.BytesIO()
    words = [consonant + vowel for consonant in "bdfgklmnprst" for vowel in "aeiouäö"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(words)] * 9), model_writer=vocabulary, vocab_size=110, model_type="bpe",
        bos_id=0, pad_id=1, eos_id=2, unk_id=3, user_defined_symbols=["<lang:de>", "<lang:it>"], minloglevel=2,
    )  # fmt: skip
    (folder / "vocabulary.model").write_bytes(vocabulary.getvalue())
    described = [
        {
            "name": f"tiny_{family}",
            "model_family": family,
            "model_arch": "medium",
            "model_config_overrides": SIZES | {"target_vocab_size": 110},
            "checkpoint": (folder / f"{family}.pt").as_uri(),
            "tokenizer": (folder / "vocabulary.model").as_uri(),
            "tokenizer_family": "s2t_transformer",
            "tokenizer_config_overrides": {
                "task": "translation",
                "target_langs": ["de", "it"],
                "default_target_lang": "de",
            },
        }
        for family in ("s2t_transformer", "s2t_conformer")
    ]
    (folder / "cards.yaml").write_text(yaml.safe_dump_all(described))
    os.environ["FAIRSEQ2_USER_ASSET_DIR"] = str(folder)
    subprocess.run(FAIRSEQ2.command(ORACLE, "build", str(folder)), check=True)


@pytest.fixture(scope="module", params=["s2t_transformer", "s2t_conformer"])
def model(request, cards):
    return load_model(f"fairseq2:tiny_{request.param}", TASK)


CASES = list(itertools.product([300, 16_000, 16_700, 5 * RATE + 1234], ["greedy", "draft", "beams"]))


@pytest.fixture(scope="module")
def ours_and_theirs(model, sample, tmp_path_factory):
    """For each case. fairseq2 takes seconds to start, so it is asked once."""
    ours, asked, search = [], [], Search([20, 30, 40], model.vocabulary.end_tokens, 8)
    for samples, how in CASES:
        decoder = model.open(audio := sample[RATE:][:samples], [], model.prepare(TASK))
        draft = [50, 60] * (how == "draft")
        found = beam_search(decoder, search, 3) if how == "beams" else greedy_search(decoder, search, draft)
        ours.append(((decoder.prompt, decoder.starts), found))
        asked.append((np.pad(audio, (0, max(1600 - samples, 0))), [*decoder.prompt, *search.prefix, *found.tokens]))
    (exchange := tmp_path_factory.mktemp("oracle") / "exchange").write_bytes(pickle.dumps(asked))
    subprocess.run(FAIRSEQ2.command(ORACLE, "forward", model.name.removeprefix("fairseq2:"), exchange), check=True)
    return dict(zip(CASES, zip(ours, pickle.loads(exchange.read_bytes()), strict=True), strict=True))


@pytest.mark.parametrize(("samples", "how"), CASES)
def test_tokens_rows_and_time_axis_equal_those_of_fairseq2s_forward(model, ours_and_theirs, samples, how):
    ((prompt, starts), found), (logits, rows) = ours_and_theirs[samples, how]
    assert found.tokens and prompt == [2, 4]  # as in fairseq: the end token, then the language
    assert len(starts) == rows.shape[1] or samples < 1600
    np.testing.assert_allclose(np.stack(found.rows), rows[1:-1, : len(starts)], atol=2e-5, rtol=2e-3)
    logits[:, model.banned_tokens()] = -np.inf
    assert how == "beams" or found.tokens == logits[4:-1].argmax(-1).tolist()


def test_a_long_stream_stays_bounded_and_takes_digital_silence(model, sample):
    stream, words = Stream(model, TASK.replace(max_audio_ms=6000, max_history_tokens=20, max_new_tokens=8)), 0
    for chunk in np.split(np.concatenate([np.zeros(2 * RATE), np.resize(sample, 58 * RATE)]), 30):
        words += len(stream.push(chunk))
        assert len(stream.history.audio) <= 6 * RATE and len(stream.history.tokens) <= 20
    assert words + len(stream.finish())


def test_it_runs_under_simuleval(model, tmp_path):
    flags = ["--model", model.name, "--target-lang", "de", "--max-new-tokens", "8", "--output", tmp_path]
    files = [
        "--source",
        SAMPLE / "source.txt",
        "--segments",
        SAMPLE / "segments.yaml",
        "--references",
        SAMPLE / "references.txt",
    ]
    subprocess.run(
        [
            Path(sys.executable).with_name("simuleval"),
            "--agent-class",
            "simulagents.agents.StreamAttAgent",
            *flags,
            *files,
        ],
        check=True,
    )
    assert "LongYAAL" in (tmp_path / "scores.tsv").read_text()


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("fairseq2:s2t_transformer_mustc_st_jt", "de", "the nearest is s2t_transformer_mustc_st_jt_m"),
        ("fairseq2:tiny_s2t_conformer", "fr", "can't write French"),
    ],
)
def test_what_it_cannot_do_is_refused(cards, name, target, message):
    with pytest.raises(InputError, match=message):
        load_model(name, Options(target_lang=target))


def test_it_runs_beside_a_model_of_transformers(model, tiny, sample):
    streams = [Stream(model, TASK.replace(max_new_tokens=8)), Stream(tiny, Options(source_lang="es"))]
    assert all(stream.push(sample[: 4 * RATE]) + stream.finish() for stream in streams)


def test_the_worker_ends_with_its_model_and_its_death_is_one_line(cards, sample):
    before = set(psutil.Process().children())
    model = load_model("fairseq2:tiny_s2t_conformer", TASK)
    (worker,) = set(psutil.Process().children()) - before
    del model
    assert not worker.is_running()
    stream = Stream(load_model("fairseq2:tiny_s2t_conformer"), TASK)
    (worker,) = set(psutil.Process().children()) - before
    worker.kill()
    with pytest.raises(InputError, match="its process ended with status -9"):
        stream.push(sample[:RATE])
