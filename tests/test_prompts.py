"""What each family is sent, against its publisher's own code and not against transformers' port of it.

Expectations are literal: the real ids where the real tokenizer can be had, and otherwise the tokens in order.
"""

import ast
import shutil
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sentencepiece import SentencePieceProcessor
from tiny_checkpoints import save_checkpoint

from simulagents import InputError, Options, Stream, load_model

RATE = 16_000
SAMPLES = 2 * RATE + 1234  # no whole number of frames
pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda family: save_checkpoint(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="module")
def model_of(folder_of):
    return cache(lambda family: load_model(folder_of(family)))


@pytest.fixture(scope="module")
def audio(sample):
    return sample[RATE:][:SAMPLES]


def window_of(model, audio, source="en", target="de", **options):
    return model.window(audio, model.resolve(Options(source_lang=source, target_lang=target, **options)))


def spelled(model, tokens):
    """A tag is an item only if it is one token. Text between tags is joined, and a run of one tag is counted."""
    tags, items = model.tokenizer.added_tokens_decoder, []
    for tag, run in groupby(tokens, tags.get):
        run = list(run)
        if tag is None:
            items.append(model.tokenizer.decode(run))
        else:
            items.append([tag.content] if len(run) == 1 else [tag.content, len(run)])
    return items


# Prompts. A list is a tag, with its count if it is repeated.

START, END, NEWLINE = ["<|im_start|>"], ["<|im_end|>"], "\n"
QWEN3_AUDIO = [["<|audio_start|>"], ["<|audio_pad|>", 27], ["<|audio_end|>"]]
QWEN25_AUDIO = [["<|audio_bos|>"], ["<|AUDIO|>", 52], ["<|audio_eos|>"]]
VOXTRAL_AUDIO = [["<s>"], ["[INST]"], ["[BEGIN_AUDIO]"], ["[AUDIO]", 50]]  # one whole block, here of 4 s
INTO_GERMAN = "Listen to the provided English speech and produce a translation in German text."
IN_ENGLISH = "Transcribe the English audio into text."
IN_CHINESE = "请将这段中文语音转换为纯文本。"


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("de", "Translate the audio to German."), ("en", "Transcribe the audio clip into text.")],
)
def test_phi4(model_of, audio, target, instruction):
    # The model card. processing_phi4mm.py adds no start token, and makes one token of each started 8 frames.
    model = model_of("phi4")
    expected = [["<|user|>"], ["<|audio|>", 26], instruction, ["<|end|>"], ["<|assistant|>"]]
    assert spelled(model, window_of(model, audio, "en", target).prompt) == expected


@pytest.mark.parametrize(
    ("source", "target", "instruction"), [("en", "de", INTO_GERMAN), ("en", "en", IN_ENGLISH), ("zh", "zh", IN_CHINESE)]
)
def test_qwen3_omni(model_of, audio, source, target, instruction):
    # "Setting for Evaluation" in Qwen3-Omni's README.md: no system turn, and the text after the audio.
    model = model_of("qwen3_omni")
    expected = [START, "user\n", *QWEN3_AUDIO, instruction, END, NEWLINE, START, "assistant\n"]
    assert spelled(model, window_of(model, audio, source, target).prompt) == expected


def test_qwen3_omni_as_in_the_doa_paper(model_of, audio):
    from simulstream.server.speech_processors import base_doa

    code = ast.parse(Path(base_doa.__file__).with_name("qwenomni_doa.py").read_bytes())  # its imports are not installed
    assignments = (node for node in ast.walk(code) if isinstance(node, ast.Assign))
    (system,) = (node.value.value for node in assignments if ast.unparse(node.targets) == "SYSTEM_PROMPT")
    model = model_of("qwen3_omni")
    prompt = spelled(model, window_of(model, audio, "en", "de", preset="paper").prompt)
    assert prompt[:6] == [START, f"system\n{system}", END, NEWLINE, START, "user\n"]
    assert prompt[-5].endswith("English speech into German:")


@pytest.mark.parametrize(
    ("source", "target", "system", "instruction"),
    [
        ("en", "de", "You are a speech translation model.", INTO_GERMAN),
        ("en", "en", "You are a speech recognition model.", IN_ENGLISH),
        ("zh", "zh", "You are a speech recognition model.", IN_CHINESE),
    ],
)
def test_qwen25_omni(model_of, audio, source, target, system, instruction):
    # cookbooks/universal_audio_understanding.ipynb, less its request to leave out the punctuation.
    model = model_of("qwen2_5_omni")
    assert spelled(model, window_of(model, audio, source, target).prompt) == [
        *[START, f"system\n{system}", END, NEWLINE],
        *[START, f"user\n{instruction}", *QWEN25_AUDIO, END, NEWLINE],
        *[START, "assistant\n"],
    ]


