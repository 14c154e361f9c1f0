"""The fairseq2 back end on small random models, loaded by asset card. `make test-fairseq2` runs these."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

pytest.importorskip("fairseq2", reason="needs fairseq2's own environment; run make test-fairseq2")

from simulagents import InputError, Options, Stream, load_model
from simulagents.cli.demo import SAMPLE
from simulagents.decoding import Search, beam_search, greedy_search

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
    os.environ["FAIRSEQ2_USER_ASSET_DIR"] = str(folder)  # read once, at fairseq2's first use

    from simulagents.models.fairseq2_s2t import _HUBS

    torch.manual_seed(0)
    for family, hub in _HUBS.items():
        network = hub().create_new_model(hub().get_model_config(f"tiny_{family}"), device=torch.device("cpu"))
        torch.save(
            {name: value * 3 if "proj.weight" in name else value for name, value in network.state_dict().items()},
            folder / f"{family}.pt",
        )


@pytest.fixture(scope="module", params=["s2t_transformer", "s2t_conformer"])
def model(request, cards):
    return load_model(f"fairseq2:tiny_{request.param}", TASK)


def whole_forward(model, audio, tokens):
    """fairseq2's own, uncached, with the weights that its attention hooks report."""
    from fairseq2.models.transformer import IdentityBias, NaiveSDPA
    from fairseq2.nn import BatchLayout

    options = model.prepare(TASK)
    network, features, weights = model.load(options), model.window(audio, options).inputs["features"], []
    attention = network.decoder.layers[3].encoder_decoder_attn
    attention.sdpa = NaiveSDPA(IdentityBias())
    attention.register_attn_weight_hook(lambda _, __, found: weights.append(found))
    tokens = torch.tensor([tokens])
    return network(features, BatchLayout.of(features), tokens, BatchLayout.of(tokens))[0], weights[0][0].mean(0)


@torch.inference_mode()
@pytest.mark.parametrize("samples", [300, 16_000, 16_700, 5 * RATE + 1234])
@pytest.mark.parametrize("how", ["greedy", "draft", "beams"])
def test_tokens_rows_and_time_axis_equal_those_of_fairseq2s_forward(model, sample, samples, how):
    audio, search = sample[RATE:][:samples], Search([20, 30, 40], model.vocabulary.end_tokens, 8)
    decoder = model.open(audio, [], model.prepare(TASK))
    found = (
        beam_search(decoder, search, 3)
        if how == "beams"
        else greedy_search(decoder, search, [50, 60] * (how == "draft"))
    )
    logits, rows = whole_forward(model, audio, [*decoder.prompt, *search.prefix, *found.tokens])
    assert found.tokens and len(decoder.prompt) == 2
    assert len(decoder.starts) == rows.shape[1] or samples < 1600
    np.testing.assert_allclose(np.stack(found.rows), rows[1:-1, : len(decoder.starts)], atol=2e-5, rtol=2e-3)
    logits[:, model.banned_tokens()] = -torch.inf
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
        ("openai/whisper-tiny", "en", "needs transformers 5"),
    ],
)
def test_what_it_cannot_do_is_refused(cards, name, target, message):
    with pytest.raises(InputError, match=message):
        load_model(name, Options(target_lang=target))
