"""A recogniser and a translator behind one stream, in each front end."""

import json
import runpy
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from comparisons import results
from sacrebleu import corpus_chrf
from scripted import RATE, ScriptedModel, clock, numbered_words, scripted_stream, spoken
from scripted_translator import ScriptedTranslator
from simuleval import cli as simuleval_cli
from test_scripted_front_ends import front_ends  # noqa: F401
from test_translators import T5
from tiny_checkpoints import save_checkpoint
from tiny_translators import save_translator

from simulagents import InputError, Options, Stream, load_model, running_text
from simulagents.agents import CascadeAgent, TextAgent
from simulagents.audio.decoding import read_whole
from simulagents.cli import main
from simulagents.evaluation.logs import read_log
from simulagents.files import SAMPLE
from simulagents.models.families.whisper import Whisper
from simulagents.report.traces import explained_steps
from simulagents.simulstream import Processor
from simulagents.stages import resolve_stages

CASCADE = {"source_lang": "en", "target_lang": "de", "translator": "shouter"}
TALK = "The first senten|ce is here|. Then comes a second one that is longer|. and an end without a stop"
SHOUTED = "THE FIRST SENTENCE IS HERE. THEN COMES A SECOND ONE THAT IS LONGER. AND AN END WITHOUT A STOP."


@pytest.fixture
def shouter(monkeypatch):
    monkeypatch.setattr("simulagents.stages.read_model", lambda name: translator)
    return (translator := ScriptedTranslator())


@pytest.fixture
def simuleval(monkeypatch):
    def evaluate(agent, **flags):
        argv = [f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in flags.items()]
        monkeypatch.setattr(sys, "argv", ["simuleval", "--agent-class", f"simulagents.agents.{agent.__name__}", *argv])
        monkeypatch.setattr("simuleval.utils.agent.EVALUATION_SYSTEM_LIST", agents := [])
        monkeypatch.setattr(simuleval_cli, "EVALUATION_SYSTEM_LIST", agents)
        simuleval_cli.main()

    return evaluate


def lines_of(folder):
    return [json.loads(line) for line in (folder / "instances.log").read_text().splitlines()]


def test_each_front_end_gives_the_same_words_and_the_log_keeps_the_transcript(front_ends, shouter, tmp_path):  # noqa: F811
    processor = front_ends(ScriptedModel(spoken(TALK)), 8, CASCADE)
    ours, theirs = (lines_of(tmp_path / folder)[1] for folder in ("run", "simuleval"))
    assert ours["prediction"] == SHOUTED and ours["transcript"] == TALK.replace("|", "")
    for key in ("prediction", "delays", "transcript", "transcript_delays", "translator_steps"):
        assert ours[key] == theirs[key]
    assert np.all(np.array(ours["delays"]) >= ours["transcript_delays"]) and ours["delays"][0] <= 2000
    outputs = [processor.process_chunk(chunk) for chunk in np.split(clock(8), 8)] + [processor.end_of_stream()]
    assert "".join(output.new_string for output in outputs).strip() == SHOUTED


@pytest.mark.parametrize("options", [{}, {"translator_policy": "local-agreement"}, {"policy": "offline"}])
def test_a_long_talk_without_a_stop_loses_nothing_and_the_window_stays_bounded(shouter, options):
    stream = scripted_stream(ScriptedModel(spoken(numbered_words(200))), **CASCADE, **options)
    text = running_text(stream.push(clock(80.2)) + stream.finish())
    assert text.replace(".", "").split() == numbered_words(200).upper().split()
    assert max(len(source.words) for source in shouter.sources) == 64


def test_a_pause_ends_the_sentence_and_words_keep_the_time_of_their_speech(shouter):
    stream = scripted_stream(ScriptedModel(spoken("one two three") + spoken("four five", 9)), **CASCADE)
    words = stream.push(clock(6))
    assert words == ["ONE", "TWO", "THREE."]
    assert [word.spoken_ms for word in words] == [100, 500, 900]


