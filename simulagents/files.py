"""Tells whether a file or a model folder is the one from before, without reading gigabytes."""

import hashlib
from pathlib import Path

_PROBES, _PROBE_BYTES = 16, 4096


def fingerprint(path: Path) -> str:
    """Of its size and of pieces from all over it. Unlike the time of its last change, that survives a copy."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in range(0, size, max(size // _PROBES, _PROBE_BYTES)):
            file.seek(offset)
            digest.update(file.read(_PROBE_BYTES))
    return digest.hexdigest()[:16]


def folder_identity(path: Path) -> str:
    """Of a checkpoint's files, or of one file."""
    kinds = ("*.json", "*.yaml", "*.safetensors", "*.bin", "*.model", "speech-lora/*", "checkpoints/*.ckpt")
    files = sorted(file for kind in kinds for file in path.glob(kind)) if path.is_dir() else [path]
    return hashlib.sha256(" ".join(map(fingerprint, files)).encode()).hexdigest()[:16]
