"""The test model's world: a small English grammar, its German with the verb moved last, and espeak-ng's voices."""

import functools
import io
import random
import subprocess
from dataclasses import dataclass

import av
import numpy as np

from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.audio.decoding import Resampler


def _pairs(text: str) -> dict[str, str]:
    return {english: german for english, _, german in (pair.partition(":") for pair in text.split())}


# All nouns are plural and all prepositions take the accusative, so each word has one translation.
DETERMINERS = _pairs("the:die my:meine our:unsere these:diese your:deine")
ADJECTIVES = _pairs("old:alten young:jungen small:kleinen big:großen green:grünen tired:müden new:neuen fine:schönen")
PEOPLE = _pairs("children:Kinder teachers:Lehrer women:Frauen brothers:Brüder doctors:Ärzte guests:Gäste cooks:Köche")
THINGS = _pairs("books:Bücher apples:Äpfel chairs:Stühle letters:Briefe boxes:Kisten flowers:Blumen pictures:Bilder")
MODALS = _pairs("will:werden must:müssen can:können should:sollen")
VERBS = _pairs("buy:kaufen carry:tragen find:finden paint:malen sell:verkaufen count:zählen fetch:holen wash:waschen")
PREPOSITIONS = _pairs("for:für without:ohne")
ADVERBS = _pairs("today:heute tomorrow:morgen quickly:schnell slowly:langsam again:wieder outside:draußen")
GERMAN = DETERMINERS | ADJECTIVES | PEOPLE | THINGS | MODALS | VERBS | PREPOSITIONS | ADVERBS

VOICES = [f"{accent}+{variant}" for accent in ("en-us", "en-gb") for variant in ("m1", "m3", "f2", "f4")]
SPEEDS = range(140, 181, 10)  # words a minute


@dataclass(frozen=True)
class SpokenWord:
    text: str
    start: int  # in samples
    end: int


Sentence = list[SpokenWord]


def make_sentence(rng: random.Random) -> list[str]:
    def pick(words: dict[str, str], chance: float = 1) -> list[str]:
        return [rng.choice(list(words))] if rng.random() < chance else []

    def phrase(nouns: dict[str, str]) -> list[str]:
        return pick(DETERMINERS) + pick(ADJECTIVES, 0.7) + pick(nouns)

    words = phrase(PEOPLE) + pick(MODALS) + pick(VERBS) + phrase(THINGS)
    if rng.random() < 0.8:
        words += pick(PREPOSITIONS) + phrase(PEOPLE)
    return words + pick(ADVERBS, 0.6)


def german_order(words: list[str]) -> list[int]:
    """Which English word each German one stands for. A sentence that can't end here has no verb yet."""
    verbs = [index for index, word in enumerate(words) if word in VERBS]
    others = [index for index in range(len(words)) if index not in verbs]
    return others + verbs if can_end(words) else others


def can_end(words: list[str]) -> bool:
    return words[-1] in THINGS | ADVERBS or (words[-1] in PEOPLE and any(word in PREPOSITIONS for word in words))


def translate(words: list[str]) -> str:
    """Any run of words from one sentence."""
    text = " ".join(GERMAN[words[index]] for index in german_order(words))
    return text[:1].upper() + text[1:] + "." * can_end(words)


@functools.cache
def say(word: str, voice: str, speed: int) -> Samples:
    wav = subprocess.check_output(["espeak-ng", "-v", voice, "-s", str(speed), "--stdout", word])
    resampler = Resampler()
    with av.open(io.BytesIO(wav), "r") as container:
        audio = np.concatenate([resampler.convert_frame(frame) for frame in [*container.decode(audio=0), None]])
    audible = np.flatnonzero(np.abs(audio) > 0.02 * np.abs(audio).max())
    return audio[audible[0] : audible[-1] + 1]


def make_talk(rng: random.Random, sentences: int) -> tuple[Samples, list[Sentence]]:
    """One voice at one volume, over a faint hiss."""

    def pause(shortest: float, longest: float) -> Samples:
        return np.zeros(round(rng.uniform(shortest, longest) * SAMPLE_RATE), np.float32)

    voice = rng.choice(VOICES)
    pieces, talk = [pause(0.2, 1)], []
    for _ in range(sentences):
        speed, sentence = rng.choice(SPEEDS), []
        for word in make_sentence(rng):
            start, sound = sum(map(len, pieces)), say(word, voice, speed)
            sentence.append(SpokenWord(word, start, start + len(sound)))
            pieces += [sound, pause(0.02, 0.08)]
        pieces.append(pause(0.3, 1.2))
        talk.append(sentence)
    audio = np.concatenate(pieces) * rng.uniform(0.3, 1)
    hiss = np.random.default_rng(rng.getrandbits(32)).standard_normal(len(audio), np.float32)
    return audio + hiss * 10 ** rng.uniform(-4, -2.5), talk
