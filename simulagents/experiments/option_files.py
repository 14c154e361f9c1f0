"""The file of `run --config` and of `simuleval --system-config`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from simulagents import plugins
from simulagents.errors import at_key
from simulagents.evaluation.testsets import Recording, with_terms
from simulagents.experiments.processor_config import processor_options
from simulagents.experiments.record import Record, is_record
from simulagents.files.settings import read_settings
from simulagents.options import MODEL_OPTIONS, TRANSLATORS

_SIMULEVALS_NAMES = {"source_segment_size": "chunk_ms", "dtype": "precision"}


@dataclass(frozen=True)
class OptionFile:
    layers: dict[str, dict[str, Any]] = field(default_factory=dict)  # for `Options.of`
    contexts: Path | None = None
    terms: dict[str | None, str] = field(default_factory=dict)  # of an earlier run's recordings, by their digests

    def with_terms(self, recordings: list[Recording], context: Path | None, contexts: Path | None) -> list[Recording]:
        if self.terms:
            recordings = [replace(one, terms=self.terms.get(one.fingerprint)) for one in recordings]
        return with_terms(recordings, context, contexts or self.contexts)


def read_option_file(path: Path, flags: dict[str, Any]) -> OptionFile:
    """A run's run.json, a simulstream processor's config, or SimulEval's. `flags` will win over its values."""
    if is_record(path):
        record = Record.read(path)
        heard = record.heard() if record.recordings else []
        return OptionFile(
            record.layers(flags), terms={one.digest: one.terms for one in heard if one.digest and one.terms}
        )
    if isinstance(config := read_settings(path), dict):
        config = {str(key).replace("-", "_"): value for key, value in config.items()}
        config = {_SIMULEVALS_NAMES.get(key, key): _found(key, value, path.parent) for key, value in config.items()}
        config.pop("agent_class", None)
    with at_key(str(path)):
        values = processor_options(config).given
    return OptionFile({"config file": values}, Path(config["contexts"]) if config.get("contexts") else None)


def policy_in(path: Path, key: str) -> str | None:
    if is_record(path):
        policy = Record.read(path).policy(key)
    else:
        config = read_settings(path)
        policy = _found(key, config.get(key), path.parent) if isinstance(config, dict) else None
    return policy if isinstance(policy, str) else None


def _found(key: str, value: Any, beside: Path) -> Any:
    """simulstream reads paths from the working folder, and SimulEval from the config's. Both work."""
    key = key.removeprefix(TRANSLATORS)
    if key not in (*MODEL_OPTIONS, "policy", "options_file", "context", "contexts") or not isinstance(value, str):
        return value
    if key == "policy" and not plugins.is_file(value):
        return value
    file = plugins.split(value)[0] if key == "policy" else value
    return str(beside.absolute() / value) if not Path(file).exists() and (beside / file).exists() else value
