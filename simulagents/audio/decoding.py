"""Audio and video files as blocks of 16 kHz mono samples."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Literal

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import ArrayLike

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, Samples
from simulagents.audio.wav import TAGS, unstated_bytes
from simulagents.errors import InputError

logger = logging.getLogger(__name__)

LOWEST_RATE, HIGHEST_RATE, MOST_CHANNELS = 4000, 768_000, 64

STANDARD_INPUT = Path("-")

type Track = int | Literal["mix"] | None  # counted from 1, as players do
type OnDamage = Callable[[Path, float], None] | None  # called with the time of the damage, in seconds

# Refused formats. They name other files or never end, so the file's fingerprint would not tell what was heard.
_PLAYLISTS = {"concat", "dash", "hls", "imf", "lavfi", "sdp"}
_FORMATS = ",".join(sorted(av.formats_available - _PLAYLISTS))
_SHORTEST_GAP, _LONGEST_GAP = 0.1, 3600  # seconds; less is jitter, and more is a clock that was reset
_CANCELLED = 0.01  # channels cancel each other if their mean has less than this share of their power


def _mono(channels: Samples) -> Samples:
    """FFmpeg's own downmix would make a stereo copy 3 dB louder than its mono original."""
    if len(channels) == 1:
        return channels[0]
    mean, powers = channels.mean(axis=0), np.square(channels).sum(axis=1)
    # With one cable wired the wrong way round, two channels cancel each other.
    return channels[0] if len(channels) == 2 and np.square(mean).sum() < _CANCELLED * powers.mean() else mean


class Resampler:
    """Converts consecutive pieces of one recording. It keeps its filter state, so borders don't click."""

    def __init__(self) -> None:
        self._setup: tuple[str, str, int] | None = None

    def convert_frame(self, frame: av.AudioFrame | None) -> Samples:
        """None gives the samples that the filter still holds."""
        pieces = []
        setup = (frame.format.name, frame.layout.name, frame.sample_rate) if frame else None
        if setup != self._setup:  # broadcasts and joined files can change rate or layout midway
            pieces = self._resampler.resample(None) if self._setup else []
            self._resampler: av.AudioResampler = av.AudioResampler(format="fltp", rate=SAMPLE_RATE)
            self._setup = setup
        if frame:
            check_limits(frame.sample_rate, frame.layout.nb_channels)
            pieces += self._resampler.resample(frame)
        return np.concatenate([NO_SAMPLES, *(_mono(np.asarray(piece.to_ndarray(), np.float32)) for piece in pieces)])

    def convert(self, samples: ArrayLike, rate: int) -> Samples:
        """`samples` is one value, or one row of channels, per instant."""
        array = np.asarray(samples, np.float32)
        if not len(array):
            return NO_SAMPLES
        mono = np.ascontiguousarray(_mono(array.reshape(len(array), -1).T))
        frame = av.AudioFrame.from_ndarray(mono[None], format="fltp", layout="mono")
        frame.sample_rate = rate
        return self.convert_frame(frame)


def check_limits(rate: int, channels: int, name: object = "the audio") -> None:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE or channels > MOST_CHANNELS:
        raise InputError(
            f"{name} has {channels} channels at {rate} Hz; the limits are {MOST_CHANNELS} channels, "
            f"and {LOWEST_RATE} to {HIGHEST_RATE} Hz"
        )


def is_pipe(path: Path) -> bool:
    return path == STANDARD_INPUT or path.is_fifo()


@contextmanager
def open_audio(path: Path) -> Iterator[InputContainer]:
    if is_pipe(path):
        # By default FFmpeg would listen for seconds to be sure of the format.
        settings = {"probesize": "4096", "analyzeduration": "1", "ignore_length": "1"}
    elif path.is_file():
        settings = {"ignore_length": str(int(unstated_bytes(path) > 0))}
    else:
        raise InputError(f"no such file: {path}")
    protocol, place = ("pipe", "0") if path == STANDARD_INPUT else ("file", path.absolute())
    name = "standard input" if path == STANDARD_INPUT else path
    try:
        settings |= {"protocol_whitelist": protocol, "format_whitelist": _FORMATS}
        with av.open(f"{protocol}:{place}", options=settings) as container:
            if not container.streams.audio:
                raise InputError(f"{name} has no audio track")
            yield container
    except av.FFmpegError as error:
        reason = "send a format with a header, such as WAV" if is_pipe(path) else error.strerror
        raise InputError(f"can't read {name} as audio: {reason}") from error


