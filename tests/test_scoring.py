import csv
import json
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omnisteval import evaluate_instances, resegment
from omnisteval.alignment import Word, align_sequences
from omnisteval.io import load_resegmentation_inputs

from simulagents import InputError
from simulagents.cli import main
from simulagents.cli.demo import SAMPLE
from simulagents.evaluation.alignment import align
from simulagents.evaluation.bootstrap import Measure
from simulagents.evaluation.conversion import simuleval_lines, simulstream_lines
from simulagents.evaluation.diagnosis import faults, flags_of
from simulagents.evaluation.logs import LoggedTalk, aware_delays, read_log
from simulagents.evaluation.scoring import Scores
from simulagents.evaluation.testsets import TO_THE_END, Segment, read_segmentation

FIRST, SECOND = "Das ist ein Satz.", "Hier kommt noch einer."
TALK = {"a.wav": [Segment(0, 4000, FIRST), Segment(4000, 4000, SECOND), Segment(8000, 4000, "")]}


def talk(text=f"{FIRST} {SECOND}", delays=None, **fields):
    delays = delays or [1500 + 1000 * index for index in range(len(text.split()))]
    return LoggedTalk("a.wav", text, delays, **fields)


def test_the_command_reproduces_the_official_scores_without_torch(shared_data):
    folder = shared_data / "scoring"
    flags = [
        folder / "instances.log",
        "--segments",
        folder / "ref_segments.yaml",
        "--references",
        folder / "references.txt",
    ]
    program = "import sys; sys.modules['torch'] = None; from simulagents.cli import main; main()"
    scores = json.loads(subprocess.check_output([sys.executable, "-c", program, "score", *flags, "--json"]))
    with (folder / "expected.tsv").open() as file:
        expected = {name: value for name, value in list(csv.reader(file, delimiter="\t"))[1:] if "(CA)" not in name}
    assert len(expected) == 7
    for name, value in expected.items():
        assert f"{scores[name.removesuffix(' (CU)').lower().replace('long', 'long_')]:.4f}" == value
    assert f"{scores['stream_laal']:.2f}" == "3089.08"


def test_a_steady_lag_is_reported_by_every_latency_metric():
    summary = Scores([talk()], TALK, "de").summary()
    assert [summary[key] for key in ("long_yaal", "long_laal", "stream_laal")] == [1500] * 3
    assert [round(summary[key]) for key in ("wer", "bleu", "chrf")] == [0, 100, 100]
    assert (summary["long_yaal_ca"], summary["warnings"]) == (None, [])


def test_the_backlog_counts_and_idle_time_does_not():
    assert aware_delays([1000, 2000, 3000], [(1000, 2000), (2000, 2000), (3000, 2000)]) == [3000, 5000, 7000]
    assert aware_delays([10_000], [(1000 * second, 500) for second in range(1, 11)]) == [10_500]


def test_compute_time_moves_only_the_aware_latency():
    times = [(1500 + 1000 * index, 200) for index in range(8)]
    summary = Scores([talk(chunk_times=times)], TALK, "de").summary()
    assert (summary["long_yaal"], summary["long_yaal_ca"], summary["stream_laal_ca"]) == (1500, 1700, 1700)


def test_wer_uses_whispers_normaliser():
    segments = {"a.wav": [Segment(0, 9000, "MISTER SMITH'S COLOUR WAS TWENTY ONE")]}
    assert Scores([talk("Mr. Smith's color was 21.")], segments, "en").quality("wer") == 0
    assert Scores([talk("Mr. Smith's color was 22.")], segments, "en").quality("wer") == pytest.approx(100 / 6)


def test_a_bracket_that_is_not_closed_hides_no_words_from_wer():
    lines = ["p < one", *["two words"] * 50, "[Applause] the (short) end"]
    segments = {"a.wav": [Segment(1000 * second, 1000, line) for second, line in enumerate(lines)]}
    assert Scores([talk(" ".join(["p one (", *lines[1:-1], "the end (laughs)"]))], segments, "de").quality("wer") == 0
    assert Scores([talk(" ".join(lines))], segments, "de").quality("wer") == 0
    short = {"a.wav": [Segment(0, 1000, lines[0]), Segment(1000, 1000, lines[-1])]}
    assert Scores([talk("p < two [Applause] the end")], short, "de").quality("wer") == 25


