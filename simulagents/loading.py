"""From options to the models that they name."""

from pathlib import Path

from simulagents.defaults import described, with_all_defaults
from simulagents.models import read_model
from simulagents.models.choice import chosen_model
from simulagents.models.family import Family
from simulagents.options import Options
from simulagents.stages import prepare_stages, resolve_stages


def load_model(name: str | Path | None = None, options: Options | None = None) -> Family:
    """Load a checkpoint from a local folder, or from the Hugging Face Hub by `name` or `name@revision`.

    With `options`, a task that the model can't do is refused before its weights are fetched, and they load
    for that device and precision, as do those of a translator. Without, they load with the first stream.
    """
    model = read_model(str(name or chosen_model(options or Options())))
    if options is not None and model.reads_text:
        model.prepare(options)
    elif options is not None:
        prepare_stages(model, options)
    return model


def chunk_ms_of(options: Options) -> int:
    """For a front end that has to know it before the languages. A policy or the preset paper may set it."""
    published = read_model(chosen_model(options)).published(options) if options.preset == "paper" else {}
    return with_all_defaults(options, lambda so_far: so_far.with_defaults(chunk_ms=published.get("chunk_ms"))).chunk_ms


def shown_options(options: Options) -> str:
    """What `--show-options` prints. It loads no weights."""
    options = options.filled("built-in", {"model": chosen_model(options)})
    model = read_model(str(options.model))
    return described(model.resolve(options) if model.reads_text else resolve_stages(model, options).options)
