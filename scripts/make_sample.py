"""Make the demo's sample: our own sentences, spoken by espeak-ng (which must be installed)."""

import subprocess
import tempfile
from pathlib import Path

import av
import numpy as np

from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.audio.decoding import read_audio
from simulagents.cli.demo import SAMPLE

SENTENCES = {
    "Buenos días a todos, y muchas gracias por venir.": "Good morning everyone, and thank you very much for coming.",
    "Hoy vamos a hablar de un problema muy importante.": "Today we are going to talk about a very important problem.",
    "En el mundo hay muchas personas que no hablan el mismo idioma.": (
        "In the world there are many people who do not speak the same language."
    ),
    "Este sistema escucha la conferencia y escribe las palabras en inglés.": (
        "This system listens to the conference and writes the words in English."
    ),
    "No necesita esperar hasta el final de la frase.": "It does not need to wait until the end of the sentence.",
}
# For `simulagents check` on models that understand only English.
GERMAN = [
    "Guten Morgen allerseits, und vielen Dank, dass Sie gekommen sind.",
    "Heute werden wir über ein sehr wichtiges Problem sprechen.",
    "Auf der Welt gibt es viele Menschen, die nicht dieselbe Sprache sprechen.",
    "Dieses System hört der Konferenz zu und schreibt die Wörter auf Englisch.",
    "Es muss nicht bis zum Ende des Satzes warten.",
]


def speak(text: str, voice: str) -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "speech.wav"
        subprocess.run(["espeak-ng", "-v", voice, "-s", "145", "-w", str(path), text], check=True)
        return np.concatenate([*read_audio(path), np.zeros(SAMPLE_RATE // 4, np.float32)])


def save(name: str, clips: list[Samples]) -> None:
    with av.open(str(SAMPLE / name), "w") as container:
        stream = container.add_stream("libopus", rate=SAMPLE_RATE, layout="mono", bit_rate=32_000)
        frame = av.AudioFrame.from_ndarray(np.concatenate(clips)[None], format="flt", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux(stream.encode(frame) + stream.encode(None))


def main() -> None:
    save("sample.ogg", clips := [speak(text, "es") for text in SENTENCES])
    save("english.ogg", [speak(text, "en-us") for text in SENTENCES.values()])
    durations = [len(clip) / SAMPLE_RATE for clip in clips]
    files = {
        "segments.yaml": [
            f"- {{wav: sample.ogg, offset: {sum(durations[:index]):.3f}, duration: {duration:.3f}}}"
            for index, duration in enumerate(durations)
        ],
        "transcripts.txt": list(SENTENCES),
        "references.txt": list(SENTENCES.values()),
        "german.txt": GERMAN,
        "source.txt": ["sample.ogg"],
    }
    for name, lines in files.items():
        (SAMPLE / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
