"""Write fresh English talks with German references for the test model. Needs espeak-ng.

words.json has, for each talk, each reference word with the English word that it stands for and its time in seconds.
"""

import argparse
import json
import random
from pathlib import Path

from toy_language import german_order, make_talk, translate

from simulagents.audio import SAMPLE_RATE
from simulagents.audio.decoding import write_wav


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--talks", type=int, default=3)
    parser.add_argument("--sentences", type=int, default=25, help="in each talk; one takes about 7 s")
    args = parser.parse_args()
    if args.output.exists() and any(args.output.iterdir()):
        parser.error(f"{args.output} is not empty")
    (args.output / "audio").mkdir(parents=True)

    rng = random.Random(f"talks {args.seed}")  # never a seed of training
    files: dict[str, list[str]] = {name: [] for name in ("source", "target", "references", "transcripts")}
    segments, times = [], {}
    for number in range(args.talks):
        audio, talk = make_talk(rng, args.sentences)
        name = f"talk{number}.wav"
        write_wav(args.output / "audio" / name, audio)
        timed = []
        for sentence in talk:
            english = [word.text for word in sentence]
            files["references"].append(german := translate(english))
            files["transcripts"].append(" ".join(english).capitalize() + ".")
            start, end = sentence[0].start / SAMPLE_RATE, sentence[-1].end / SAMPLE_RATE
            segments.append(f"- {{wav: {name}, offset: {start:.3f}, duration: {end - start:.3f}}}\n")
            timed += [
                {"word": word, "spoken": said.text, "start": said.start / SAMPLE_RATE, "end": said.end / SAMPLE_RATE}
                for word, said in zip(german.split(), (sentence[i] for i in german_order(english)), strict=True)
            ]
        times[name] = timed
        files["source"].append(f"audio/{name}")
        files["target"].append(" ".join(files["references"][-len(talk) :]))

    for kind, lines in files.items():
        (args.output / f"{kind}.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (args.output / "segments.yaml").write_text("".join(segments), encoding="utf-8")
    (args.output / "words.json").write_text(json.dumps(times, ensure_ascii=False, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
