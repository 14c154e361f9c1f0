"""Reading users' text files, writing without losing what is there, and telling whether a file has changed."""

import functools
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from filelock import FileLock, Timeout

from simulagents.errors import InputError

SAMPLE = Path(__file__).parents[1] / "sample"
MEGABYTE = 2**20
LOCK = ".lock"  # the file that a log's writer holds, in the log's folder
FOLDER_REVISION = "sha256:"  # a local model's revision is this, followed by its fingerprint
_CHECKPOINT_FILES = ("*.json", "*.yaml", "*.safetensors", "*.bin", "*.model", "speech-lora/*", "checkpoints/*.ckpt")


def fingerprint(path: Path) -> str:
    """A digest of a file or a model's folder. It covers every byte, since two fine-tuned models may differ in few."""
    if path.is_dir():
        files = sorted(file for kind in _CHECKPOINT_FILES for file in path.absolute().glob(kind))
        stats = tuple((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(os.stat, files))
        return _joint_fingerprint(tuple(files), stats)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@functools.cache
def _joint_fingerprint(files: tuple[Path, ...], _stats: object) -> str:
    """Weights take long to read. With `_stats` in the cache's key, they are read again only after a change."""
    return hashlib.sha256(" ".join(map(fingerprint, files)).encode()).hexdigest()[:16]


def read_bytes(path: Path, megabytes: int) -> bytes:
    """The reading stops at the limit, since a pipe or a device has no size to check first."""
    try:
        with path.open("rb") as file:
            data = file.read(megabytes * MEGABYTE + 1)
    except FileNotFoundError:
        raise InputError(f"no such file: {path}") from None
    if len(data) > megabytes * MEGABYTE:
        raise InputError(f"{path} is larger than such a file may be, {megabytes} MB")
    return data


def read_text(path: Path, megabytes: int = 256) -> str:
    """With LF for each line end, and without the byte order marks that joined files have at the starts of lines."""
    data = read_bytes(path, megabytes)
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, by the first bytes
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    text = re.sub(r"\r+\n", "\n", text)
    # A CR alone ends a line only in a file that has no other line ends.
    return text.replace("\r", " " if "\n" in text.rstrip() else "\n").replace("\n\ufeff", "\n")


def write_atomically(path: Path, text: str) -> None:
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def unused_name(path: Path) -> Path:
    """name-1.ext, or the next number that is free."""
    names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


@contextmanager
def sole_writer(log: Path) -> Iterator[None]:
    """Refuses a log that can't be written, or that another command is writing."""
    log.parent.mkdir(parents=True, exist_ok=True)
    if not all(os.access(path, os.W_OK) for path in (log.parent, log) if path.exists()):
        raise InputError(f"{log} can't be written; give another --output")
    try:
        held = FileLock(log.with_name(LOCK)).acquire(blocking=False)
    except Timeout:
        raise InputError(f"another command is writing {log}; wait for it, or give another --output") from None
    with held:
        yield


def short_names(paths: Sequence[str]) -> list[str]:
    """The shortest ends of the paths that tell them apart, so that a shared report hides the user's folders."""
    parts = [PureWindowsPath(path).parts for path in paths]  # this class reads both kinds of slash
    depth = next(depth for depth in itertools.count(1) if len({one[-depth:] for one in parts}) == len(set(parts)))
    return ["/".join(one[-depth:]).lstrip("\\/") for one in parts]


def without_folders(message: str) -> str:
    """Cuts each absolute path to its last name, so that a shared report hides the user's folders."""
    return re.sub(r"""(?<![\w.:/~-])/(?:[^\s/'"]+(?: [^\s/'"]+){0,2}/)+""", "", message)