def test_one_clip_that_was_taken_for_another_language_is_scored_in_the_units_of_the_rest():
    german, chinese = (talk(text, times, source_length=9000) for text, times in [("ab cd", [1, 2]), ("你好", [3, 4])])
    for language, expected in [("de", [[1, 2], [4]]), ("zh", [[1, 1, 2, 2], [3, 4]])]:
        scores = Scores([replace(german, reference="ab cd"), replace(chinese, reference="你好")], None, language)
        assert [one.delays for one in scores.talks] == expected and scores.quality("wer") == 0
    with pytest.raises(InputError, match="is the target language right"):
        Scores([replace(chinese, reference="你好"), talk("好", [5], reference="好")], None, "de")


def test_references_as_people_save_them_and_languages_as_they_write_them_give_the_same_scores(tmp_path, capsys):
    def summary(language, end, encoding):
        text = (SAMPLE / "transcripts.txt").read_text(encoding="utf-8").replace("\n", end)
        (tmp_path / "references.txt").write_bytes(text.encode(encoding))
        flags = [f"--segments={SAMPLE}/segments.yaml", f"--references={tmp_path}/references.txt", "--json"]
        main(["score", str(Path(__file__).parent / "data" / "format-1"), "--target-lang", language, *flags])
        return json.loads(capsys.readouterr().out)

    assert summary("es", "\n", "utf-8") == summary("Spanish", "\r\n", "utf-8-sig") == summary("ES-mx", "\r", "utf-16")


def test_chinese_is_split_at_the_sentence_border():
    lines = ["我们使用 BERT 模型。", "今天天气很好。"]
    text = "".join(lines).replace(" ", "")
    segments = {"a.wav": [Segment(0, 11_000, lines[0]), Segment(11_000, 7000, lines[1]), Segment(18_000, 900, "")]}
    summary = Scores([talk(text, [500 + 1000 * index for index in range(len(text))])], segments).summary()
    assert [round(summary[key]) for key in ("chrf", "bleu", "wer", "long_yaal")] == [100, 100, 0, 500]
    # As in simulstream, the two spaces count towards the length of the first reference.
    assert summary["stream_laal"] == pytest.approx(500 + 5 * (1000 - 11_000 / 13) / 2)


def test_no_word_vanishes_in_resegmentation():
    scores = Scores([talk(f"(Applaus) {FIRST} {SECOND}")], TALK, "de")
    assert [instance.prediction for instance in scores.instances] == [f"(Applaus) {FIRST}", SECOND, ""]
    assert Scores([talk(f"{FIRST} ### {SECOND}")], TALK, "de").latency("stream_laal") > 1500


def test_a_segment_without_duration_leaves_the_latency_of_the_others():
    segments = {"a.wav": [Segment(0, 4000, FIRST), Segment(9000, 0, SECOND)]}
    scores = Scores([talk()], segments, "de")
    assert scores.latency("long_yaal") == 1500 and [line.prediction for line in scores.instances] == [FIRST, SECOND]


def test_a_silent_clip_is_counted_and_does_not_stop_the_scores():
    texts = {"a.wav": FIRST, "b.wav": "", "c.wav": FIRST}
    clips = [replace(talk(text, source_length=9000, reference=FIRST), source=name) for name, text in texts.items()]
    summary = Scores(clips, target_lang="de").summary()
    assert summary["empty_recordings"] == 1
    assert summary["wer"] == pytest.approx(100 / 3)
    assert summary["long_yaal"] is not None
    assert Scores(clips[1:2], target_lang="de").summary()["long_yaal"] is None


