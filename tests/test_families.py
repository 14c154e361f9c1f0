"""One contract for every family, on a tiny checkpoint that is saved to disk and loaded as a user's would be."""

import copy
import json
import random
import shutil
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tiny_checkpoints import BUILDERS, LORA_ALPHA, LORA_RANK, save_checkpoint
from transformers import DynamicCache, ParakeetEncoder

from simulagents import InputError, Options, Stream, load_model
from simulagents.checks.reference import PlainStream, eager_hypothesis, generate
from simulagents.engine.search import Search, beam_search, greedy_search
from simulagents.models import decoder as decoder_module
from simulagents.models.cache import roomy_cache
from simulagents.models.checkpoint import on_device
from simulagents.models.families.canary_encoder import Conformer, with_linear_layers
from simulagents.models.family import Family
from simulagents.models.freezing import LayerCache
from simulagents.models.lanes import interleave

RATE = 16_000
TASK = Options(source_lang="en", target_lang="de", exact=True, device="cpu")
pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {family: save_checkpoint(family, tmp_path_factory.mktemp(family)) for family in BUILDERS}


@pytest.fixture(scope="module", params=BUILDERS)
def model(request, folders):
    with mock.patch("simulagents.models.packing.FEWEST_WEIGHTS", 0):  # as the layers of real models are
        return load_model(folders[request.param], TASK)


@pytest.fixture(scope="module")
def options(model):
    return model.prepare(TASK)


@pytest.fixture(scope="module")
def eager(model, options):
    return model.load(options, attention="eager")


def search_of(model, options, prefix=(), budget=12):
    return Search.of(prefix, model.vocabulary, budget, options)


def some_text(model):
    return model.tokenizer.encode("Translate the audio to German.", add_special_tokens=False)


def assert_same(ours, theirs):
    assert ours.tokens == theirs.tokens
    np.testing.assert_allclose(np.stack(ours.rows), np.stack(theirs.rows), atol=2e-5, rtol=2e-3)


@pytest.mark.parametrize("chosen", [{"layers": "all"}, {"layers": "0,2", "heads": "1"}])
@pytest.mark.parametrize("samples", [300, 5 * RATE + 1234])
def test_tokens_equal_generate_and_rows_equal_eager_attention(model, options, eager, sample, chosen, samples):
    audio, options = sample[RATE:][:samples], options.replace(**chosen)
    search = search_of(model, options, prefix=some_text(model))
    ours = greedy_search(model.open(audio, [], options), search)
    assert len(ours.rows) == len(search.prefix) + len(ours.tokens)
    assert_same(ours, eager_hypothesis(model, eager, model.window(audio, options), search, options))


def test_repetition_controls_equal_those_of_generate(model, options, eager, sample):
    audio, free = sample[: 3 * RATE], Search(some_text(model), model.vocabulary.end_tokens, 40)
    controlled = search_of(model, options.replace(repetition_penalty=3, no_repeat_ngram=2), free.prefix, 40)
    ours = greedy_search(model.open(audio, [], options), controlled)
    assert_same(ours, eager_hypothesis(model, eager, model.window(audio, options), controlled, options))
    assert ours.tokens != greedy_search(model.open(audio, [], options), free).tokens


def test_beam_search_equals_generate_and_its_rows_are_those_of_the_winner(model, options, eager, sample):
    audio, search = sample[: 3 * RATE], search_of(model, options, budget=8)
    window = model.window(audio, options)
    ours = beam_search(model.open(audio, [], options), search, 3)
    theirs = generate(model, eager, window, search, num_beams=3, renormalize_logits=True).sequences[0]
    assert ours.tokens == [token for token in theirs[len(window.prompt) :].tolist() if token not in search.end_tokens]
    _, (rows,) = model.open(audio, [], options).feed(torch.tensor([window.prompt + ours.tokens]), 1)
    np.testing.assert_allclose(np.stack(ours.rows), rows[:-1], atol=2e-5, rtol=2e-3)


