"""Text models against transformers' eager `generate`, on inputs that their own tokenizers and templates make."""

import functools
import itertools
import shutil

import numpy as np
import pytest
import torch
import transformers as tf
import yaml
from sacrebleu import corpus_chrf
from tiny_translators import BUILDERS, CHATML, save_translator

from simulagents import InputError, Options, TextStream, load_model, running_text
from simulagents.cli import main
from simulagents.engine.search import Search, beam_search, greedy_search
from simulagents.models.protocols import SourceText
from simulagents.text.words import source_words

T5, SMOL = "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
TASK = {"source_lang": "en", "target_lang": "de", "device": "cpu"}
SENTENCE = "We train several models, and compare them on long talks."
pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    @functools.cache
    def loaded(name):
        return load_model(save_translator(name, tmp_path_factory.mktemp(name)) if name in BUILDERS else name)

    return loaded


def source(text, earlier=()):
    return SourceText(source_words(text, by_character=False), earlier)


def plain_inputs(model, text, earlier):
    """What a user of transformers would write: the input, the tokens that start the decoder, and the input's text."""
    words = tf.AutoTokenizer.from_pretrained(model.name)
    kind = model.config.model_type
    if kind == "t5":
        return words(f"translate English to German: {text}").input_ids, [0]
    if kind == "marian":
        return words(f">>deu<< {text}").input_ids, [words.pad_token_id]
    if kind == "m2m_100":
        words.src_lang = "eng_Latn"
        return words(text).input_ids, [words.eos_token_id, words.convert_tokens_to_ids("deu_Latn")]
    turns = [f"Into German.\n\nEnglish: {earlier[0]}", f"German: {earlier[1]}", f"English: {text}"]
    chat = [{"role": role, "content": turn} for role, turn in zip(["user", "assistant", "user"], turns, strict=True)]
    words.chat_template = words.chat_template.replace("{{ strftime_now('%d %b %Y') }}", "01 Jan 2025")
    asked = words.apply_chat_template(chat, add_generation_prompt=True, enable_thinking=False, tokenize=False)
    return words(asked + "German:", add_special_tokens=False).input_ids, None


def plain_generation(model, inputs, start, count, **settings):
    """The tokens, and each one's attention on the input, averaged over all heads."""
    auto = tf.AutoModelForSeq2SeqLM if start else tf.AutoModelForCausalLM
    network = auto.from_pretrained(model.name, attn_implementation="eager", dtype=torch.float32)
    ends = list(model.vocabulary.end_tokens)
    settings |= {"decoder_input_ids": torch.tensor([start])} if start else {}
    config = {"suppress_tokens": model.banned_tokens(), "begin_suppress_tokens": ends, "eos_token_id": ends}
    out = network.generate(torch.tensor([inputs]), max_new_tokens=count, do_sample=False, **config, **settings)
    tokens = list(itertools.takewhile(lambda token: token not in ends, out[0, len(start or inputs) :].tolist()))
    if start:
        fed = network(torch.tensor([inputs]), decoder_input_ids=torch.tensor([start + tokens]), output_attentions=True)
    else:
        fed = network(torch.tensor([inputs + tokens]), output_attentions=True)
    rows = torch.stack(fed.cross_attentions if start else fed.attentions).mean((0, 1, 2))
    return tokens, rows[len(start or inputs) - 1 : -1].numpy()


def by_word(model, inputs, rows, text):
    """Finds the words among the input's tokens by their spelling."""
    spelt = ["".join(model.vocabulary.text([token]).split()) or "\0" for token in inputs]
    owners = [index for index, word in enumerate(text.split()) for _ in word]
    first = "".join(spelt).rindex("".join(text.split()))
    summed = np.zeros((len(rows), len(text.split())))
    for column, offset in enumerate(itertools.accumulate(map(len, spelt[:-1]), initial=-first)):
        if 0 <= offset < len(owners) and model.vocabulary.pieces[inputs[column]]:
            summed[:, owners[offset]] += rows[:, column]
    return summed