@pytest.mark.parametrize(("language", "name", "terms"), [("en", "English", None), ("fil", "Filipino", "Cebu, Luzon")])
def test_qwen3_asr(model_of, audio, language, name, terms):
    # qwen_asr/inference/qwen3_asr.py sends the system turn even when it is empty. The names are those of utils.py.
    model = model_of("qwen3_asr")
    assert spelled(model, window_of(model, audio, language, language, terms=terms).prompt) == [
        *[START, f"system\n{terms or ''}", END, NEWLINE],
        *[START, "user\n", *QWEN3_AUDIO, END, NEWLINE],
        *[START, f"assistant\nlanguage {name}", ["<asr_text>"]],
    ]


@pytest.mark.parametrize(
    ("target", "prompt", "rest"),
    [("en", None, [["[/INST]"], "lang:en", ["[TRANSCRIBE]"]]), ("de", "In German.", ["In German.", ["[/INST]"]])],
)
def test_voxtral(model_of, audio, target, prompt, rest):
    # instruct.py and audio.py in mistral_common/tokens/tokenizers.
    model = model_of("voxtral")
    assert spelled(model, window_of(model, audio, "en", target, prompt=prompt).prompt) == [*VOXTRAL_AUDIO, *rest]


@pytest.mark.parametrize("family", ["seamless", "seamless_v2"])
@pytest.mark.parametrize(("target", "token", "tag"), [("de", 205, "__deu__"), ("zh", 203, "__cmn__")])
def test_seamless(model_of, audio, family, target, token, tag):
    # The target mode of fairseq2/models/nllb/tokenizer.py. Tags follow the pieces: 200 here, 256000 as published.
    model = model_of(family)
    assert window_of(model, audio, "en", target).prompt == [3, token]
    assert spelled(model, [3, token]) == [["</s>"], [tag]]


@pytest.mark.parametrize(
    ("source", "terms", "context", "expected"),
    [
        ("en", None, [], [50258, 50259, 50359, 50363]),
        ("es", None, [], [50258, 50262, 50358, 50363]),
        ("es", "Madrid, ACL", [2425], [50361, 22091, 11, 43873, 13, 2425, 50258, 50262, 50358, 50363]),
    ],
)
def test_whisper(tiny, audio, source, terms, context, expected):
    # The ids of whisper/tokenizer.py, in the order of whisper/decoding.py.
    options = tiny.prepare(Options(source_lang=source, target_lang="en", terms=terms))
    assert tiny.open(audio, context, options).prompt == expected


# Tokens that end the text, and tokens that may not be written.


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("qwen3_asr", {"<|im_end|>", "<|endoftext|>"}),  # modeling_qwen3_asr.py
        ("voxtral", {"</s>"}),
        ("seamless_v2", {"</s>"}),
    ],
)
def test_end_tokens(model_of, family, expected):
    model = model_of(family)
    assert set(model.tokenizer.convert_ids_to_tokens(list(model.vocabulary.end_tokens))) == expected


def test_whisper_suppresses_what_its_publisher_does(tiny, audio):
    # `non_speech_tokens` in whisper/tokenizer.py, and `SuppressBlank` in whisper/decoding.py.
    non_speech = """
        1 2 7 8 9 10 14 25 26 27 28 29 31 58 59 60 61 62 63 90 91 92 93 359 503 522 542 873 893 902 918 922 931 1350
        1853 1982 2460 2627 3246 3253 3268 3536 3846 3961 4183 4667 6585 6647 7273 9061 9383 10428 10929 11938 12033
        12331 12562 13793 14157 14635 15265 15618 16553 16604 18362 18956 20075 21675 22520 26130 26161 26435 28279
        29464 31650 32302 32470 36865 42863 47425 49870 50254
    """
    without_text = [50256, *range(50258, 51865)]  # an empty piece, tags and timestamps
    assert set(tiny.banned_tokens()) == {*map(int, non_speech.split()), *without_text}
    assert list(window_of(tiny, audio, "en", "en").banned_first) == [220, 50257]
    assert tiny.vocabulary.end_tokens == {50257}


# Features, from the publishers' definitions.


def whisper_mel(audio, bands):
    """As in whisper/audio.py. Its filters have equal areas on Slaney's scale, which is linear up to 1 kHz, mel 15."""
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    corners = sliding_window_view(edges, 3)
    filters = np.stack([np.interp(np.arange(201) * 40, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners])
    frames = sliding_window_view(np.pad(audio, 200, "reflect"), 400)[::160][:-1]
    levels = np.log10((filters @ abs(np.fft.rfft(frames * np.hanning(401)[:-1]).T) ** 2).clip(1e-10))
    return levels.clip(levels.max() - 8) / 4 + 1


def kaldi_bands(frames, window, lowest, highest):
    """The power in 80 bands that are triangles on the mel scale."""
    mels = np.log1p(np.arange(257) * RATE / 512 / 700)
    edges, step = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), 82, retstep=True)
    return abs(np.fft.rfft(frames * window, 512)) ** 2 @ (1 - abs(mels[:, None] - edges[1:-1]) / step).clip(0)


def integer_frames(audio):
    return sliding_window_view(audio.astype(float) * 2**15, 400)[::160]


def test_whisper_features(tiny, audio):
    ours = window_of(tiny, audio, "en", "en").inputs["input_features"][0]
    np.testing.assert_allclose(ours, whisper_mel(np.pad(audio, (0, 30 * RATE - SAMPLES)), 80), atol=1e-3)


