"""Finds the family that a checkpoint belongs to, and loads it."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from transformers import PreTrainedConfig

from simulagents.errors import InputError, one_line
from simulagents.models.protocols import SpeechModel
from simulagents.options import DEFAULT_MODEL, Options

# A checkpoint's `model_type`, and the class in this package that runs it.
FAMILIES = {"whisper": "whisper.Whisper"}


def load_model(name: str | Path | None = None, options: Options | None = None) -> SpeechModel:
    """Load a checkpoint from the Hugging Face Hub or a local folder.

    With `options`, a task that the model can't do is refused before its weights are fetched, and they load
    for that device and precision. A stream that asks for another pair loads a second copy.
    """
    options = options or Options()
    name = str(name or options.model or DEFAULT_MODEL)
    if name.startswith((".", "/")) and not Path(name).is_dir():
        raise InputError(f"no such model folder: {name}")
    with _naming_the_model(name):
        family = PreTrainedConfig.get_config_dict(name)[0].get("model_type")
        if family is None:
            raise InputError(f"{name} has no config.json in the format of transformers")
        if family not in FAMILIES:
            raise InputError(f"{name} is a {family} model; supported: {', '.join(FAMILIES)}")
        module, class_name = FAMILIES[family].split(".")
        model: SpeechModel = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)(name)
        model.prepare(options)
    return model


@contextmanager
def _naming_the_model(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise InputError(f"can't load model {name}: {one_line(error)}") from error
