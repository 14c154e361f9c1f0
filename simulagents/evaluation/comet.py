"""COMET and XCOMET. unbabel-comet needs an older Python, so it runs in an environment of its own."""

import hashlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from simulagents.environments import COMET
from simulagents.errors import InputError, one_line
from simulagents.evaluation.testsets import Segment
from simulagents.files import fingerprint
from simulagents.files.jsonl import finished_lines

if TYPE_CHECKING:
    from simulagents.evaluation.scoring import Scores

DEFAULT_MODEL = "Unbabel/wmt22-comet-da"


def require(model: str) -> None:
    """To be called before hours of inference. Some checkpoints are gated."""
    from huggingface_hub import hf_hub_download

    COMET.require()
    if not Path(model).exists():
        try:
            hf_hub_download(model, "hparams.yaml")
        except Exception as error:  # the Hub's client and the HTTP library raise many kinds
            advice = "If it is gated, accept its terms on the Hub and run: hf auth login"
            raise InputError(f"can't get COMET's model {model}. {advice}. {one_line(error)}") from None


def require_transcripts(talks: Iterable[Sequence[Segment]]) -> None:
    if not any(segment.transcript for segments in talks for segment in segments):
        raise InputError("COMET needs what was said: --segments with --transcripts, or a test set with transcripts.txt")


def add_to(all_scores: Sequence[Scores], model: str, cache: Path | None = None, computes: bool = True) -> None:
    """Give each a measure called comet. The model loads once, and scores each different segment once."""
    COMET.require()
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
    with tempfile.TemporaryDirectory() as scratch:
        cache = cache or Path(scratch) / "scores.jsonl"
        if missing := samples.keys() - _scored(cache):
            if not computes:
                raise InputError(f"its worker left {len(missing)} segments without a score")
            (exchange := Path(scratch) / "segments.json").write_text(
                json.dumps({key: samples[key] for key in sorted(missing)})
            )
            _predict(model, exchange, cache)
        known = _scored(cache)
    for scores, own in zip(all_scores, keys, strict=True):
        scores.add_comet(model, [known[key] for key in own])


def _scored(cache: Path) -> dict[str, float]:
    return {key: value for line in finished_lines(cache) for key, value in json.loads(line).items()}


def _predict(model: str, segments: Path, cache: Path) -> None:
    # A checkpoint is a pickle. With this, torch reads its tensors and runs nothing.
    variables = os.environ | {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}
    command = COMET.command(Path(__file__).with_name("comet_worker.py"), model, str(segments), str(cache))
    # The worker's messages are on its stdout, which goes to our stderr. Its stderr has only its libraries' noise.
    result = subprocess.run(command, env=variables, stdout=2, stderr=subprocess.PIPE, errors="replace", check=False)
    if result.returncode:
        reason = (result.stderr.strip().splitlines() or [f"it ended with status {result.returncode}"])[-1]
        raise InputError(f"COMET could not score with {model}: {reason}")
