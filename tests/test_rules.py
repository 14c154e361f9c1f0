"""Our rules by name, the preset paper, and what a run says about them."""

import copy
import dataclasses
import json
import os
import pty
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import RATE, ScriptedModel, clock, numbered_words, run, scripted_stream, spoken
from simuleval import cli
from test_doa import MODEL
from test_scripted_front_ends import front_ends  # noqa: F401

from simulagents import InputError, Options, Stream
from simulagents.agents import StreamingAgent
from simulagents.cli import main
from simulagents.engine.rules import RULES
from simulagents.evaluation.logs import read_log
from simulagents.experiments.runner import known_spans
from simulagents.options import RULE_NAMES, TEXT_RULES
from simulagents.policies.loading import BUILT_IN


def test_every_rule_has_its_code_and_its_row_in_the_docs():
    assert {name for name, _, _ in RULES} | {"pause"} == {*RULE_NAMES, *TEXT_RULES}
    page = (Path(__file__).parents[1] / "docs" / "rules.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z-]+)` \|", page.split("## Our rules")[1].split("##")[0], re.M)) == set(RULE_NAMES)


def test_a_rule_is_counted_when_it_fires_and_can_be_turned_off():
    def first_delay_and_counts(**options):
        stream = scripted_stream(ScriptedModel([(" Done", 0.1), (".", 0.1)]), **options)
        return (stream.push(clock(4)) + stream.finish())[0].delay_ms, stream.counts["rules_fired"]

    delay, counts = first_delay_and_counts()
    assert delay == 1000 and (counts["last-word"], counts["pause"], counts["loop"]) == (1, 1, 0)
    delay, counts = first_delay_and_counts(without="last-word")
    assert delay == 3000 and "last-word" not in counts and counts["pause"] == 1
    assert first_delay_and_counts(rules="none") == (4000, {})
    with pytest.raises(InputError, match=r"last-wrod.*last-word"):
        Options(without="last-wrod")


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({}, "policy:streamatt|preset:default|rules:all|approx:skip_silence|"),
        ({"preset": "paper"}, "policy:streamatt|preset:paper|rules:none|approx:none|"),
        ({"preset": "paper", "rules": "stall,loop"}, "|preset:paper|rules:loop,stall|"),
        ({"preset": "paper", "beams": 2, "rules": "loop"}, "|preset:paper+beams=2|rules:loop|"),
        ({"without": "stall", "policy": "wait-k"}, "policy:wait-k|preset:default|rules:all,no-stall|"),
    ],
)
def test_logs_and_scores_say_which_variant_ran(front_ends, tmp_path, capsys, options, part):  # noqa: F811
    (tmp_path / "target.txt").write_text("a b c\n" * 2)
    front_ends(ScriptedModel(spoken("a b c")), 2, options, target="target.txt")
    assert all(part in talk.method for log in ("run", "simuleval") for talk in read_log(tmp_path / log))
    for log in ("run", "simuleval"):
        line = json.loads((tmp_path / log / "instances.log").read_text().splitlines()[0])
        assert line["steps"] >= 2 and ("loop" in line["rules_fired"]) == (options != {"preset": "paper"})
    capsys.readouterr()
    main(["score", "simuleval"])
    assert part in capsys.readouterr().out


@given(
    words=st.lists(st.sampled_from(["ab", "ab|cd", "ab|.", "ab|cd|,"]), min_size=1, max_size=40),
    policy=st.sampled_from(list(BUILT_IN)),
    preset=st.sampled_from(["default", "paper"]),
    rules=st.none() | st.sets(st.sampled_from(RULE_NAMES), min_size=1).map(",".join),
    text_history=st.sampled_from(["punctuation", "words"]),
    max_audio_ms=st.sampled_from([6000, 30_000]),
    cuts=st.lists(st.integers(0, 20 * RATE), max_size=5),
)
def test_the_invariants_hold_for_every_policy_preset_and_choice_of_rules(words, cuts, **options):
    script = spoken(" ".join(f"w{index}{word}" for index, word in enumerate(words)), gap=0.5)
    audio, model = clock(len(words) * 0.5 + 0.3), ScriptedModel(script)
    stream, output = scripted_stream(model, **options), []
    for piece in np.split(audio, sorted(cuts)):
        output += stream.push(piece)
        assert "".join(output).endswith(model.vocabulary.text(stream.history.tokens).replace(" ", ""))
    output += stream.finish()

    whole = run(ScriptedModel(script), len(audio) / RATE, **options)
    assert [(word, word.delay_ms) for word in output] == [(word, word.delay_ms) for word in whole]
    assert max(end - start for start, end in model.windows) <= options["max_audio_ms"] * 16
    heard = np.zeros(len(audio), bool)
    for start, end in model.windows:
        heard[start:end] = True
    assert heard[model.voiced(audio)].all()
    if options["max_audio_ms"] == 30_000:  # without our rules, a full window may lose words
        assert output == "".join(piece for piece, _ in script).split()


