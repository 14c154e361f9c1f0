"""Test sets in the folders that they are distributed in. The layout is told by a file that only it has."""

import html
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from simulagents.audio.decoding import Track
from simulagents.errors import InputError
from simulagents.evaluation.testsets import (
    TO_THE_END,
    Recording,
    Segment,
    Segmentation,
    match_talks,
    read_aligned_lines,
    read_recordings,
    read_segmentation,
    read_segments,
    read_source_list,
    refuse_pipes,
    talks_of,
)
from simulagents.files import read_text

_WHOLE_FILE = [(0.0, TO_THE_END)]
# L2-Arctic has a folder for each speaker. CORPUS/Arabic stands for those of one first language.
_L2_ARCTIC_SPEAKERS = {
    "Arabic": "ABA SKA YBAA ZHAA",
    "Chinese": "BWC LXC NCC TXHC",
    "Hindi": "ASI RRBI SVBI TNI",
    "Korean": "HJK HKK YDCK YKWK",
    "Spanish": "EBVS ERMS MBMPS NJS",
    "Vietnamese": "HQTV PNV THV TLV",
}


@dataclass(frozen=True)
class TestSet:
    recordings: list[Recording]
    segmentation: Segmentation  # a set of clips has one segment for each

    __test__ = False  # or pytest would collect it, for its name

    @cached_property
    def _talk_names(self) -> dict[Path, str]:
        paths = [recording.path for recording in self.recordings]
        return dict(zip(paths, match_talks(list(map(str, paths)), self.segmentation, "the list"), strict=True))

    def segments_of(self, recording: Recording) -> list[Segment]:
        return self.segmentation[self._talk_names[recording.path]]

    def first(self, count: int | None) -> TestSet:
        recordings = self.recordings[:count]
        return TestSet(recordings, {self._talk_names[talk.path]: self.segments_of(talk) for talk in recordings})


@dataclass(frozen=True)
class Corpus:
    folder: Path
    source_lang: str
    target_lang: str
    segments: Path | None = None  # in place of the folder's own
    track: Track = None

    def read(self) -> TestSet:
        if not self.folder.is_dir():
            speakers = [self.folder.parent / name for name in _L2_ARCTIC_SPEAKERS.get(self.folder.name, "").split()]
            if not any(map(Path.is_dir, speakers)):
                raise InputError(f"no such folder: {self.folder}")
            if absent := [speaker for speaker in speakers if not (speaker / "wav").is_dir()]:
                raise InputError(f"{self.folder.name} lacks its speaker {absent[0]}")
            return _l2_arctic(self, speakers)
        for marker, reader in _LAYOUTS.values():
            if any(self.folder.glob(marker)):
                refuse_pipes((test_set := reader(self)).recordings)
                return test_set
        known = ", ".join(f"{marker} ({name})" for name, (marker, _) in _LAYOUTS.items())
        raise InputError(f"{self.folder} is not a test set: it has none of {known}")


def _talks(corpus: Corpus, audio: str, segmentation: Segmentation | None) -> TestSet:
    assert segmentation is not None
    paths = [corpus.folder / audio / name for name in segmentation]
    return TestSet(read_recordings(paths, None, segmentation, corpus.track), segmentation)


def _clips(corpus: Corpus, pairs: Iterable[tuple[Path, str]], transcripts: Sequence[str] = ()) -> TestSet:
    recordings = [
        replace(read_recordings([path], None, None, corpus.track)[0], reference=text.strip(), spans=_WHOLE_FILE)
        for path, text in pairs
    ]
    if len({clip.path for clip in recordings}) != len(recordings) or not recordings:
        raise InputError(f"{corpus.folder} lists {'a recording twice' if recordings else 'no recordings'}")
    segments = [Segment(0, TO_THE_END, clip.reference) for clip in recordings]
    if transcripts:
        segments = [replace(segment, transcript=text) for segment, text in zip(segments, transcripts, strict=True)]
    return TestSet(recordings, {str(clip.path): [segment] for clip, segment in zip(recordings, segments, strict=True)})


