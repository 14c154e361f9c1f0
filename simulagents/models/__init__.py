"""Finds the family that a checkpoint belongs to."""

import importlib
from contextlib import nullcontext
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import transformers

from simulagents import plugins
from simulagents.errors import InputError
from simulagents.models.checkpoint import Checkpoint
from simulagents.models.families.fairseq2_s2t import Fairseq2S2t
from simulagents.models.family import Family
from simulagents.models.files import naming_the_model

# A checkpoint's `model_type`, and the class in this package that runs it.
FAMILIES = {
    "whisper": "whisper.Whisper",
    "seamless_m4t": "seamless.Seamless",
    "seamless_m4t_v2": "seamless.SeamlessV2",
    "canary": "canary.Canary",
    "phi4_multimodal": "phi4.Phi4",
    "qwen3_omni_moe": "qwen_omni.Qwen3Omni",
    "qwen3_omni_moe_thinker": "qwen_omni.Qwen3Omni",
    "qwen2_5_omni": "qwen_omni.Qwen25Omni",
    "qwen2_5_omni_thinker": "qwen_omni.Qwen25Omni",
    "qwen3_asr": "qwen3_asr.Qwen3Asr",
    "voxtral": "voxtral.Voxtral",
    "t5": "t5.T5",
    "marian": "marian.Marian",
    "m2m_100": "nllb.Nllb",
    **dict.fromkeys(
        ["llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "gemma3", "gemma3_text", "gemma4", "gemma4_text"],
        "chat_llm.ChatLlm",
    ),
}
_FAIRSEQ2 = "fairseq2:"
# Checkpoints whose main branch works only with the code in their repository, which we never run.
_NATIVE_REVISIONS = {"microsoft/Phi-4-multimodal-instruct": "refs/pr/70"}


def read_model(name: str) -> Family:
    """Everything but the weights."""
    if name.startswith(_FAIRSEQ2):
        return Fairseq2S2t(name, name.removeprefix(_FAIRSEQ2))
    return read_checkpoint(name)


def read_checkpoint(name: str) -> Checkpoint:
    if name.startswith((".", "/")) and not Path(name).is_dir():
        raise InputError(f"no such model folder: {name}")
    path, _, asked = (name, "", "") if Path(name).is_dir() else name.partition("@")
    revision = asked or _NATIVE_REVISIONS.get(path)
    with naming_the_model(name):
        family = transformers.PreTrainedConfig.get_config_dict(path, revision=revision)[0].get("model_type")
        if family is None:
            raise InputError(f"{name} has no config.json in the format of transformers")
        if family == "phi4mm":
            raise InputError(f"{name} needs its repository's own code; use revision refs/pr/70 of Phi-4-multimodal")
    family_class = _family_class(name, family)  # outside `with`, so that a plug-in's errors keep their traceback
    with naming_the_model(name) if family in FAMILIES else nullcontext():
        return family_class(name, path, revision)


def _family_class(name: str, family: str) -> Any:
    if family in FAMILIES:
        module, class_name = FAMILIES[family].split(".")
        return getattr(importlib.import_module(f"{__name__}.families.{module}"), class_name)
    installed = entry_points(group="simulagents.families")
    if family not in installed.names:
        raise InputError(f"{name} is a {family} model; supported: {', '.join([*FAMILIES, *installed.names])}")
    family_class = plugins.load(installed[family].value)
    family_class.plugin = installed[family].value
    return family_class