def test_logs_that_flatter_the_latency_are_flagged():
    assert "1 of 2 segments got no words" in Scores([talk(FIRST)], TALK, "de").warnings()[0]
    assert "7 of 8 words came only at the end" in Scores([talk(delays=[1000] + [12_000] * 7)], TALK, "de").warnings()[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"source": ["a"], "predic', "line 1 .* not a line"), ('\n{"source": "a"}', "line 2 .* no 'prediction'")],
)
def test_broken_logs_are_explained(tmp_path, text, message):
    (tmp_path / "log").write_text(text)
    with pytest.raises(InputError, match=message):
        read_log(tmp_path / "log")


def test_delays_that_do_not_fit_the_text_are_refused():
    with pytest.raises(InputError, match="8 words but 2 delays"):
        Scores([talk(delays=[1, 2])], TALK, "de")


WORDS = st.lists(st.sampled_from(["ab", "ba", "abc", "cd", "d", "é", ".", ",", "(", "。", "dcba"]), max_size=30)


@settings(max_examples=400)
@given(WORDS, WORDS, st.booleans())
def test_our_alignment_is_omnistevals_ties_included(reference, hypothesis, by_character):
    numbered = ([Word(text, seq_id=n) for n, text in enumerate(words)] for words in (reference, hypothesis))
    expected = zip(*align_sequences(*numbered, by_character), strict=True)
    assert align(reference, hypothesis, by_character) == [
        tuple(word and word.seq_id for word in pair) for pair in expected
    ]


@pytest.mark.parametrize(("language", "seed"), [("de", 0), ("de", 1), ("zh", 2)])
def test_scores_equal_omnistevals_on_generated_talks(tmp_path, language, seed):
    rng, by_character = random.Random(seed), language == "zh"
    units = (
        list("我们今天讲模型，。")
        if by_character
        else ["Wir", "sprechen", "heute,", "über", "das", "Modell.", "z.B.", "3,5", "it's", "E-Mail", "(so)"]
    )
    separator = "" if by_character else " "
    sentences = [[units[0], *rng.choices(units, k=rng.randint(2, 12))] for _ in range(25)]
    words = [
        units[0],
        *(rng.choice([[word], [word], [], rng.choices(units, k=2)]) for line in sentences for word in line),
    ]
    words = [words[0], *(word for group in words[1:] for word in group)]
    times = sorted(rng.randrange(1, 101) * 1000 for _ in words)
    line = {"source": ["t.wav"], "prediction": separator.join(words), "delays": times, "source_length": 100_000}
    files = [tmp_path / name for name in ("segments.json", "references.txt", "instances.log")]
    files[0].write_text(json.dumps([{"wav": "t.wav", "offset": 4 * n, "duration": 3.5} for n in range(25)]))
    files[1].write_text("\n".join(map(separator.join, sentences)), encoding="utf-8")
    files[2].write_text(json.dumps(line))

    inputs = load_resegmentation_inputs(str(files[0]), None, *map(str, files[1:]), char_level=by_character)
    instances, _ = resegment(*inputs, lang=language, char_level=by_character)
    theirs = evaluate_instances(instances, bleu_tokenizer="zh" if by_character else "13a")[0]
    ours = Scores(read_log(files[2]), read_segmentation(*files[:2]), language).summary()
    for key in ("bleu", "chrf", "long_yaal", "long_laal", "long_al", "long_dal", "long_ap"):
        assert ours[key] == pytest.approx(theirs[key]), key


def test_bootstrap_intervals_cover_the_truth_and_the_paired_test_keeps_its_level():
    def measure(values):
        return Measure(np.stack([values, np.ones(len(values))], axis=1))

    rng, covered, false_alarms, found = np.random.default_rng(0), 0, 0, 0
    for _ in range(60):
        difficulty = rng.normal(0, 5, 80)
        one, other = (difficulty + rng.normal(0, 1, 80) for _ in range(2))
        first = measure(one)
        covered += first.interval[0] < 0 < first.interval[1]
        false_alarms += first.p_value(measure(other)) < 0.05
        found += first.p_value(measure(other + 0.7)) < 0.05
    assert 52 <= covered < 60 and false_alarms <= 7 and found >= 55