def _plain(corpus: Corpus) -> TestSet:
    folder, paths = corpus.folder, read_source_list(corpus.folder / "source.txt")
    transcripts = folder / "transcripts.txt" if (folder / "transcripts.txt").exists() else None
    same = transcripts if corpus.source_lang == corpus.target_lang else None
    own = [path for kind in ("yaml", "yml", "json") for path in folder.glob(f"segments.{kind}")]
    if segments := corpus.segments or next(iter(own), None):
        segmentation = read_segmentation(segments, same or folder / "references.txt", transcripts) or {}
        return TestSet(read_recordings(paths, None, segmentation, corpus.track), segmentation)
    references = read_aligned_lines(same or folder / "target.txt", len(paths), "recordings")
    sources = read_aligned_lines(transcripts, len(paths), "recordings") if transcripts else ()
    return _clips(corpus, zip(paths, references, strict=True), sources)


def _must_c(corpus: Corpus) -> TestSet:
    listed = min(corpus.folder.glob("txt/[!.]*.yaml"))
    texts = (listed.with_suffix(f".{language}") for language in (corpus.target_lang, corpus.source_lang))
    return _talks(corpus, "wav", read_segmentation(corpus.segments or listed, *texts))


def _mcif(corpus: Corpus) -> TestSet:
    texts = (corpus.folder / "ref" / f"{language}.txt" for language in (corpus.target_lang, corpus.source_lang))
    segments = corpus.segments or corpus.folder / "audio-segments.yaml"
    return _talks(corpus, "audio", read_segmentation(segments, *texts))


def _acl_6060(corpus: Corpus) -> TestSet:
    if corpus.segments is None:
        raise InputError(f"ACL 60/60 comes without times; give the segments of {corpus.folder}, such as acl6060.yaml")
    entries = read_segments(corpus.segments)

    def lines(language: str) -> list[str]:
        path = next(corpus.folder.glob(f"text/xml/*.en-xx.{language}.xml"), None)
        if path is None:
            raise InputError(f"{corpus.folder / 'text' / 'xml'} has no file for {language}")
        # Not an XML parser, since the published files have bare ampersands.
        talks: dict[str, list[str]] = defaultdict(list)
        for name, text in re.findall(r"<doc\b[^>]*docid=[\"']([^\"']+)[\"'](.*?)</doc>", read_text(path), re.S):
            talks[name] = [
                " ".join(html.unescape(s).split()) for s in re.findall(r"<seg\b[^>]*>(.*?)</seg>", text, re.S)
            ]
        names = [name.removesuffix(".wav") for name, _ in entries]
        for name in dict.fromkeys([*names, *talks]):
            if names.count(name) != len(talks[name]):
                raise InputError(
                    f"{name} has {len(talks[name])} segments in {path}, {names.count(name)} in {corpus.segments}"
                )
        return [talks[name].pop(0) for name in names]

    return _talks(corpus, "full_wavs", talks_of(entries, lines(corpus.target_lang), lines(corpus.source_lang)))


def _librispeech_c(corpus: Corpus) -> TestSet:
    path = corpus.folder / "data_info.json"
    try:
        pairs = [
            (corpus.folder / "wav" / f"{clip['basename']}.wav", clip["text"]) for clip in json.loads(read_text(path))
        ]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} must be a JSON list of basename and text: {error!r}") from None
    return _clips(corpus, pairs)


def _l2_arctic(corpus: Corpus, speakers: Sequence[Path] = ()) -> TestSet:
    # suitcase_corpus lies among the speakers' folders, but holds spontaneous speech of several.
    speakers = speakers or [folder for folder in corpus.folder.iterdir() if folder.name != "suitcase_corpus"]
    paths = sorted(path for speaker in speakers for path in speaker.glob("wav/[!.]*.wav"))
    return _clips(corpus, [(path, read_text(path.parents[1] / "transcript" / f"{path.stem}.txt")) for path in paths])


def _mls(corpus: Corpus) -> TestSet:
    paths = {path.stem: path for path in corpus.folder.glob("audio/*/*/*")}
    lines = [line.partition("\t") for line in read_text(corpus.folder / "transcripts.txt").split("\n") if line.strip()]
    return _clips(corpus, [(paths.get(name, corpus.folder / "audio" / name), text) for name, _, text in lines])


_LAYOUTS: dict[str, tuple[str, Callable[[Corpus], TestSet]]] = {
    "plain lists": ("source.txt", _plain),
    "MuST-C": ("txt/[!.]*.yaml", _must_c),
    "MCIF": ("audio-segments.yaml", _mcif),
    "ACL 60/60": ("full_wavs", _acl_6060),
    "LibriSpeech-C": ("data_info.json", _librispeech_c),
    "L2-Arctic": ("*/transcript", _l2_arctic),
    "MLS": ("transcripts.txt", _mls),
}
