"""Our processor under simulstream's own runner and servers, on loopback, with real whisper-tiny."""

import gc
import itertools
import json
import re
import socket
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import sacrebleu
import yaml
from omnisteval import evaluate_instances, resegment
from omnisteval.io import load_resegmentation_inputs
from websockets.sync.client import connect

from simulagents import InputError, Options, Stream
from simulagents.audio.decoding import read_whole, write_wav
from simulagents.cli import main
from simulagents.cli.demo import SAMPLE
from simulagents.evaluation.logs import read_log
from simulagents.evaluation.resegment import mwer_segments
from simulagents.simulstream import Processor

RATE = 16_000
CONFIG = {"type": "simulagents.simulstream.Processor", "speech_chunk_size": 1, "model": "openai/whisper-tiny"}
SCORING = {"detokenizer_type": "simuleval", "latency_unit": "word"}
REMOTE = "simulstream.server.speech_processors.remote"


def write_yaml(path, content):
    path.write_text(yaml.safe_dump(content))
    return path


def module(name, **flags):
    return [sys.executable, "-m", name, *(f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, **settings):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **settings) as server:
        try:
            while True:
                assert server.poll() is None, "the server ended"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield
        finally:
            server.kill()


def infer(config, wavs, log, source="es", target="es"):
    flags = {"speech_processor_config": config, "wav_list_file": wavs, "metrics_log_file": log}
    subprocess.run(module("simulstream.inference", **flags, src_lang=source, tgt_lang=target), check=True)
    return timed(log)


def timed(log):
    return [(talk.prediction, talk.delays) for talk in read_log(log)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, sample):
    folder = tmp_path_factory.mktemp("simulstream")
    write_wav(folder / "sample.wav", sample)
    write_wav(folder / "short.wav", sample[: 3 * RATE])
    (folder / "wavs.txt").write_text("short.wav\nsample.wav\n")
    config = write_yaml(folder / "processor.yaml", CONFIG | SCORING | {"source_lang": "es"})
    main(["run", "--source", str(folder / "wavs.txt"), "--config", str(config), "--output", str(folder)])
    return folder


def test_the_runner_and_the_http_server_give_the_words_of_run(folder, monkeypatch, capsys):
    # Not run's log, which joins a late part to its word. simulstream's tokens can't.
    main(["run", "--source", str(folder / "wavs.txt"), "--config", str(folder / "processor.yaml"), "--format=jsonl"])
    talks = itertools.groupby(map(json.loads, capsys.readouterr().out.splitlines()), lambda word: word["source"])
    talks = [list(words) for _, words in talks]
    expected = [(" ".join(word["word"] for word in words), [word["delay_ms"] for word in words]) for words in talks]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert infer(folder / "processor.yaml", folder / "wavs.txt", folder / "direct.jsonl") == expected
    address = {"hostname": "127.0.0.1", "port": (port := free_port())}
    server = write_yaml(folder / "http.yaml", address | {"pool_size": 1, "ttl": 600})
    client = write_yaml(
        folder / "client.yaml", address | {"type": f"{REMOTE}.http_proxy_speech_processor.HttpProxySpeechProcessor"}
    )
    command = module(
        f"{REMOTE}.http_speech_processor_server",
        server_config=server,
        speech_processor_config=folder / "processor.yaml",
    )
    with serving(command, port):
        assert infer(client, folder / "wavs.txt", folder / "proxied.jsonl") == expected


def test_the_official_scorers_read_our_log_and_agree_with_score(folder, tmp_path, capsys):
    (tmp_path / "instances.log").write_text((folder / "instances.log").read_text().splitlines()[1])
    log, config = tmp_path / "chunks.jsonl", folder / "processor.yaml"
    main(["convert", str(tmp_path), "--to", "simulstream", "--output", str(log)])
    main(["convert", str(log), "--to", "simuleval", "--output", str(tmp_path / "back.log")])
    assert timed(tmp_path) == timed(log) == timed(tmp_path / "back.log")
    segments, references = SAMPLE / "segments.yaml", SAMPLE / "transcripts.txt"
    main(["score", str(log), "--segments", str(segments), "--references", str(references), "--json"])
    ours = json.loads(capsys.readouterr().out)

    common = {"eval_config": config, "log_file": log, "audio_definition": segments}
    command = module("simulstream.metrics.score_latency", **common, reference=references, scorer="stream_laal")
    latency = re.search(r"ideal_latency=([\d.]+)", subprocess.check_output(command, text=True))[1]
    assert 1000 * float(latency) == pytest.approx(ours["stream_laal"])
    command = module("simulstream.metrics.score_quality", **common, references=references, scorer="sacrebleu")
    (tmp_path / "comet.py").write_text("download_model = load_from_checkpoint = None")  # imported even for BLEU
    bleu = float(subprocess.check_output(command, cwd=tmp_path, text=True).split()[-1])
    # Its BLEU is on mweralign's segments, as StreamLAAL is, and ours on the SoftSegmenter's.
    words, lines = timed(log)[0][0].split(), references.read_text(encoding="utf-8").splitlines()
    owners = mwer_segments(words, lines, by_character=False)
    parts = [" ".join(word for word, owner in zip(words, owners, strict=True) if owner == n) for n in range(len(lines))]
    assert bleu == pytest.approx(sacrebleu.corpus_bleu(parts, [lines]).score)

    (renamed := tmp_path / "segments.yaml").write_text(segments.read_text().replace(".ogg", ".wav"))
    settings = {"hypothesis_format": "simulstream", "simulstream_config_file": str(config)}
    inputs = load_resegmentation_inputs(str(renamed), None, str(references), str(log), **settings)
    theirs = evaluate_instances(resegment(*inputs, lang="es", char_level=False)[0])[0]
    assert [ours[key] for key in ("bleu", "chrf", "long_yaal")] == pytest.approx(
        [theirs[key] for key in ("bleu", "chrf", "long_yaal")]
    )