def test_cached_equals_uncached_however_the_tokens_are_fed(model, options, sample):
    whole, pieces = (model.open(sample[: 3 * RATE], [], options) for _ in range(2))
    text = some_text(model)
    logits, rows = whole.feed(torch.tensor([whole.prompt + text]), len(text) + 1)
    fed = [pieces.feed(torch.tensor([pieces.prompt]), 1), pieces.feed(torch.tensor([text[:1]]), 1)]
    pieces.feed(torch.tensor([text[::-1]]), 1)
    pieces.rewind(len(text))
    fed.append(pieces.feed(torch.tensor([text[1:]]), len(text) - 1))
    torch.testing.assert_close(torch.cat([part for part, _ in fed], 1), logits, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(torch.cat([part for _, part in fed], 1), rows, atol=2e-5, rtol=2e-3)


def test_the_cache_of_a_speech_llm_holds_what_transformers_own_does():
    rng, caches, beams = random.Random(0), (roomy_cache(), DynamicCache()), 1
    for _ in range(200):
        keys, values = torch.randn(2, beams, 2, rng.choice([1, 1, 2, 70]), 4)
        ours, theirs = (cache.update(keys, values, 0) for cache in caches)
        assert all(map(torch.equal, ours, theirs, strict=True))
        forgotten, order = rng.randrange(keys.shape[2]), rng.choices(range(beams), k=rng.choice([1, 1, 1, 3]))
        for cache in caches:
            cache.crop(-forgotten)
            cache.reorder_cache(torch.tensor(order))
        beams = len(order)


def test_what_is_kept_from_the_last_window_changes_nothing(model, options, sample):
    louder = np.concatenate([sample[: 7 * RATE], 30 * sample[7 * RATE : 8 * RATE]])
    windows = [sample[:end] for end in (40_000, 64_000, 64_900, 7 * RATE)] + [louder, sample[RATE : 9 * RATE]]
    search, last, inherited = search_of(model, options, prefix=some_text(model), budget=4), None, []
    for audio in windows:
        last = model.open(audio, [], options, last)
        assert_same(greedy_search(last, search), greedy_search(model.open(audio, [], options), search))
        inherited.append(getattr(last, "_inherited", 0) - last.window.first_column)
    if "qwen" in model.config.model_type:
        assert inherited[3] > 0 == inherited[4] == inherited[5]


def test_an_infinite_cutoff_equals_generate(model, options, eager, sample):
    audio = sample[: RATE * 5 // 2]
    options = options.replace(cutoff_frames=None, cutoff_ms=10**6, beams=1, max_new_tokens=8, rules="none")
    stream = Stream(model, options)
    assert stream.push(audio) == []
    offline = eager_hypothesis(
        model, eager, model.window(audio, options), search_of(model, options, budget=24), options
    )
    # A random model does not end its text, so the stream goes on past the budget of this one search.
    borders = model.vocabulary.borders(offline.tokens, ended=offline.ending != "budget")
    whole_words = "".join(model.vocabulary.text(offline.tokens[: borders[-1]]).split())
    assert whole_words and "".join(stream.finish()).startswith(whole_words)


@pytest.mark.parametrize("z_score", [False, True])
def test_the_same_words_come_at_the_same_times_as_in_the_plain_procedure(model, eager, sample, z_score):
    history = {"text_history": "words", "history_length": 2, "chunk_ms": 1000, "layers": "all"}
    options = TASK.replace(preset="paper", z_score=z_score, beams=1, cutoff_frames=1, max_new_tokens=8, **history)
    stream, plain = Stream(model, options), PlainStream(model, eager, options)
    chunks = np.split(sample[: 8 * RATE], 8)
    assert [stream.push(chunk) for chunk in chunks] == [plain.push(chunk)[0].split() for chunk in chunks] != [[]] * 8


@pytest.mark.parametrize("samples", [1600, 15_999, 16_000, 16_700, 33_000, 31 * RATE + 5000, 41 * RATE])
def test_the_time_axis_matches_the_encoders_output(model, options, eager, sample, samples):
    window = model.window(np.resize(sample, samples), options)
    inputs = on_device(window.inputs, eager)
    if eager.config.is_encoder_decoder:
        produced = eager.get_encoder()(**inputs).last_hidden_state.shape[1]
    else:
        produced = len(model.embed_audio(eager, inputs))
        assert window.prompt.count(model.audio_token()) == produced
        assert set(window.prompt[window.columns]) == {model.audio_token()}
    step = np.diff(model.window(sample, options).starts).max()
    assert window.starts[0] == 0 and (np.diff(window.starts) > 0).all()
    assert samples - 2 * step <= window.starts[-1] < samples
    pads = model.config.model_type == "voxtral" or (model.config.model_type == "qwen3_asr" and samples < 8000)
    assert len(window.starts) <= produced and (pads or produced - len(window.starts) <= 1)


def test_a_long_stream_stays_bounded(model, sample):
    caps = {"max_audio_ms": 6000, "max_history_tokens": 20, "max_new_tokens": 8, "chunk_ms": 2000}
    stream, words = Stream(model, TASK.replace(**caps, beams=1)), 0
    for chunk in np.split(np.resize(sample, 70 * RATE), 35):
        words += len(stream.push(chunk))
        assert len(stream.history.audio) <= 6 * RATE and len(stream.history.tokens) <= 20
        assert len(stream.history.draft) <= 6 * 8
    assert words and stream.history.start >= 64 * RATE


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "bf16"), ("cpu", "int8"), *(pytest.param("cuda", p, marks=pytest.mark.gpu) for p in ("fp32", "bf16"))],
)
def test_other_devices_and_precisions_give_nearly_the_same_rows(model, options, sample, device, precision):
    def rows(options):
        decoder = model.open(sample[: 3 * RATE], [], model.prepare(options))
        return decoder.feed(torch.tensor([decoder.prompt + some_text(model)]), 1)[1].flatten()

    assert np.corrcoef(rows(options), rows(options.replace(device=device, precision=precision)))[0, 1] > 0.9


