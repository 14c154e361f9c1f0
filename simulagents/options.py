"""Every option, defined once. Flags and Python fields both come from `Options`."""

import dataclasses
import math
import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import dataclass, field
from typing import Any, Self

from simulagents.errors import InputError, shown, unknown_name
from simulagents.policies import POLICIES
from simulagents.text.languages import has_unusual_script, language_code
from simulagents.tta.losses import METHODS

_INDICES = re.compile(r"all|\d{1,4}(-\d{1,4})?(, ?\d{1,4}(-\d{1,4})?)*")
# What `exact` makes of the options that approximate. A precision or an order of the prompt is the user's to name.
EXACT = {"padding_stride": 1, "freeze_ms": 0, "skip_silence": False, "tta_stop_entropy": 0.0}
# The EM-tok paper's settings, and ours for adapting as the recording goes on.
_EPISODIC = {"tta_candidates": 16, "tta_steps": 10, "tta_lr": 1e-3, "tta_parameters": "norms", "tta_stop_entropy": 0.0}
_CONTINUAL = _EPISODIC | {
    "tta_candidates": 8,
    "tta_steps": 1,
    "tta_lr": 1.5e-3,
    "tta_parameters": "encoder-norms",
    "tta_stop_entropy": 0.4,
    "tta_forgetting": 0.05,
}


def _option(kind: type, help: str, default: Any = None, **limits: Any) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help, **limits})


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to stream. A field left at None gets the default that suits the model and the task."""

    model: str | None = _option(str, "Hub name or folder (default: whisper-small, or one that can do the task)")
    source_lang: str | None = _option(str, "spoken language (default: detected)")
    target_lang: str | None = _option(str, "written language (default: the spoken one)")
    policy: str | None = _option(str, "what decides when a word is written", choices=tuple(POLICIES))
    chunk_ms: int = _option(int, "audio read between two decisions", 1000, least=10)
    cutoff_ms: int | None = _option(int, "withhold tokens that attend to this much of the newest audio")
    cutoff_frames: int | None = _option(int, "the cutoff in the model's audio positions, the papers' f")
    sentence_wait_ms: int | None = _option(int, "extra cutoff for the first word of a sentence, while speech goes on")
    wait_k: int | None = _option(int, "source words that the wait-k policy stays behind", least=1)
    word_ms: int | None = _option(int, "the speech that wait-k counts as one word", least=1)
    layers: str | None = _option(str, "decoder layers whose attention is averaged, from 0: all, 3 or 0,8-11")
    heads: str | None = _option(str, "the heads of those layers, written likewise")
    z_score: bool | None = _option(bool, "standardise each audio position over the tokens before taking peaks")
    text_history: str | None = _option(
        str, "which written text keeps its audio in the window", choices=("punctuation", "words", "chars")
    )
    history_length: int | None = _option(
        int, "words or characters of text history; with punctuation, the fewest words kept"
    )
    history_slack_ms: int | None = _option(int, "drop nothing until the window is this long (0 if you set a history)")
    context_tokens: int | None = _option(int, "tokens of older text that stay in the prompt without audio")
    max_audio_ms: int | None = _option(int, "hard cap on the audio window", least=2000)
    max_history_tokens: int = _option(int, "hard cap on the text history", 128, least=1)
    max_new_tokens: int | None = _option(int, "tokens decoded per chunk, or per second of a longer one", least=8)
    beams: int | None = _option(int, "beam width; 1 is greedy search", least=1)
    repetition_penalty: float | None = _option(float, "makes tokens that came before less likely; 1 is off", least=1)
    no_repeat_ngram: int | None = _option(int, "forbid a second n-gram of this many tokens; 0 is off")
    language_contrast: float | None = _option(
        float, "how hard Canary is steered away once a translation stays in the spoken language; 0 is off", most=1
    )
    prompt: str | None = _option(str, "a speech LLM's instruction; {source} and {target} become the languages")
    instruction_first: bool | None = _option(bool, "put it before the audio, where it is computed only once")
    terms: str | None = _option(
        str, "names and terms that may be spoken, separated by commas, the most important first"
    )
    terms_tokens: int | None = _option(int, "room for those terms in the prompt")
    tta: str | None = _option(str, "adapt Whisper to the audio by this method (default: off)", choices=tuple(METHODS))
    tta_mode: str | None = _option(
        str, "restore the weights after each utterance, or keep them", choices=("episodic", "continual")
    )
    tta_candidates: int | None = _option(int, "samples or beams for each step, the paper's G", least=1)
    tta_steps: int | None = _option(int, "updates for each utterance", least=1)
    tta_lr: float | None = _option(float, "AdamW's learning rate")
    tta_parameters: str | None = _option(str, "what is adapted", choices=("norms", "encoder-norms", "decoder-norms"))
    tta_stop_entropy: float | None = _option(float, "stop adapting below this entropy, in nats per token; 0 is off")
    tta_forgetting: float | None = _option(float, "share of continual adaptation undone before each utterance", most=1)
    seed: int = _option(int, "for the samples that adaptation draws", 0, most=2**63 - 1)
    device: str = _option(str, "auto, cpu, cuda or cuda:N", "auto")
    precision: str | None = _option(
        str, "number format (default: by model and device)", choices=("fp32", "fp16", "bf16")
    )
    cuda_graphs: bool | None = _option(bool, "replay passes on a GPU as CUDA graphs (default: where they can be)")
    padding_stride: int | None = _option(int, "encode one in this many of Whisper's padding frames", least=1)
    freeze_ms: int | None = _option(int, "audio is not computed again once this much has followed it; 0 is off")
    skip_silence: bool | None = _option(bool, "leave the model idle while nobody speaks (default: on)")
    exact: bool = _option(bool, "turn off every approximation", False)

    def __new__(cls, **values: Any) -> Self:
        for name in values:
            if name not in OPTION_NAMES:
                raise unknown_name("option", name, OPTION_NAMES)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for option in dataclasses.fields(self):
            object.__setattr__(self, option.name, _checked(option, getattr(self, option.name)))
        for name in ("layers", "heads"):
            parse_indices(name, getattr(self, name), 10_000)
        if self.target_lang and has_unusual_script(self.target_lang):
            usual = language_code(self.target_lang)
            raise InputError(f"models write {usual} in its usual script, not as {self.target_lang}; give {usual}")
        for name in ("source_lang", "target_lang"):
            if (language := getattr(self, name)) is not None:
                object.__setattr__(self, name, language_code(language))
        if self.cutoff_ms is not None and self.cutoff_frames is not None:
            raise InputError("give cutoff_ms or cutoff_frames, not both")
        if self.tta and self.tta_mode == "episodic" and self.policy != "offline":
            raise InputError("episodic adaptation needs the whole utterance, so it goes with the offline policy")
        if self.exact and (on := [name for name in self.approximations if name in EXACT]):
            raise InputError(f"exact turns off {on[0]}; leave it out")

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def with_defaults(self, **defaults: Any) -> Self:
        """Fill the fields that are still None."""
        if self.cutoff_frames is not None or self.cutoff_ms is not None:
            defaults = {name: value for name, value in defaults.items() if name not in _CUTOFFS}
        if self.exact:
            defaults = {name: EXACT.get(name, value) for name, value in defaults.items()}
        return self.replace(**{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def with_policy_defaults(self) -> Self:
        """Fill what does not depend on the model."""
        options = self.with_defaults(**POLICIES[self.policy].defaults if self.policy else {})
        if self.tta:
            options = options.with_defaults(tta_mode="episodic" if self.policy == "offline" else "continual")
            options = options.with_defaults(**_EPISODIC if options.tta_mode == "episodic" else _CONTINUAL)
        return options.with_defaults(skip_silence=True)

    @property
    def given(self) -> dict[str, Any]:
        """The fields that are not at their defaults."""
        return {name: value for name, value in vars(self).items() if value != getattr(Options, name)}

    @property
    def approximations(self) -> list[str]:
        """The approximations that are on, once defaults are filled."""
        off = {"precision": "fp32", "instruction_first": False, **EXACT}
        on = [name for name in off if getattr(self, name) not in (None, off[name])]
        return [name for name in on if self.tta or not name.startswith("tta_")]

    @classmethod
    def add_flags(cls, parser: ArgumentParser) -> None:
        group = parser.add_argument_group("streaming options")
        for option in dataclasses.fields(cls):
            about = option.metadata
            settings: dict[str, Any] = {"default": option.default, "help": about["help"]}
            if about["kind"] is bool:
                settings["action"] = "store_true" if option.default is False else BooleanOptionalAction
            else:
                settings |= {"type": about["kind"], "choices": about.get("choices")}
                if option.default is not None:
                    settings["help"] += f" (default: {option.default})"
            group.add_argument("--" + option.name.replace("_", "-"), **settings)

    @classmethod
    def from_flags(cls, args: Namespace) -> Self:
        return cls(**{name: getattr(args, name) for name in OPTION_NAMES if hasattr(args, name)})


OPTION_NAMES = [option.name for option in dataclasses.fields(Options)]
_CUTOFFS = {"cutoff_ms", "cutoff_frames"}


def overridden(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`values | changes`, where a cutoff in either unit replaces one in the other."""
    replaced = _CUTOFFS if changes.keys() & _CUTOFFS else set()
    return {name: value for name, value in values.items() if name not in replaced} | changes