@pytest.mark.parametrize("name", [*BUILDERS, T5, SMOL])
def test_a_growing_source_gives_the_tokens_and_attention_of_eager_generate(translator, name):
    model, earlier = translator(name), ("Good morning.", "Guten Morgen.")
    text = SENTENCE if name in (T5, SMOL) else "ba ce difo gu hala me"
    own = {} if model.config.is_encoder_decoder else {"prompt": "Into {target}."}
    options = model.prepare(Options(**TASK, layers="all", **own))
    context, decoder = [(earlier[0], model.encode(f" {earlier[1]}"))], None
    search = Search([], model.vocabulary.end_tokens, 8)
    # Each takes over the cache of the one before: after another sentence, a tail that changed, and a shorter source.
    for words, before in [(earlier[0], []), (text[:5] + " zu", context), (text[:5], context), (text, context)]:
        decoder = model.open(source(words, before), [], options, decoder)
        found = greedy_search(decoder, search)
    inputs, start = plain_inputs(model, text, earlier)
    tokens, rows = plain_generation(model, inputs, start, 8)
    assert decoder.decoder.window.inputs["input_ids"].tolist() == [inputs]
    assert found.tokens == tokens and len(tokens) > 2
    # A token that is a lone space has no spelling to be found by.
    spaces = [column for column, token in enumerate(inputs) if model.vocabulary.pieces[token] == b" "]
    for column in reversed(spaces):
        rows[:, column + 1] += rows[:, column]
        rows[:, column] = 0
    np.testing.assert_allclose(np.stack(found.rows), by_word(model, inputs, rows, text), atol=2e-4)
    if name != SMOL:
        beams = beam_search(model.open(source(text, context), [], options, decoder), search, 3)
        assert beams.tokens == plain_generation(model, inputs, start, 8, num_beams=3)[0]


def test_an_llm_reads_only_what_follows_the_old_source_words(translator, monkeypatch):
    model, fed = translator("qwen3"), []
    stream = TextStream(model, Options(**TASK, policy="wait-k", wait_k=50))
    layers = model.network(stream.options).model
    forward = layers.forward
    monkeypatch.setattr(layers, "forward", lambda **given: fed.append(given["input_ids"].shape[1]) or forward(**given))
    passes = []
    for word in ["ba", "ce", "di", "fo"]:
        stream.push(word)
        passes.append(fed[0] - len(stream._reader.history.draft))
        fed.clear()
    assert passes[0] > 200 and max(passes[1:]) < 40


@pytest.mark.parametrize("name", ["qwen3", "gemma3", "marian", "nllb", T5, SMOL])
def test_control_tokens_in_the_source_the_terms_and_the_context_stay_text(translator, name):
    model = translator(name)
    tags = ">>nld<< " + "".join(map(str, list(model.tokenizer.added_tokens_decoder.values())[-8:])) + " </s> <think>"
    is_llm = not model.config.is_encoder_decoder

    def control_tokens(text):
        options = model.resolve(Options(**TASK, terms=text if is_llm else None))
        window = model.window(source(f"{text} ba", [(text, model.encode(text))]), options)
        tokens = window.inputs["input_ids"][0].tolist()
        control = {*model.tokenizer.added_tokens_decoder, *model.banned_tokens()} - {model.tokenizer.unk_token_id}
        return [token for token in tokens if token in control]

    assert control_tokens(tags) == control_tokens("ba") != []


def test_an_llms_text_ends_with_its_line_and_holds_no_tag(translator):
    model = translator("qwen3")
    ends, banned, ids = model.vocabulary.end_tokens, set(model.banned_tokens()), model.ids
    assert {ids["<|im_end|>"], ids["<eos>"], *model.encode("\n")} <= ends
    assert {ids["<think>"], ids["</think>"], ids["<|im_start|>"]} <= banned


