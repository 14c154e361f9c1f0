"""The peer of benchmark.py: WhisperLiveKit 0.2.26 running AlignAtt, with its int8 CTranslate2 encoder.

It runs in the peer's own environment, so it imports nothing from simulagents.
"""

import argparse
import json
import logging
import os
import time
from pathlib import Path
from typing import Any

# CTranslate2 would otherwise choose its own number of threads.
os.environ.setdefault("OMP_NUM_THREADS", str(os.cpu_count()))

import librosa
import torch
from ctranslate2.converters import TransformersConverter
from huggingface_hub import hf_hub_download
from whisperlivekit.simul_whisper.backend import SimulStreamingASR, SimulStreamingOnlineProcessor

SAMPLE_RATE = 16_000
CHECKPOINT_FILES = ["config", "generation_config", "preprocessor_config", "tokenizer", "tokenizer_config"]
# Its server's defaults, which the class itself does not supply.
DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(["model_size", "decoder_type", "cif_ckpt_path", "custom_alignment_heads"]),
    **dict.fromkeys(["init_prompt", "static_init_prompt"]),
    "audio_min_len": 0.0,
    "beams": 1,
    "frame_threshold": 25,
    "never_fire": False,
}


def checkpoint_folder(model: str) -> Path:
    for name in CHECKPOINT_FILES:
        hf_hub_download(model, f"{name}.json")
    return Path(hf_hub_download(model, "model.safetensors")).parent


def convert(model: str, encoder_folder: Path) -> None:
    copied = ["preprocessor_config.json", "tokenizer.json"]
    converter = TransformersConverter(str(checkpoint_folder(model)), copy_files=copied)
    converter.convert(str(encoder_folder), quantization="int8", force=True)


def load_peer(args: argparse.Namespace, encoder_folder: Path) -> SimulStreamingASR:
    folder = checkpoint_folder(args.model)
    peer = SimulStreamingASR(
        **DEFAULTS,
        audio_max_len=args.window_seconds,
        backend="faster-whisper",
        direct_english_translation=args.source_lang != "en",
        disable_fast_encoder=False,
        encoder_model_path=str(encoder_folder),
        lan=args.source_lang,
        max_context_tokens=args.context_tokens,
        min_chunk_size=1.0,
        model_path=str(folder),
        warmup_file="",
    )
    # From a folder it would use half of all heads; give it the checkpoint's own, as we have.
    listed = torch.tensor(json.loads((folder / "generation_config.json").read_text())["alignment_heads"])
    chosen = torch.zeros_like(peer.shared_model.alignment_heads.to_dense())
    chosen[listed[:, 0], listed[:, 1]] = True
    peer.shared_model.alignment_heads = chosen.to_sparse()
    return peer


def log_line(peer: SimulStreamingASR, file: str) -> dict[str, Any]:
    audio, _ = librosa.load(file, sr=SAMPLE_RATE)
    online = SimulStreamingOnlineProcessor(peer)
    written, heard = "", 0
    delays: list[float] = []
    started = time.perf_counter()
    while heard < len(audio):
        chunk = audio[heard : heard + SAMPLE_RATE]
        heard += len(chunk)
        online.insert_audio_chunk(chunk, heard / SAMPLE_RATE)
        for piece in online.process_iter(is_last=heard == len(audio))[0]:
            written += piece.text
        # It writes parts of words. Timing a word by its first part is in its favour.
        delays.extend(1000 * heard / SAMPLE_RATE for _ in written.split()[len(delays) :])
    return {
        "compute_ms": 1000 * (time.perf_counter() - started),
        "delays": delays,
        "prediction": " ".join(written.split()),
        "source": [file],
        "source_length": 1000 * heard / SAMPLE_RATE,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="without any, it only converts the model")
    for flag in ("--model", "--source-lang"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--encoder", type=Path, required=True, help="folder for the converted model")
    parser.add_argument("--log", type=Path)
    parser.add_argument("--window-seconds", type=float, default=30.0)
    parser.add_argument("--context-tokens", type=int)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    if not args.files:
        return convert(args.model, args.encoder)
    peer = load_peer(args, args.encoder)
    with args.log.open("x", buffering=1) as log:
        for index, file in enumerate(args.files):
            print(json.dumps({"index": index, **log_line(peer, file)}), file=log)


if __name__ == "__main__":
    main()
