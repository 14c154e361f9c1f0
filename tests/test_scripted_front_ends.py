"""Awkward output of a scripted model, through each front end and into both log formats."""

import json
import shutil
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scripted import RATE, Revises, ScriptedDecoder, ScriptedModel, clock, numbered_words, spoken
from simuleval import cli as simuleval_cli
from simulstream.server.speech_processors.incremental_output import merge_incremental_outputs
from test_audio import save

import simulagents
from simulagents.agents import StreamingAgent
from simulagents.cli import main
from simulagents.evaluation.logs import read_log
from simulagents.simulstream import Processor

BYTES = [(bytes([byte]), 0.4 + index) for index, byte in enumerate("語".encode())]
CASES = {
    "a space after Chinese": ([("你好", 0.1), (" ", 0.4)], 2, {"source_lang": "zh"}, list("你好")),
    "Latin within Chinese": (spoken("使用 BE|RT 模型"), 2.5, {"source_lang": "zh"}, list("使用BERT模型")),
    "a character over three chunks": ([("好", 0.1), *BYTES], 4, {"source_lang": "zh"}, list("好語")),
    "a sentence that fills a chunk": (spoken("Guten Tag|.", gap=0.2) + spoken("Ja|.", 1.3), 2, {}, "Guten Tag. Ja."),
    "stops that end nothing": (spoken("3|.|5 Prozent z|. B|. Dr|. Smith|."), 3, {"history_length": 0}, None),
    "less than a chunk": ([(" kurz", 0.1)], 0.3, {}, "kurz"),
    "a backlog at the end": (spoken(numbered_words(100), gap=0.06), 6.2, {"cutoff_ms": 10**6}, None),
    "a word cut by a chunk": ([(" one", 0.1), (" Hal", 0.3), ("lo", 0.9)], 2, {}, None),
    "no sentence end": (spoken(numbered_words(225)), 91, {}, None),
    "a spoken repetition": (spoken("no|, no|, no|, I said|."), 3, {}, None),
    "long gaps": (spoken("a b|.") + spoken("c d|.", 7) + spoken("e f|.", 48), 50, {}, None),
}


@pytest.fixture
def front_ends(tmp_path, monkeypatch):
    """Each gets the same recording twice."""

    def run_all(model, seconds, options, **simuleval_flags):
        model.preload, model.published = model.prepare, lambda options: {}
        monkeypatch.setattr("simulagents.loading.read_model", lambda name: model)
        monkeypatch.setattr(simulagents, "load_model", lambda options: model)
        monkeypatch.setattr("simulagents.stream.VoiceDetector", lambda: model.voiced)
        monkeypatch.setitem(Processor._models, "scripted", model)
        monkeypatch.setattr(sys, "argv", ["simuleval"])
        monkeypatch.setattr("simuleval.utils.agent.EVALUATION_SYSTEM_LIST", agents := [])
        monkeypatch.setattr(simuleval_cli, "EVALUATION_SYSTEM_LIST", agents)
        monkeypatch.chdir(tmp_path)
        save(tmp_path / "a.wav", "pcm_f32le", RATE, 1, clock(seconds))
        (tmp_path / "source.txt").write_text("a.wav\na.wav\n")
        options = {"source_lang": "de", "model": "scripted", **options}
        options = {name: value for name, value in options.items() if value is not None}
        main(
            [
                "run",
                "--source=source.txt",
                "--output=run",
                *(f"--{k.replace('_', '-')}={v}" for k, v in options.items()),
            ]
        )
        main(["convert", "run", "--to", "simulstream", "--output", "converted.jsonl"])
        flags = simuleval_flags or {"no_scoring": True}
        simuleval_cli.evaluate(StreamingAgent, options | flags | {"source": "source.txt", "output": "simuleval"})
        return Processor(SimpleNamespace(**options))

    return run_all


@pytest.mark.parametrize("case", CASES)
def test_every_front_end_writes_each_unit_once_with_one_delay(front_ends, tmp_path, case):
    script, seconds, options, expected = CASES[case]
    expected = expected or "".join(piece for piece, _ in script)
    expected = expected.split() if isinstance(expected, str) else expected
    processor = front_ends(ScriptedModel(script), seconds, options)
    talks = [talk for log in ("run", "simuleval", "converted.jsonl") for talk in read_log(tmp_path / log)]
    assert [talk.units(by_character=options.get("source_lang") == "zh") for talk in talks] == [expected] * 6
    assert all(talk.delays == talks[0].delays for talk in talks)
    for _ in range(2):
        chunks = np.split(clock(seconds), range(RATE, round(seconds * RATE), RATE))
        outputs = [*map(processor.process_chunk, chunks), processor.end_of_stream(), processor.end_of_stream()]
        assert [token for output in outputs for token in output.new_tokens] == expected
        processor.clear()


