"""The file of `run --config` and of `simuleval --system-config`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulagents import plugins
from simulagents.errors import at_key
from simulagents.experiments.processor_config import processor_options
from simulagents.experiments.record import Record, is_record
from simulagents.files.settings import read_settings

_SIMULEVALS_NAMES = {"source_segment_size": "chunk_ms", "dtype": "precision"}


@dataclass(frozen=True)
class OptionFile:
    values: dict[str, Any]
    contexts: Path | None = None


def read_option_file(path: Path, flags: dict[str, Any]) -> OptionFile:
    """A run's run.json, a simulstream processor's config, or SimulEval's. `flags` will win over its values."""
    if is_record(path):
        return OptionFile(Record.read(path).values(flags))
    if isinstance(config := read_settings(path), dict):
        config = {str(key).replace("-", "_"): value for key, value in config.items()}
        config = {_SIMULEVALS_NAMES.get(key, key): _found(key, value, path.parent) for key, value in config.items()}
        config.pop("agent_class", None)
    with at_key(str(path)):
        values = processor_options(config).given
    return OptionFile(values, Path(config["contexts"]) if config.get("contexts") else None)


def _found(key: str, value: Any, beside: Path) -> Any:
    """simulstream reads paths from the working folder, and SimulEval from the config's. Both work."""
    if key not in ("model", "policy", "options_file", "context", "contexts") or not isinstance(value, str):
        return value
    if key == "policy" and not plugins.is_file(value):
        return value
    file = plugins.split(value)[0] if key == "policy" else value
    return str(beside.absolute() / value) if not Path(file).exists() and (beside / file).exists() else value