def test_stalls_loops_and_slow_runs_are_flagged():
    segments = {"t.wav": [Segment(0, 20_000, "a b c"), Segment(50_000, 4000, "d e")]}

    def flags(prediction, times, compute_ms=1):
        talk = LoggedTalk("t.wav", prediction, times, 54_000, compute_ms=compute_ms)
        scores = Scores([talk], segments, "en")
        return [flag for flag in flags_of(scores, faults(scores)) if flag not in scores.warnings()]

    assert flags("a b c d e", [5000, 12_000, 20_000, 52_000, 54_000]) == []  # the long gap is a silence
    assert flags("a b c d e", [1000, 18_000, 20_000, 52_000, 54_000]) == ["stalls: 1, first in t.wav from 1 to 18 s"]
    assert flags("a b " * 20, [10_000] * 40, compute_ms=108_000) == [
        "loops: 1, first in t.wav at 10 s",
        "slower than real time: 2.0 s for each second of audio",
    ]


def test_one_segment_is_never_significant_and_a_clip_ends_where_its_audio_does():
    assert Measure(np.array([[1.0, 1]])).p_value(Measure(np.array([[9.0, 1]]))) == 1
    talk = LoggedTalk("a.wav", "a b", [1000, 2000.0625], 2000.0625, "a b")
    in_a_set = Scores([talk], {"a.wav": [Segment(0, TO_THE_END, "a b")]}, "en")
    assert in_a_set.summary() == Scores([talk], None, "en").summary()


def test_a_last_line_that_was_cut_off_does_not_hide_the_finished_ones(tmp_path, caplog):
    line = json.dumps({"source": ["a.wav"], "prediction": "Ja", "delays": [5]})
    (tmp_path / "instances.log").write_text(f"{line}\n{line[:20]}")
    assert [talk.prediction for talk in read_log(tmp_path)] == ["Ja"]
    assert "cut off" in caplog.text


def test_converting_a_stock_log_keeps_its_computation_and_maltese_stays_maltese(tmp_path):
    line = {"source": ["a.wav"], "prediction": "laqgħa f Ġunju", "delays": [1000, 2000, 2000]}
    stock = LoggedTalk.from_line(line | {"elapsed": [1900, 3800, 3800], "source_length": 2000})
    (tmp_path / "instances.log").write_text("".join(json.dumps(line) + "\n" for line in simulstream_lines([stock])))
    assert next(simuleval_lines([stock]))["elapsed"] == [1900, 3800, 3800]
    (converted,) = read_log(tmp_path)
    assert (converted.prediction, converted.chunk_times) == (stock.prediction, [(1000, 900), (2000, 900)])


def test_times_in_quotes_are_read_as_numbers():
    line = {"source": "a.wav", "prediction": "Ja", "delays": ["5"], "elapsed": ["7"], "compute_ms": "2"}
    logged = LoggedTalk.from_line(line)
    assert (logged.compute_ms, logged.costs) == (2, [(5, 2)])


def test_a_time_that_is_no_number_is_refused(tmp_path):
    (tmp_path / "instances.log").write_text('{"source": ["a.wav"], "prediction": "Ja", "delays": [NaN]}\n')
    with pytest.raises(InputError, match=r"line 1 .* a time of nan"):
        read_log(tmp_path)


def test_a_log_of_format_1_opens_whole_and_scores_as_it_did():
    (logged,) = talks = read_log(Path(__file__).parent / "data" / "format-1")
    assert logged.settings["options"]["freeze_ms"] == 1500 and len(logged.chunk_times) == 21
    summary = Scores(talks, read_segmentation(SAMPLE / "segments.yaml", SAMPLE / "transcripts.txt")).summary()
    assert [round(summary[key], 1) for key in ("wer", "chrf", "long_yaal", "long_yaal_ca")] == [26, 86.6, 854.3, 1009.9]
