"""References, segments and logs as people really save them give the clean scores, or one clear error."""

import json
import re
import unicodedata
from pathlib import Path

import pytest
import sacrebleu

from simulagents import InputError
from simulagents.audio.decoding import write_wav
from simulagents.cli import main
from simulagents.evaluation.testsets import match_talks
from simulagents.files import read_text, short_names, without_folders

REFERENCES = ["Wir prüfen die Übersetzung für uns.", "Sie ist z.\u00a0B. zu spät.", "", "Das wäre schön für die Hörer."]
TIMES = [(1, 4), (6, 3), (9, 1), (10, 5)]
OUTPUT = "Wir prüfen die Übersetzung. Sie ist zu spät. Das wäre schön für alle Hörer."
LINE = {"index": 0, "source": ["a.wav"], "prediction": OUTPUT, "delays": [2500 + 900 * n for n in range(14)]}
LINE |= {"source_length": 16_000, "reference": " ".join(REFERENCES)}


@pytest.fixture
def score(tmp_path, capsys):
    def scored(*flags, references=REFERENCES, times=TIMES, log=(LINE,)):
        lines = (line if isinstance(line, str) else json.dumps(line) for line in log)
        (tmp_path / "instances.log").write_text("".join(f"{line}\n" for line in lines))
        if times:
            entries = [{"wav": "a.wav", "offset": offset, "duration": duration} for offset, duration in times]
            (tmp_path / "s.json").write_text(json.dumps(entries))
            (tmp_path / "r.txt").write_text("\n".join(references) + "\n")
            flags += ("--segments", str(tmp_path / "s.json"), "--references", str(tmp_path / "r.txt"))
        main(["score", str(tmp_path), "--target-lang", "de", "--json", *flags])
        return json.loads(capsys.readouterr().out)

    return scored


@pytest.mark.parametrize(
    ("change", "step"),
    [
        (lambda line: line.replace(" ", "  "), "spaces"),
        (lambda line: re.sub(r"\b(\w{1,3}) ", "\\1\u00a0", line), "spaces"),
        (lambda line: line.replace(" ", "\t"), "spaces"),
        (lambda line: unicodedata.normalize("NFD", line), "nfc"),
        (lambda line: line.replace("setz", "\u00adsetz"), "invisible"),
        (lambda line: "\ufeff" + line, None),
        (lambda line: line.replace("Sie ist", "Sie\rist"), None),
    ],
)
def test_untidy_references_give_the_clean_scores_and_the_official_ones_beside_them(score, change, step):
    clean, untidy = score(), score(references=list(map(change, REFERENCES)))
    assert "official" not in clean and "tidied" not in clean["signature"]
    if step:
        assert untidy.pop("official").keys() > {"bleu", "chrf", "long_yaal"}
        untidy["signature"], count = re.subn(rf"\|tidied:{step}", "", untidy["signature"])
        assert count == 1
    assert untidy == clean


def test_the_official_figure_is_that_of_the_text_as_it_was_given(score):
    decomposed = unicodedata.normalize("NFD", LINE["reference"])
    scores = score(times=None, log=[LINE | {"reference": decomposed}])
    assert scores["official"]["chrf"] == pytest.approx(sacrebleu.corpus_chrf([OUTPUT], [[decomposed]]).score)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf([OUTPUT], [[LINE["reference"]]]).score)
    assert score(log=[LINE | {"prediction": unicodedata.normalize("NFD", OUTPUT)}])["chrf"] == score()["chrf"]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([(offset + 12, length) for offset, length in TIMES], r"a\.wav reach to 27 s, but its audio is 16 s long"),
        ([(1000 * offset, 1000 * length) for offset, length in TIMES], "reach to 15000 s"),
        ([(offset, offset + length) for offset, length in TIMES], "the time at which its segment ends"),
    ],
)
def test_segments_that_do_not_fit_the_audio_are_refused_by_score_and_before_a_run(
    score, tmp_path, sample, times, message
):
    with pytest.raises(SystemExit, match=message):
        score(times=times)
    write_wav(tmp_path / "a.wav", sample[:256_000])
    files = ["--segments", str(tmp_path / "s.json"), "--references", str(tmp_path / "r.txt")]
    with pytest.raises(SystemExit, match=message):
        main(["run", str(tmp_path / "a.wav"), *files, "--model", "./absent"])


def test_an_end_that_is_a_little_over_is_allowed(score):
    assert score(times=[*TIMES[:3], (10, 7)])["chrf"] == score()["chrf"]


def test_joined_logs_score_each_recording_once(score):
    other = LINE | {"index": 1, "source": ["b.wav"], "reference": "Ganz anders."}
    both = score(times=None, log=[LINE, other])
    assert score(times=None, log=[LINE, other, LINE]) == both
    assert score(times=None, log=["\ufeff" + json.dumps(line) for line in (LINE, other)]) == both
    with pytest.raises(SystemExit, match=r"has a\.wav twice, with different outputs"):
        score(times=None, log=[LINE, LINE | {"prediction": OUTPUT.upper()}])


@pytest.mark.parametrize("log", [[LINE | {"recordings": 3}], [LINE | {"index": 2}]])
def test_a_log_that_lacks_clips_does_not_pass_for_a_whole_one(score, log):
    with pytest.raises(SystemExit, match=r"lacks 2 of its recordings.*--partial"):
        score(times=None, log=log)
    assert "leave out 2" in score("--partial", times=None, log=log)["warnings"][0]


def test_recordings_that_share_a_name_find_their_talks_by_their_folders():
    talks = [f"spk{number}/audio.wav" for number in range(30_000)]  # hours, if each met each
    assert match_talks([f"/data/{talk}" for talk in reversed(talks)], talks, "the log") == talks[::-1]


def test_an_endless_device_is_refused_and_a_huge_line_is_not_echoed(tmp_path):
    with pytest.raises(InputError, match="larger than such a file may be, 2 MB"):
        read_text(Path("/dev/zero"), 2)
    (tmp_path / "source.txt").write_text("x" * 10**6)
    with pytest.raises(SystemExit) as exit:
        main(["run", "--source", str(tmp_path / "source.txt")])
    assert len(str(exit.value)) < 1000


def test_paths_are_cut_to_what_tells_them_apart():
    assert short_names(["/home/u/set/a/x.wav", "/home/u/set/b/x.wav"]) == ["a/x.wav", "b/x.wav"]
    assert short_names(["/home/u/x.wav", "/scratch/u/y.wav"]) == ["x.wav", "y.wav"]
    message = "can't read '/home/u/my talks/x.wav' as audio; see https://example.org/a/b or 1/2"
    assert without_folders(message) == "can't read 'x.wav' as audio; see https://example.org/a/b or 1/2"
