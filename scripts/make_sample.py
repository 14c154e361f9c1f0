"""Make the demo's sample: our own sentences, spoken by espeak-ng (which must be installed)."""

import subprocess
import tempfile
from pathlib import Path

import av
import numpy as np

from simulagents.audio import SAMPLE_RATE, Samples, read_audio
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


def speak(text: str) -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "speech.wav"
        subprocess.run(["espeak-ng", "-v", "es", "-s", "145", "-w", str(path), text], check=True)
        return np.concatenate([*read_audio(path), np.zeros(SAMPLE_RATE // 4, np.float32)])


def main() -> None:
    clips = [speak(text) for text in SENTENCES]
    with av.open(str(SAMPLE / "sample.ogg"), "w") as container:
        stream = container.add_stream("libopus", rate=SAMPLE_RATE, layout="mono")
        stream.bit_rate = 32_000
        frame = av.AudioFrame.from_ndarray(np.concatenate(clips)[None], format="flt", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux(stream.encode(frame) + stream.encode(None))
    durations = [len(clip) / SAMPLE_RATE for clip in clips]
    files = {
        "segments.yaml": [
            f"- {{wav: sample.ogg, offset: {sum(durations[:index]):.3f}, duration: {duration:.3f}}}"
            for index, duration in enumerate(durations)
        ],
        "transcripts.txt": list(SENTENCES),
        "references.txt": list(SENTENCES.values()),
        "source.txt": ["sample.ogg"],
    }
    for name, lines in files.items():
        (SAMPLE / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
