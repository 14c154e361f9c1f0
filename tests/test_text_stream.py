"""Sentences, caps, the tail and chatter, on a scripted translator."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted_translator import ScriptedTranslator, shouted, text_stream

from simulagents import InputError, Word, running_text
from simulagents.text.chatter import find_chatter

POLICIES = ["doa", "alignatt", "local-agreement", "wait-k", "edatt", "hold-n", "offline"]


def translated(text, model=None, **options):
    stream = text_stream(model, **options)
    return stream.push(text) + stream.finish()


def words_of(text):
    return [Word(word) for word in text.split()]


@given(
    st.lists(st.sampled_from(["", "", "", "", ",", ".", "?"]), min_size=1, max_size=40),
    st.sampled_from(POLICIES),
    st.sampled_from([{}, {"preset": "paper"}, {"text_history": "words", "history_length": 2}, {"chunk_words": 3}]),
    st.integers(4, 12),
    st.integers(1, 5),
)
def test_each_word_is_translated_once_whatever_the_policy_the_caps_and_the_chunks(marks, policy, more, most, size):
    words = [f"w{number}x{mark}" for number, mark in enumerate(marks)]
    model = ScriptedTranslator()
    stream = text_stream(model, policy=policy, max_source_words=most, **more)
    written = []
    for start in range(0, len(words), size):
        written += stream.follow(map(Word, words[start : start + size]), start, tail=words_of("wrong guess"))
    written += stream.finish()
    assert running_text(written).replace(".", "").split() == [word.upper().rstrip(".") for word in words]
    assert max(len(source.words) for source in model.sources) <= most


@pytest.mark.parametrize(
    ("options", "delays"),
    [
        ({"cutoff_words": 2}, [3, 4, 5, 5, 5, 8, 8, 8]),
        ({"policy": "wait-k", "wait_k": 3}, [3, 4, 5, 5, 5, 8, 8, 8]),
        ({"policy": "wait-k", "wait_k": 2}, [2, 3, 4, 5, 5, 7, 8, 8]),
        ({"policy": "local-agreement"}, [2, 3, 4, 5, 5, 7, 8, 8]),
        ({"policy": "local-agreement", "chunk_words": 2}, [4, 4, 5, 5, 5, 8, 8, 8]),
        ({"policy": "offline"}, [5, 5, 5, 5, 5, 8, 8, 8]),
    ],
)
def test_delays_count_source_words(options, delays):
    assert [word.delay_ms for word in translated("aa bb cc dd ee. ff gg hh.", rules="early-word", **options)] == delays


def test_a_token_waits_longer_in_doubt_and_less_once_it_has_outlived_a_word():
    def first_delay(rules, *readings):
        model = ScriptedTranslator(*readings)
        return translated("aa bb cc dd ee ff gg hh.", model, rules=f"early-word,{rules}", cutoff_words=3)[0].delay_ms

    rivals = [lambda words, rival=rival: [(rival, 0)] for rival in (" X", " Y")]  # they leave it a chance of 2 in 3
    assert first_delay("") == first_delay("", shouted, *rivals) == first_delay("doubt") == 4
    assert first_delay("doubt", shouted, *rivals) == 5
    assert first_delay("agreed") == 2


@pytest.mark.parametrize(
    ("language", "text", "sentences"),
    [
        ("en", "Dr. Ito of the U.S. came. Why? No idea", ["Dr. Ito of the U.S. came.", "Why?", "No idea"]),
        ("en", "Li et al. showed it in 2020. We agree.", ["Li et al. showed it in 2020.", "We agree."]),
        ("en", 'Ask "what now?" and wait... then go.', ['Ask "what now?" and wait... then go.']),
        (
            "en",
            "See Fig. 3 and No. 5 on Apple vs. Google. Fine.",
            ["See Fig. 3 and No. 5 on Apple vs. Google.", "Fine."],
        ),
        ("de", "Am 3. Oktober 1990. Danach nicht.", ["Am 3. Oktober 1990.", "Danach nicht."]),
        ("zh", "我们用Node.js.很好", ["我们用Node.js.", "很好"]),
        ("zh", "他说“好。”增长了3.5倍。谢谢", ["他说“好。", "增长了3.5倍。", "谢谢"]),
    ],
)
def test_sentences_are_found_on_the_fly(language, text, sentences):
    model = ScriptedTranslator()
    translated(text, model, policy="offline", source_lang=language)
    assert [running_text(source.words).strip() for source in model.sources] == sentences


def test_a_late_part_joins_its_source_word():
    model = ScriptedTranslator()
    stream = text_stream(model, policy="offline")
    for word in [Word("about"), Word("3."), Word("5", spaced=False), Word("percent"), Word(".", spaced=False)]:
        stream.push(word)
    assert [source.words for source in model.sources] == [["about", "3.5", "percent."]]


def test_earlier_sentences_are_context_within_the_cap_and_leave_in_blocks():
    model = ScriptedTranslator()
    translated(" ".join(f"this is s{number}x." for number in range(60)), model, policy="offline", context_tokens=30)
    contexts = [source.earlier for source in model.sources]
    assert contexts[1] == [("this is s0x.", [model.token(piece) for piece in (" THIS", " IS", " S0X.")])]
    assert all(context[-1][0] == f"this is s{number}x." for number, context in enumerate(contexts[1:]))
    assert max(map(len, contexts)) == 10
    assert sum(after[:-1] != before for before, after in pairwise(contexts)) <= 10


def test_marks_alone_are_copied_and_not_sent_to_the_model():
    model = ScriptedTranslator()
    assert translated("♪ ♪", model) == ["♪", "♪"] and not model.sources
    assert translated("") == []


def test_an_endless_word_is_refused():
    with pytest.raises(InputError, match="one word of 300 characters"):
        translated("好" * 300)


def test_the_tail_lets_settled_words_out_sooner():
    with_tail, without = text_stream(cutoff_words=2), text_stream(cutoff_words=2)
    assert with_tail.follow(words_of("aa bb cc dd"), 0, tail=words_of("xx yy zz")) == ["AA", "BB", "CC", "DD"]
    assert without.follow(words_of("aa bb cc dd"), 0) == ["AA", "BB"]


@pytest.mark.parametrize("policy", ["doa", "hold-n", "local-agreement"])
def test_a_word_that_the_tail_changes_waits_although_it_attends_elsewhere(policy):
    def swayed(words):
        return [(" UFER" if piece == " BANK" and "river" in words else piece, word) for piece, word in shouted(words)]

    stream = text_stream(ScriptedTranslator(swayed), policy=policy, cutoff_words=1)
    written = stream.follow(words_of("the bank by"), 0, tail=words_of("a river here"))
    written += stream.follow(words_of("a"), 0, tail=words_of("river here now"))
    assert written == ["THE"] and stream.counts["rules_fired"]["tail"]
    assert written + stream.follow(words_of("road."), 0) == ["THE", "BANK", "BY", "A", "ROAD."]


def test_the_tail_does_not_decide_where_a_word_ends():
    def compound(words):
        return [(" Haus", 0), (" und", 0) if "and" in words else ("tür", 0), (".", 0)]

    stream = text_stream(ScriptedTranslator(compound), cutoff_words=0)
    assert stream.follow(words_of("house door"), 0, tail=words_of("and")) == []


def test_a_run_without_spaces_ends_its_sentence_before_it_outgrows_the_model():
    stream = text_stream(model := ScriptedTranslator(), policy="offline")
    written = [word for _ in range(300) for word in stream.push(Word("abcde", spaced=False))] + stream.finish()
    assert "".join(written).replace(".", "") == "ABCDE" * 300
    assert max(len(running_text(source.words)) for source in model.sources) <= 650


def test_a_full_stop_waits_for_that_of_the_source():
    def chinese(words):
        return [*(("好", index) for index in range(len(words))), ("。", 0)]

    stream = text_stream(ScriptedTranslator(chinese), target_lang="zh", cutoff_words=0)
    assert "".join(stream.push("aa bb cc")) == "好好好" and "".join(stream.push("dd.")) == "好。"


def saying(text):
    return [(f" {word}", 0) for word in text.split()]


@pytest.mark.parametrize("options", [{}, {"preset": "paper"}, {"policy": "wait-k", "wait_k": 1}, {"target_lang": "en"}])
@pytest.mark.parametrize(
    "chatty",
    [
        lambda words: saying("Sure, here is the translation:") + shouted(words),
        lambda words: saying("I'm sorry, but I can't assist with that."),
        lambda words: saying("Es tut mir leid, aber dabei kann ich nicht helfen."),
        lambda words: saying("<think> The user wants German. </think>") + shouted(words),
        lambda words: shouted(words) + saying("Note: this is literal."),
        lambda words: shouted(words)[:-1] + saying("(Hinweis: wörtlich)"),
    ],
)
def test_chatter_never_reaches_the_output(chatty, options):
    stream = text_stream(ScriptedTranslator(chatty, shouted), source_lang="fr", **options)
    assert stream.push("aa bb cc dd ee ff.") + stream.finish() == ["AA", "BB", "CC", "DD", "EE", "FF."]
    assert stream.counts["rules_fired"]["chatter"]


def test_a_sentence_that_the_model_keeps_refusing_is_passed_on_as_it_is():
    refusals = [
        "I cannot translate this.",
        "Sorry, I can't comply.",
        "As an AI, I refuse.",
        "Unfortunately I won't comply.",
    ]
    model = ScriptedTranslator(*(lambda words, text=text: saying(text) for text in refusals))
    assert translated("aa bb cc dd ee.", model) == ["aa", "bb", "cc", "dd", "ee."]


@pytest.mark.parametrize(
    ("source", "translation", "language"),
    [
        ("Hinweis: Die Daten sind verrauscht.", "Note: the data is noisy.", "en"),
        ("No puedo dar una cifra.", "I can't provide a number.", "en"),
        ("Dabei kann ich nicht helfen.", "I can't help with that.", "en"),
        ("Wenn ein Modell wächst, lernt es.", "As an AI model grows, it learns.", "en"),
        ("Hier ist ein gutes System.", "Here is a good translation system.", "en"),
        ("Here are the machine translation results.", "以下是机器翻译的结果。", "zh"),
        ("I'm sorry, I can't help you.", "Es tut mir leid, ich kann Ihnen nicht helfen.", "de"),
        ('It says "Sure, why not".', '"Sure, why not", sagt es.', "de"),
    ],
)
def test_a_speaker_may_say_what_a_chat_model_would(source, translation, language):
    assert find_chatter(translation, 0, source, language) is None
    assert not find_chatter(f"<think> {translation}", 0, source, language).partial