def prompt_text(model, **options):
    window = model.window(np.zeros(RATE, np.float32), model.resolve(Options(**options)))
    return model.tokenizer.decode([token for token in window.prompt if token != model.audio_token()])


@pytest.mark.parametrize(
    ("family", "target", "expected"),
    [
        ("phi4", "de", "<|user|>Translate the audio to German.<|end|><|assistant|>"),
        ("phi4", "en", "<|user|>Transcribe the audio clip into text.<|end|><|assistant|>"),
        ("voxtral", "en", "<s>[INST][BEGIN_AUDIO][/INST]lang:en[TRANSCRIBE]"),
        (
            "qwen3_asr",
            "en",
            "<|im_start|>system\n<|im_end|>\n<|im_start|>user\n<|audio_start|><|audio_end|><|im_end|>\n"
            "<|im_start|>assistant\nlanguage English<asr_text>",
        ),
        (
            "qwen3_omni",
            "zh",
            "<|im_start|>user\n<|audio_start|><|audio_end|>Listen to the provided English speech and produce a "
            "translation in Chinese text.<|im_end|>\n<|im_start|>assistant\n",
        ),
    ],
)
def test_prompts(folders, family, target, expected):
    assert prompt_text(load_model(folders[family]), source_lang="en", target_lang=target) == expected


def test_a_users_prompt_stays_text(folders):
    model = load_model(folders["phi4"])
    options = model.resolve(Options(target_lang="de", prompt="{source} talk {x} <|end|><|audio|> {audio} in {target}"))
    window = model.window(np.zeros(RATE, np.float32), options)
    assert window.prompt.count(model.token("<|end|>")) == 1
    assert model.vocabulary.text(window.prompt) == "talk {x} <|end|><|audio|> {audio} in German"


def test_qwen25_features_equal_those_padded_to_five_minutes_as_by_its_processor(folders, sample):
    model, audio = load_model(folders["qwen2_5_omni"]), sample[:40_050]
    theirs = model.extractor(audio, sampling_rate=RATE, return_attention_mask=True, return_tensors="pt")
    ours = model.features(audio)[0]["input_features"]
    torch.testing.assert_close(ours, theirs.input_features[..., : int(theirs.attention_mask.sum())], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["seamless", "seamless_v2"])
def test_seamless_starts_as_its_own_generate_does_and_has_the_papers_defaults(folders, sample, family):
    model = load_model(folders[family])
    options = model.prepare(Options(target_lang="Chinese"))
    window = model.window(sample[:RATE], options)
    theirs = model.load(options).generate(**window.inputs, tgt_lang="cmn", max_new_tokens=1)
    assert window.prompt == theirs[0, :-1].tolist()
    assert (options.beams, options.layers, options.no_repeat_ngram, options.text_history) == (5, "3", 5, "chars")
    assert model.resolve(Options(target_lang="ar")).history_length == 10


