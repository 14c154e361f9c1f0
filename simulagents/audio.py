"""Audio and video files as blocks of 16 kHz mono samples."""

import wave
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from numpy.typing import ArrayLike, NDArray

from simulagents.errors import InputError

SAMPLE_RATE = 16_000
SAMPLES_PER_MS = SAMPLE_RATE // 1000

Samples = NDArray[np.float32]
NO_SAMPLES: Samples = np.zeros(0, np.float32)


class Resampler:
    """Converts consecutive pieces of one recording. It keeps its filter state, so borders don't click."""

    def __init__(self) -> None:
        self._resampler = av.AudioResampler(format="fltp", rate=SAMPLE_RATE)

    def convert_frame(self, frame: av.AudioFrame | None) -> Samples:
        """None gives the samples that the filter still holds."""
        # FFmpeg's own downmix would make a stereo copy 3 dB louder than its mono original.
        pieces = [piece.to_ndarray().mean(axis=0) for piece in self._resampler.resample(frame)]
        return np.concatenate([NO_SAMPLES, *pieces])

    def convert(self, samples: ArrayLike, rate: int) -> Samples:
        """`samples` is one value, or one row of channels, per instant."""
        array = np.asarray(samples, np.float32)
        if not len(array):
            return NO_SAMPLES
        mono = array.reshape(len(array), -1).mean(axis=1)
        frame = av.AudioFrame.from_ndarray(mono[None], format="fltp", layout="mono")
        frame.sample_rate = rate
        return self.convert_frame(frame)


@contextmanager
def _open_audio(path: Path) -> Iterator[av.container.InputContainer]:
    if not path.is_file():
        raise InputError(f"no such file: {path}")
    try:
        # Some containers can name other sources; none of them may reach the network.
        with av.open(str(path.absolute()), options={"protocol_whitelist": "file"}) as container:
            if not container.streams.audio:
                raise InputError(f"{path} has no audio track")
            yield container
    except av.FFmpegError as error:
        raise InputError(f"can't read {path} as audio: {error.strerror}") from error


def check_audio(path: Path) -> float | None:
    """Refuse a file whose start can't be decoded. Returns the seconds that its header states."""
    with _open_audio(path) as container:
        if next(container.decode(audio=0), None) is None:
            raise InputError(f"{path} holds no samples")
        return container.duration / av.time_base if container.duration else None


def read_audio(path: str | Path) -> Generator[Samples, None, None]:
    """Decode the first audio track in blocks, so that memory does not grow with the recording."""
    with _open_audio(Path(path)) as container:
        yield from _blocks(container)


def read_standard_input() -> Iterator[Samples]:
    # By default FFmpeg would listen for seconds to be sure of the format.
    settings = {"protocol_whitelist": "pipe", "probesize": "4096", "analyzeduration": "1", "ignore_length": "1"}
    try:
        with av.open("pipe:0", options=settings) as container:
            yield from _blocks(container)
    except (av.FFmpegError, IndexError) as error:
        raise InputError("can't read standard input as audio; send a format with a header, such as WAV") from error


def _blocks(container: av.container.InputContainer) -> Iterator[Samples]:
    resampler = Resampler()
    for frame in container.decode(audio=0):
        yield resampler.convert_frame(frame)
    yield resampler.convert_frame(None)


def read_whole(path: str | Path) -> Samples:
    return np.concatenate(list(read_audio(path)))


def write_wav(path: Path, audio: Samples) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((audio * 32768).round().clip(-32768, 32767).astype("<i2").tobytes())
