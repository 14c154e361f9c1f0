"""Source lists, references and segmentations, as people save them."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, zip_longest
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from simulagents.audio import SAMPLES_PER_MS
from simulagents.audio.check import check_audio
from simulagents.audio.decoding import Track, is_pipe, read_audio
from simulagents.errors import InputError, shown
from simulagents.files import fingerprint, read_text
from simulagents.text.terms import read_terms

_SEGMENTS_MEGABYTES = 16  # about 150,000 segments
_MOST_FOLDERS = 32  # how many parent folders are compared to tell two paths apart
# How far past the end of its audio a segment may start, and end, before it is taken for a mistake.
_LATEST_START_MS, _LATEST_END_MS = 1000, 10_000
TO_THE_END = 1e12  # the duration of a segment that is a whole clip, whose header may be off by some samples


class MissingTalksError(InputError):
    pass


@dataclass(frozen=True)
class Segment:
    offset_ms: float
    duration_ms: float
    reference: str = ""
    transcript: str = ""  # what was said


Segmentation = dict[str, list[Segment]]  # by the name of the talk


@dataclass(frozen=True)
class Recording:
    path: Path
    seconds: float | None  # by its header
    reference: str = ""
    spans: Sequence[tuple[float, float]] | None = None  # the start and end of each reference segment, in ms
    terms: str | None = None  # from its context
    track: Track = None

    @property
    def is_pipe(self) -> bool:
        return is_pipe(self.path)

    @cached_property
    def fingerprint(self) -> str | None:
        """A pipe has none."""
        return fingerprint(self.path) + (f"#{self.track}" if self.track else "") if self.path.is_file() else None


def representative(recordings: Sequence[Recording]) -> Recording:
    """One to check a task on. Terms change some defaults, and some models refuse them."""
    return next((recording for recording in recordings if recording.terms), recordings[0])


def read_aligned_lines(path: Path, count: int, counted: str) -> list[str]:
    """One line for each of `count` things. A blank line is an empty entry only where the count needs it."""
    lines = [line.strip() for line in read_text(path).removesuffix("\n").split("\n")]
    filled = [line for line in lines if line]
    if len(filled) == count:
        return filled
    if len(lines) >= count and not any(lines[count:]):
        return lines[:count]
    raise InputError(f"{path} has {len(lines)} lines, but there are {count} {counted}")


def read_source_list(path: Path) -> list[Path]:
    names = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if not names:
        raise InputError(f"{path} lists no recordings")
    return [_locate(name, path) for name in names]


def _locate(name: str, source_list: Path) -> Path:
    # Stock SimulEval reads paths from the working folder, simulstream from the list's. Both kinds of list work.
    beside_list, from_here = source_list.parent / name, Path(name)
    if not (from_here.is_file() or is_pipe(from_here)):
        return beside_list
    if beside_list.is_file() and not beside_list.samefile(from_here):
        raise InputError(f"{name} is both beside {source_list} and in the working folder; use an absolute path")
    return from_here


def read_recordings(
    paths: Sequence[Path], target: Path | None, talks: Segmentation | None, track: Track = None
) -> list[Recording]:
    """Check everything that could stop a run later, and give each recording its reference."""
    seconds = [None if is_pipe(path) else check_audio(path, track) for path in paths]
    references = [""] * len(paths)
    spans: Sequence[list[tuple[float, float]] | None] = [None] * len(paths)
    if talks is not None:
        names = match_talks([str(path) for path in paths], talks, "the source list")
        references = [" ".join(segment.reference for segment in talks[name]).strip() for name in names]
        spans = [[(part.offset_ms, part.offset_ms + part.duration_ms) for part in talks[name]] for name in names]
        for path, name, stated in zip(paths, names, seconds, strict=True):
            if stated and _overshoots(talks[name], 1000 * stated):  # a header's length may be an estimate, so measure
                check_fit(str(path), talks[name], sum(map(len, read_audio(path, track, None))) / SAMPLES_PER_MS)
    if target is not None:
        references = read_aligned_lines(target, len(paths), "recordings")
    return [Recording(*fields, track=track) for fields in zip(paths, seconds, references, spans, strict=True)]


def refuse_pipes(recordings: Iterable[Recording]) -> None:
    if pipes := [recording.path for recording in recordings if recording.is_pipe]:
        raise InputError(f"{pipes[0]} is a pipe, which only simulagents run can read; save it as a file")


def _overshoots(segments: Sequence[Segment], audio_ms: float) -> bool:
    return any(
        part.offset_ms > audio_ms + _LATEST_START_MS or part.offset_ms + part.duration_ms > audio_ms + _LATEST_END_MS
        for part in segments
        if part.duration_ms != TO_THE_END
    )


def check_fit(name: str, segments: Sequence[Segment], audio_ms: float) -> None:
    if _overshoots(segments, audio_ms):
        end = max(part.offset_ms + part.duration_ms for part in segments)
        raise InputError(
            f"the segments of {name} reach to {end / 1000:.0f} s, but its audio is {audio_ms / 1000:.0f} s long. "
            "Are they for this cut of it, in seconds, and with lengths as their durations?"
        )


def read_segmentation(
    segments: Path | None, references: Path | None, transcripts: Path | None = None, *, offline: bool = False
) -> Segmentation | None:
    """The text files have one line for each segment. The `offline` policy has a use for the segments alone."""
    if segments is None and references is None:
        return None
    if offline and segments and references is None:
        return talks_of(entries := read_segments(segments), [""] * len(entries))
    if segments is None or references is None:
        raise InputError("give --segments and --references together")
    entries = read_segments(segments)
    texts = (
        read_aligned_lines(path, len(entries), f"segments in {segments}") for path in (references, transcripts) if path
    )
    return talks_of(entries, *texts)


def talks_of(
    entries: Sequence[tuple[str, Segment]], references: list[str], transcripts: Sequence[str] = ()
) -> Segmentation:
    talks: Segmentation = defaultdict(list)
    for (name, segment), reference, transcript in zip_longest(entries, references, transcripts):
        talks[name].append(replace(segment, reference=reference, transcript=transcript or ""))
    return {name: sorted(talk, key=lambda segment: segment.offset_ms) for name, talk in talks.items()}


def read_segments(path: Path) -> list[tuple[str, Segment]]:
    """A YAML or JSON list of `wav`, and of `offset` and `duration` in seconds."""
    text = read_text(path, _SEGMENTS_MEGABYTES)
    try:
        # BaseLoader leaves a talk called 007 or 1.10 as it is. YAML reads JSON too, but not its tabs.
        entries = yaml.load(text.expandtabs(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML or JSON: {error}") from None
    if not isinstance(entries, list) or not entries:
        raise InputError(f"{path} must be a list of segments, each with wav, offset and duration")
    segments = []
    for number, entry in enumerate(entries, 1):
        where = f"segment {number} of {path}"
        if not isinstance(entry, dict) or not isinstance(entry.get("wav"), str):
            raise InputError(f"{where} has no wav")
        if any(key.isdigit() for key in entry):  # YAML reads "offset: 1,5" as an offset of 1 and a key 5
            raise InputError(f"{where} has a decimal comma; write 1.5, not 1,5")
        segments.append((entry["wav"], Segment(_ms(entry, "offset", where), _ms(entry, "duration", where))))
    for name, talk in talks_of(segments, [""] * len(segments)).items():
        if _has_ends_for_durations(talk):
            raise InputError(
                f"in {path}, each duration of {name} is the time at which its segment ends; give its length"
            )
    return segments


def _has_ends_for_durations(talk: Sequence[Segment]) -> bool:
    """Read as lengths they overlap, and read as ends they don't."""
    pairs = [(part, after.offset_ms + _LATEST_START_MS) for part, after in pairwise(talk)]
    overlap = any(part.offset_ms + part.duration_ms > latest for part, latest in pairs)
    are_ends = all(part.offset_ms < part.duration_ms for part in talk)
    return overlap and are_ends and all(part.duration_ms <= latest for part, latest in pairs)