@pytest.mark.parametrize(
    ("family", "padded", "frames"),
    [
        ("qwen3_asr", SAMPLES, 207),
        ("qwen3_omni", SAMPLES, 207),
        ("qwen2_5_omni", 5 * RATE, 208),
        ("voxtral", 4 * RATE, 400),
    ],
)
def test_features_that_are_whispers(model_of, audio, family, padded, frames):
    ours = model_of(family).features(audio)[0]["input_features"][0]
    np.testing.assert_allclose(
        ours[:, :frames], whisper_mel(np.pad(audio, (0, padded - SAMPLES)), 128)[:, :frames], atol=1e-3
    )
    assert not ours[:, frames:].any()


def test_qwen3_asr_scales_down_audio_that_overshoots(model_of, audio):
    # `float_range_normalize` in qwen_asr/inference/utils.py.
    full_scale = audio / abs(audio).max()
    ours = model_of("qwen3_asr").features(3 * full_scale)[0]["input_features"][0]
    np.testing.assert_allclose(ours[:, :207], whisper_mel(full_scale, 128), atol=1e-3)


def test_phi4_features(model_of, audio):
    # processing_phi4mm.py. It leaves out a bin with 1% of the last band's weight, hence the tolerance.
    frames = integer_frames(audio)
    emphasised = frames - 0.97 * np.column_stack([frames[:, 0], frames[:, :-1]])
    expected = np.log(kaldi_bands(emphasised, np.hamming(400), 0, 7690).clip(1))
    np.testing.assert_allclose(model_of("phi4").features(audio)[0]["audio_input_features"][0], expected, atol=1e-2)


def test_seamless_features(model_of, audio):
    # inference/translator.py: Kaldi's filter bank on the scale of integers, each band standardised, frames in pairs.
    frames = integer_frames(audio[:-160])
    frames = frames - frames.mean(1, keepdims=True)
    emphasised = frames - 0.97 * np.column_stack([frames[:, 0], frames[:, :-1]])
    levels = np.log(kaldi_bands(emphasised, np.hanning(400) ** 0.85, 20, 8000).clip(np.finfo(np.float32).eps))
    expected = (levels - levels.mean(0)) / levels.std(0, ddof=1)
    inputs = window_of(model_of("seamless_v2"), audio[:-160]).inputs
    assert (len(frames), inputs["attention_mask"].sum()) == (205, 102)
    np.testing.assert_allclose(inputs["input_features"][0, :102], expected[:204].reshape(102, 160), atol=1e-3)


# Seamless's tokenizer.


def test_seamless_pieces_are_those_of_sentencepiece_one_further_on(model_of, folder_of):
    # fairseq2/models/nllb/tokenizer.py puts <pad> before all pieces.
    theirs = SentencePieceProcessor(str(folder_of("seamless_v2") / "sentencepiece.bpe.model"))
    model, text = model_of("seamless_v2"), "Translate bä 你好。"
    assert model.vocabulary.text(token + 1 for token in theirs.encode(text)) == f" {text}"
    assert model.banned_tokens() == [0, 1, 2, *range(201, 212)]


def written(model, audio):
    stream = Stream(model, Options(target_lang="de", policy="offline", max_new_tokens=8))
    return stream.push(audio) + stream.finish()


def test_seamless_writes_the_same_from_the_hubs_cache_without_a_network(
    model_of, folder_of, audio, tmp_path, monkeypatch
):
    # v2's repository has its pieces under two names. With a network, transformers fetches only tokenizer.model.
    repository, commit = tmp_path / "models--own--seamless", "0" * 40
    snapshot = shutil.copytree(folder_of("seamless_v2"), repository / "snapshots" / commit)
    (snapshot / "sentencepiece.bpe.model").rename(snapshot / "tokenizer.model")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert written(load_model("own/seamless"), audio) == written(model_of("seamless_v2"), audio) != []


@pytest.mark.parametrize("lost", [["*.model"], ["*.model", "*token*.json"]])
def test_a_tokenizer_without_its_pieces_is_refused_before_the_weights_load(folder_of, tmp_path, lost):
    shutil.copytree(folder_of("seamless_v2"), tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors", *lost))
    with pytest.raises(InputError, match=r"tokenizer of .*bare has only tags"):
        load_model(tmp_path / "bare", Options(target_lang="de", policy="offline"))


def test_canarys_prompt_starts_with_the_piece_that_nemos_sentencepiece_adds(tmp_path, sample):
    """NeMo's `Canary2PromptFormatter`, with its default slots. `test_canary.py` has the real ids."""
    model = load_model(save_checkpoint("canary", tmp_path))
    prompt = model.window(sample, model.resolve(Options(source_lang="en", target_lang="de"))).prompt
    assert "".join(model.tokenizer.convert_ids_to_tokens(prompt)) == (
        "▁<|startofcontext|><|startoftranscript|><|emo:undefined|><|en|><|de|>"
        "<|pnc|><|noitn|><|notimestamp|><|nodiarize|>"
    )
