"""A peer of benchmark.py: the StreamAtt authors' class from simulstream, at its published settings for Canary.

Their subclass needs NeMo, so this one gives their class the same weights through transformers, in the fastest format
that transformers has on this CPU. The encoder runs once for each chunk.
"""

import argparse
import json
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from simulstream.server.speech_processors import base_streamatt
from transformers import AutoProcessor, CanaryForConditionalGeneration

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, SAMPLES_PER_MS, Samples
from simulagents.audio.decoding import in_pieces, read_audio
from simulagents.models.hardware import cpu_has_bf16

CHUNK = 960 * SAMPLES_PER_MS
SETTINGS = SimpleNamespace(
    cutoff_frame_num=8,
    text_history=SimpleNamespace(type=f"{base_streamatt.__name__}.FixedWordsTextHistory", history_words=10),
    audio_subsampling_factor=8,
    use_raw_audio_history=True,
)


class AuthorsCanary(base_streamatt.BaseStreamAtt):
    audio_max_len = 160 * SAMPLE_RATE
    load_model = set_source_language = set_target_language = staticmethod(lambda _: None)  # `args` has all three

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(SETTINGS)
        dtype = torch.bfloat16 if cpu_has_bf16() else torch.float32
        self.network = CanaryForConditionalGeneration.from_pretrained(args.model, dtype=dtype)
        self.processor, self.beams = AutoProcessor.from_pretrained(args.model), args.beams
        tags = ["startofcontext", "startoftranscript", "emo:undefined", args.source_lang, args.target_lang]
        self.prompt = ["▁"] + [f"<|{tag}|>" for tag in (*tags, "pnc", "noitn", "notimestamp", "nodiarize")]

    def tokens_to_string(self, tokens: list[str]) -> str:
        return "".join(tokens).replace(self.bow_prefix, " ")

    def _preprocess(self, waveform: Samples) -> Samples:
        kept = NO_SAMPLES if self.audio_history is None else self.audio_history
        self.audio_history: Samples = np.append(kept, waveform)
        return self.audio_history

    def _generate(self, speech: Samples) -> tuple[list[str], torch.Tensor]:
        network, tokenizer, forced = self.network, self.processor.tokenizer, self.prompt + (self.text_history or [])
        inputs = self.processor.feature_extractor(speech, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        mask, ids = inputs["attention_mask"], tokenizer.convert_tokens_to_ids(forced)
        encoded = network.model.encoder(inputs["input_features"].to(network.dtype), attention_mask=mask)

        def arguments(ids: list[int]) -> dict[str, Any]:
            fresh = type(encoded)(**encoded)  # beam search widens the one that it is given
            return {"encoder_outputs": fresh, "attention_mask": mask, "decoder_input_ids": torch.tensor([ids])}

        network.model.decoder.set_attn_implementation("sdpa")
        (best,) = network.generate(
            **arguments(ids), decoder_start_token_id=ids[0], num_beams=self.beams, max_new_tokens=64
        ).tolist()
        new = [token for token in best[len(ids) :] if token not in tokenizer.all_special_ids]
        network.model.decoder.set_attn_implementation("eager")
        (heads,) = network(**arguments(ids + new), output_attentions=True).cross_attentions[self.cross_attn_layer]
        rows = heads[:, len(self.prompt) - 1 : -1].float().mean(0)
        return tokenizer.convert_ids_to_tokens(new), self.normalize_attn(rows)


def log_line(peer: AuthorsCanary, file: str) -> dict[str, Any]:
    chunks = list(in_pieces(read_audio(file), CHUNK))
    peer.clear()
    started = time.perf_counter()
    pieces = [peer.process_chunk(chunk).new_string for chunk in chunks]
    pieces[-1] += peer.end_of_stream().new_string
    compute_ms = 1000 * (time.perf_counter() - started)
    heard = np.cumsum(list(map(len, chunks))) / SAMPLES_PER_MS
    # A word counts as written with its first part, which is in the peer's favour.
    counts = [len("".join(pieces[:end]).split()) for end in range(len(pieces) + 1)]
    return {
        "compute_ms": compute_ms,
        "delays": np.repeat(heard, np.diff(counts)).tolist(),
        "prediction": " ".join("".join(pieces).split()),
        "source": [file],
        "source_length": heard[-1],
    }


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    for flag in ("--model", "--source-lang", "--target-lang"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--beams", type=int, default=5)
    parser.add_argument("--log", type=Path, required=True)
    args = parser.parse_args()
    peer = AuthorsCanary(args)
    with args.log.open("x", buffering=1) as log:
        for index, file in enumerate(args.files):
            print(json.dumps({"index": index, **log_line(peer, file)}), file=log)


if __name__ == "__main__":
    main()
