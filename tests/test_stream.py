"""The engine, on a scripted model."""

import math
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scripted import END, RATE, ScriptedDecoder, ScriptedModel, clock, numbered_words, run, scripted_stream, spoken

from simulagents import InputError, Options, Stream
from simulagents.engine.loops import LoopGuard
from simulagents.engine.search import Search, beam_search
from simulagents.policies.loading import BUILT_IN
from simulagents.segmented import SegmentedStream
from simulagents.text.words import running_text


def written(text):
    return text.replace("|", "").split()


def test_a_word_is_written_in_the_first_chunk_that_leaves_it_behind_the_cutoff():
    words = run(ScriptedModel(spoken("a b c d e f")), 2.5)  # spoken at 0.1, 0.5, ... 2.1 s
    assert [(word, word.delay_ms) for word in words] == [
        ("a", 1000), ("b", 2000), ("c", 2000), ("d", 2000), ("e", 2500), ("f", 2500)
    ]  # fmt: skip


def test_cutoff_frames_count_the_models_audio_positions():
    script = spoken(numbered_words(12))
    by_frames = [word.delay_ms for word in run(ScriptedModel(script), 5, cutoff_frames=60)]
    assert by_frames == [word.delay_ms for word in run(ScriptedModel(script), 5, cutoff_ms=1200)]
    assert by_frames != [word.delay_ms for word in run(ScriptedModel(script), 5)]


def test_the_first_word_of_each_sentence_can_wait_longer():
    words = run(ScriptedModel(spoken("a b c d end|. f g h i stop|. last|.")), 7, sentence_wait_ms=1000)
    assert [word.delay_ms for word in words] == [2000] * 4 + [3000] + [4000] * 4 + [5000, 6000]


@given(
    words=st.lists(st.sampled_from(["ab", "ab|cd", "ab|cd|ef", "ab|.", "ab|cd|,"]), min_size=1, max_size=50),
    chunk_ms=st.sampled_from([330, 1000, 2500, 40_000]),
    cutoff_ms=st.sampled_from([200, 500, 2000, 10**6]),
    text_history=st.sampled_from(["punctuation", "words", "chars"]),
    history_length=st.integers(1, 12),
    max_audio_ms=st.sampled_from([4000, 9000, 30_000]),
    max_history_tokens=st.sampled_from([6, 128]),
    beams=st.sampled_from([1, 1, 3]),
    skip_silence=st.booleans(),
    sentence_wait_ms=st.sampled_from([0, 1200]),
    history_slack_ms=st.sampled_from([0, 7000]),
    policy=st.sampled_from(["streamatt", "streamatt", "alignatt", "local-agreement", "wait-k", "offline"]),
)
def test_every_word_comes_once_in_order_and_within_the_caps(words, **options):
    text = " ".join(f"{index}{word}" for index, word in enumerate(words))
    model = ScriptedModel(spoken(text, gap=0.5))
    stream = scripted_stream(model, **options)
    output = []
    for second in np.array_split(clock(len(words) * 0.5 + 0.3), 7):
        output += stream.push(second)
        assert output == written(text)[: len(output)]  # nothing is written that would have to be taken back
        assert len(stream.history.tokens) <= options["max_history_tokens"]
    output += stream.finish()
    assert output == written(text)
    assert max(end - start for start, end in model.windows) <= options["max_audio_ms"] * 16
    delays = [word.delay_ms for word in output]
    assert delays == sorted(delays)
    assert all(delay >= 100 + 500 * index for index, delay in enumerate(delays))


@given(st.lists(st.integers(0, 8 * RATE), max_size=12), st.sampled_from(list(BUILT_IN)), st.integers(100, 3000))
def test_how_the_caller_slices_the_audio_changes_nothing(cuts, policy, chunk_ms):
    script = spoken(numbered_words(19, sentence_length=4))
    stream = scripted_stream(ScriptedModel(script), policy=policy, chunk_ms=chunk_ms)
    sliced = [word for piece in np.split(clock(8), sorted(cuts)) for word in stream.push(piece)] + stream.finish()
    whole = run(ScriptedModel(script), 8, policy=policy, chunk_ms=chunk_ms)
    assert [(word, word.delay_ms) for word in sliced] == [(word, word.delay_ms) for word in whole]


@pytest.mark.parametrize("seconds", [0.3, 2.0, 2.5])
def test_the_model_hears_up_to_the_last_sample(seconds):
    model = ScriptedModel([(" last", seconds - 0.1)])
    assert run(model, seconds) == ["last"]
    assert model.windows[-1][1] == seconds * RATE


def test_finish_writes_the_withheld_word_once_and_closes_the_stream():
    stream = scripted_stream(ScriptedModel([(" late", 0.9)]))
    assert stream.push(clock(1)) == []
    assert stream.finish() == ["late"]
    assert stream.finish() == []
    with pytest.raises(InputError, match="finished"):
        stream.push(clock(1))


