import csv
import json
import subprocess
import sys

import pytest

from simulagents import InputError
from simulagents.evaluation.logs import LoggedTalk, aware_delays, read_log
from simulagents.evaluation.scoring import Scores
from simulagents.evaluation.testsets import Segment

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


def test_chinese_is_split_at_the_sentence_border():
    lines = ["我们使用 BERT 模型。", "今天天气很好。"]
    text = "".join(lines).replace(" ", "")
    segments = {"a.wav": [Segment(0, 11_000, lines[0]), Segment(11_000, 7000, lines[1]), Segment(18_000, 900, "")]}
    summary = Scores([talk(text, [500 + 1000 * index for index in range(len(text))])], segments).summary()
    assert [round(summary[key]) for key in ("chrf", "bleu", "wer", "long_yaal", "stream_laal")] == [
        100,
        100,
        0,
        500,
        500,
    ]


def test_no_word_vanishes_in_resegmentation():
    assert Scores([talk(f"(Applaus) {FIRST} {SECOND}")], TALK, "de").quality("bleu") < 90
    assert Scores([talk(f"{FIRST} ### {SECOND}")], TALK, "de").latency("stream_laal") > 1500


def test_a_segment_without_duration_leaves_the_latency_of_the_others():
    segments = {"a.wav": [Segment(0, 4000, FIRST), Segment(9000, 0, SECOND)]}
    assert Scores([talk()], segments, "de").latency("long_yaal") == 1500


def test_a_silent_clip_is_counted_and_does_not_stop_the_scores():
    clips = [talk(text, source_length=9000, reference=FIRST) for text in (FIRST, "", FIRST)]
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
