"""Tells whether a recording or a model folder is the one from before, wherever it has been copied to."""

import hashlib
from pathlib import Path

_CHECKPOINT_FILES = ("*.json", "*.yaml", "*.safetensors", "*.bin", "*.model", "speech-lora/*", "checkpoints/*.ckpt")


def fingerprint(path: Path) -> str:
    """Of all its bytes, since two fine-tuned models may differ in few."""
    if path.is_dir():
        files = sorted(file for kind in _CHECKPOINT_FILES for file in path.glob(kind))
        return hashlib.sha256(" ".join(map(fingerprint, files)).encode()).hexdigest()[:16]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
