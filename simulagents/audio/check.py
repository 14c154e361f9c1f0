"""What can be told about a recording before it is streamed, so that a run does not fail at its last file."""

from pathlib import Path

import av
from av.container import InputContainer

from simulagents.audio import SAMPLE_RATE
from simulagents.audio.decoding import (
    Track,
    check_limits,
    chosen_tracks,
    decoded_frames,
    in_pieces,
    open_audio,
    read_audio,
)
from simulagents.audio.wav import unstated_bytes
from simulagents.errors import InputError

_MISCOUNTED_BYTES = 512  # some programs count a WAV's header among its samples
_STEPS_PER_SECOND = 10
_FEWEST_UNREAD_STEPS = 2 * _STEPS_PER_SECOND
_ASIDES = av.stream.Disposition.comment | av.stream.Disposition.visual_impaired


def check_audio(path: Path, track: Track = None) -> float | None:
    """Refuse a file whose start can't be decoded, or whose end is missing. Returns the seconds in its header."""
    with open_audio(path) as container:
        chosen, tracks = chosen_tracks(container, track, path)[0], list(container.streams.audio)
        if (frame := next(filter(None, decoded_frames(container, chosen)), None)) is None:
            raise InputError(f"{path} holds no samples")
        check_limits(frame.sample_rate, frame.layout.nb_channels, path)
        others = [n for n, one in enumerate(tracks, 1) if one.index != chosen.index and not one.disposition & _ASIDES]
        if track is None and others:
            _check_other_tracks(path, 1 + [one.index for one in tracks].index(chosen.index), others)
        if container.format.name.startswith("mov") and _box_names(path).count(b"ftyp") > 1:
            raise InputError(f"{path} is several MP4 files end to end; join them with ffmpeg instead")
        seconds = container.duration / av.time_base if container.duration else None
        if _is_cut_off(container, path, least_seconds=0.99 * (seconds or 0) - 1):
            raise InputError(
                f"{path} is cut off: it ends before its header says. Copy it again, or keep what is there with "
                "ffmpeg -i FILE repaired.flac"
            )
        return seconds


def _check_other_tracks(path: Path, main: int, others: list[int]) -> None:
    """A dubbed track speaks mostly when the main one does. A track for each speaker does not."""
    heard = _speech(path, main)
    for number in others:
        own = _speech(path, number)
        unread = len(own - heard)
        if unread > len(own) / 2 and (unread >= _FEWEST_UNREAD_STEPS or not heard):
            raise InputError(
                f"{path} has speech on audio track {number} while track {main}, which a player takes, has none. "
                "Give --audio-track with a number or mix (audio_track in a test set)"
            )


def _speech(path: Path, track: int) -> set[int]:
    """The steps of time at which somebody speaks."""
    from simulagents.audio.voice import VoiceDetector

    seconds = map(VoiceDetector(), in_pieces(read_audio(path, track, None), SAMPLE_RATE))
    steps = (voiced for second in seconds for voiced in second[:: SAMPLE_RATE // _STEPS_PER_SECOND])
    return {step for step, voiced in enumerate(steps) if voiced}


def _box_names(path: Path) -> list[bytes]:
    """Of an MP4 file's top level. FFmpeg would read the first of several such files, and stop there."""
    names, size = [], path.stat().st_size
    with path.open("rb") as file:
        while len(header := file.read(16)) >= 8:
            names.append(header[4:8])
            length = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
            if not 8 <= length <= size:
                break
            file.seek(length - len(header), 1)
    return names


def _is_cut_off(container: InputContainer, path: Path, least_seconds: float) -> bool:
    kind, size = container.format.name.split(",")[0], path.stat().st_size
    if kind == "wav":  # FFmpeg takes its length from the size of the file
        return unstated_bytes(path) < -_MISCOUNTED_BYTES
    if kind == "mp3" and (rate := container.streams.audio[0].bit_rate):
        return 8 * size / rate < least_seconds
    if kind not in ("flac", "mov", "matroska") or _reaches(container, least_seconds, seek=True):
        return False  # the lengths of other formats are estimates
    with open_audio(path) as again:  # seeking can miss a long last packet, such as a subtitle, so read it all
        return not _reaches(again, least_seconds, seek=False)


def _reaches(container: InputContainer, second: float, seek: bool) -> bool:
    last = None
    try:
        if seek:
            container.seek(int(max(second, 0) * av.time_base))
        for packet in container.demux():
            if packet.size and packet.pts is not None:
                if (packet.pts + (packet.duration or 0)) * (packet.time_base or 0) >= second:
                    return True
                last = packet
        # An excerpt that was copied out of a FLAC file keeps the header of the whole, but ends in a whole frame.
        return container.format.name == "flac" and last is not None and bool(last.decode())
    except av.FFmpegError:
        return False