def test_finish_without_audio_writes_nothing():
    assert scripted_stream(ScriptedModel([]), exact=True).finish() == []


@pytest.mark.parametrize("count", [100, 450])
def test_finish_writes_a_backlog_of_any_length(count):
    text = numbered_words(count)
    assert run(ScriptedModel(spoken(text, gap=0.06)), count * 0.06 + 0.2, cutoff_ms=10**6) == written(text)


def test_a_chunk_that_ends_within_a_word_writes_no_half_word():
    words = run(ScriptedModel([(" one", 0.1), (" Hal", 0.3), ("lo", 0.9)]), 2)
    assert [(word, word.delay_ms) for word in words] == [("one", 1000), ("Hallo", 2000)]


def test_a_full_stop_waits_for_a_pause():
    class EndsEarly(ScriptedModel):
        def audible(self, start, end):
            heard = super().audible(start, end)
            return [heard[0], self.script[-1]] if end == RATE else heard

    model = EndsEarly([(" going", 0.1), (" on", 0.5), (" here", 0.9), (".", 0.9)])
    assert run(model, 2) == ["going", "on", "here."]
    paused = run(ScriptedModel([(" Done", 0.1), (".", 0.1)]), 2)
    assert [(word, word.delay_ms) for word in paused] == [("Done.", 1000)]


def test_a_character_split_over_three_chunks_comes_whole():
    script = [("好", 0.1), *zip([bytes([byte]) for byte in "語".encode()], [0.4, 1.4, 2.4], strict=True)]
    words = run(ScriptedModel(script), 4, source_lang="zh", history_length=0, text_history="chars")
    assert [(word, word.delay_ms) for word in words] == [("好", 1000), ("語", 3000)]


def test_chinese_without_spaces_flows_in_a_short_window_even_with_word_history():
    text = "".join(chr(0x4E00 + index) for index in range(200))
    model = ScriptedModel([(character, 0.1 + index * 0.3) for index, character in enumerate(text)])
    assert run(model, 61, source_lang="zh", text_history="words") == list(text)
    assert max(end - start for start, end in model.windows) < 4 * RATE


def test_latin_words_within_chinese_keep_their_spaces_for_display():
    words = run(ScriptedModel([("使用", 0.1), (" BE", 0.3), ("RT", 0.7), (" 模型", 1.2)]), 2, source_lang="zh")
    assert words == list("使用BERT模型")
    assert running_text(words) == "使用 BERT 模型"


def test_silence_costs_no_model_pass_and_loses_no_phrase():
    script = spoken("one two three|.") + spoken("four five|.", start=45.3)
    model = ScriptedModel(script)
    assert run(model, 50) == ["one", "two", "three.", "four", "five."]
    assert not [end for _, end in model.windows if 2 * RATE < end < 45 * RATE]
    busy = ScriptedModel(script)
    assert run(busy, 50, exact=True) == ["one", "two", "three.", "four", "five."]
    assert len(busy.windows) > 50


def test_speech_without_a_sentence_end_stays_within_the_window():
    model = ScriptedModel(spoken(numbered_words(225)))
    assert run(model, 91) == written(numbered_words(225))
    assert 29 * RATE < max(end - start for start, end in model.windows) <= 30 * RATE


def test_output_resumes_when_the_model_ends_its_text_at_every_full_stop():
    class StopsListening(ScriptedModel):
        def predict(self, text, start, end):
            if text and self.vocabulary.pieces[text[-1]] == b".":
                return END, end - 1
            return super().predict(text, start, end)

    script = [token for n in range(4) for token in spoken(numbered_words(10, 10), start=0.1 + n * 4.6)]
    assert run(StopsListening(script), 19) == written(numbered_words(10, 10)) * 4


@pytest.mark.parametrize("period", [1, 3])
def test_a_loop_is_cut_and_the_stream_recovers(period):
    class Loops(ScriptedModel):
        def predict(self, text, start, end):
            if start < 2 * RATE:
                return self.script[len(text) % period][0], start
            return super().predict(text, start, end)

    words = run(Loops(spoken(numbered_words(30))), 13)
    assert words[-24:] == written(numbered_words(30))[-24:]
    assert len(words) <= 25 + 2 * period


def test_beam_search_does_not_prefer_a_loop_that_varies_to_a_text_that_ends():
    class Tempted(ScriptedDecoder):
        def feed(self, tokens, predictions):
            logits, rows = super().feed(tokens, predictions)
            for beam, fed in enumerate(self.fed):
                text = fed[len(self.prompt) :]
                logits[beam] = -20
                if not text:
                    logits[beam, :, [1, 2]] = torch.tensor([0.0, -5.0])
                else:  # after token 2 it goes on, with a slip before each time that the guard would see a loop
                    logits[beam, :, END if text[0] == 1 else 3 if math.isqrt(len(text)) ** 2 == len(text) else 2] = 0
            return logits, rows

    model, guard = ScriptedModel(spoken("a b c")), LoopGuard(np.arange(0, RATE, 320))
    assert beam_search(Tempted(model, 0, RATE), Search([], [END], 60, loops=guard), 2).tokens == [1]


