"""The offline baseline of benchmark.py: transformers' greedy `generate` on each reference segment, in fp32."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

from transformers import AutoProcessor, AutoTokenizer, T5ForConditionalGeneration, WhisperForConditionalGeneration

from simulagents.audio import SAMPLE_RATE, SAMPLES_PER_MS
from simulagents.audio.decoding import read_whole
from simulagents.evaluation.testsets import match_talks, read_segmentation
from simulagents.files.jsonl import append_line


def into_german(name: str) -> Callable[[str], str]:
    tokenizer, model = AutoTokenizer.from_pretrained(name), T5ForConditionalGeneration.from_pretrained(name)

    def translate(text: str) -> str:
        inputs = tokenizer(f"translate English to German: {text}", return_tensors="pt")
        return tokenizer.decode(model.generate(**inputs, max_new_tokens=256)[0], skip_special_tokens=True)

    return translate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    for flag in ("--model", "--source-lang", "--test-set", "--log"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--t5", help="a checkpoint that then translates each English segment into German")
    args = parser.parse_args()
    talks = read_segmentation(Path(args.test_set, "segments.yaml"), Path(args.test_set, "references.txt")) or {}
    processor = AutoProcessor.from_pretrained(args.model)
    model = WhisperForConditionalGeneration.from_pretrained(args.model, dtype="float32")
    task = "transcribe" if args.source_lang == "en" else "translate"
    translate = into_german(args.t5) if args.t5 else str

    names = match_talks(args.files, talks, "the list", complete=False)
    for index, (file, name) in enumerate(zip(args.files, names, strict=True)):
        started = time.perf_counter()
        audio = read_whole(file)
        words: list[str] = []
        delays: list[float] = []
        for segment in talks[name]:
            end_ms = segment.offset_ms + segment.duration_ms
            clip = audio[round(segment.offset_ms * SAMPLES_PER_MS) : round(end_ms * SAMPLES_PER_MS)]
            features = processor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
            (tokens,) = model.generate(features, language=args.source_lang, task=task)
            words += translate(processor.decode(tokens, skip_special_tokens=True).strip()).split()
            delays += [end_ms] * (len(words) - len(delays))
        line = {
            "source": [file],
            "prediction": " ".join(words),
            "delays": delays,
            "source_length": len(audio) / SAMPLES_PER_MS,
            "compute_ms": (time.perf_counter() - started) * 1000,
        }
        append_line(Path(args.log), {"index": index, **line})


if __name__ == "__main__":
    main()
