import re
from argparse import ArgumentParser
from pathlib import Path

import pytest

from simulagents import InputError, Options
from simulagents.defaults import with_all_defaults
from simulagents.flags import add_option_flags, options_from
from simulagents.options import OPTION_NAMES


@pytest.mark.parametrize(
    ("name", "code"),
    [
        *[(name, "de") for name in ("de", "DE", "deu", "ger", "de-DE", "de_DE", "German", "Deutsch")],
        *[(name, "zh") for name in ("zh-CN", "cmn", "Chinese", "Mandarin")],
        *[("jw", "jv"), ("Tagalog", "tl"), ("nb", "no"), ("Thai", "th"), ("Lao", "lo"), ("iw", "he"), ("yue", "yue")],
    ],
)
def test_languages_as_people_write_them(name, code):
    assert Options(source_lang=name).source_lang == code


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cutof_ms": 1}, "nearest is cutoff_ms"),
        ({"source_lang": "xx"}, "unknown language"),
        ({"source_lang": ""}, "unknown language"),
        ({"beams": 0}, "beams must be greater than or equal to 1, not 0"),
        ({"cutoff_ms": -1}, "cutoff_ms must be greater than or equal to 0"),
        ({"chunk_ms": "1000"}, "chunk_ms must be a valid integer"),
        ({"text_history": "all"}, "text_history must be 'punctuation', 'words' or 'chars'"),
        ({"without": "lop"}, "unknown rule lop; the nearest is loop"),
        ({"layers": ""}, "layers must be all"),
        ({"beams": True}, "valid integer"),
        ({"tta_lr": float("nan")}, "finite"),
        ({"policy": "mine.py:f", "own": [1]}, "own must be one value, not a list"),
        ({"cutoff_ms": 1, "cutoff_frames": 1}, "not both"),
        ({"exact": True, "padding_stride": 8}, "exact turns off"),
    ],
)
def test_bad_options_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        Options(**values)


def test_flags_give_the_same_options_as_fields():
    parser = ArgumentParser()
    add_option_flags(parser)
    assert options_from(parser.parse_args([])) == Options()
    flags = ["--cutoff-frames", "0", "--no-skip-silence", "--exact", "--source-lang", "French"]
    expected = Options(cutoff_frames=0, skip_silence=False, exact=True, source_lang="fr")
    assert options_from(parser.parse_args(flags)) == expected


def test_every_option_is_documented():
    pages = "".join(page.read_text(encoding="utf-8") for page in (Path(__file__).parents[1] / "docs").glob("*.md"))
    explained = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", pages, re.M)))  # in a table's first column
    assert [name for name in OPTION_NAMES if name not in explained] == []


def test_exact_leaves_no_approximation_in_adaptation():
    assert with_all_defaults(Options(tta="em-tok"), lambda o: o).approximations == ["skip_silence", "tta_stop_entropy"]
    assert with_all_defaults(Options(tta="em-tok", exact=True), lambda o: o).approximations == []
