"""Nothing that the model writes is lost or repeated, however it changes its mind or ends its text."""

import itertools
import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import END, RATE, Revises, ScriptedModel, clock, numbered_words, run, scripted_stream, spoken

from simulagents import Options
from simulagents.engine.history import History
from simulagents.policies.loading import BUILT_IN
from simulagents.segmented import SegmentedStream
from simulagents.text.words import running_text


@pytest.mark.parametrize(
    "pieces",
    [[" can", "'t"], [" cover", "ed"], [" well", "-known"], [" 3", ",482,916"], [" 3.", "75%"], [" so", ","]],
    ids="".join,
)
@pytest.mark.parametrize("second", [0.6, 1.1, 2.1])
@pytest.mark.parametrize("exact", [False, True])
def test_a_word_at_the_end_of_the_audio_waits_for_its_border(pieces, second, exact):
    model = ScriptedModel([(pieces[0], 0.1), (pieces[1], second), (" next", second + 0.3)])
    assert run(model, 4, exact=exact) == ["".join(pieces).strip(), "next"]


@pytest.mark.parametrize("exact", [False, True])
def test_a_last_word_without_a_full_stop_is_written_when_the_utterance_is_over(exact):
    (word,) = run(ScriptedModel([(" alone", 0.1)]), 40, exact=exact)
    assert (word, word.delay_ms) == ("alone", 3000)


@pytest.mark.parametrize("late", ["'t", ",", "."])
def test_what_the_model_adds_to_a_written_word_is_written_without_a_space(late):
    model = Revises([(" can", 0.1), (late, 0.3), (" go", 0.8)], {1: 1.5})
    words = run(model, 3)
    assert [(word, word.spaced, word.delay_ms) for word in words[:2]] == [("can", True, 1000), (late, False, 2000)]
    assert running_text(words) == f" can{late} go"


def test_a_number_waits_until_the_word_after_it_may_be_written():
    model = Revises([(" 3", 0.1), (",482", 0.3), (" dollars", 0.8)], {1: 1.5})
    assert run(model, 3) == ["3,482", "dollars"]


def test_a_word_that_is_longer_than_the_budget_is_written():
    script = [(" a", 0.1), *((str(index), 0.1 + index / 100) for index in range(12))]
    assert running_text(run(ScriptedModel(script), 0.9, max_new_tokens=8, max_audio_ms=2000)).startswith(" a0123456")


PIECES = [" ab", " cd", " 3", "ef", "'t", "-", ",", ".", "5", " ", ".\n", "語", b"\xc3", b"\xa4"]


@given(
    seed=st.integers(0, 10**6),
    policy=st.sampled_from(list(BUILT_IN)),
    chunk_ms=st.sampled_from([330, 1000]),
    text_history=st.sampled_from(["punctuation", "words", "chars"]),
    history_length=st.integers(0, 6),
    max_audio_ms=st.sampled_from([3000, 30_000]),
    beams=st.sampled_from([1, 1, 2]),
    source_lang=st.sampled_from(["en", "zh"]),
)
def test_the_history_is_exactly_what_was_written(seed, **options):
    class Erratic(ScriptedModel):
        """Has another text for each window, and ends it anywhere."""

        def predict(self, text, start, end):
            choice = random.Random(f"{seed} {text} {start} {end}")
            token = END if choice.random() < 0.2 else choice.randrange(1, len(self.vocabulary.pieces))
            return token, choice.randrange(start, end)

    model = Erratic([(piece, index * 0.4) for index, piece in enumerate(PIECES)])
    stream, words, dropped, drop = scripted_stream(model, **options), [], [], History.drop

    def remembering(history, tokens, *rest, **named):
        if tokens:
            dropped.append(model.vocabulary.text(history.tokens[:tokens]))
            # A model that starts afresh starts a new word.
            dropped.append(" " * (tokens == len(history.tokens) and options["source_lang"] == "en"))
        drop(history, tokens, *rest, **named)

    with mock.patch.object(History, "drop", remembering):
        for piece in [*np.array_split(clock(7), 9), None]:
            words += stream.finish() if piece is None else stream.push(piece)
            kept = model.vocabulary.text(stream.history.tokens)
            assert running_text(words).split() == "".join([*dropped, kept]).split()


class EndsAfterEachSentence(ScriptedModel):
    def predict(self, text, start, end):
        if text and self.vocabulary.pieces[text[-1]] == b".":
            return END, end - 1
        return super().predict(text, start, end)


@pytest.mark.parametrize("policy", ["offline", "streamatt", "local-agreement", "wait-k"])
@pytest.mark.parametrize(("count", "length"), [(30, 10), (70, 5), (200, 8)])
def test_no_policy_loses_text_when_the_model_ends_after_each_sentence(policy, count, length):
    text = numbered_words(count, length)
    words = run(EndsAfterEachSentence(spoken(text)), count * 0.4 + 0.3, policy=policy)
    assert words == text.replace("|", "").split()


def test_offline_on_reference_segments_loses_no_sentence_either():
    model = EndsAfterEachSentence(spoken(text := numbered_words(30, 10)))
    with mock.patch("simulagents.stream.VoiceDetector", lambda: model.voiced):
        stream = SegmentedStream(model, Options(policy="offline"), [(0, 8050), (8050, 12_200)])
    assert stream.push(clock(13)) + stream.finish() == text.replace("|", "").split()