def test_the_trace_has_each_step_and_the_api_the_withheld_tail(front_ends, tmp_path):  # noqa: F811
    stream = scripted_stream(ScriptedModel(spoken("a b c d")), preset="paper")
    assert (stream.push(clock(1)), stream.withheld) == ([], " a b c")
    assert (stream.finish(), stream.withheld) == (["a", "b", "c"], "")

    front_ends(ScriptedModel(spoken("a b c d")), 1.5, {})
    main(["run", "--source=source.txt", "--model=scripted", "--output=traced", "--trace"])
    first, last = map(json.loads, (tmp_path / "traced" / "trace" / "1.jsonl").read_text().splitlines())
    assert [(token["text"], token["peak_ms"]) for token in first.pop("proposed")] == [(" a", 100), (" b", 500)]
    assert first == {
        "window_ms": [0, 1000], "prefix": "", "cutoff_ms": 500, "allowed": 1, "final": False, "written": " a",
        "written_tokens": 1,
        "withheld": " b", "kept_from_ms": 0, "rules": ["early-stop", "early-word"],
    }  # fmt: skip
    assert (last["prefix"], last["written"], last["final"]) == (" a", " b c d", True)
    flags = {"model": "scripted", "source": "source.txt", "output": "stock", "no_scoring": True}
    cli.EVALUATION_SYSTEM_LIST.clear()
    cli.evaluate(StreamingAgent, flags | {"trace": True})
    assert len({(tmp_path / log / "trace" / "1.jsonl").read_text() for log in ("traced", "stock")}) == 1


def test_a_terminal_shows_the_withheld_tail_dimmed_and_a_pipe_does_not(front_ends, monkeypatch, capsys):  # noqa: F811
    front_ends(ScriptedModel(spoken("a b c d")), 1.5, {})
    capsys.readouterr()
    main(["run", "a.wav", "--model=scripted"])
    assert capsys.readouterr().out == "a b c d\n"
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        main(["run", "a.wav", "--model=scripted"])
        shown = os.read(screen, 1000).decode()
    os.close(screen)
    assert shown == "a\x1b[K\x1b[2m b\x1b[22m\x1b[2D\x1b[K b c d\r\n"


def test_each_option_is_shown_with_its_source(tmp_path, capsys):
    (config := tmp_path / "config.yaml").write_text("type: simulagents.simulstream.Processor\nbeams: 3\nheads: 1\n")
    flags = ["--model", str(MODEL), "--source-lang", "en", "--policy", "hold-n", "--beams", "2", "--preset", "paper"]
    main(["run", "--show-options", "--config", str(config), *flags])
    shown = dict(re.findall(r"^(\w+) +(.*)$", re.sub(" +", " ", capsys.readouterr().out), re.M))
    assert [shown[name] for name in ("beams", "heads", "rules", "hold_tokens", "max_history_tokens")] == [
        "2 flag", "1 config file", "none preset paper", "2 policy", "128 built-in"
    ]  # fmt: skip


def test_the_preset_paper_has_no_approximation_and_yields_to_the_user(tiny):
    options = Stream(tiny, Options(preset="paper", source_lang="es", cutoff_frames=7)).options
    assert (options.approximations, options.active_rules, options.cutoff_ms) == ([], [], None)
    assert tiny.resolve(options) == options
    adapting = tiny.resolve(Options(preset="paper", source_lang="es", tta="em-tok-b"))
    assert (adapting.policy, adapting.tta_mode, adapting.approximations) == ("offline", "episodic", [])


def test_an_always_on_stream_keeps_the_times_of_its_latest_chunks_and_a_log_all(front_ends, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr("simulagents.stream._TIMED_CHUNKS", 3)
    stream = scripted_stream(ScriptedModel(script := spoken(numbered_words(20))))
    stream.push(clock(8))
    assert [end for end, _ in stream.chunk_times] == [6000, 7000, 8000]
    front_ends(ScriptedModel(script), 8.5, {})
    assert [len(talk.chunk_times) for log in ("run", "simuleval") for talk in read_log(tmp_path / log)] == [9] * 4


def test_the_trace_holds_every_word_even_if_the_audio_ends_with_a_chunk():
    steps = []
    with mock.patch("simulagents.stream.VoiceDetector", lambda: model.voiced):
        stream = Stream(model := ScriptedModel(spoken(numbered_words(12))), Options(preset="paper"), steps.append)
    assert stream.push(clock(5)) + stream.finish() == "".join(step["written"] for step in steps).split()
    assert steps[-1]["final"] and steps[-1].keys() == steps[0].keys() and len(model.windows) == 5


def test_an_option_whose_rule_is_off_is_refused_if_given_and_else_zero(tiny):
    with pytest.raises(InputError, match="add sentence-wait to rules"):
        tiny.resolve(Options(preset="paper", source_lang="es", sentence_wait_ms=2000))
    options = tiny.resolve(Options(source_lang="es", without="slack"))
    assert options.history_slack_ms == 0 and tiny.resolve(Options(**options.given)).values == options.values


def test_the_papers_adaptation_takes_the_reference_segments():
    recording = SimpleNamespace(spans=[(0, 900)])
    assert known_spans(Options(preset="paper", tta="em-tok"), recording) == ((0, 900),)
    assert known_spans(Options(tta="em-tok"), recording) is None


def test_copies_with_changes_keep_them_and_defaults_yield_to_exact():
    for options in (copy.replace(Options(), chunk_ms=200), Options().model_copy(update={"chunk_ms": 200})):
        assert Stream(ScriptedModel([]), options).options.chunk_ms == 200
    assert Options(exact=True).with_defaults(freeze_ms=100).freeze_ms == 0


def test_a_models_text_for_silence_is_dropped_only_if_it_is_all_that_it_hears():
    def words(text, **options):
        model = ScriptedModel(spoken(text))
        model.vocabulary = dataclasses.replace(model.vocabulary, phantom=" you")
        return run(model, 0.9, **options)

    assert (words("you"), words("you", without="phantom"), words("you there")) == ([], ["you"], ["you", "there"])