def test_a_spoken_repetition_survives():
    text = "no|, no|, no|, no|, I said|."
    assert run(ScriptedModel(spoken(text)), 3) == written(text)


def test_a_model_that_never_ends_costs_the_same_in_every_chunk():
    class NeverEnds(ScriptedModel):
        def predict(self, text, start, end):
            return 1 + (text[-1] if text else 0) % len(self.script), max(start, end - RATE)

    model = NeverEnds(spoken(numbered_words(150)))
    stream = scripted_stream(model, exact=True)
    for second in np.split(clock(60), 60):
        before = model.passes
        assert len(stream.push(second)) <= 32
        assert model.passes - before <= 32
        assert len(stream.history.tokens) <= 128 and len(stream.history.draft) <= 32
        assert len(stream.history.audio) <= 30 * RATE
    assert 0 < len(stream.finish()) <= 8 * 400


def test_nan_attention_is_a_loud_error(monkeypatch):
    feed = ScriptedDecoder.feed
    monkeypatch.setattr(ScriptedDecoder, "feed", lambda *args: (feed(*args)[0], torch.full((1, 2, 50), torch.nan)))
    with pytest.raises(FloatingPointError, match="NaN"):
        run(ScriptedModel(spoken("a b")), 1)


@pytest.mark.parametrize("samples", [np.zeros((9, 2)), np.zeros(9, np.int16), np.array([0.0, np.nan]), np.array([9e3])])
def test_samples_that_are_not_finite_mono_floats_are_refused(samples):
    with pytest.raises(InputError):
        scripted_stream(ScriptedModel([])).push(samples)


def delays(words):
    return [word.delay_ms for word in words]


def test_local_agreement_writes_what_two_chunks_agree_on():
    class Wavers(ScriptedModel):
        def audible(self, start, end):
            heard = super().audible(start, end)
            return [*heard[:-1], self.script[-1]] if end < 3 * RATE else heard  # mishears the newest word

    words = run(Wavers(spoken("a b c d e f g", gap=0.4)), 3, policy="local-agreement", cutoff_ms=0)
    assert words == list("abcdefg")
    assert delays(words) == [2000, 2000, 3000, 3000, 3000, 3000, 3000]


@pytest.mark.parametrize("k", [1, 3, 6])
@pytest.mark.parametrize("word_ms", [280, 400])
def test_wait_k_stays_k_words_behind_for_minutes_even_if_its_word_length_is_off(k, word_ms):
    words = run(
        ScriptedModel(spoken(numbered_words(300), start=0)),
        120,
        policy="wait-k",
        wait_k=k,
        word_ms=word_ms,
        chunk_ms=200,
    )
    assert words == written(numbered_words(300))
    lags = (np.array(delays(words)) - 400 * np.arange(300))[20:-10]
    assert k * word_ms - 400 <= lags.min() and lags.max() <= k * word_ms + 600
    assert abs(lags[:50].mean() - lags[-50:].mean()) < 100


def test_alignatt_keeps_all_history_until_the_window_is_full():
    model = ScriptedModel(spoken(numbered_words(100, sentence_length=5)))
    assert run(model, 41, policy="alignatt") == written(numbered_words(100, sentence_length=5))
    assert all(end - start >= min(end, 28 * RATE) for start, end in model.windows)


def test_offline_runs_once_for_each_utterance_and_loses_nothing_of_a_long_one():
    model = ScriptedModel(spoken("a b c|.") + spoken(numbered_words(200), start=6))
    words = run(model, 87, policy="offline")
    assert words == ["a", "b", "c.", *written(numbered_words(200))]
    assert delays(words)[:3] == [4000] * 3 and len(model.windows) < 8


def test_offline_with_segments_decodes_each_alone_even_where_they_overlap():
    model = ScriptedModel(spoken("a b c d e f g h"))
    with mock.patch("simulagents.stream.VoiceDetector", lambda: model.voiced):
        stream = SegmentedStream(model, Options(policy="offline"), [(1200, 2000), (0, 1400), (2800, 9000)])
    words = stream.push(clock(3.3)) + stream.finish()
    assert list(zip(words, delays(words), strict=True)) == [*((word, 2000) for word in "abcdde"), ("h", 3300)]


def test_the_model_in_the_docs_streams(sample):
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
    exec(page.split("```python")[-1].split("```")[0], names := {})
    stream = Stream(names["Counter"]())
    words = stream.push(sample[: 4 * RATE]) + stream.finish()
    assert list(zip(words, delays(words), strict=True)) == [("one", 2000), ("two", 3000), ("one", 4000), ("two", 4000)]
