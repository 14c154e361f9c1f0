"""Copy a test set with noise mixed in at a given SNR. The same seed gives the same samples.

    python tta/add_noise.py CLIPS --noise gaussian NOISES/*.flac --snr 10 --output noisy

writes one test set for each noise, such as noisy/gaussian. The SNR is that of the mean powers over a whole recording.
"""

import argparse
import tempfile
import zlib
from pathlib import Path

import numpy as np

from simulagents.audio import Samples
from simulagents.audio.decoding import read_whole, write_wav
from simulagents.errors import InputError, exit_on_input_error
from simulagents.evaluation.corpora import Corpus, TestSet
from simulagents.evaluation.testsets import TO_THE_END, write_segmentation


def mix(speech: Samples, noise: Samples | None, snr: float, rng: np.random.Generator) -> Samples:
    """Without `noise`, Gaussian noise. A recorded one starts at a random point, and repeats if it is too short."""
    if noise is None:
        added = rng.standard_normal(len(speech), np.float32)
    else:
        added = np.resize(np.roll(noise, -rng.integers(len(noise))), len(speech))
    gain = np.sqrt(np.square(speech).mean() / max(np.square(added).mean(), 1e-20) / 10 ** (snr / 10))
    mixed = speech + gain * added
    return mixed / max(np.abs(mixed).max(), 1)  # scaled as a whole, since clipping would change the SNR


def write_noisy(test_set: TestSet, noise: Samples | None, snr: float, seed: list[int], folder: Path) -> None:
    (folder / "audio").mkdir(parents=True)
    talks = {}
    for index, recording in enumerate(test_set.recordings):
        talks[name := f"audio/{index:05}-{recording.path.stem}.wav"] = test_set.segments_of(recording)
        write_wav(folder / name, mix(read_whole(recording.path), noise, snr, np.random.default_rng([*seed, index])))
    for name, lines in [("source.txt", talks), ("target.txt", [talk.reference for talk in test_set.recordings])]:
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    if all(segments[0].duration_ms != TO_THE_END for segments in talks.values()):
        write_segmentation(talks, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("test_set", type=Path)
    parser.add_argument("--noise", nargs="+", required=True, help="audio files, or the word gaussian")
    parser.add_argument("--snr", type=float, default=10, help="in dB (default: 10)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--language", default="en", help="of the references, where the set has several")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()

    test_set = Corpus(args.test_set, args.language, args.language).read()
    noises = {Path(name).stem: None if name == "gaussian" else read_whole(name) for name in args.noise}
    if len(noises) < len(args.noise):
        raise InputError("two noises have the same name")
    for name, noise in noises.items():
        if (args.output / name).exists():
            raise InputError(f"{args.output / name} exists; give another --output")
        if noise is not None and not noise.any():
            raise InputError(f"the noise {name} is silent")
    for name, noise in noises.items():
        args.output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=args.output) as scratch:  # half a set would pass for a whole
            write_noisy(test_set, noise, args.snr, [args.seed, zlib.crc32(name.encode())], Path(scratch) / name)
            (Path(scratch) / name).rename(args.output / name)


if __name__ == "__main__":
    with exit_on_input_error():
        main()
