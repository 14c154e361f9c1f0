"""Writes the bundle. It appears under its name only once it is whole and valid."""

import json
import logging
import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

import simulagents
from simulagents import plugins
from simulagents.errors import InputError
from simulagents.evaluation.conversion import simulstream_lines
from simulagents.evaluation.logs import read_log, representative_settings
from simulagents.evaluation.scoring import bleu_tokenizer_for
from simulagents.files import FOLDER_REVISION, fingerprint, read_text, short_names
from simulagents.files.jsonl import write_lines
from simulagents.options import MODEL_OPTIONS, POLICY_OPTIONS
from simulagents.policies.loading import address_of
from simulagents.provenance import code_digest
from simulagents.submission.choice import Entry
from simulagents.submission.validation import OF_THE_MACHINE, scoring_config, validate

logger = logging.getLogger(__name__)

PORT = 8080


def write_bundle(
    entries: Sequence[Entry], regime: str, contact: str | None, output: Path
) -> dict[str, dict[str, float]]:
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        (folder := Path(scratch) / "bundle").mkdir()
        configs = {entry.pair: _write_pair(entry, folder) for entry in entries}
        package = Path(simulagents.__file__).parent
        shutil.copytree(package, folder / "simulagents", ignore=shutil.ignore_patterns("__pycache__"))
        (folder / "requirements.txt").write_text(_requirements())
        # Within a container, only a server on all interfaces can be reached. Outside one, it should not be.
        for name, host in [("server.yaml", "127.0.0.1"), ("server-in-docker.yaml", "0.0.0.0")]:
            _write_yaml(folder / name, {"hostname": host, "port": PORT, "pool_size": 4, "ttl": 3600})
        proxy = "simulstream.server.speech_processors.remote.http_proxy_speech_processor.HttpProxySpeechProcessor"
        _write_yaml(folder / "client.yaml", {"type": proxy, "hostname": "127.0.0.1", "port": PORT})

        templates = Environment(
            loader=PackageLoader(__package__, "."), undefined=StrictUndefined, keep_trailing_newline=True
        )
        python = ".".join(platform.python_version_tuple()[:2])
        facts = {
            "entries": entries,
            "configs": configs,
            "regime": regime,
            "contact": contact,
            "port": PORT,
            "python": python,
            "bleu_tokenizer_for": bleu_tokenizer_for,
        }
        for name in ("Dockerfile", "README.md"):
            (folder / name).write_text(templates.get_template(f"{name}.jinja").render(facts), encoding="utf-8")
        scores = validate(folder, regime)
        folder.replace(output)
    return scores


def _write_yaml(path: Path, content: dict[str, Any]) -> None:
    path.write_text(yaml.safe_dump(content, sort_keys=False))


def _write_pair(entry: Entry, bundle: Path) -> dict[str, Any]:
    (folder := bundle / entry.pair).mkdir()
    talks = read_log(entry.run_folder)
    for name in ("segments.yaml", "references.txt"):
        shutil.copy(entry.test_set_folder / name, folder)
    (folder / "scores.json").write_text(json.dumps(entry.summary, indent=2))

    settings = representative_settings(talks)
    if "code" not in settings:
        logger.warning("%s was run by version %s, and the bundle holds today's code", entry.name, settings["version"])
    elif settings["code"] != code_digest():
        raise InputError(f"{entry.name} was run by other code than the bundle would hold; run the comparison again")
    options = {
        name: value for name, value in settings["options"].items() if value is not None and name not in OF_THE_MACHINE
    }
    if "family" in (digests := settings.get("plugins") or {}):
        raise InputError(f"{entry.name} is a model of a plug-in's family, for which no image can be made")
    options |= {key: _copy_policy(entry, key, options[key], digest, folder) for key, digest in digests.items()}
    if entry.has_contexts:  # the log's terms are those of one dev talk
        options.pop("terms", None)
        options |= {"contexts": "contexts/list.txt"} | ({"terms": entry.terms} if entry.terms else {})
    if options["model"].startswith("fairseq2:"):
        raise InputError(f"{entry.name} is a fairseq2 model, for which no image can be made")
    for key, revision in MODEL_OPTIONS.items():
        if settings.get(revision):
            options[key] = _pinned(entry, key, options[key], settings[revision], folder)
    names = {name: options[name] for name in (*MODEL_OPTIONS, *POLICY_OPTIONS) if name in options}
    _write_logs(entry.run_folder / "instances.log", names, folder)
    scoring = scoring_config(options["target_lang"])
    config = {"type": "simulagents.simulstream.Processor", "speech_chunk_size": options.pop("chunk_ms") / 1000}
    _write_yaml(folder / "scoring.yaml", scoring)
    _write_yaml(folder / "processor.yaml", config := config | scoring | options)
    return config


def _copy_policy(entry: Entry, key: str, policy: str, digest: str, folder: Path) -> str:
    """Returns its address in the bundle. This runs none of its code."""
    if plugins.digest(address := str(address_of(policy))) != digest:
        raise InputError(f"{address} has changed since {entry.name} ran with it; run the comparison again")
    main = plugins.copy_source(address, folder / key if (is_file := plugins.is_file(address)) else folder.parent)
    return f"./{entry.pair}/{key}/{main.name}:{plugins.split(address)[1]}" if is_file else address


def _pinned(entry: Entry, key: str, model: str, revision: str, folder: Path) -> str:
    """Its name with the commit, or that of its copy in the bundle."""
    if not revision.startswith(FOLDER_REVISION):
        return f"{model.partition('@')[0]}@{revision}"
    if not (local := Path(model)).is_dir():
        raise InputError(f"the {key} folder of {entry.name} is gone: {local}")
    if revision != FOLDER_REVISION + fingerprint(local):
        raise InputError(f"{local} has changed since {entry.name} ran on it; run the comparison again")
    _copy_model(local, folder / key)
    return f"./{entry.pair}/{key}"


def _copy_model(model: Path, copy: Path) -> None:
    """Its folder may also hold tokens, logs and training data."""
    from simulagents.models import read_checkpoint  # it imports torch

    for name, file in read_checkpoint(str(model)).loaded_files().items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy / name)


def _write_logs(log: Path, names: dict[str, str], folder: Path) -> None:
    """In both formats, and without the paths of this machine."""
    lines = [json.loads(line) for line in read_text(log).split("\n") if line]
    for line, name in zip(lines, short_names([line["source"][0] for line in lines]), strict=True):
        line["source"] = [name]
        line["simulagents"]["options"] |= names
    write_lines(folder / "instances.log", lines)
    write_lines(folder / "simulstream.jsonl", simulstream_lines(read_log(folder)))


def _requirements() -> str:
    """The versions that made the dev logs, without a local build's suffix such as +cpu."""
    needed = [line for line in requires("simulagents") or [] if "extra ==" not in line] + ["simulstream"]
    names = [re.split(r"[<>=!~ ;]", line)[0] for line in needed]
    return "".join(f"{name}=={version(name.split('[')[0]).split('+')[0]}\n" for name in names)