def test_offline_writes_its_text_once_when_the_attention_is_stuck_at_the_start():
    class Stuck(ScriptedModel):
        def predict(self, text, start, end):
            return super().predict(text, start, end)[0], start

    text = "so it goes and goes again and so it goes and goes again " + numbered_words(18)
    assert run(Stuck(spoken(text)), 12.3, policy="offline") == text.split()


SENTENCE = "please leave this vessel right now|."


@pytest.mark.parametrize("policy", ["offline", "streamatt"])
def test_a_sentence_that_the_model_reads_again_is_written_once_and_the_rest_follows(policy):
    class Rereads(ScriptedModel):
        def audible(self, start, end):
            heard = super().audible(start, end)
            return list(itertools.islice(itertools.cycle(heard[:7]), 21)) if start == 0 and end > 3 * RATE else heard

    text = f"{SENTENCE} {numbered_words(15)}"
    assert run(Rereads(spoken(text)), 9, policy=policy) == text.replace("|", "").split()


@pytest.mark.parametrize("policy", ["offline", "streamatt"])
def test_a_sentence_that_the_speaker_repeats_is_written_each_time(policy):
    text = " ".join([SENTENCE] * 3)
    assert run(ScriptedModel(spoken(text)), 8, policy=policy, history_length=30) == text.replace("|", "").split()


def test_a_repeat_is_written_although_the_written_words_now_attend_to_it_too():
    class Drifts(ScriptedModel):
        def predict(self, text, start, end):
            token, time = super().predict(text, start, end)
            later = [other for same, other in self.audible(start, end) if same == token]
            return token, max(later, default=time)

    text = " ".join([SENTENCE] * 3) + " the end|."
    assert run(Drifts(spoken(text)), 9, history_length=30) == text.replace("|", "").split()


@pytest.mark.parametrize("policy", ["offline", "streamatt"])
def test_a_phrase_that_the_translation_says_twice_for_one_spoken_phrase_is_kept(policy):
    phrase = spoken("die Genauigkeit auf dem", start=0.5)
    script = [(" Miss", 0.1), *phrase, (" Trainingssatz", 2.1), (" und", 2.5), *phrase, (" Testsatz", 2.9), (".", 2.9)]
    assert running_text(run(ScriptedModel(script), 4, policy=policy)) == "".join(piece for piece, _ in script)


def test_no_word_comes_twice_when_its_tokens_peak_in_one_frame():
    script = [(piece, 0.1 + 0.4 * index) for index in range(30) for piece in (f" w{index}", "x")]
    assert run(ScriptedModel(script), 12.3, text_history="words") == [f"w{index}x" for index in range(30)]


def test_a_phrase_that_the_speaker_takes_up_again_is_not_lost_when_the_model_starts_afresh():
    class HearsItOnce(EndsAfterEachSentence):
        def predict(self, text, start, end):
            token, time = super().predict(text, start, end)
            return token, max((other for same, other in self.audible(start, end) if same == token), default=time)

    script = spoken("what is speech translation|.") + spoken(f"speech translation {numbered_words(12)}|.", start=3.1)
    assert running_text(run(HearsItOnce(script), 9)) == "".join(piece for piece, _ in script)


@pytest.mark.parametrize("astray", [{10}, {11}, {9, 10}], ids=["a word", "its second part", "the written one too"])
def test_a_model_that_has_lost_its_place_starts_afresh_and_loses_no_word(astray):
    class Lost(ScriptedModel):
        def predict(self, text, start, end):
            token, time = super().predict(text, start, end)
            is_lost = start == 0 and len(text) in astray and (len(text) >= 10 or end > 4 * RATE)
            return token, end - 1 if is_lost else time

    script = spoken((text := numbered_words(50)).replace("word", "wo|rd"))
    words = run(Lost(script), 20.3)
    assert words == text.split() and words[5].delay_ms <= 7000
    assert run(Lost(script), 20.3, without="stall")[5].delay_ms > 20_000


def test_stall_recovery_does_not_depend_on_the_script():
    text = numbered_words(30, 10).replace("word", "மொழிபெயர்ப்பு")
    assert run(EndsAfterEachSentence(spoken(text)), 12.3, policy="offline") == text.replace("|", "").split()


@pytest.mark.parametrize("policy", ["offline", "streamatt", "local-agreement"])
def test_a_short_sentence_before_a_pause_or_the_end_is_not_lost(policy):
    script = spoken("we ran five tests|. none was clear|.") + spoken("we ran two more|. both were good|.", start=7)
    assert running_text(run(EndsAfterEachSentence(script), 10, policy=policy)) == "".join(piece for piece, _ in script)


def test_the_speech_of_a_long_last_number_is_not_decoded_again():
    class Invents(ScriptedModel):
        def audible(self, start, end):
            return self.script[:3] if start == 0 else self.script[3:4]

    model = Invents([(" in", 0.1), (" 1987", 0.5), (".", 0.5), *spoken("invented for the rest", start=0.9)])
    assert run(model, 2.6, policy="offline") == ["in", "1987."]


def test_a_text_that_the_model_gives_for_any_stretch_of_a_noise_is_not_written_over_and_over():
    class Thanks(ScriptedModel):
        def audible(self, start, end):
            return [(token, start) for token, _ in self.script[:2]]

    assert run(Thanks(spoken("Thanks|. " + numbered_words(30))), 12, policy="offline") in (["Thanks."], ["Thanks."] * 2)