def test_phi4_has_its_speech_lora_merged_and_refuses_to_load_without(folders, tmp_path):
    name = "model.layers.1.mlp.down_proj"
    adapter = load_file(folders["phi4"] / "speech-lora" / "adapter_model.safetensors")
    down, up = (adapter[f"base_model.model.{name}.lora_{part}.weight"] for part in "AB")
    base, inputs = load_file(folders["phi4"] / "model.safetensors")[f"{name}.weight"], torch.randn(3, 48)
    model = load_model(folders["phi4"])
    merged = model.network(model.prepare(TASK)).get_submodule(name)(inputs)
    torch.testing.assert_close(merged, inputs @ base.T + LORA_ALPHA / LORA_RANK * inputs @ down.T @ up.T)

    shutil.copytree(folders["phi4"], tmp_path / "deaf", ignore=shutil.ignore_patterns("speech-lora"))
    with pytest.raises(InputError, match="speech-lora"):
        load_model(tmp_path / "deaf", TASK)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("phi4", {}, "give target_lang"),
        ("phi4", {"source_lang": "cs", "target_lang": "en"}, "can't understand spoken Czech.*Whisper"),
        ("phi4", {"target_lang": "de", "max_audio_ms": 400_000}, "room for 4096 tokens"),
        ("phi4", {"target_lang": "de", "policy": "streamatt"}, "its policy is doa"),
        ("phi4", {"target_lang": "de", "layers": "1-3"}, "layers 0 to 2, not 3"),
        ("phi4", {"target_lang": "de", "padding_stride": 4}, "no use for padding_stride"),
        ("qwen3_asr", {"source_lang": "en", "target_lang": "it"}, "only transcribes"),
        ("seamless", {"target_lang": "de", "policy": "doa"}, "its policy is streamatt"),
        ("seamless", {"target_lang": "fi"}, "can't write Finnish"),
        ("canary", {"target_lang": "de"}, "give source_lang"),
        ("canary", {"source_lang": "fr", "target_lang": "de"}, "only from and into English"),
    ],
)
def test_what_a_model_cannot_do_is_refused_before_its_weights_load(folders, tmp_path, family, options, message):
    shutil.copytree(folders[family], tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "bare", Options(**options))