@pytest.mark.parametrize("show_tail", [True, False])
def test_the_translator_sees_the_withheld_words_only_as_a_tail(shouter, show_tail):
    model = ScriptedModel(spoken("aa bb cc dd ee ff gg hh"))
    stream = scripted_stream(model, **CASCADE, show_tail=show_tail, cutoff_ms=1000, translator_cutoff_words=0)
    written = stream.push(clock(2))
    assert list(stream.transcript) == ["aa", "bb", "cc"] and set(written) <= {"AA", "BB", "CC"}
    assert shouter.sources[0].words == ["aa", "bb", "cc", *["dd", "ee"] * show_tail]


def test_the_same_language_on_both_sides_is_a_transcript(shouter):
    stream = scripted_stream(ScriptedModel(spoken("just so|.")), **CASCADE | {"target_lang": "en"})
    assert stream.push(clock(2)) + stream.finish() == ["just", "so."] and not shouter.sources


def test_each_stage_has_its_own_options_and_terms_reach_those_that_take_them(tiny, tmp_path):
    llm = str(save_translator("qwen3", tmp_path / "llm"))
    task = {"source_lang": "en", "target_lang": "it", "terms": "BERT, SimulST"}
    own = {"policy": "local-agreement", "beams": 2, "translator_policy": "hold-n", "translator_hold_tokens": 4}
    stages = resolve_stages(tiny, Options(**task, **own, translator=llm, translator_terms="Trento"))
    assert (stages.speech.target_lang, stages.speech.beams, stages.speech.terms) == ("en", 2, "BERT, SimulST")
    assert (stages.text.policy, stages.text.beams, stages.text.hold_tokens) == ("hold-n", 1, 4)
    assert "Trento, BERT, SimulST" in stages.translator.around(SimpleNamespace(earlier=[]), stages.text)[0]
    # A bundle gives the logged options back, and must get the same stages.
    again = resolve_stages(tiny, Options(**stages.options.values))
    assert (again.speech.values, again.text.values) == (stages.speech.values, stages.text.values)

    canary = load_model(save_checkpoint("canary", tmp_path / "canary"))
    assert resolve_stages(canary, Options(**task, translator=llm, layers="0")).text.terms == "BERT, SimulST"
    task["target_lang"] = "de"
    assert resolve_stages(tiny, Options(**task, translator=T5)).speech.terms == "BERT, SimulST"
    with pytest.raises(InputError, match="no use for terms"):
        resolve_stages(canary, Options(**task, translator=T5, layers="0"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"translator": T5, "target_lang": None}, "give target_lang"),
        ({"translator": T5, "target_lang": "it"}, "translator: .* only en-de"),
        ({"translator": "openai/whisper-tiny"}, "is a speech model"),
        ({"translator": T5, "translator_cutoff_ms": 5}, "unknown option translator_cutoff_ms"),
        ({"translator": T5, "translator_beams": 0}, "translator: beams must be"),
        ({"translator": T5, "cutoff_words": 0}, "no use for cutoff_words"),
        ({"translator": T5, "rules": "doubt"}, "is for text"),
        ({"translator_beams": 2}, "no effect without a translator"),
    ],
)
def test_what_does_not_fit_is_refused(tiny, options, message):
    with pytest.raises(InputError, match=message):
        Stream(tiny, Options(**{"source_lang": "en", "target_lang": "de"} | options))


def test_a_text_model_is_not_taken_for_a_speech_model():
    with pytest.raises(InputError, match="give it as the translator"):
        Stream(load_model(T5), Options(source_lang="en", target_lang="de"))


