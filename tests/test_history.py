from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulagents import Options
from simulagents.engine.decision import Decision
from simulagents.engine.history import History, quietest_point, words_to_drop
from simulagents.engine.rules import Rules
from simulagents.engine.step import cut_audio
from simulagents.text import Vocabulary
from simulagents.text.words import ends_sentence


def decision(history, **options):
    return Decision(history, Vocabulary([], frozenset()), Options(**options), np.zeros(1), 10**6, flush=False)


@pytest.mark.parametrize(
    ("text", "kind", "length", "rules", "kept"),
    [
        ("One. Two three. Four", "punctuation", 0, "sentence-cut", "Four"),
        ("One. Two three. Four", "punctuation", 2, "sentence-cut", "Two three. Four"),
        ("Guten Tag.", "punctuation", 0, "sentence-cut", ""),
        ("Go. Guten Tag.", "punctuation", 0, "", "Guten Tag."),
        ("Go. Well, then", "punctuation", 1, "sentence-cut", "Well, then"),
        ("Go. Well, then", "punctuation", 1, "clause-cut", "then"),
        ("Go. Well: then", "punctuation", 0, "", "then"),
        ("um 3.5 Prozent", "punctuation", 0, "sentence-cut", "um 3.5 Prozent"),
        ("um 3.5 Prozent", "punctuation", 0, "", "um 3.5 Prozent"),
        ("z. B. Dr. Smith", "punctuation", 0, "sentence-cut", "z. B. Dr. Smith"),
        ("a b c d", "words", 2, "", "c d"),
        ("a b", "words", 5, "", "a b"),
        ("aaa bb cc", "chars", 5, "", "bb cc"),
    ],
)
def test_text_histories(text, kind, length, rules, kept):
    words = [" " + word for word in text.split()]
    step = decision(History(), text_history=kind, history_length=length)
    step = Rules([rules]).after("select", replace(step, words=words, dropped_words=words_to_drop(words, kind, length)))
    assert "".join(words[step.dropped_words :]).strip() == kept


@pytest.mark.parametrize("text", ["end.", ' said."', "好。", "why?", "so…"])
def test_sentence_ends(text):
    assert ends_sentence(text)


def test_the_cut_falls_in_the_quiet_between_two_words():
    audio = np.ones(16_000, np.float32)
    audio[9000:10_000] = 0
    assert 9000 < quietest_point(audio) < 10_000
    history = History(start=500, audio=audio, voiced=audio > 0, tokens=[1, 2], peaks=[4000, 12_000])
    published = cut_audio(replace(decision(history), peaks=history.peaks), 1)
    assert published.until == 12_000 and 9500 < Rules(["quiet-cut"]).after("cut", published).until < 10_500


def test_dropped_text_becomes_context_within_its_cap():
    history = History(
        audio=np.zeros(90, np.float32), voiced=np.ones(90, bool), tokens=[1, 2, 3, 4], peaks=[0, 5, 9, 70]
    )
    history.drop(3, 50, context_tokens=2)
    assert (history.context, history.tokens, history.start, history.end) == ([2, 3], [4], 50, 90)


@given(st.text(alphabet="ab é你語 .,😀ไ", max_size=30), st.sets(st.integers(1, 100)))
def test_borders_never_split_a_character_or_a_spaced_word(text, cuts):
    data = text.encode()
    edges = [0, *sorted(cut for cut in cuts if cut < len(data)), len(data)]
    pieces = [data[start:end] for start, end in pairwise(edges) if end > start]
    borders = Vocabulary(pieces, frozenset()).borders(range(len(pieces)))
    for border in borders:
        before, after = b"".join(pieces[:border]).decode(), b"".join(pieces[border:]).decode()
        assert not before or {before[-1], after[:1]} & set(" 你語ไ")
    starts = [index for index, piece in enumerate(pieces) if piece.startswith(b" ")]
    assert {index for index in starts if not index or pieces[index - 1] != b" "} <= set(borders)
