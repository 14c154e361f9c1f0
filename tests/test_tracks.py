"""No speech in a file is left unread: tracks, WAV headers, pipes, joined and damaged files."""

import json
import os
import threading

import av
import numpy as np
import pytest
import soundfile
from comparisons import logs, write_config
from test_audio import noise, save, tone
from test_doa import FLAGS, make_talks
from test_front_ends import log_lines, outputs, simuleval

from simulagents import InputError
from simulagents.audio.check import check_audio
from simulagents.audio.decoding import read_audio, read_whole, write_wav
from simulagents.cli import main

RATE = 16_000


def with_tracks(path, tracks, codec="pcm_f32le", default=(), bit_rates=(None, None)):
    with av.open(str(path), "w") as container:
        streams = [container.add_stream(codec, rate=RATE, layout="mono", bit_rate=rate or 0) for rate in bit_rates]
        for index, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition.default if index in default else av.stream.Disposition(0)
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = RATE, 0
            container.mux(stream.encode(frame) + stream.encode(None))
    return path


def read(path, track=None):
    return np.concatenate(list(read_audio(path, track)))


@pytest.mark.parametrize(("default", "expected"), [((), 0), ((0, 1), 0), ((1,), 1)])
def test_the_track_is_the_first_default_one_and_any_can_be_chosen_or_mixed(tmp_path, default, expected):
    tracks = [tone(RATE), noise(2)]
    path = with_tracks(tmp_path / "a.mka", tracks, default=default)
    assert np.array_equal(read(path), tracks[expected]) and np.array_equal(read(path, 2), tracks[1])
    np.testing.assert_allclose(read(path, "mix"), np.mean(tracks, axis=0), atol=1e-7)
    with pytest.raises(InputError, match="no audio track 3; give a number from 1 to 2, or mix"):
        read(path, 3)


def test_a_higher_bit_rate_does_not_make_a_track_the_main_one(tmp_path):
    path = with_tracks(tmp_path / "a.ts", [tone(RATE), noise(2)], "mp2", bit_rates=(64_000, 128_000))
    assert np.abs(np.fft.rfft(read(path)[8000:24_000])).argmax() == 440


def test_speech_that_only_another_track_has_is_refused_but_a_dubbed_track_is_not(tmp_path, sample):
    silence = np.zeros_like(sample)
    first_speaks = np.arange(len(sample)) // (3 * RATE) % 2 == 0
    in_turns = [sample * first_speaks, sample * ~first_speaks]
    for tracks in ([silence, sample], in_turns):
        with pytest.raises(InputError, match=r"speech on audio track 2 while track 1.*--audio-track"):
            check_audio(path := with_tracks(tmp_path / "a.mka", tracks))
        assert check_audio(path, "mix") == pytest.approx(len(tracks[0]) / RATE, abs=0.1)
    assert check_audio(with_tracks(tmp_path / "a.mka", [sample, np.roll(sample, 2 * RATE)]))


@pytest.fixture
def wav(tmp_path):
    write_wav(path := tmp_path / "a.wav", noise(3))
    return path, path.read_bytes(), read_whole(path)


def stating(whole, size):
    return whole[:4] + (36 + size).to_bytes(4, "little") + whole[8:40] + size.to_bytes(4, "little") + whole[44:]


@pytest.mark.parametrize("stated", [0, 2, 32_000, 96_000 + 36, 96_000 + 44])
def test_a_wav_header_that_is_stale_or_a_little_over_changes_nothing(wav, stated):
    path, whole, samples = wav
    path.write_bytes(stating(whole, stated))
    check_audio(path)
    assert np.array_equal(read_whole(path), samples)


@pytest.mark.parametrize("tag", [b"LIST\x10\0\0\0INFOISFT\4\0\0\0Lavf", b"TAG" + b"x" * 125, b"id3 \2\0\0\0ab"])
def test_tags_after_the_samples_are_no_audio(wav, tag):
    path, whole, samples = wav
    path.write_bytes(whole + tag)
    assert np.array_equal(read_whole(path), samples)


def test_a_stale_rf64_header_changes_nothing_and_a_stale_aiff_one_is_refused(wav, tmp_path):
    path, _, samples = wav
    soundfile.write(path, samples, RATE, "FLOAT", format="RF64")
    path.write_bytes((whole := path.read_bytes())[:28] + (32_000).to_bytes(8, "little") + whole[36:])
    assert np.array_equal(read_whole(path), samples)
    soundfile.write(path := tmp_path / "a.aiff", samples, RATE)
    path.write_bytes((whole := path.read_bytes())[:4] + (32_000).to_bytes(4) + whole[8:])
    with pytest.raises(InputError, match="goes on after its header"):
        check_audio(path)


