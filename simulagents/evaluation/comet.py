"""COMET and XCOMET. unbabel-comet needs transformers 4, so it runs in an environment of its own."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from simulagents.errors import InputError
from simulagents.evaluation.testsets import Segment
from simulagents.files import fingerprint
from simulagents.jsonl import append_line, finished_lines

if TYPE_CHECKING:
    from simulagents.evaluation.scoring import Scores

DEFAULT_MODEL = "Unbabel/wmt22-comet-da"
# Its torchmetrics imports pkg_resources, which later setuptools lack. Older Lightning runs a checkpoint's code.
_REQUIREMENTS = ["unbabel-comet==2.2.7", "setuptools<81", "pytorch-lightning>=2.6.6"]


def environment() -> Path:
    return Path(os.environ.get("SIMULAGENTS_COMET") or Path.home() / ".cache" / "simulagents" / "comet")


def python() -> str:
    return str(environment() / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))


def is_installed() -> bool:
    return (environment() / "installed").exists()


def install() -> None:
    torch = f"torch=={version('torch').split('+')[0]}"  # the one that is known to work on this machine
    for command in (
        [sys.executable, "-m", "venv", str(environment())],
        [python(), "-m", "pip", "install", torch, *_REQUIREMENTS],
    ):
        if subprocess.run(command, check=False).returncode:
            raise InputError(f"this failed: {' '.join(command)}")
    (environment() / "installed").touch()


def require_environment() -> None:
    if not is_installed():
        raise InputError("COMET runs in an environment of its own; make it with: simulagents install-comet")


def require_transcripts(talks: Iterable[Sequence[Segment]]) -> None:
    if not any(segment.transcript for segments in talks for segment in segments):
        raise InputError("COMET needs what was said: --segments with --transcripts, or a test set with transcripts.txt")


def add_to(all_scores: Sequence["Scores"], model: str, cache: Path | None = None) -> None:
    """Give each a measure called comet. The model loads once, and scores each different segment once."""
    require_environment()
    identity = fingerprint(Path(model)) if Path(model).exists() else model
    samples: dict[str, dict[str, str]] = {}
    keys = []
    for scores in all_scores:
        require_transcripts(scores.segments)
        segments = [segment for talk in scores.segments for segment in talk]
        pairs = zip(segments, scores.instances, strict=True)
        triples = [
            {"src": segment.transcript, "mt": output.prediction, "ref": segment.reference} for segment, output in pairs
        ]
        keys.append([hashlib.sha256(json.dumps([identity, triple]).encode()).hexdigest()[:24] for triple in triples])
        samples |= dict(zip(keys[-1], triples, strict=True))
    known = {key: value for line in (finished_lines(cache) if cache else []) for key, value in json.loads(line).items()}
    if missing := [key for key in samples if key not in known]:
        new = dict(zip(missing, _predict(model, [samples[key] for key in missing]), strict=True))
        known |= new
        if cache:
            append_line(cache, new)
    for scores, own in zip(all_scores, keys, strict=True):
        scores.add_comet(model, [known[key] for key in own])


def _predict(model: str, samples: list[dict[str, str]]) -> list[float]:
    # A checkpoint is a pickle. With this, torch reads its tensors and runs nothing.
    variables = os.environ | {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "segments.json"
        exchange.write_text(json.dumps(samples))
        command = [python(), "-I", str(Path(__file__).with_name("comet_worker.py")), model, str(exchange)]
        result = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode:
            reason = (result.stderr.strip().splitlines() or [f"it ended with status {result.returncode}"])[-1]
            raise InputError(f"COMET could not score with {model}: {reason}")
        return json.loads(exchange.read_text())