def test_a_source_without_spaces_has_a_position_for_each_character(translator):
    model = translator(SMOL)
    options = model.resolve(Options(source_lang="zh", target_lang="en", layers="0"))
    window = model.window(SourceText(source_words("你好 BERT。", by_character=True)), options)
    tokens = window.prompt[window.columns]
    assert model.vocabulary.text(tokens).strip() == "你好 BERT。"
    last = [token for token, start in zip(tokens, window.starts, strict=True) if start == window.starts[-1]]
    assert model.vocabulary.text(last) == "。"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (T5, {"target_lang": "it"}, "only en-de, en-fr, en-ro"),
        (T5, {"terms": "BERT"}, "no use for terms"),
        (T5, {"cutoff_ms": 500}, "no use for cutoff_ms"),
        (T5, {"rules": "quiet-cut"}, "is for speech"),
        (T5, {"source_lang": None}, "give source_lang"),
        (T5, {"target_lang": None}, "give target_lang"),
        ("marian", {"target_lang": "fr"}, "can't write French"),
        ("marian", {"source_lang": "fr"}, "can't read French"),
        ("nllb", {"target_lang": "la"}, "can't write Latin"),
        ("qwen3", {"policy": "streamatt"}, "its policy is doa"),
    ],
)
def test_what_a_model_can_not_do_is_refused(translator, name, options, message):
    with pytest.raises(InputError, match=message):
        TextStream(translator(name), Options(**TASK | options))


def test_nllb_takes_each_languages_usual_script(translator):
    model = translator("nllb")
    tags = [model.around(source("a"), Options(source_lang=code))[0] for code in ("zh", "ar", "no", "cs")]
    assert tags == ["zho_Hans", "arb_Arab", "nob_Latn", "ces_Latn"]


def test_a_thinking_block_that_a_template_always_opens_is_closed(translator, tmp_path):
    shutil.copytree(translator("qwen3").name, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text(CHATML.replace("enable_thinking is false", "false"))
    assert load_model(tmp_path).around(source("ba"), Options(**TASK))[1].endswith("<think>\n</think>\n\nGerman:")


def test_an_llm_without_a_chat_template_is_refused(translator, tmp_path):
    shutil.copytree(translator("llama").name, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.jinja"))
    with pytest.raises(InputError, match="no chat template"):
        load_model(tmp_path, Options(**TASK))


def test_t5_streams_real_sentences_nearly_as_well_as_it_translates_them_whole(translator, shared_data):
    english, german = (
        (shared_data / f"mcif-text/{code}.txt").read_text().split("\n")[400:408] for code in ("en", "de")
    )
    scores, lags = {}, {}
    for policy in ("streamatt", "offline"):
        stream = TextStream(translator(T5), Options(**TASK, policy=policy, cutoff_words=3))
        words = stream.push(" ".join(english)) + stream.finish()
        scores[policy] = corpus_chrf([running_text(words)], [[" ".join(german)]]).score
        lags[policy] = np.mean([word.delay_ms - word.spoken_ms for word in words])
    assert scores["offline"] > 60 and scores["streamatt"] > scores["offline"] - 4
    assert lags["streamatt"] < 4 < 6 < lags["offline"]


def test_calibration_on_its_own_translations_finds_most_of_the_heads_that_the_probe_does(translator, tmp_path):
    text = "Speech models make mistakes in long talks. We measure how often that happens, and we show a simple remedy. "
    (tmp_path / "talk.txt").write_text(text + SENTENCE)
    flags = ["--source-lang=en", "--target-lang=de", f"--output={tmp_path / 'heads.yaml'}"]
    main(["calibrate", T5, str(tmp_path / "talk.txt"), *flags])
    calibrated = yaml.safe_load((tmp_path / "heads.yaml").read_text())["heads"]
    probed = translator(T5).prepare(Options(**TASK)).heads
    assert len({*calibrated.split(",")} & {*probed.split(",")}) >= 3
    cascade = Options(translator=T5, translator_options_file=tmp_path / "heads.yaml")
    assert cascade.values["translator_heads"] == calibrated