def changed_options(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """What would make results differ from recorded ones. An option that the record lacks was off."""
    return [
        name for name, value in now.items() if name != "device" and value != before.get(name, None if value else value)
    ]


def _checked(option: dataclasses.Field, value: Any) -> Any:
    about = option.metadata
    if value is None and option.default is None:
        return None
    if type(value) is int and (about["kind"] is float or option.name in ("layers", "heads")):
        value = about["kind"](value)
    if type(value) is not about["kind"]:
        raise InputError(f"{option.name} must be of type {about['kind'].__name__}, not {shown(value)}")
    if value not in about.get("choices", [value]):
        raise InputError(f"{option.name} must be one of {', '.join(about['choices'])}, not {shown(value)}")
    if about["kind"] in (int, float) and not about.get("least", 0) <= value < math.inf:
        raise InputError(f"{option.name} must be at least {about.get('least', 0)}, not {value}")
    if "most" in about and value > about["most"]:
        raise InputError(f"{option.name} must be at most {about['most']}, not {value}")
    return value


def parse_indices(name: str, text: str | None, count: int) -> list[int]:
    """`0,8-10` gives 0, 8, 9 and 10. None is `all`, which gives every index below `count`."""
    if text is None or text == "all":
        return list(range(count))
    spans = [list(map(int, part.split("-"))) for part in text.split(",")] if _INDICES.fullmatch(text) else []
    if not spans or any(span[0] > span[-1] for span in spans):
        raise InputError(f"{name} must be all, or numbers and ranges such as 0,8-11, not {text!r}")
    indices = sorted({index for span in spans for index in range(span[0], span[-1] + 1)})
    if indices[-1] >= count:
        raise InputError(f"the model has {name} 0 to {count - 1}, not {indices[-1]}")
    return indices