def write_segmentation(talks: Segmentation, folder: Path) -> None:
    """As segments.yaml and references.txt, and transcripts.txt if there are any."""
    parts = [(name, part) for name, segments in talks.items() for part in segments]
    entries = [
        {"wav": name, "offset": part.offset_ms / 1000, "duration": part.duration_ms / 1000} for name, part in parts
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "segments.yaml").write_text(yaml.safe_dump(entries, default_flow_style=None, sort_keys=False, width=1000))
    (folder / "references.txt").write_text("".join(f"{part.reference}\n" for _, part in parts), encoding="utf-8")
    if any(part.transcript for _, part in parts):
        (folder / "transcripts.txt").write_text("".join(f"{part.transcript}\n" for _, part in parts), encoding="utf-8")


def _ms(entry: dict[str, Any], key: str, where: str) -> float:
    try:
        seconds = float(entry[key])
    except KeyError, TypeError, ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"{where} needs its {key} in seconds, such as 2.5, and has {shown(entry.get(key))}")
    return seconds * 1000


def match_talks(sources: Sequence[str], talks: Iterable[str], origin: str, complete: bool = True) -> list[str]:
    """The talk that each source path belongs to. Folders and extensions count only to tell names apart."""
    talks = list(talks)
    by_ending = defaultdict(list)
    for talk in talks:
        for name in {(path := _parse(talk)).name, path.stem}:
            for ending in _endings(path, name):
                by_ending[ending].append(talk)
    matched: dict[str, str] = {}
    for source in sources:
        path = _parse(source)
        best = next(filter(None, map(by_ending.get, [*_endings(path, path.name), *_endings(path, path.stem)])), [])
        if len(best) != 1:
            raise InputError(f"{source} in {origin} matches {len(best) or 'no'} talks of the segmentation")
        if best[0] in matched:
            raise InputError(f"{origin} has talk {best[0]} twice: {matched[best[0]]} and {source}")
        matched[best[0]] = source
    if complete and (missing := [talk for talk in talks if talk not in matched]):
        raise MissingTalksError(f"{origin} lacks {len(missing)} of the segmentation's talks, first {missing[0]}")
    return list(matched)


def _parse(name: str) -> PureWindowsPath:
    # This class reads both kinds of slash; macOS stores accents decomposed.
    return PureWindowsPath(unicodedata.normalize("NFC", name))


def _endings(path: PureWindowsPath, name: str) -> list[tuple[str, ...]]:
    """The name with all the folders above it, and then with ever fewer."""
    folders = path.parent.parts[-_MOST_FOLDERS:]
    return [(*folders[start:], name) for start in range(len(folders) + 1)]


def with_terms(recordings: list[Recording], context: Path | None, contexts: Path | None) -> list[Recording]:
    """From one file for all the recordings, or from a list with a file for each."""
    if context:
        found = [read_terms(context)] * len(recordings)
    elif contexts:
        if len(paths := read_source_list(contexts)) != len(recordings):
            raise InputError(f"{contexts} lists {len(paths)} files, but there are {len(recordings)} recordings")
        found = list(map(read_terms, paths))
    else:
        return recordings
    return [replace(recording, terms=terms) for recording, terms in zip(recordings, found, strict=True)]