def chosen_tracks(container: InputContainer, track: Track, name: object) -> list[av.AudioStream]:
    """By default the one that a player takes: the first that is marked as default, or else the first."""
    tracks = list(container.streams.audio)
    if track is None:
        return [next((one for one in tracks if av.stream.Disposition.default in one.disposition), tracks[0])]
    if track == "mix":
        return tracks
    if not isinstance(track, int) or not 1 <= track <= len(tracks):
        raise InputError(f"{name} has no audio track {track}; give a number from 1 to {len(tracks)}, or mix")
    return [tracks[track - 1]]


def warn_of_damage(path: Path, second: float) -> None:
    logger.warning("%s is damaged at %.1f s; what can't be decoded counts as silence", path, second)


def read_audio(path: str | Path, track: Track = None, damaged: OnDamage = warn_of_damage) -> Generator[Samples]:
    """Decode in blocks, so that memory does not grow with the recording. `damaged` hears of a track's first fault."""
    with open_audio(path := Path(path)) as container:
        tracks = chosen_tracks(container, track, path)
        if track is None and len(container.streams.audio) > 1 and is_pipe(path):
            raise InputError("the pipe has several audio tracks, which can't be looked at first; give --audio-track")
        if len(tracks) == 1:
            yield from _blocks(container, tracks[0], path, damaged)
        elif is_pipe(path):
            raise InputError("the tracks of a pipe can't be mixed; mix them with ffmpeg's amix filter")
        else:
            yield from _mixed([read_audio(path, number, damaged) for number in range(1, len(tracks) + 1)])


def _mixed(tracks: list[Generator[Samples]]) -> Iterator[Samples]:
    for seconds in zip_longest(*(in_pieces(track, SAMPLE_RATE) for track in tracks), fillvalue=NO_SAMPLES):
        length = max(map(len, seconds))
        yield np.mean([np.pad(second, (0, length - len(second))) for second in seconds], axis=0)


def in_pieces(blocks: Iterable[Samples], size: int) -> Iterator[Samples]:
    """All but the last have `size` samples."""
    held = NO_SAMPLES
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= size:
            piece, held = np.split(held, [size])
            yield piece
    if len(held):
        yield held


def decoded_frames(container: InputContainer, track: av.AudioStream) -> Iterator[av.AudioFrame | None]:
    """None for a damaged packet, which is skipped as in a player."""
    for packet in container.demux(track):
        try:
            yield from packet.decode()
        except av.FFmpegError:
            if not bytes(packet).startswith(TAGS):  # a tag between two joined MP3 files is no damage
                yield None


def _blocks(container: InputContainer, track: av.AudioStream, path: Path, damaged: OnDamage) -> Iterator[Samples]:
    """Gaps in the track become silence, so that times are those that a player shows."""
    resampler, start = Resampler(), (container.start_time or 0) / av.time_base
    due = start
    for frame in decoded_frames(container, track):
        gap = 0 if frame is None or frame.time is None else frame.time - due
        # FLAC and Ogg have no intended gaps, so a gap means that FFmpeg has silently skipped damage.
        lost = container.format.name in ("flac", "ogg") and gap > _SHORTEST_GAP and due > start
        if damaged and (frame is None or lost):
            damaged(path, due - start)
            damaged = None
        if frame is None:
            continue
        if _SHORTEST_GAP < gap < _LONGEST_GAP:
            yield resampler.convert_frame(None)
            for left in range(round(gap * SAMPLE_RATE), 0, -SAMPLE_RATE):
                yield np.zeros(min(left, SAMPLE_RATE), np.float32)
        due += frame.samples / frame.sample_rate + (gap if abs(gap) > _SHORTEST_GAP else 0)
        yield resampler.convert_frame(frame)
    yield resampler.convert_frame(None)


def read_whole(path: str | Path) -> Samples:
    return np.concatenate(list(read_audio(path)))


def copy_as_wav(path: Path, track: Track, copy: Path) -> None:
    """Mono floats at 16 kHz, as a stream hears them."""
    import soundfile

    copy.parent.mkdir(parents=True, exist_ok=True)
    with soundfile.SoundFile(copy, "w", SAMPLE_RATE, 1, "FLOAT") as file:
        for block in read_audio(path, track):
            file.write(block)


def write_wav(path: Path, audio: Samples) -> None:
    import soundfile

    soundfile.write(path, (audio * 32768).round() / 32768, SAMPLE_RATE, "PCM_16")  # soundfile would round down
