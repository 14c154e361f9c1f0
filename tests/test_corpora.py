"""Each distributed layout gives the same recordings and references."""

import json

import numpy as np
import pytest

from simulagents import InputError
from simulagents.audio.decoding import write_wav
from simulagents.evaluation.corpora import Corpus
from simulagents.evaluation.testsets import TO_THE_END

SEGMENTS = "".join(f"- {{wav: {n}.wav, offset: {at}, duration: 1, speaker_id: '1'}}\n" for n, at in ["b0", "b1", "a0"])
GERMAN, ENGLISH = "Eins & zwei\nDrei\nVier\n", "One\nThree\nFour\n"


def xml(one, two, three):
    return (
        f'<mteval><doc docid="a" genre="talk"><seg id="3">{three}</seg></doc>\n'
        f'<doc docid="b"><abstract>R&D</abstract><seg id="1">{one}</seg>\n<seg id="2">\n{two}</seg></doc></mteval>'
    )


def make(folder, files):
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_wav(path, np.zeros(32_000, np.float32)) if text is None else path.write_text(text, encoding="utf-8")
    return folder


def audio(folder):
    return dict.fromkeys([f"{folder}/a.wav", f"{folder}/b.wav"])


TALKS = {
    "plain": audio("x")
    | {
        "source.txt": "x/b.wav\nx/a.wav",
        "segments.yaml": SEGMENTS,
        "references.txt": GERMAN,
        "transcripts.txt": ENGLISH,
    },
    "MuST-C": audio("wav")
    | {"txt/tst-COMMON.yaml": SEGMENTS, "txt/tst-COMMON.de": GERMAN, "txt/tst-COMMON.en": ENGLISH},
    "MCIF": audio("audio") | {"audio-segments.yaml": SEGMENTS, "ref/de.txt": GERMAN, "ref/en.txt": ENGLISH},
    "ACL": audio("full_wavs")
    | {
        "acl.yaml": SEGMENTS,
        "text/xml/ACL.6060.dev.en-xx.de.xml": xml("Eins &amp; zwei", "Drei", "Vier"),
        "text/xml/ACL.6060.dev.en-xx.en.xml": xml(*ENGLISH.split()),
    },
}
CLIPS = {
    "plain": audio("x") | {"source.txt": "x/a.wav\nx/b.wav", "target.txt": "one\ntwo\n"},
    "LibriSpeech-C": audio("wav")
    | {"data_info.json": json.dumps([{"basename": "a", "text": "one"}, {"basename": "b", "text": "two"}])},
    "L2-Arctic": {
        "A/wav/a1.wav": None,
        "A/transcript/a1.txt": "one",
        "B/wav/a1.wav": None,
        "B/transcript/a1.txt": "two\n",
    },
    "MLS": {"audio/1/2/1_2_0.flac": None, "audio/3/4/3_4_0.flac": None, "transcripts.txt": "1_2_0\tone\n3_4_0\ttwo\n"},
}


@pytest.mark.parametrize("layout", TALKS)
def test_talks(tmp_path, layout):
    segments = tmp_path / "acl.yaml" if layout == "ACL" else None
    test_set = Corpus(make(tmp_path, TALKS[layout]), "en", "de", segments).read()
    assert [(talk.path.name, talk.reference) for talk in test_set.recordings] == [
        ("b.wav", "Eins & zwei Drei"),
        ("a.wav", "Vier"),
    ]
    assert [(part.offset_ms, part.transcript) for part in test_set.segments_of(test_set.recordings[0])] == [
        (0, "One"),
        (1000, "Three"),
    ]
    assert list(test_set.first(1).segmentation) == ["b.wav"]
    assert Corpus(tmp_path, "en", "en", segments).read().recordings[1].reference == "Four"


@pytest.mark.parametrize("layout", CLIPS)
def test_clips(tmp_path, layout):
    test_set = Corpus(make(tmp_path, CLIPS[layout]), "en", "en").read()
    segments = [test_set.segments_of(clip) for clip in test_set.recordings]
    assert [(part.duration_ms, part.reference) for (part,) in segments] == [(TO_THE_END, "one"), (TO_THE_END, "two")]


def test_acl_needs_times_that_fit_its_text(tmp_path):
    make(tmp_path, TALKS["ACL"] | {"short.yaml": SEGMENTS.split("\n", 1)[1]})
    for segments, message in [(None, "comes without times"), (tmp_path / "short.yaml", "b has 2 segments .* 1 in")]:
        with pytest.raises(InputError, match=message):
            Corpus(tmp_path, "en", "de", segments).read()


def test_an_accent_of_l2_arctic_is_its_speakers_in_the_published_folder(tmp_path):
    speakers = ["ABA", "SKA", "YBAA", "ZHAA", "HJK", "suitcase_corpus"]
    files = {f"{name}/wav/a1.wav": None for name in speakers} | {f"{name}/transcript/a1.txt": name for name in speakers}
    folder = make(tmp_path, files)
    assert [clip.reference for clip in Corpus(folder / "Arabic", "en", "en").read().recordings] == speakers[:4]
    assert len(Corpus(folder, "en", "en").read().recordings) == 5
    with pytest.raises(InputError, match=r"Korean lacks its speaker .*HKK"):
        Corpus(folder / "Korean", "en", "en").read()