def test_the_translator_waits_for_the_detected_language(tiny):
    stream = Stream(tiny, Options(target_lang="de", translator=T5))
    words = stream.push(read_whole(SAMPLE / "english.ogg")[: 4 * RATE]) + stream.finish()
    assert stream.options.source_lang == "en" and len(words) > 4 and words != list(stream.transcript)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Whisper and T5 on the bundled English, with a plug-in as one of the translator's policies."""
    folder, encodings = tmp_path_factory.mktemp("cascades"), []
    (talk := folder / "talk").mkdir()
    shutil.copy(SAMPLE / "english.ogg", talk)
    (talk / "source.txt").write_text("english.ogg\n")
    (talk / "segments.yaml").write_text("- {wav: english.ogg, offset: 0, duration: 22}\n")
    for name, file in [("references", "german"), ("transcripts", "references")]:
        (talk / f"{name}.txt").write_text(" ".join((SAMPLE / f"{file}.txt").read_text().split()) + "\n")
    (folder / "mine.py").write_text("def hold(proposal, held=2):\n    return len(proposal.tokens) - held\n")
    systems = {"Attention": {"translator_cutoff_words": 2}, "Mine": {"translator_policy": "mine.py:hold"}}
    config = {
        "test_sets": {"talk": {"path": "talk", "source_lang": "en", "target_lang": "de"}},
        "options": {"model": "openai/whisper-tiny", "translator": T5, "device": "cpu", "without": "number"},
        "systems": systems,
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.MonkeyPatch.context() as patch:
        encode = Whisper._encode
        patch.setattr(Whisper, "_encode", lambda *given: encodings.append(1) or encode(*given))
        patch.setattr("simulagents.report.save_figure", lambda *arguments: arguments[-1].touch())
        main(["compare", str(folder / "config.yaml"), "--output", str(folder / "out"), "--trace", "--batch", "2"])
    runs = [next((folder / "out/runs/talk" / system).iterdir()) for system in systems]
    return SimpleNamespace(folder=folder, runs=runs, encodings=len(encodings))


def test_a_sweep_runs_the_recogniser_once_and_each_run_has_its_time(sweep):
    first, second = (lines_of(run)[0] for run in sweep.runs)
    assert sweep.encodings == first["steps"] == second["steps"]
    assert first["transcript"] == second["transcript"] and first["delays"] != second["delays"]
    (saved,) = (sweep.folder / "out/runs/talk/.transcripts").glob("*.json")
    costs = [chunk[-1] for chunk in json.loads(saved.read_text())["chunks"]]
    assert all(cost - 0.01 <= both for cost, (_, both) in zip(costs, second["chunk_times"], strict=True))
    assert second["compute_ms"] > sum(both for _, both in second["chunk_times"])
    assert corpus_chrf([first["prediction"]], [[first["reference"]]]).score > 55
    assert json.loads((sweep.runs[0] / "scores.json").read_text())["transcript_wer"] < 10
    assert all(
        "no-early-stop,no-number" in row["method"] and "|translator:" in row["method"] for row in results(sweep.folder)
    )


def test_the_trace_has_both_stages_on_the_recordings_clock(sweep):
    options = lines_of(sweep.runs[0])[0]["simulagents"]["options"]
    steps = explained_steps(sweep.runs[0] / "trace/0.jsonl", options)
    translated = [step for step in steps if "source" in step]
    assert 0 < len(translated) < len(steps)
    assert (ends := [step["window_ms"][1] for step in steps]) == sorted(ends)
    assert "".join(step["written"] for step in translated).strip() == lines_of(sweep.runs[0])[0]["prediction"]
    assert any("too new" in (token[-1] or "") for step in translated for token in step["tokens"])


def test_stock_simuleval_repeats_a_run_that_had_the_transcript_of_another(sweep, simuleval, tmp_path):
    source = sweep.folder / "talk/source.txt"
    simuleval(CascadeAgent, system_config=sweep.runs[1] / "run.json", source=source, output=tmp_path, no_scoring=True)
    (before,), (again,) = read_log(sweep.runs[1]), read_log(tmp_path)
    assert (again.prediction, again.delays) == (before.prediction, before.delays)
    assert again.settings["options"]["translator"] == f"{T5}@{before.settings['translator_revision']}"
    flags = ["run", f"--config={tmp_path / 'run.json'}", f"--output={tmp_path}", "--resume"]
    main(flags)
    with pytest.raises(SystemExit, match="translator_held=2, this run 3"):
        main([*flags, "--translator-held=3"])


def test_a_bundle_pins_both_models_and_its_processor_writes_the_words_of_the_dev_log(sweep, tmp_path, monkeypatch):
    scores = [run["scores"] for run in json.loads((sweep.folder / "out/results.json").read_text())["runs"]]
    regime = "low" if min(one["long_yaal"] for one in scores) < 2000 else "high"
    main(["submit", str(sweep.folder / "out"), "--regime", regime, "--output", str(tmp_path)])
    monkeypatch.chdir(tmp_path)
    config = yaml.safe_load((tmp_path / "en-de/processor.yaml").read_text())
    assert config["translator"].startswith(f"{T5}@") and T5 in (tmp_path / "README.md").read_text()
    monkeypatch.setattr(sys, "argv", ["fetch", "en-de/processor.yaml"])
    runpy.run_module("simulagents.submission.fetch", run_name="__main__")
    processor, audio = Processor(SimpleNamespace(**config)), read_whole(SAMPLE / "english.ogg")
    outputs = [processor.process_chunk(audio[start : start + RATE]) for start in range(0, len(audio), RATE)]
    text = "".join(output.new_string for output in [*outputs, processor.end_of_stream()])
    assert text.strip() == read_log(tmp_path / "en-de")[0].prediction


@pytest.fixture
def text_agent(simuleval, shouter, tmp_path, monkeypatch):
    monkeypatch.setattr("simulagents.models.read_model", lambda name: shouter)

    def evaluate(source, target, **flags):
        (tmp_path / "source.txt").write_bytes(source)
        (tmp_path / "target.txt").write_bytes(target)
        files = {name: tmp_path / f"{name}.txt" for name in ("source", "target")}
        simuleval(TextAgent, **files | {"output": tmp_path / "out"} | CASCADE | flags)
        return lines_of(tmp_path / "out")

    return evaluate


def test_the_text_agent_logs_delays_in_source_words_and_simuleval_scores_them(text_agent, tmp_path):
    source = "aa bb cc dd ee.\r\n\r\nff gg. hh ii jj kk\r\n".encode("utf-8-sig")
    target = b"AA BB CC DD EE.\n\nFF GG. HH II JJ KK.\n"
    lines = text_agent(source, target, translator_policy="wait-k", translator_wait_k=2)
    assert [line["prediction"] for line in lines] == target.decode().splitlines()
    assert [line["delays"] for line in lines] == [[2, 3, 4, 5, 5], [], [2, 2, 4, 5, 6, 6]]
    names, values = (row.split("\t") for row in (tmp_path / "out/scores.tsv").read_text().splitlines())
    assert dict(zip(names, map(float, values), strict=True)).items() >= {"BLEU": 100, "chrF": 100, "AL": 1.9}.items()
    with pytest.raises(SystemExit, match="can't resume: the log has wait_k=2"):
        text_agent(source, target, translator_policy="wait-k", translator_wait_k=3, continue_unfinished=True)
    with pytest.raises(SystemExit, match="has 1 lines, but there are 3"):
        text_agent(source, b"one")
    assert lines_of(tmp_path / "out") == lines


def test_the_text_agent_reads_chinese_character_by_character(text_agent, shouter):
    (line,) = text_agent("用 BERT 好。".encode(), b"good", source_lang="zh", policy="offline")
    assert line["source_length"] == 7 and running_text(shouter.sources[0].words) == "用 BERT 好。"


def test_the_text_agent_reads_decomposed_and_invisible_characters_as_they_look(text_agent):
    (line,) = text_agent("Scho\u0308\u00adne\u00a0Gru\u0308ße.".encode(), b"greetings")
    assert line["prediction"] == "SCHÖNE GRÜSSE."
