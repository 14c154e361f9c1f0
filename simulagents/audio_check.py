"""What can be told about a recording before it is streamed, so that a run does not fail at its last file."""

from pathlib import Path

import av
from av.container import InputContainer

from simulagents.audio import check_limits, decoded_frames, open_audio
from simulagents.errors import InputError

_UNKNOWN_WAV_SIZE = 0x7FFF0000  # programs that write to a pipe state this much or more


def check_audio(path: Path) -> float | None:
    """Refuse a file whose start can't be decoded, or whose end is missing. Returns the seconds in its header."""
    with open_audio(path) as container:
        if (frame := next(decoded_frames(container, None), None)) is None:
            raise InputError(f"{path} holds no samples")
        check_limits(frame.sample_rate, frame.layout.nb_channels, path)
        seconds = container.duration / av.time_base if container.duration else None
        if _is_cut_off(container, path, least_seconds=0.99 * (seconds or 0) - 1):
            raise InputError(
                f"{path} is cut off: it ends before its header says. Copy it again, or keep what is there with "
                "ffmpeg -i FILE repaired.flac"
            )
        return seconds


def _is_cut_off(container: InputContainer, path: Path, least_seconds: float) -> bool:
    kind, size = container.format.name.split(",")[0], path.stat().st_size
    if kind == "wav":  # FFmpeg takes its length from the size of the file
        with path.open("rb") as file:
            return size < int.from_bytes(file.read(8)[4:], "little") < _UNKNOWN_WAV_SIZE
    if kind == "mp3" and (rate := container.streams.audio[0].bit_rate):
        return 8 * size / rate < least_seconds
    if kind not in ("flac", "mov", "matroska") or _reaches(container, least_seconds, seek=True):
        return False  # the lengths of other formats are estimates
    with open_audio(path) as again:  # a long subtitle may start before the place that was sought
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