@pytest.mark.parametrize(
    ("model_type", "message"), [("gemma3n", "supported: whisper, .*phi4_multimodal.*voxtral"), ("phi4mm", "refs/pr/70")]
)
def test_an_unsupported_architecture_is_told_the_supported_ones(tmp_path, model_type, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


@pytest.mark.parametrize(("target", "history"), [("de", "punctuation"), ("ja", "punctuation"), ("th", "chars")])
def test_the_target_language_sets_the_history_and_the_unit(folders, target, history):
    stream = Stream(load_model(folders["qwen3_omni"]), Options(target_lang=target))
    assert (stream.options.text_history, stream.by_character) == (history, target != "de")


def test_streams_in_one_batch_write_what_they_write_alone(model, sample, monkeypatch):
    options = TASK.replace(beams=1, cutoff_frames=1, max_new_tokens=8, max_audio_ms=4000)
    jobs = [(sample[: 5 * RATE], options), (sample[RATE : 4 * RATE], options.replace(layers="1", chunk_ms=700))] * 2
    sizes, together, results = [], decoder_module._feed_together, {}
    monkeypatch.setattr(decoder_module, "_feed_together", lambda steps: sizes.append(len(steps)) or together(steps))

    def run(index):
        stream = Stream(model, jobs[index][1])
        results[index] = [(word, word.delay_ms, word.spoken_ms) for word in stream.push(jobs[index][0])]

    interleave([partial(run, index) for index in range(4)], width=1)
    alone, results = results, {}
    interleave([partial(run, index) for index in range(4)], width=3)
    assert results == alone and alone[0]
    assert max(sizes, default=0) == (0 if model.config.is_encoder_decoder else 3)


def test_frozen_audio_keeps_its_keys_and_the_rest_is_computed(model, options, sample):
    if model.config.is_encoder_decoder:
        pytest.skip("Whisper and Canary have their own tests of freezing")
    options, search = options.replace(exact=False, freeze_ms=500), search_of(model, options, budget=2)
    greedy_search(last := model.open(sample[: RATE * 7 // 2], [], options), search)
    keys = last._text_cache.layers[-1].keys.clone()
    greedy_search(decoder := model.open(sample[: RATE * 9 // 2], [], options, last), search)
    frozen = decoder.window.first_column + int((decoder.starts < 3 * RATE).sum()) - 1
    now = decoder._text_cache.layers[-1].keys
    assert frozen <= decoder._inherited <= frozen + 1 and now[:, :, :frozen].equal(keys[:, :, :frozen])
    assert now.shape[2] >= len(decoder.prompt)
    moved = model.open(sample[RATE : 6 * RATE], [], options, decoder)
    assert moved._inherited == moved.window.first_column


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("phi4", "<|user|>Go.{audio}<|end|>"),
        ("voxtral", "[INST]Go.[BEGIN_AUDIO]{audio}[/INST]"),
        ("qwen3_omni", "user\nGo.<|audio_start|>{audio}<|audio_end|><|im_end|>"),
        ("qwen2_5_omni", "user\nGo.<|audio_bos|>{audio}<|audio_eos|><|im_end|>"),
    ],
)
def test_the_instruction_can_come_before_the_audio(folders, family, expected):
    model = load_model(folders[family])
    options = model.resolve(Options(target_lang="de", prompt="Go.", instruction_first=True))
    assert expected in "{audio}".join(map(model.tokenizer.decode, model._text_around_audio(options)))
    assert "instruction_first" in options.approximations


def test_the_rows_of_all_heads_in_one_pass_equal_those_of_a_pass_for_each(model, options, sample):
    asked = sample[: 2 * RATE], [40, 41, 42], options
    torch.testing.assert_close(model.rows_by_head(*asked), Family.rows_by_head(model, *asked), atol=1e-5, rtol=1e-3)


@pytest.fixture(scope="module")
def conformer(tmp_path_factory):
    """Two layers, with biases and statistics that are not the initial zeros and ones."""
    model = load_model(save_checkpoint("canary", tmp_path_factory.mktemp("conformer")))
    config = copy.deepcopy(model.config.encoder_config)
    config.num_hidden_layers = 2
    torch.manual_seed(0)
    encoder = ParakeetEncoder(config).eval().requires_grad_(False)
    for tensor in encoder.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.2 * torch.rand_like(tensor) - 0.1
    ours = copy.deepcopy(encoder)
    for layer in ours.layers:
        with_linear_layers(layer)
    return encoder, Conformer(ours)


@pytest.mark.parametrize(
    ("mel_frames", "frozen"), [(9, 1), (300, 1), (301, 3), (304, 37), (797, 60), (4000, 9), (4009, 460)]
)
def test_our_conformer_equals_transformers_also_after_frozen_frames_of_the_same_audio(conformer, mel_frames, frozen):
    theirs, ours = conformer
    features, caches = torch.randn(1, mel_frames, 128), [LayerCache() for _ in range(4)]
    expected = theirs(features).last_hidden_state
    torch.testing.assert_close(ours.encode(features, caches), expected, atol=1e-4, rtol=1e-3)
    rest = ours.encode(features, [cache.first(frozen) for cache in caches])
    torch.testing.assert_close(rest, expected[:, frozen:], atol=1e-4, rtol=1e-3)


def test_canary_encodes_only_what_is_not_frozen_until_the_windows_start_moves(folders, sample):
    model = load_model(folders["canary"])
    options, audio = model.prepare(TASK.replace(exact=False, precision="fp32", freeze_ms=1000)), sample[: 4 * RATE]

    def opened(audio, last=None):
        decoder = model.open(audio, [], options, last)
        return decoder, decoder.feed(torch.tensor([[*decoder.prompt, 40, 41]]), 3)

    whole, expected = opened(audio)
    same, outputs = opened(audio.copy(), whole)
    torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=1e-3)
    again, outputs = opened(same.window.audio, same)  # as for the contrast with a transcript
    torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=1e-3)
    longer, (_, rows) = opened(sample[: 5 * RATE], again)
    moved, _ = opened(sample[RATE : 5 * RATE], longer)
    assert [one.states.shape[1] for one in (whole, same, longer, moved)] == [50, 13, 26, 50] and rows.shape[2] == 63