def test_websocket_clients_get_what_they_would_alone_even_after_one_has_dropped(folder, tiny):
    audio = read_whole(folder / "sample.wav")[: RATE * 13 // 2]
    settings = {"hostname": "127.0.0.1", "port": (port := free_port()), "pool_size": 2, "acquire_timeout": 60}
    server = write_yaml(folder / "websocket.yaml", settings | {"metrics": {"enabled": False, "filename": "unused"}})

    def client(target, drops=False):
        with connect(f"ws://127.0.0.1:{port}", proxy=None) as connection:
            connection.send(json.dumps({"source_lang": "Spanish", "target_lang": target}))
            for start in range(0, len(audio), 1600):
                connection.send((audio[start : start + 1600] * 2**15).astype("<i2").tobytes())
            if drops:
                return connection.recv()
            connection.send(json.dumps({"end_of_stream": True}))
            replies = iter(lambda: json.loads(connection.recv()), {"end_of_processing": True})
            return "".join(reply["new"] for reply in replies).split()

    def alone(target):
        stream = Stream(tiny, Options(source_lang="es", target_lang=target))
        return stream.push(audio) + stream.finish()

    command = module(
        "simulstream.server.websocket_server",
        server_config=server,
        speech_processor_config=write_yaml(folder / "bare.yaml", CONFIG),
    )
    with serving(command, port), ThreadPoolExecutor(2) as pool:
        list(pool.map(client, ["en", "es"], [True, True]))
        assert list(pool.map(client, ["es", "en"])) == [alone("es"), alone("en")]
    assert alone("es") != alone("en")


def test_processors_share_the_weights_and_a_cleared_one_holds_nothing(sample):
    one, other = (Processor(SimpleNamespace(**CONFIG)) for _ in range(2))
    for processor in (one, other):
        processor.set_source_language("es")
        processor.process_chunk(sample[:RATE])
    assert one._stream.model is other._stream.model
    stream = weakref.ref(one._stream)
    one.clear()
    gc.collect()
    assert stream() is None and one.end_of_stream().new_tokens == [] and one._options.source_lang is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cutof_ms": 1}, "nearest is cutoff_ms"),
        ({"chunk_ms": 500}, "agree with chunk_ms"),
        ({"speech_chunk_size": 2.01}, "double"),
    ],
)
def test_a_mistake_in_the_config_is_named(change, message):
    with pytest.raises(SystemExit, match=message):
        Processor.load_model(SimpleNamespace(**CONFIG | change))


def test_a_client_that_asks_for_another_script_is_refused():
    with pytest.raises(InputError, match="usual script"):
        Processor(SimpleNamespace(**CONFIG)).set_target_language("zh-TW")


def test_stream_laal_of_chinese_with_spaced_terms_is_simulstreams(tmp_path, capsys):
    references = ["我们用 BERT 和 GPT 模型。", "结果 很好，谢谢大家。"]
    text = "我们使用BERT和GPT模型。结果很好谢谢。"
    line = {"source": ["a.wav"], "prediction": text, "delays": [1000 + 300 * n for n in range(len(text))]}
    (tmp_path / "instances.log").write_text(json.dumps(line | {"source_length": 9000}))
    (tmp_path / "references.txt").write_text("\n".join(references), encoding="utf-8")
    segments = write_yaml(tmp_path / "s.yaml", [{"wav": "a.wav", "offset": at, "duration": 4.5} for at in (0, 4.5)])
    main(["convert", str(tmp_path), "--to", "simulstream", "--output", str(log := tmp_path / "log.jsonl")])
    flags = ["--segments", str(segments), "--references", str(tmp_path / "references.txt"), "--target-lang", "zh"]
    main(["score", str(tmp_path), *flags, "--json"])
    config = write_yaml(tmp_path / "scoring.yaml", SCORING | {"latency_unit": "char"})
    files = {"eval_config": config, "log_file": log, "audio_definition": segments, "reference": flags[3]}
    command = module("simulstream.metrics.score_latency", **files, scorer="stream_laal", latency_unit="char")
    theirs = re.search(r"ideal_latency=([-\d.]+)", subprocess.check_output(command, text=True))[1]
    assert json.loads(capsys.readouterr().out)["stream_laal"] == pytest.approx(1000 * float(theirs))


def test_a_task_that_the_model_cannot_do_is_refused_with_the_first_audio(sample):
    processor = Processor(SimpleNamespace(**CONFIG, source_lang="en"))
    processor.set_target_language("de")  # a client names its source after its target, so this alone is no mistake
    with pytest.raises(InputError, match=r"English only.*SeamlessM4T"):
        processor.process_chunk(sample[:RATE])