def test_damage_that_an_ogg_reader_skips_is_noticed(tmp_path, caplog):
    data = bytearray((path := save(tmp_path / "a.ogg", "libopus", RATE, 1, noise(9))).read_bytes())
    assert len(read_whole(path)) and not caplog.text
    data[len(data) // 3 : len(data) // 3 * 2] = bytes(len(data) // 3)
    path.write_bytes(data)
    assert len(read_whole(path)) and "a.ogg is damaged at" in caplog.text


def test_a_pipe_with_several_tracks_needs_one_named(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    data = with_tracks(tmp_path / "a.mka", [noise(1)[:2000]] * 2).read_bytes()
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    with pytest.raises(InputError, match="several audio tracks"):
        read(pipe)


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.m4a", "aac")])
def test_files_that_cannot_be_joined_end_to_end_are_refused(tmp_path, name, codec):
    check_audio(path := save(tmp_path / name, codec, RATE, 1, noise(2)))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(InputError, match="files end to end"):
        check_audio(path)


def test_joined_mp3_files_are_not_damaged(tmp_path, caplog):
    part = save(tmp_path / "a.mp3", "libmp3lame", RATE, 1, tone(RATE)).read_bytes()
    (tmp_path / "joined.mp3").write_bytes(part * 2)
    assert len(read_whole(tmp_path / "joined.mp3")) >= 4 * RATE and not caplog.text


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    folder = make_talks(tmp_path_factory.mktemp("talk"), seed=2, talks=1, sentences=4)
    return folder, folder / "audio" / "talk0.wav"


def test_a_named_pipe_and_a_chosen_track_give_the_words_of_the_file(talk, tmp_path):
    _, path = talk
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
    second = with_tracks(tmp_path / "a.mka", [0 * read_whole(path), read_whole(path)])
    for name, flags in {"file": [path], "pipe": [pipe], "track": [second, "--audio-track", 2]}.items():
        main(["run", *map(str, flags), *FLAGS, "--output", str(tmp_path / f"{name}.out")])
    (file,), (piped,), (track,) = (outputs(tmp_path / f"{name}.out") for name in ("file", "pipe", "track"))
    assert file[0] and file == track == piped


def test_damage_is_in_the_log_and_in_the_scores_with_its_time(talk, tmp_path, capsys):
    folder, path = talk
    data = bytearray((flac := save(tmp_path / "talk0.flac", "flac", RATE, 1, read_whole(path))).read_bytes())
    data[len(data) // 2 : len(data) * 2 // 3] = bytes(len(data) * 2 // 3 - len(data) // 2)
    flac.write_bytes(data)
    main(["run", str(flac), *FLAGS, "--output", str(tmp_path)])
    (line,) = log_lines(tmp_path)
    assert 0.3 < 1000 * line["damaged_at"][0] / line["source_length"] < 0.7
    capsys.readouterr()
    files = ["--segments", str(folder / "segments.yaml"), "--references", str(folder / "references.txt")]
    main(["score", str(tmp_path), *files, "--json"])
    assert f"talk0.flac is damaged at {line['damaged_at'][0]} s" in json.loads(capsys.readouterr().out)["warnings"][0]


def test_simuleval_and_compare_read_a_chosen_track_and_refuse_to_miss_it(talk, tmp_path):
    folder, path = talk
    with_tracks(tmp_path / "a.mka", [0 * read_whole(path), read_whole(path)])
    (tmp_path / "source.txt").write_text("a.mka")
    (tmp_path / "target.txt").write_text((folder / "target.txt").read_text())
    main(["run", str(path), *FLAGS, "--output", str(tmp_path / "file")])
    agent = ["--agent-class", "simulagents.agents.DOAAgent", *FLAGS, "--source", "source.txt", "--no-scoring"]
    assert simuleval(*agent, "--audio-track", "2", "--output", "stock", cwd=tmp_path).returncode == 0
    with pytest.raises(SystemExit, match="speech on audio track 2"):
        main(write_config(tmp_path, tmp_path, {"DOA": {}}))
    test_set = {"path": str(tmp_path), "source_lang": "en", "target_lang": "de", "audio_track": 2}
    main(write_config(tmp_path, tmp_path, {"DOA": {}}, test_sets={"toy": test_set}))
    (log,) = logs(tmp_path)
    assert outputs(tmp_path / "stock") == outputs(log.parent) == outputs(tmp_path / "file")
