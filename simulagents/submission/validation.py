"""Reads a bundle as the organisers will, with OmniSTEval and simulstream."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from omnisteval import evaluate_instances, resegment
from omnisteval.io import load_resegmentation_inputs

from simulagents.errors import InputError, at_key
from simulagents.evaluation.diagnosis import stalls
from simulagents.evaluation.logs import read_log, representative_settings
from simulagents.evaluation.scoring import Scores, bleu_tokenizer_for
from simulagents.evaluation.testsets import read_segmentation, write_segmentation
from simulagents.experiments.processor_config import processor_options
from simulagents.files.settings import read_settings
from simulagents.options import DEVICE_OPTIONS
from simulagents.submission import REGIMES, in_regime
from simulagents.text.languages import UNSPACED

OF_THE_MACHINE = (*DEVICE_OPTIONS, "cuda_graphs")  # options that a bundle leaves to the machine it runs on


def validate(bundle: Path, regime: str) -> dict[str, dict[str, float]]:
    """The official tools' scores for each language pair."""
    pairs = sorted(path for path in bundle.glob("*-*") if path.is_dir() and re.fullmatch(r"[a-z]+-[a-z]+", path.name))
    needed = ["README.md", "Dockerfile", "requirements.txt", "server-in-docker.yaml", "simulagents/simulstream.py"]
    if missing := [name for name in needed if not (bundle / name).exists()] + ["a language pair"] * (not pairs):
        raise InputError(f"{bundle} lacks {missing[0]}")
    scores = {}
    for folder in pairs:
        with at_key(folder.name), tempfile.TemporaryDirectory() as scratch:
            scores[folder.name] = _validate_pair(folder, regime, Path(scratch))
    return scores


def scoring_config(language: str) -> dict[str, str]:
    return {"detokenizer_type": "simuleval", "latency_unit": "char" if language in UNSPACED else "word"}


def _validate_pair(folder: Path, regime: str, scratch: Path) -> dict[str, float]:
    log, config = folder / "simulstream.jsonl", folder / "scoring.yaml"
    options = processor_options(read_settings(folder / "processor.yaml"))
    logged = representative_settings(read_log(folder))["options"]
    for name, value in logged.items():
        if name not in ("model", "terms", *OF_THE_MACHINE) and options.values.get(name) != value:
            raise InputError(
                f"processor.yaml has {name}={options.values.get(name)}, but the dev log was made with {value}"
            )
    language = str(options.target_lang)
    # The official tools would run Python tags in a YAML file, and load a model that the config names.
    if read_settings(config) != scoring_config(language):
        raise InputError(f"scoring.yaml must hold {scoring_config(language)}")
    segmentation = read_segmentation(folder / "segments.yaml", folder / "references.txt")
    write_segmentation(segmentation or {}, scratch)
    segments, references = scratch / "segments.yaml", scratch / "references.txt"
    ours = Scores(read_log(log), segmentation, language)
    if stalled := stalls(ours):
        raise InputError(f"it stalls in {stalled[0]}")

    unit = "char" if ours.by_character else "word"
    inputs = load_resegmentation_inputs(
        str(segments), None, str(references), str(log), hypothesis_format="simulstream",
        char_level=ours.by_character, simulstream_config_file=str(config),
    )  # fmt: skip
    instances, _ = resegment(*inputs, lang=language, char_level=ours.by_character)
    official = evaluate_instances(instances, bleu_tokenizer=bleu_tokenizer_for(language))[0]
    if not in_regime(latency := official.get("long_yaal"), regime):
        start, end = REGIMES[regime]
        raise InputError(
            f"its LongYAAL of {latency or float('nan'):.0f} ms is outside the {regime} regime, {start} to {end} ms"
        )

    files = {"--eval-config": config, "--log-file": log, "--reference": references, "--audio-definition": segments}
    command = [
        sys.executable,
        "-P",  # not the modules of the working folder, which may be the bundle
        "-m",
        "simulstream.metrics.score_latency",
        "--scorer=stream_laal",
        f"--latency-unit={unit}",
    ]
    result = subprocess.run(
        [*command, *(f"{flag}={path}" for flag, path in files.items())], capture_output=True, text=True, check=False
    )
    if not (found := re.search(r"ideal_latency=([-\d.e]+)", result.stdout + result.stderr)):
        raise InputError(f"simulstream can't score it: {result.stderr.strip().splitlines()[-1]}")
    return {
        "LongYAAL": latency,
        "StreamLAAL": 1000 * float(found[1]),
        "chrF": official["chrf"],
        "BLEU": official["bleu"],
    }
