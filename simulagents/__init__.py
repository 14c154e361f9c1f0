"""Simultaneous translation with offline speech models, on recordings of any length."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from simulagents.errors import InputError
from simulagents.options import Options

if TYPE_CHECKING:
    from simulagents.audio.decoding import read_audio
    from simulagents.loading import load_model
    from simulagents.stream import Stream
    from simulagents.text.terms import read_terms
    from simulagents.text.words import Word, running_text
    from simulagents.text_stream import TextStream

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Options",
    "Stream",
    "TextStream",
    "Word",
    "load_model",
    "read_audio",
    "read_terms",
    "running_text",
]

# Imported on first use, so that scoring and `--help` start without torch.
_LAZY_MODULES = {
    "load_model": "loading",
    "read_audio": "audio.decoding",
    "read_terms": "text.terms",
    "running_text": "text.words",
    "Stream": "stream",
    "TextStream": "text_stream",
    "Word": "text.words",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


# `simuleval --user-dir simulagents` imports this module alone and expects the metrics to be there.
if "simuleval.options" in sys.modules:
    importlib.import_module("simulagents.agents")
