"""Pipes, Ctrl-C and the output formats."""

import io
import json
import re
import signal
import subprocess
import sys
from contextlib import redirect_stdout

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import RATE, ScriptedModel, clock, numbered_words, run, scripted_stream, spoken

from simulagents import Word
from simulagents.audio.decoding import write_wav
from simulagents.cli import main
from simulagents.text.writers import WRITERS

TASK = ["--model", "openai/whisper-tiny", "--source-lang", "es"]


def test_a_stream_that_is_behind_takes_one_large_chunk_and_loses_nothing():
    model = ScriptedModel(spoken(numbered_words(200), gap=0.2))
    stream, audio = scripted_stream(model), clock(41)
    words = stream.push(audio[: RATE * 25 // 2], catch_up=True)
    assert model.windows == [(0, 12.5 * RATE)] and len(words) > 50
    words += stream.push(audio[RATE * 25 // 2 :], catch_up=True) + stream.finish()
    assert words == numbered_words(200).split()


def test_words_come_while_the_pipe_is_open_and_ctrl_c_writes_what_was_withheld(tmp_path, sample):
    write_wav(tmp_path / "a.wav", sample[: RATE * 7 // 2])
    command = [sys.executable, "-m", "simulagents", "run", "-", *TASK, "--format", "jsonl", "--cutoff-ms", "1500"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write((tmp_path / "a.wav").read_bytes())
        process.stdin.flush()
        first = json.loads(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        words = [first, *map(json.loads, process.stdout)]
        assert process.wait() == 130
    assert first["word"] == "Buenos" and first["spoken_ms"] < 1000
    assert words[-1]["spoken_ms"] > words[-1]["delay_ms"] - 1500


def test_a_pipe_without_audio_gives_one_line():
    command = [sys.executable, "-m", "simulagents", "run", "-", *TASK]
    result = subprocess.run(command, input="words " * 999, capture_output=True, text=True, check=False)
    assert result.returncode and "can't read standard input as audio" in result.stderr.splitlines()[-1]


def cues(path):
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux() if packet.size]
        return [(packet.pts, packet.pts + packet.duration, bytes(packet).decode()) for packet in packets]


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_subtitles_hold_every_word_at_the_time_it_was_spoken(tmp_path, capsys, kind):
    script = spoken(numbered_words(30, sentence_length=22))
    words = run(ScriptedModel(script), 14) + [Word(w, 3703e3, spoken_ms=3700e3) for w in ["<i>{\\an8}-->", "&"]]
    writer = WRITERS[kind]("talk")
    for word in words:
        writer.write([word], word.delay_ms)
    writer.close()
    (path := tmp_path / f"talk.{kind}").write_text(capsys.readouterr().out, encoding="utf-8")
    *found, last = cues(path)
    assert " ".join(text for _, _, text in found).split() == words[:-2]
    assert all(len(lines := text.split("\n")) <= 2 and max(map(len, lines)) <= 42 for _, _, text in found)
    assert all(earlier[1] <= later[0] for earlier, later in zip(found, [*found[1:], last], strict=True))
    assert found[0][0] == 100 and 8900 <= found[2][0] < 9400 and found[2][2].startswith("word23")
    assert last[0] == 3_700_000 and "<i>" not in last[2] and "-->" not in last[2]


def test_run_writes_subtitles(tmp_path, capsys, sample):
    write_wav(tmp_path / "a.wav", sample[: 7 * RATE])
    main(["run", str(tmp_path / "a.wav"), *TASK, "--format", "vtt"])
    (tmp_path / "a.vtt").write_text(capsys.readouterr().out, encoding="utf-8")
    (start, _, text), *_, (_, end, _) = cues(tmp_path / "a.vtt")
    assert "gracias" in text and start < 1000 and 5000 < end < 8000


CJK = [
    "我们今天要介绍一种新的方法",
    "，",
    "。",
    "「字幕」",
    "「行こう。」",
    "（注）",
    "Transformer",
    "分かりやすく",
    "コンピューター",
    "、",
    "ちょっと",
]


@given(st.lists(st.sampled_from(CJK), min_size=1, max_size=14))
def test_chinese_and_japanese_lines_fit_and_break_only_where_they_may(pieces):
    text = re.sub(r"([，。、])[，。、]+", r"\1", re.sub("(Transformer)+", "Transformer", "".join(pieces))).lstrip(
        "，。、"
    )
    with redirect_stdout(output := io.StringIO()):
        writer = WRITERS["srt"]("talk")
        for index, character in enumerate(text):
            writer.write([Word(character, 1000 + 150 * index, False, 150 * index)], 1000 + 150 * index)
        writer.close()
    cues = [cue.splitlines()[2:] for cue in output.getvalue().split("\n\n") if cue]
    lines = [line for cue in cues for line in cue]
    assert "".join(lines) == text and all(len(cue) <= 2 for cue in cues)
    assert sum(line.count("Transformer") for line in lines) == text.count("Transformer")
    for line in lines:
        assert line[0] not in "，。、」）ーュょっ" and line[-1] not in "「（"
        assert len(re.sub("[，。、」）]+$", "", line).encode("gb18030")) <= 42
