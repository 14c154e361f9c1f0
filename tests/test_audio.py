import wave

import av
import numpy as np
import pytest

from simulagents import InputError
from simulagents.audio.check import check_audio
from simulagents.audio.decoding import Resampler, read_whole


def tone(rate, seconds=2):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate)).astype(np.float32)


def save(path, codec, rate, channels, samples, with_video=False):
    layout = "mono" if channels == 1 else "stereo"
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", rate=1, width=16, height=16) if with_video else None
        options = {"reservoir": "0"} if codec == "libmp3lame" else {}  # with one, it fails at the end of a pure tone
        stream = container.add_stream(codec, rate=rate, layout=layout, options=options)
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


def noise(seconds, rate=16_000):
    return np.random.default_rng(0).uniform(-0.3, 0.3, seconds * rate).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.mp3", "libmp3lame"), ("a.mka", "flac")]
)
def test_a_file_that_is_shorter_than_its_header_says_is_named(tmp_path, name, codec):
    path = save(tmp_path / name, codec, 16_000, 1, noise(20))
    assert check_audio(path) == pytest.approx(20, abs=0.2)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=f"{name} is cut off"):
        check_audio(path)


def test_a_wav_from_a_pipe_with_a_tag_in_latin_1_is_ordinary(tmp_path):
    whole = save(tmp_path / "a.wav", "pcm_s16le", 16_000, 1, noise(2)).read_bytes()
    at = whole.index(b"data") + 4
    unknown = whole[:4] + b"\xff" * 4 + whole[8:at].replace(b"Lavf", b"\xf3avf") + b"\xff" * 4 + whole[at + 4 :]
    (tmp_path / "a.wav").write_bytes(unknown)
    check_audio(tmp_path / "a.wav")
    assert len(read_whole(tmp_path / "a.wav")) == 32_000


def test_damage_in_mid_file_costs_only_that_stretch(tmp_path, caplog):
    data = bytearray((path := save(tmp_path / "a.m4a", "aac", 16_000, 1, noise(8))).read_bytes())
    whole = read_whole(path)
    data[len(data) // 2 : len(data) // 2 + 3000] = b"\xff" * 3000
    path.write_bytes(data)
    assert len(read_whole(path)) == pytest.approx(len(whole), abs=1600)
    assert "a.m4a is damaged at" in caplog.text


def test_a_gap_in_the_track_keeps_later_speech_at_its_time(tmp_path):
    with av.open(str(tmp_path / "a.mka"), "w") as container:
        stream = container.add_stream("pcm_f32le", rate=16_000, layout="mono")
        for second in (0, 6):
            frame = av.AudioFrame.from_ndarray(noise(1)[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = 16_000, second * 16_000
            container.mux(stream.encode(frame))
    assert np.array_equal(read_whole(tmp_path / "a.mka"), np.concatenate([noise(1), np.zeros(80_000), noise(1)]))


def test_rate_and_channels_may_change_in_mid_file(tmp_path):
    setups = [(16_000, 1), (44_100, 2)]
    parts = [save(tmp_path / f"{rate}.mp3", "libmp3lame", rate, count, tone(rate)) for rate, count in setups]
    (tmp_path / "joined.mp3").write_bytes(b"".join(part.read_bytes() for part in parts))
    check_audio(tmp_path / "joined.mp3")
    samples = read_whole(tmp_path / "joined.mp3")
    assert len(samples) == pytest.approx(64_000, abs=4000)
    assert np.abs(np.fft.rfft(samples[-20_000:-4000])).argmax() == 440


@pytest.mark.parametrize(("gains", "level"), [([1, 0], 0.5), ([0, 1], 0.5), ([1, -1], 1), ([0, 0, 1, 0], 0.25)])
def test_speech_survives_any_use_of_the_channels(gains, level):
    np.testing.assert_allclose(Resampler().convert(np.outer(noise(1), gains), 16_000), level * noise(1), atol=1e-6)


@pytest.mark.parametrize(("rate", "channels"), [(1, 1), (2_000_000, 1), (16_000, 100)])
def test_audio_past_the_limits_is_refused_by_its_header(tmp_path, rate, channels):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(bytes(4000))
    with pytest.raises(InputError, match=r"a\.wav has .* the limits are 64 channels"):
        check_audio(tmp_path / "a.wav")


def test_a_playlist_is_not_followed(tmp_path):
    save(tmp_path / "a.wav", "pcm_s16le", 16_000, 1, noise(1))
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile a.wav\n")
    with pytest.raises(InputError, match=r"can't read .*list\.wav"):
        check_audio(tmp_path / "list.wav")


def test_an_excerpt_that_was_copied_out_of_a_flac_file_is_whole(tmp_path):
    whole = save(tmp_path / "a.flac", "flac", 16_000, 1, noise(20))
    with av.open(str(whole)) as container:
        border = next(packet.pos for packet in container.demux() if packet.pts > 100_000)
    whole.write_bytes(whole.read_bytes()[:border])
    assert check_audio(whole) == 20