def test_a_late_part_joins_its_word_in_the_logs_and_in_all_running_text(front_ends, tmp_path, capsys):
    processor = front_ends(Revises([(" can", 0.1), ("'t", 0.3), (" go", 0.8)], {1: 1.5}), 2.5, {})
    for log in ("run", "simuleval", "converted.jsonl"):
        assert [(talk.prediction, talk.delays) for talk in read_log(tmp_path / log)] == [("can't go", [2000, 2500])] * 2
    assert [len(talk.elapsed) for log in ("run", "simuleval") for talk in read_log(tmp_path / log)] == [2] * 4
    outputs = [*map(processor.process_chunk, np.split(clock(2.5), [RATE, 2 * RATE])), processor.end_of_stream()]
    assert "".join(output.new_string for output in outputs) == " can't go"
    for kind in ("text", "srt"):
        capsys.readouterr()
        main(["run", "a.wav", "--model", "scripted", "--format", kind])
        assert "can't go" in capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("scored", [False, True])
def test_the_offline_policy_takes_segments_without_references(front_ends, tmp_path, scored):
    (tmp_path / "segments.yaml").write_text("[{wav: a, offset: 0, duration: 0.8}, {wav: a, offset: 1.6, duration: 1}]")
    (tmp_path / "target.txt").write_text("a b e f\n")
    front_ends(ScriptedModel(spoken("a b c d e f")), 3, {})
    (tmp_path / "source.txt").write_text("a.wav\n")
    flags = {"source": "source.txt", "segments": "segments.yaml", "model": "scripted", "policy": "offline"}
    flags |= {"target": "target.txt"} if scored else {}
    main(["run", "--output=own", *(f"--{name}={value}" for name, value in flags.items())])
    simuleval_cli.EVALUATION_SYSTEM_LIST.clear()
    simuleval_cli.evaluate(StreamingAgent, flags | {"output": "stock"})
    for log in ("own", "stock"):
        assert [(talk.prediction, talk.delays) for talk in read_log(tmp_path / log)] == [
            ("a b e f", [1000] * 2 + [3000] * 2)
        ]
    assert (tmp_path / "stock" / "scores.tsv").exists() == scored
    with pytest.raises(SystemExit, match="--segments and --references together"):
        main(["run", "a.wav", "--segments=segments.yaml"])


def test_a_slow_model_moves_only_the_aware_latency(front_ends, tmp_path, capsys):
    class Slow(ScriptedModel):
        def open(self, *arguments):
            time.sleep(0.2)
            return super().open(*arguments)

    (tmp_path / "target.txt").write_text("a b c d e f\n" * 2)
    flags = {"target": "target.txt", "computation_aware": True, "latency_metrics": "LongLAAL"}
    front_ends(Slow(spoken("a b c d e f")), 2.5, {}, **flags)
    names, values = (line.split("\t") for line in (tmp_path / "simuleval" / "scores.tsv").read_text().splitlines())
    scores = dict(zip(names, map(float, values), strict=True))
    capsys.readouterr()
    main(["score", "simuleval", "--json"])
    assert scores["LongLAAL"] == pytest.approx(json.loads(capsys.readouterr().out)["long_laal"], abs=1e-3)
    assert scores["LongLAAL"] == pytest.approx((1000 + 3 * 2000 + 2500 - 10 * 2500 / 6) / 5, abs=1e-3)
    assert scores["LongLAAL_CA"] >= scores["LongLAAL"] + 200


def test_simulstreams_merged_last_output_keeps_the_spaces_round_latin_words(front_ends):
    processor = front_ends(ScriptedModel(spoken("使用 BE|RT 模型")), 2.5, {"source_lang": "zh"})
    outputs = [processor.process_chunk(clock(2.5)), processor.end_of_stream()]
    assert merge_incremental_outputs(outputs, processor.tokens_to_string).new_string.strip() == "使用 BERT 模型"


def test_simulstream_reads_all_of_a_chunk_that_its_packets_made_too_long(front_ends):
    processor = front_ends(model := ScriptedModel(spoken(numbered_words(9))), 1, {})
    for packets in np.split(clock(3.072), 3):
        processor.process_chunk(packets)
    assert [end for _, end in model.windows[-3:]] == [16_384, 32_768, 49_152]


def test_nan_attention_ends_a_command_with_one_line(front_ends, monkeypatch):
    feed = ScriptedDecoder.feed
    monkeypatch.setattr(ScriptedDecoder, "feed", lambda *args: (feed(*args)[0], torch.full((1, 2, 50), torch.nan)))
    with pytest.raises(SystemExit, match=r"^simulagents: error: the model gave NaN"):
        front_ends(ScriptedModel(spoken("a b")), 1, {})


def test_a_clip_that_is_taken_for_chinese_does_not_change_how_the_references_are_counted(front_ends, tmp_path):
    class Mistaken(ScriptedModel):
        def prepare(self, options):
            return super().prepare(options.with_defaults(source_lang=self.language))

    (tmp_path / "target.txt").write_text("aaa bbb ccc\n" * 2)
    scores = []
    for Mistaken.language in ("de", "zh"):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        (tmp_path / "converted.jsonl").unlink(missing_ok=True)
        flags = {"target": "target.txt", "latency_metrics": "AL"}
        front_ends(Mistaken(spoken("a b c", gap=1)), 4, {"source_lang": None}, **flags)
        scores.append((tmp_path / "simuleval" / "scores.tsv").read_text().split()[-1])
    assert scores[0] == scores[1]
