"""The preset paper against simulstream's own classes, which are given the same tokens and attention."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scripted import END, RATE, ScriptedModel, clock, scripted_stream
from simulstream.server.speech_processors import base_streamatt
from simulstream.server.speech_processors.base_doa import DecoderOnlyAttention
from transformers import BatchFeature

STRIDE = 1280
SECONDS = 40


class Talk(ScriptedModel):
    """Random words, with attention that is noisy, has a sink, and sometimes strays. It guesses at cut-off speech."""

    def __init__(self, seed):
        rng, script, second = random.Random(seed), [], 0.1
        while second < SECONDS - 0.3:
            word = [f" w{len(script)}", *rng.choices(["a", "b", "c"], k=rng.choice([0, 0, 1, 2]))]
            word += rng.choices([[], [","], ["."], ["?"], [":"]], [20, 2, 3, 1, 1])[0]
            script += [(piece, second + 0.05 * place) for place, piece in enumerate(word)]
            second += rng.choices([0.3, 0.5, 3], [20, 20, 1])[0]
        super().__init__([*script, (" guess", 10**3)])
        self.seed, self.times = seed, dict(reversed(self.script))

    def respond(self, start, end, prefix):
        """The new tokens, and a row for each token of the prefix and each new one."""
        rng = np.random.default_rng([self.seed, start, end])
        audible = self.audible(start, end)
        places = [place for place, (token, _) in enumerate(audible) if token in prefix and self.starts_word(token)]
        last_word = max((place for place, token in enumerate(prefix) if self.starts_word(token)), default=0)
        first = places[-1] + len(prefix) - last_word if places else 0
        new = audible[first:][:20] + [(self.script[-1][0], end - 1)] * int(rng.integers(3, 6))
        times, time = [], start
        for token in prefix:
            times.append(time := self.times[token] if self.starts_word(token) else time)
        rows = rng.random((len(prefix) + len(new), -((start - end) // STRIDE)), np.float32)
        rows[:, 0] += 9
        for row, time in zip(rows, times + [time for _, time in new], strict=True):
            place = rng.integers(len(row)) if rng.random() < 0.03 else (time - start) // STRIDE + rng.integers(-1, 2)
            row[np.clip(place, 0, len(row) - 1)] += 4
        if prefix:  # their DOA class reads one row for both of these
            rows[len(prefix) - 1] = rows[len(prefix)]
        return [token for token, _ in new], rows

    def starts_word(self, token):
        return self.vocabulary.pieces[token].startswith(b" ")

    def open(self, audio, context, options, last=None):
        start = round(float(audio[0]) * 2**24)
        self.windows.append((start, start + len(audio)))
        prefix = self.stream.history.tokens
        new, rows = self.respond(*self.windows[-1], prefix)
        return Replaying([*prefix, *new], rows, len(self.vocabulary.pieces))


class Replaying:
    prompt, capacity = (END,), 400

    def __init__(self, tokens, rows, size):
        self.logits = torch.nn.functional.one_hot(torch.tensor(tokens + [END] * 40), size).float()
        self.rows = torch.cat([torch.from_numpy(rows), torch.zeros(40, rows.shape[1])])
        self.starts, self.fed = np.arange(rows.shape[1]) * STRIDE, 0

    def feed(self, tokens, predictions):
        first, self.fed = self.fed, self.fed + tokens.shape[1]
        return self.logits[None, self.fed - predictions : self.fed], self.rows[None, first : self.fed]

    def rewind(self, count):
        self.fed -= count


class OnTheTalk:
    """What both of their classes leave to a subclass."""

    audio_max_len = 160 * RATE
    load_model = set_source_language = set_target_language = classmethod(lambda *_: None)

    def tokens_to_string(self, tokens):
        return "".join(tokens).replace("▁", " ")

    def _preprocess(self, waveform):
        self.audio_history = waveform if self.audio_history is None else np.concatenate([self.audio_history, waveform])
        return self.audio_history

    def respond(self, audio):
        talk, start = self.config.talk, round(float(audio[0]) * 2**24)
        names = [piece.decode().replace(" ", "▁") for piece in talk.vocabulary.pieces]
        talk.windows.append((start, start + len(audio)))
        new, rows = talk.respond(*talk.windows[-1], [names.index(name) for name in self.text_history or []])
        return [names[token] for token in new], torch.from_numpy(rows)


class TheirStreamAtt(OnTheTalk, base_streamatt.BaseStreamAtt):
    def _generate(self, speech):
        new, rows = self.respond(speech)
        return new, self.normalize_attn(rows)


class TheirDoa(OnTheTalk, DecoderOnlyAttention):
    """The prompt is the audio, one tag and the prefix."""

    build_prompt = None

    def build_processor_inputs(self, waveform):
        self.new, self.rows = self.respond(waveform)
        ids = [1] * self.rows.shape[1] + [0] * (1 + len(self.text_history or []))
        return BatchFeature({"input_ids": torch.tensor([ids])})

    def _find_audio_positions(self, input_ids):
        return input_ids[0].nonzero()[:, 0]

    def _do_generate(self, inputs):
        known, length = len(self.text_history or []), inputs["input_ids"].shape[1]
        rows = torch.nn.functional.pad(self.rows, (0, length - self.rows.shape[1]))
        prefill = torch.zeros(length, length)
        prefill[length - max(known, 1) :] = rows[: max(known, 1)]
        return self.new, [[step[None, None]] for step in (prefill, *rows[known + 1 :, None])]


def their_run(processor, audio, chunk):
    """The text and the audio that had been read, for each chunk."""
    steps = []
    for start in range(0, len(audio), chunk):
        end = min(start + chunk, len(audio))
        text = processor.process_chunk(audio[start:end]).new_string
        steps.append((text + (processor.end_of_stream().new_string if end == len(audio) else ""), end / 16))
    return [(word, delay) for text, delay in steps for word in text.split()]


def both_runs(seed, their_class, **changes):
    rng = random.Random(seed)
    history, length = rng.choice([("punctuation", 0), ("words", 3), ("words", 10)])
    cutoff, chunk_ms = rng.choice([2, 5, 8, 15]), rng.choice([500, 960, 1000])
    kind = {"words": "FixedWordsTextHistory", "punctuation": "PunctuationTextHistory"}[history]
    config = SimpleNamespace(
        text_history=SimpleNamespace(type=f"{base_streamatt.__name__}.{kind}", history_words=length),
        cutoff_frame_num=cutoff,
        audio_subsampling_factor=8,
        use_raw_audio_history=True,
        talk=Talk(seed),
    )
    theirs = their_run(their_class(config), clock(SECONDS), chunk_ms * 16)

    talk = Talk(seed)
    options = {"text_history": history, "history_length": length, "cutoff_frames": cutoff, "chunk_ms": chunk_ms}
    talk.stream = scripted_stream(talk, preset="paper", z_score=True, max_audio_ms=160_000, **options | changes)
    ours = [(word, word.delay_ms) for word in talk.stream.push(clock(SECONDS)) + talk.stream.finish()]
    return (ours, talk.windows), (theirs, config.talk.windows)


@pytest.mark.parametrize("their_class", [TheirStreamAtt, TheirDoa])
@pytest.mark.parametrize("seed", range(20))
def test_the_same_words_come_at_the_same_times_from_the_same_windows(seed, their_class):
    ours, theirs = both_runs(seed, their_class)
    assert ours == theirs
    words, windows = ours
    assert len(words) > 50 and windows[-1][0] > 10 * RATE


@pytest.mark.parametrize("rule", ["early-word", "sentence-cut", "quiet-cut"])
def test_one_rule_of_ours_is_enough_to_tell_them_apart(rule):
    assert any(ours != theirs for ours, theirs in (both_runs(seed, TheirStreamAtt, rules=rule) for seed in range(8)))
