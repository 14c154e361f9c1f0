"""A speaker's repeats and a model's loops, with real whisper-base."""

import re
import shutil
import subprocess

import pytest

from simulagents import Options, Stream, load_model, running_text
from simulagents.audio.decoding import read_whole

RATE = 16_000


@pytest.fixture(scope="module")
def base():
    return load_model("openai/whisper-base")


def text_of(model, audio, **options):
    stream = Stream(model, Options(precision="fp32", **options))
    return running_text(stream.push(audio) + stream.finish()).lower()


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
@pytest.mark.parametrize(("sentence", "times"), [("please leave the ship", 5), ("mind the gap by the platform", 3)])
def test_a_sentence_is_written_as_often_as_it_is_spoken(base, tmp_path, sentence, times):
    spoken = (
        f"The captain spoke to the passengers. {f'{sentence.capitalize()}. ' * times} The boats are waiting outside."
    )
    subprocess.run(["espeak-ng", "-v", "en-gb", "-s", "150", "-w", tmp_path / "a.wav", spoken], check=True)
    text = text_of(base, read_whole(tmp_path / "a.wav"), source_lang="en")
    assert text.count(sentence) == times and re.search(rf"{sentence}\. the \w+ are \w+ outside\.$", text)


def test_a_sentence_that_the_model_loops_on_is_written_once_and_its_second_half_follows(base, shared_data):
    audio = read_whole(shared_data / "talks-de-en" / "audio" / "de.flac")[round(17.94 * RATE) : round(29.1 * RATE)]
    text, unguarded = (
        text_of(base, audio, source_lang="de", target_lang="en", without=without)
        for without in (None, "rereading,loop")
    )
    assert text.count("everything") == 1 < unguarded.count("everything") and "dinosaur" in text
