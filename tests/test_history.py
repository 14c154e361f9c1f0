from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulagents.engine.history import History, quietest_point, separating_gap, words_to_drop
from simulagents.text import Vocabulary
from simulagents.text.words import ends_sentence


@pytest.mark.parametrize(
    ("text", "kind", "length", "at_clauses", "kept"),
    [
        ("One. Two three. Four", "punctuation", 0, False, "Four"),
        ("One. Two three. Four", "punctuation", 2, False, "Two three. Four"),
        ("Guten Tag.", "punctuation", 0, False, ""),
        ("Go. Well, then", "punctuation", 0, False, "Well, then"),
        ("Go. Well, then", "punctuation", 0, True, "then"),
        ("um 3.5 Prozent", "punctuation", 0, False, "um 3.5 Prozent"),
        ("z. B. Dr. Smith", "punctuation", 0, False, "z. B. Dr. Smith"),
        ("a b c d", "words", 2, False, "c d"),
        ("a b", "words", 5, False, "a b"),
        ("aaa bb cc", "chars", 5, False, "bb cc"),
    ],
)
def test_text_histories(text, kind, length, at_clauses, kept):
    words = [" " + word for word in text.split()]
    assert "".join(words[words_to_drop(words, kind, length, at_clauses) :]).strip() == kept


@pytest.mark.parametrize("text", ["end.", ' said."', "好。", "why?", "so…"])
def test_sentence_ends(text):
    assert ends_sentence(text)


def test_one_stray_peak_does_not_drag_the_cut_back():
    assert separating_gap([10, 20, 30], [40, 50, 60]) == (30, 40)
    assert separating_gap([10, 20, 30], [40, 0, 60]) == (30, 40)


def test_the_cut_falls_in_the_quiet_between_two_words():
    audio = np.ones(16_000, np.float32)
    audio[9000:10_000] = 0
    assert 9000 < quietest_point(audio) < 10_000
    history = History(start=500, audio=audio, voiced=audio > 0, tokens=[1, 2], peaks=[4000, 12_000])
    assert 9500 < history.audio_cut(1, []) < 10_500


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
    assert {index for index, piece in enumerate(pieces) if piece.startswith(b" ")} <= set(borders)
