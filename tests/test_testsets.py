import json

import pytest

from simulagents import InputError
from simulagents.evaluation.testsets import (
    Segment,
    match_talks,
    read_aligned_lines,
    read_segmentation,
    read_source_list,
)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return path


def test_a_list_saved_on_windows_works_from_any_folder(tmp_path, monkeypatch):
    beside, elsewhere = write(tmp_path / "set" / "é a.wav", ""), write(tmp_path / "b.wav", "")
    listed = write(tmp_path / "set" / "list.txt", f"\ufeffé a.wav \r\n\r\n{elsewhere}\r\nb.wav\r\n\r\n")
    monkeypatch.chdir(tmp_path)
    assert [path.resolve() for path in read_source_list(listed)] == [beside, elsewhere, elsewhere]
    write(tmp_path / "set" / "b.wav", "")
    with pytest.raises(InputError, match="both beside"):
        read_source_list(listed)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("\ufeffa\r\nb\r\n", ["a", "b"]),
        ("a\n\nb\n\n", ["a", "b"]),
        ("a\n\nb", ["a", "", "b"]),
        ("a\n\n", ["a", ""]),
        ("a\u2028b\nc\n", ["a\u2028b", "c"]),
    ],
)
def test_blank_lines_count_only_where_the_count_needs_them(tmp_path, text, lines):
    assert read_aligned_lines(write(tmp_path / "lines", text), len(lines), "things") == lines


def test_yaml_and_json_give_the_same_segments(tmp_path):
    entries = [{"wav": "007", "offset": 2, "duration": 1.5}, {"wav": "007", "offset": 0, "duration": 1e-05}]
    yaml = "- {wav: 007, offset: 2, duration: 1.5}\r\n- {wav: 007, offset: 0, duration: 1e-05}\r\n"
    references = write(tmp_path / "references", "second\nfirst\n")
    for text in (yaml, "\ufeff" + json.dumps(entries, indent="\t")):
        talks = read_segmentation(write(tmp_path / "segments", text), references)
        assert talks == {"007": [Segment(0, 0.01, "first"), Segment(2000, 1500, "second")]}


@pytest.mark.parametrize(
    ("segments", "message"),
    [
        ("- {wav: a, offset: 0, duration: 1}\n" * 3, "1 lines, but there are 3 segments"),
        ("- {wav: a, offset: 0}", "segment 1 .* duration"),
        ("- {wav: a, offset: '1,5', duration: 1}", "offset in seconds.*1,5"),
        ("- {wav: a, offset: 1,5, duration: 1}", "decimal comma"),
        ("- {offset: 0, duration: 1}", "no wav"),
        ("wav: a", "must be a list"),
        ("- {wav", "not valid YAML"),
    ],
)
def test_bad_segmentations_are_explained(tmp_path, segments, message):
    with pytest.raises(InputError, match=message):
        read_segmentation(write(tmp_path / "segments", segments), write(tmp_path / "references", "one\n"))


@pytest.mark.parametrize(
    ("sources", "talks"),
    [
        (["/x/b.wav", "y\\a.mp4"], ["b.wav", "a.wav"]),
        (["x/2022.acl.268.wav", "x/2022.acl.269.wav"], ["2022.acl.268", "2022.acl.269"]),
        (["/data/de/talk.wav", "/data/fr/talk.wav"], ["de/talk.wav", "fr/talk.wav"]),
        (["e\u0301.wav"], ["é.wav"]),
    ],
)
def test_recordings_find_their_talks(sources, talks):
    assert match_talks(sources, sorted(talks), "the log") == talks


@pytest.mark.parametrize(
    ("sources", "message"),
    [(["a.wav"], "lacks 1 .* b.wav"), (["a.wav", "c.wav"], "c.wav .* no talks"), (["x/a.wav", "y/a.wav"], "twice")],
)
def test_mismatched_talks_are_named(sources, message):
    with pytest.raises(InputError, match=message):
        match_talks(sources, ["a.wav", "b.wav"], "the log")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_references_are_the_same_however_an_editor_saves_them(tmp_path, encoding, end):
    (tmp_path / "references.txt").write_bytes(f"Grüße{end}你好{end}".encode(encoding))
    assert read_aligned_lines(tmp_path / "references.txt", 2, "segments") == ["Grüße", "你好"]
