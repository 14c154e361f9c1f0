import av
import numpy as np
import pytest

from simulagents import InputError
from simulagents.audio import Resampler, check_audio, read_whole


def tone(rate, seconds=2):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate)).astype(np.float32)


def save(path, codec, rate, channels, samples, with_video=False):
    layout = "mono" if channels == 1 else "stereo"
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", rate=1, width=16, height=16) if with_video else None
        stream = container.add_stream(codec, rate=rate, layout=layout)
        if video:
            container.mux(video.encode(av.VideoFrame(16, 16, "yuv420p")) + video.encode(None))
        frame = av.AudioFrame.from_ndarray(np.tile(samples, (channels, 1)), format="fltp", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


@pytest.mark.parametrize(
    ("name", "codec", "rate", "channels", "tolerance"),
    [
        ("a.wav", "pcm_s16le", 8000, 1, 1e-3),
        ("a.wav", "pcm_s24le", 44_100, 2, 1e-3),
        ("ü a:b.wav", "pcm_f32le", 48_000, 2, 1e-3),
        ("a.flac", "flac", 16_000, 2, 1e-3),
        ("a.mp3", "libmp3lame", 44_100, 2, 0.05),
        ("a.ogg", "libopus", 48_000, 1, 0.05),
        ("a.m4a", "aac", 44_100, 1, 0.05),
        ("a.mp4", "aac", 48_000, 2, 0.05),
    ],
)
def test_any_format_gives_the_same_samples(tmp_path, name, codec, rate, channels, tolerance):
    path = save(tmp_path / name, codec, rate, channels, tone(rate), with_video=name == "a.mp4")
    samples = read_whole(path)
    assert check_audio(path) == pytest.approx(2, abs=0.1)
    assert len(samples) == pytest.approx(32_000, abs=400)
    assert np.abs(samples[2000:30_000] - tone(16_000)[2000:30_000]).max() < tolerance


def test_resampling_in_pieces_leaves_no_clicks():
    resampler = Resampler()
    stereo = np.stack([tone(44_100)] * 2, axis=1)
    pieces = [resampler.convert(piece.tolist(), 44_100) for piece in np.array_split(stereo, 13)]
    samples = np.concatenate([*pieces, resampler.convert_frame(None)])
    assert len(samples) == 32_000
    assert np.abs(samples - tone(16_000))[50:-50].max() < 1e-3


def test_files_that_are_not_audio_are_named(tmp_path):
    whole = save(tmp_path / "whole.wav", "pcm_s16le", 16_000, 1, tone(16_000)).read_bytes()
    contents = {"empty.wav": b"", "text.wav": b"hello " * 99, "header.wav": whole[: whole.index(b"data") + 8]}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    for name in [*contents, "absent.wav"]:
        with pytest.raises(InputError, match=name):
            check_audio(tmp_path / name)
