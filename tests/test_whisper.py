"""Real whisper-tiny, against transformers' own computation."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from rapidfuzz.distance import Levenshtein
from test_audio import save
from transformers import AutoProcessor, GenerationConfig, WhisperConfig, WhisperForConditionalGeneration

from simulagents import InputError, Options, Stream, load_model
from simulagents.audio.decoding import read_whole
from simulagents.engine.search import Search, beam_search, greedy_search
from simulagents.models import decoder as decoder_module
from simulagents.models import files
from simulagents.models.families.whisper_network import convolve, thinned_frames
from simulagents.models.lanes import interleave

TINY = "openai/whisper-tiny"
RATE = 16_000
pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture(scope="module")
def processor():
    return AutoProcessor.from_pretrained(TINY)


@pytest.fixture(scope="module")
def eager():
    return WhisperForConditionalGeneration.from_pretrained(TINY, attn_implementation="eager")


def features(processor, audio):
    return processor(audio, sampling_rate=RATE, return_tensors="pt").input_features


def exact(model, target="es"):
    return model.prepare(Options(source_lang="es", target_lang=target, exact=True, device="cpu"))


def whole_search(model, prefix=()):
    return Search(prefix, model.vocabulary.end_tokens, 200, lambda _: False)


def transcribe(model, audio, **options):
    stream = Stream(model, Options(**options))
    return stream.push(audio) + stream.finish()


def timed(words):
    return [(word, word.delay_ms) for word in words]


def difference(words, others):
    bare = [[word.lower().strip(".,¿?") for word in text] for text in (words, others)]
    return Levenshtein.normalized_distance(*bare)


@pytest.mark.parametrize(("target", "task"), [("es", "transcribe"), ("en", "translate")])
def test_exact_tokens_and_words_equal_generate(tiny, eager, processor, sample, target, task):
    (expected,) = eager.generate(features(processor, sample), language="es", task=task).tolist()
    assert greedy_search(tiny.open(sample, [], exact(tiny, target)), whole_search(tiny)).tokens == expected
    words = transcribe(tiny, sample, source_lang="es", target_lang=target, exact=True, chunk_ms=30_000, device="cpu")
    assert words == processor.decode(expected).split()


def test_exact_words_equal_generate_on_human_speech(tiny, eager, processor, shared_data):
    for path in sorted((shared_data / "clips-en" / "audio").iterdir())[::20]:
        audio = read_whole(path)
        (expected,) = eager.generate(features(processor, audio), language="en", task="transcribe")
        words = transcribe(tiny, audio, source_lang="en", exact=True, cutoff_ms=10**6, chunk_ms=5000, device="cpu")
        assert words == processor.decode(expected).split()


def test_beam_search_equals_generate(tiny, eager, processor, sample):
    audio = sample[: 12 * RATE]
    settings = {"language": "es", "task": "translate"}
    (expected,) = eager.generate(features(processor, audio), num_beams=4, **settings).tolist()
    assert beam_search(tiny.open(audio, [], exact(tiny, "en")), whole_search(tiny), 4).tokens == expected


@pytest.mark.parametrize("samples", [100, 3 * RATE + 77, 640 * 16, 30 * RATE - 700, 30 * RATE])
def test_rows_and_logits_equal_eager_attention_however_the_tokens_are_fed(tiny, eager, processor, sample, samples):
    audio = np.resize(sample[RATE // 2 :], samples)
    text = processor.tokenizer.encode(" Buenos días a todos, y muchas gracias", add_special_tokens=False)
    decoder = tiny.open(audio, text[:3], exact(tiny))
    tokens = torch.tensor([decoder.prompt + text])
    output = eager(features(processor, audio), decoder_input_ids=tokens, output_attentions=True)
    heads = eager.generation_config.alignment_heads
    expected = torch.stack([output.cross_attentions[layer][:, head] for layer, head in heads]).mean(0)

    fed = [decoder.feed(part, 1) for part in tokens.tensor_split([9, 10], dim=1)]
    assert len(decoder.starts) == -(-samples // 320)
    rows = torch.cat([rows for _, rows in fed], dim=1)
    torch.testing.assert_close(
        rows, expected[:, len(decoder.prompt) - 1 :, : len(decoder.starts)], atol=2e-5, rtol=1e-3
    )
    logits = fed[-1][0][0, 0]
    torch.testing.assert_close(logits[logits.isfinite()], output.logits[0, -1, logits.isfinite()], atol=2e-3, rtol=0)


def test_a_draft_saves_passes_and_changes_nothing(tiny, sample):
    def search(prefix, draft):
        decoder = tiny.open(sample[: 7 * RATE], [], exact(tiny))
        feed, passes = decoder.feed, []
        decoder.feed = lambda *args: passes.append(1) or feed(*args)
        return greedy_search(decoder, whole_search(tiny, prefix), draft), len(passes)

    whole, plain_passes = search([], [])
    prefix, rest = whole.tokens[:3], whole.tokens[3:]
    for draft, right in [(rest, len(rest)), ([*rest[:4], 500, 600], 4), ([500], 0), ([*rest, 500], len(rest))]:
        hypothesis, passes = search(prefix, draft)
        assert (hypothesis.tokens, hypothesis.peaks()) == (rest, whole.peaks())
        assert passes == plain_passes - len(prefix) - right


@pytest.mark.parametrize("real", [1, 300, 1470, 1500, 1504])
@pytest.mark.parametrize("stride", [1, 8, 5000])
def test_thinning_keeps_all_audio_and_accounts_for_all_padding(real, stride):
    frames, counts = thinned_frames(real, 1500, stride)
    assert frames[:real].tolist() == list(range(min(real, 1500)))
    assert counts.sum() == 1500 and counts.min() >= 1 and frames[-1] == 1499


@pytest.fixture
def distance_from_exact(tiny, sample):
    """The mean total variation between the next-token distributions under some options and the exact ones."""
    audio = sample[: 7 * RATE]
    text = greedy_search(tiny.open(audio, [], exact(tiny)), whole_search(tiny)).tokens

    def distributions(options):
        decoder = tiny.open(audio, [], options)
        return decoder.feed(torch.tensor([decoder.prompt + text]), len(text) + 1)[0].softmax(-1).cpu()

    expected = distributions(exact(tiny))

    def distance(**options):
        return (distributions(tiny.prepare(Options(source_lang="es", **options))) - expected).abs().sum(-1).mean() / 2

    return distance


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", precision) for precision in ("fp32", "bf16", "fp16", "int8")]
    + [pytest.param("cuda", precision, marks=pytest.mark.gpu) for precision in ("fp32", "bf16", "fp16")],
)
def test_each_device_and_precision_stays_close_to_fp32(distance_from_exact, device, precision):
    assert distance_from_exact(device=device, precision=precision, padding_stride=1) < 0.05


def test_thinned_padding_is_closer_to_exact_than_cut_padding(distance_from_exact):
    assert 0 < distance_from_exact(precision="fp32") < distance_from_exact(precision="fp32", padding_stride=5000) / 2


def test_the_kept_frames_together_weigh_as_much_as_the_whole_window(tiny, sample):
    states, bias = convolve(tiny.network(exact(tiny)), tiny.extractor, sample[: 7 * RATE], padding_stride=8)
    assert bias.shape[-1] == states.shape[1] < 600
    assert bias.exp().sum().item() == pytest.approx(1500)


def test_frozen_frames_of_the_same_audio_change_nothing_and_of_shorter_audio_little(tiny, sample):
    options, audio = tiny.prepare(Options(source_lang="es", precision="fp32", freeze_ms=1500)), sample[: 7 * RATE]
    text = greedy_search(tiny.open(audio, [], options), whole_search(tiny)).tokens

    def distributions(earlier):
        if last := earlier is not None and tiny.open(earlier, [], options):
            beam_search(last, Search([], [], 2), 2)
        decoder = tiny.open(audio, [], options, last)
        logits, _ = decoder.feed(torch.tensor([decoder.prompt + text]), len(text) + 1)
        return logits.softmax(-1), decoder.encoded.states.shape[1]

    (fresh, frames), (same, _), (shorter, fewer), (moved, all_again) = map(
        distributions, [None, audio, audio[: 6 * RATE], audio[100:]]
    )
    torch.testing.assert_close(same, fresh, atol=1e-3, rtol=0)
    assert fewer == frames - 224 and 0 < (shorter - fresh).abs().sum(-1).mean() / 2 < 0.1
    assert all_again == frames and moved.equal(fresh)


def test_streams_in_one_batch_write_what_they_write_alone(tiny, sample, monkeypatch):
    monkeypatch.setattr(decoder_module, "_feed_together", spy := mock.Mock(wraps=decoder_module._feed_together))
    clips, together = [sample[: 6 * RATE], sample[8 * RATE : 12 * RATE], sample[3 * RATE : 8 * RATE]], {}

    def run(index):
        return timed(transcribe(tiny, clips[index], source_lang="es", precision="fp32", cutoff_ms=200 * index))

    interleave([partial(lambda index: together.update({index: run(index)}), index) for index in range(3)], width=3)
    assert together == {index: run(index) for index in range(3)}
    assert max(len(call.args[0]) for call in spy.call_args_list) == 3


def test_one_recording_gives_nearly_the_same_words_in_every_format(tiny, shared_data, tmp_path):
    speech = read_whole(shared_data / "talks-en" / "audio" / "6930-81414.flac")[: 15 * RATE]
    expected = transcribe(tiny, speech, source_lang="en")
    for name, codec, rate in [
        ("a.wav", "pcm_s16le", 8000), ("b.wav", "pcm_s24le", 44_100), ("a.mp3", "libmp3lame", 44_100),
        ("a.ogg", "libopus", 48_000), ("a.m4a", "aac", 48_000),
    ]:  # fmt: skip
        resampled = np.fft.irfft(np.fft.rfft(speech), 15 * rate).astype(np.float32) * rate / RATE
        heard = read_whole(save(tmp_path / name, codec, rate, 2, resampled))
        assert difference(transcribe(tiny, heard, source_lang="en"), expected) < 0.15, name


def test_streaming_writes_nearly_what_offline_decoding_writes(tiny, sample):
    streamed = transcribe(tiny, sample, source_lang="es")
    assert difference(streamed, transcribe(tiny, sample, source_lang="es", chunk_ms=30_000)) < 0.25
    assert streamed[0].delay_ms <= 2000
    assert len({word.delay_ms for word in streamed}) > 15


def test_a_talk_is_transcribed_well_and_promptly(tiny, shared_data):
    from simulagents.evaluation.logs import LoggedTalk
    from simulagents.evaluation.scoring import Scores
    from simulagents.evaluation.testsets import Recording, read_segmentation
    from simulagents.experiments.runner import run_recording

    folder = shared_data / "talks-en"
    line = run_recording(Stream(tiny, Options(source_lang="en")), Recording(folder / "audio/6930-81414.flac", None))
    talks = read_segmentation(folder / "segments.yaml", folder / "references.txt")
    scores = Scores([LoggedTalk.from_line(line)], talks, complete=False)
    assert scores.quality("wer") < 10
    assert scores.latency("long_yaal") < 1300


def test_the_language_is_detected_after_leading_silence(tiny, sample):
    stream = Stream(tiny, Options(target_lang="en"))
    words = stream.push(np.concatenate([np.zeros(5 * RATE, np.float32), sample[: 14 * RATE]]))
    assert (stream.options.source_lang, stream.options.target_lang) == ("es", "en")
    assert words
    assert stream.options == Stream(tiny, Options(source_lang="es", target_lang="en")).options


def test_streams_that_share_a_model_do_not_affect_each_other(tiny, sample):
    clips = [sample[: 6 * RATE], sample[8 * RATE : 14 * RATE]]
    alone = [timed(transcribe(tiny, clip, source_lang="es")) for clip in clips]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda clip: timed(transcribe(tiny, clip, source_lang="es")), clips)) == alone


@pytest.mark.parametrize("level", [0, 1e-3, 0.2])
def test_silence_and_hiss_give_no_text(tiny, level):
    noise = np.random.default_rng(0).normal(0, level, 10 * RATE)
    assert transcribe(tiny, noise, source_lang="en") == transcribe(tiny, noise) == []


@pytest.mark.parametrize(
    "name", ["AirConditioner_6", "CopyMachine_2", "Munching_3", "ShuttingDoor_6", "VacuumCleaner_1"]
)
def test_noise_without_voices_gives_no_text(tiny, shared_data, name):
    noise = read_whole(shared_data / "noise" / f"{name}.flac")
    assert transcribe(tiny, noise, source_lang="en") == []


def test_very_quiet_speech_and_speech_after_a_long_pause_are_kept(tiny, sample):
    phrase = sample[: 7 * RATE]
    words = transcribe(tiny, np.concatenate([phrase, np.zeros(40 * RATE), phrase * 0.01]), source_lang="es")
    first, second = (
        [word for word in words if word.delay_ms <= 9000],
        [word for word in words if word.delay_ms > 47_000],
    )
    assert first + second == words
    assert len(first) > 12 and difference(first, second) < 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source_lang": "en", "target_lang": "de"}, "English only.*SeamlessM4T"),
        ({"target_lang": "de"}, "English only"),
        ({"source_lang": "Zulu"}, "does not know Zulu"),
        ({"max_audio_ms": 31_000}, "30000"),
        ({"context_tokens": 400}, "context_tokens"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_what_whisper_cannot_do_is_refused_before_its_weights_load(monkeypatch, options, message):
    monkeypatch.setattr(WhisperForConditionalGeneration, "from_pretrained", None)
    with pytest.raises(InputError, match=message):
        load_model(TINY, Options(**options))


def test_the_settings_name_the_approximations(tiny):
    assert Stream(tiny, Options(exact=True)).settings["approximations"] == []
    settings = Stream(tiny, Options(precision="bf16")).settings
    assert settings["approximations"] == ["precision", "padding_stride", "freeze_ms", "skip_silence"]
    assert len(settings["model_revision"]) == 40


@pytest.fixture
def local_checkpoint(tmp_path, processor):
    """Random weights: English-only, 128 mel bins, and no alignment heads listed."""
    sizes = {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
    config = WhisperConfig(vocab_size=51864, num_mel_bins=128, d_model=16, encoder_layers=1, decoder_layers=2, **sizes)
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(config)
    model.generation_config = GenerationConfig()
    model.save_pretrained(tmp_path)
    processor.tokenizer.save_pretrained(tmp_path)
    return tmp_path


def test_a_local_checkpoint_loads_and_says_which_heads_it_uses(local_checkpoint, sample, caplog):
    model = load_model(local_checkpoint, Options())
    assert "all heads of decoder layers 1 to 1" in caplog.text
    stream = Stream(model)
    assert stream.options.source_lang == "en"
    assert len(model.open(sample[:RATE], [], stream.options).prompt) == 2
    stream.push(sample[: 2 * RATE])
    assert len(stream.chunk_times) == 2
    with pytest.raises(InputError, match="does not know Spanish"):
        Stream(model, Options(source_lang="es"))


def test_broken_checkpoints_are_named(local_checkpoint):
    config = json.loads((local_checkpoint / "config.json").read_text())
    for change, message in [
        ({"encoder_layers": 2}, "lacks .* weights"),
        ({"quantization_config": {"quant_method": "eetq"}}, "is quantised"),
        ({"model_type": "bert"}, "supported: whisper"),
    ]:
        (local_checkpoint / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(InputError, match=message):
            load_model(local_checkpoint, Options())
    (local_checkpoint / "config.json").write_text(json.dumps(config))
    (local_checkpoint / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(InputError, match="can't load model"):
        load_model(local_checkpoint, Options())
    with pytest.raises(InputError, match="no such model folder"):
        load_model(local_checkpoint / "absent")


def test_a_download_that_breaks_off_is_an_error_and_no_reason_for_other_heads(monkeypatch):
    class ReadError(Exception):  # as httpx's, which is no OSError
        pass

    def breaking(path, name, **settings):
        if name == "generation_config.json":
            raise ReadError("connection reset")
        return cached_file(path, name, **settings)

    cached_file = files.cached_file
    monkeypatch.setattr(files, "cached_file", breaking)
    with pytest.raises(InputError, match=r"connection reset.*the same command goes on"):
        load_model(TINY, Options(source_lang="en"))


def test_no_code_of_a_checkpoint_runs(local_checkpoint):
    class Payload:
        def __reduce__(self):
            return shutil.copy, (str(local_checkpoint / "config.json"), str(local_checkpoint / "ran"))

    (local_checkpoint / "custom.py").write_text(f"open({str(local_checkpoint / 'ran')!r}, 'w')")
    for name, key in [("config.json", "AutoConfig"), ("tokenizer_config.json", "AutoTokenizer")]:
        config = json.loads((local_checkpoint / name).read_text())
        target = ["custom.Own", "custom.Own"] if key == "AutoTokenizer" else "custom.Own"
        (local_checkpoint / name).write_text(json.dumps(config | {"auto_map": {key: target}}))
    (local_checkpoint / "generation_config.json").unlink()
    load_model(local_checkpoint, Options())
    (local_checkpoint / "model.safetensors").unlink()
    torch.save({"weight": Payload()}, local_checkpoint / "pytorch_model.bin")
    with pytest.raises(InputError, match="can't load model"):
        load_model(local_checkpoint, Options())
    assert not (local_checkpoint / "ran").exists()


@pytest.mark.parametrize("disturbance", ["offset", "hum", "clicks", "clipping"])
def test_speech_is_not_taken_for_silence_under_something_louder(tiny, sample, disturbance):
    phrase, time = sample[: 7 * RATE], np.arange(7 * RATE)
    added = {"offset": 0.3, "hum": 0.3 * np.sin(2 * np.pi * 50 * time / RATE), "clicks": 0.9 * (time % 12_000 == 0)}
    audio = (phrase * 10).clip(-1, 1) if disturbance == "clipping" else 0.03 * phrase + added[disturbance]
    heard, all_heard = (transcribe(tiny, audio, source_lang="es", skip_silence=skip) for skip in (True, False))
    assert len(heard) > 12 and difference(heard, all_heard) < 0.3
    if disturbance != "clipping":
        assert transcribe(tiny, added[disturbance] + np.zeros(7 * RATE), source_lang="es") == []


def test_applause_and_music_between_two_speakers_give_no_text(tiny, shared_data):
    rng, time = np.random.default_rng(0), np.arange(RATE // 2) / RATE
    claps = np.convolve(rng.random(8 * RATE) < 0.005, rng.normal(size=400) * np.exp(-np.arange(400) / 60), "same")
    chords = [220 * 2 ** (rng.choice([0, 2, 4, 5, 7, 9], (3, 1)) / 12) * np.arange(1, 6) for _ in range(16)]
    music = [np.sin(2 * np.pi * chord.reshape(-1, 1) * time).mean(0) * np.exp(-3 * time) for chord in chords]
    clips = sorted((shared_data / "clips-en" / "audio").iterdir())
    first, second = (read_whole(clips[index])[: 5 * RATE] for index in (0, 50))
    words = transcribe(tiny, np.concatenate([first, 0.1 * claps, *music, second]), source_lang="en")
    before, after = (transcribe(tiny, clip, source_lang="en") for clip in (first, second))
    assert not [word for word in words if len(first) / 16 + 3000 < word.delay_ms <= len(first) / 16 + 16_000]
    assert difference(words, before + after) < 0.3
