"""Every option, defined once. Flags, YAML keys and Python fields all come from `Options`."""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, StrictBool

from simulagents.errors import InputError, at_key, shown, unknown_name
from simulagents.files.settings import Section, read_settings
from simulagents.text.languages import has_unusual_script, language_code

# Our additions to the published procedure. engine/rules has their code.
RULE_NAMES = (
    "crowded", "phantom", "contrast", "mark-time", "silent-peak", "sentence-wait", "wait-anchor", "rereading",
    "early-stop", "loop", "stall", "last-word", "early-word", "number", "sentence-cut", "clause-cut", "slack",
    "quiet-cut", "opener", "pause",
)  # fmt: skip
TEXT_RULES = ("loop", "early-word", "doubt", "agreed")
_ALL_RULES = tuple(dict.fromkeys([*RULE_NAMES, *TEXT_RULES]))
# The values at which these options approximate nothing. `exact` insists on them, and the preset paper starts from them.
EXACT = {"padding_stride": 1, "freeze_ms": 0, "skip_silence": False, "tta_stop_entropy": 0.0}
# The policies whose options are all fields of `Options`. Any other may declare more.
PLAIN_POLICIES = (None, "doa", "streamatt", "alignatt", "local-agreement", "wait-k", "offline")
# What a text model takes beside the task. In a cascade, these names get the prefix.
TEXT_OPTIONS = (
    "policy", "rules", "without", "chunk_words", "cutoff_words", "wait_k", "layers", "heads", "z_score", "text_history",
    "history_length", "context_tokens", "max_source_words", "max_history_tokens", "max_new_tokens", "beams",
    "repetition_penalty", "no_repeat_ngram", "prompt", "terms", "terms_tokens", "device", "precision",
)  # fmt: skip
TRANSLATORS = "translator_"
POLICY_OPTIONS = ("policy", "translator_policy")
MODEL_OPTIONS = {"model": "model_revision", "translator": "translator_revision"}  # and what a log calls their revisions
DEVICE_OPTIONS = ("device", "translator_device")
DEFAULT_TRANSLATOR = "Qwen/Qwen3-4B-Instruct-2507"
_CHOOSERS = {"given", "flag", "config file", "options file", "agent", "policy"}
_CUTOFFS = {"cutoff_ms", "cutoff_frames", "cutoff_words"}
_MOST_INDICES = 10_000
_PAIRS = re.compile(r"\d{1,4}:\d{1,4}(, ?\d{1,4}:\d{1,4})*")
_INDICES = re.compile(r"all|\d{1,4}(-\d{1,4})?(, ?\d{1,4}(-\d{1,4})?)*")


def _written_language(name: str) -> str:
    if has_unusual_script(name):
        usual = language_code(name)
        raise InputError(f"models write {usual} in its usual script, not as {name}; give {usual}")
    return language_code(name)


_Whole = Annotated[int, Field(strict=True, ge=0)]
_Real = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
_Spoken = Annotated[str, AfterValidator(language_code)]
_Written = Annotated[str, AfterValidator(_written_language)]
_Method = Literal["greedy-em", "em-seq", "em-tok", "em-tok-b", "pg-tok", "ent-tok"]


def _option(help: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=help, **limits)


class Options(Section, frozen=True, extra="allow"):
    """How to stream. What is left out, or None, gets the default that suits the model and the task."""

    model: str | None = _option("Hub name or folder (default: whisper-small, or one that can do the task)")
    source_lang: _Spoken | None = _option("spoken language (default: detected)")
    target_lang: _Written | None = _option("written language (default: the spoken one)")
    policy: str | None = _option(
        "doa, streamatt, alignatt, local-agreement, wait-k, edatt, hold-n, offline, or your own as FILE.py:NAME or "
        "MODULE:NAME, which runs that code"
    )
    preset: Literal["default", "paper"] = _option("paper: the method as published, with none of our rules", "default")
    rules: str | None = _option("our additions to the method: all, none, or names separated by commas")
    without: str | None = _option("rules to turn off, separated by commas")
    chunk_ms: _Whole = _option("audio read between two decisions", 1000, ge=10)
    cutoff_ms: _Whole | None = _option("withhold tokens that attend to this much of the newest audio")
    cutoff_frames: _Whole | None = _option("the cutoff in the model's audio positions, the papers' f")
    sentence_wait_ms: _Whole | None = _option("extra cutoff for the first word of a sentence, while speech goes on")
    wait_k: _Whole | None = _option("source words that the wait-k policy stays behind", ge=1)
    word_ms: _Whole | None = _option("the speech that wait-k counts as one word", ge=1)
    layers: str | None = _option("decoder layers whose attention is averaged, from 0: all, 3 or 0,8-11")
    heads: str | None = _option("the heads of those layers, written likewise, or layer:head pairs such as 1:1,2:7")
    z_score: StrictBool | None = _option("standardise each audio position over the tokens before taking peaks")
    text_history: Literal["punctuation", "words", "chars"] | None = _option("which written text keeps its audio")
    history_length: _Whole | None = _option("words or characters of text history; with punctuation, the fewest words")
    history_slack_ms: _Whole | None = _option("drop nothing until the window is this long (0 if you set a history)")
    context_tokens: _Whole | None = _option("tokens of older text that stay in the prompt without audio")
    max_audio_ms: _Whole | None = _option("hard cap on the audio window", ge=2000)
    max_history_tokens: _Whole = _option("hard cap on the text history", 128, ge=1)
    max_new_tokens: _Whole | None = _option("tokens decoded per chunk, or per second of a longer one", ge=8)
    beams: _Whole | None = _option("beam width; 1 is greedy search", ge=1)
    repetition_penalty: _Real | None = _option("makes tokens that came before less likely; 1 is off", ge=1)
    no_repeat_ngram: _Whole | None = _option("forbid a second n-gram of this many tokens; 0 is off")
    language_contrast: _Real | None = _option("how hard Canary is steered out of the spoken language; 0 is off", le=1)
    prompt: str | None = _option("an LLM's instruction or T5's prefix; {source} and {target} become the languages")
    instruction_first: StrictBool | None = _option("put it before the audio, where it is computed only once")
    terms: str | None = _option("names and terms that may be spoken, separated by commas, the most important first")
    terms_tokens: _Whole | None = _option("room for those terms in the prompt")
    tta: _Method | None = _option("adapt Whisper to the audio by this method (default: off)")
    tta_mode: Literal["episodic", "continual"] | None = _option(
        "restore the weights after each utterance, or keep them"
    )
    tta_candidates: _Whole | None = _option("samples or beams for each step, the paper's G", ge=1)
    tta_steps: _Whole | None = _option("updates for each utterance", ge=1)
    tta_lr: _Real | None = _option("AdamW's learning rate")
    tta_parameters: Literal["norms", "encoder-norms", "decoder-norms"] | None = _option("what is adapted")
    tta_stop_entropy: _Real | None = _option("stop adapting below this entropy, in nats per token; 0 is off")
    tta_forgetting: _Real | None = _option("share of continual adaptation undone before each utterance", le=1)
    seed: _Whole = _option("for the samples that adaptation draws", 0, lt=2**63)
    translator: str | None = _option("a text model, which translates what the speech model transcribes")
    show_tail: StrictBool | None = _option("let the translator see the withheld end of the transcript")
    chunk_words: _Whole | None = _option("source words that a text model reads between two decisions", ge=1)
    cutoff_words: _Whole | None = _option("withhold tokens that attend to this many of the newest source words")
    max_source_words: _Whole | None = _option("a sentence that gets this long is ended", ge=4)
    device: str = _option("auto, cpu, cuda or cuda:N", "auto")
    precision: Literal["fp32", "fp16", "bf16", "int8"] | None = _option("number format (default: by model and device)")
    cuda_graphs: StrictBool | None = _option("replay passes as CUDA graphs; this has not run on a GPU yet")
    padding_stride: _Whole | None = _option("encode one in this many of Whisper's padding frames", ge=1)
    freeze_ms: _Whole | None = _option("audio is not computed again once this much has followed it; 0 is off")
    skip_silence: StrictBool | None = _option("leave the model idle while nobody speaks (default: on)")
    exact: StrictBool = _option("turn off every approximation", False)

    _sources: dict[str, str] = PrivateAttr(default_factory=dict)

    def __init__(self, /, **values: Any) -> None:
        if file := values.pop("options_file", None):
            values = overridden(
                _read_options(file), {name: value for name, value in values.items() if value is not None}
            )
        for name, value in values.items():
            if is_policys_own(name) and values.get("policy") in PLAIN_POLICIES:
                raise unknown_name("option", name, [*OPTION_NAMES, *prefixed(dict.fromkeys(TEXT_OPTIONS))])
            if not (isinstance(value, str | int | float | None) or name.endswith("options_file")):
                raise InputError(f"{name} must be one value, not {shown(value)}")
        values = {name: value for name, value in values.items() if value is not None}
        if translators := unprefixed(values):
            values = without_prefixed(values) | prefixed(_checked_for_a_translator(translators))
        with self.naming_the_key():
            super().__init__(**values)
        self._sources.update(dict.fromkeys(values, "given"))
        self._check_together()

    def _check_together(self) -> None:
        if (self.layers, self.heads) != (None, None):
            parse_heads(self.layers, self.heads, _MOST_INDICES, _MOST_INDICES)
        parse_rules(self.rules)
        parse_rules(self.without)
        if len(cutoffs := [name for name, value in self if name in _CUTOFFS and value is not None]) > 1:
            raise InputError(f"give {cutoffs[0]} or {cutoffs[1]}, not both")
        if self.tta and self.tta_mode == "episodic" and self.policy != "offline":
            raise InputError("episodic adaptation needs the whole utterance, so it goes with the offline policy")
        if self.exact and (on := [name for name in self.approximations if name in EXACT]):
            raise InputError(f"exact turns off {on[0]}; leave it out")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Options) and (self.values, self.given) == (other.values, other.given)

    def __hash__(self) -> int:
        return hash(frozenset(self.values.items()))

    @property
    def values(self) -> dict[str, Any]:
        """All fields, and the options that the policy declares."""
        return dict(self)

    @property
    def sources(self) -> dict[str, str]:
        """Where each value comes from, such as a flag or the model's defaults."""
        return {name: self._sources.get(name, "built-in") for name, value in self if value is not None}

    @property
    def given(self) -> dict[str, Any]:
        """What it takes to make these options again."""
        return {name: value for name, value in self if name in self._sources}

    @property
    def chosen(self) -> dict[str, Any]:
        """The values that the user or a policy asked for, as opposed to defaults."""
        return {name: value for name, value in self.given.items() if self._sources[name] in _CHOOSERS}

    @property
    def names_head_pairs(self) -> bool:
        return ":" in (self.heads or "")

    @property
    def is_offline(self) -> bool:
        """Also before defaults are filled: the EM-tok paper adapts to whole utterances."""
        return self.policy == "offline" or (self.policy is None and self.preset == "paper" and bool(self.tta))

    def replace(self, **changes: Any) -> Self:
        return self.changed("given", changes)

    __replace__ = replace

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        return self.replace(**update or {})  # pydantic's own would neither check the values nor note their source

    def filled(self, source: str, defaults: Mapping[str, Any]) -> Self:
        """With `defaults` for what has no value yet. A cutoff in one unit also stands for the other."""
        taken = self._sources.keys() | (_CUTOFFS if _CUTOFFS & self._sources.keys() else set())
        taken |= {"layers"} if self.names_head_pairs else set()
        new = {name: value for name, value in defaults.items() if name not in taken}
        reason = "exact" if self.exact else "preset paper" if self.preset == "paper" else ""
        exact = {name: EXACT[name] for name in new if reason and name in EXACT}
        return self.changed(source, new | exact).changed(reason, exact)

    def with_defaults(self, **defaults: Any) -> Self:
        return self.filled("default", defaults)

    def changed(self, source: str, changes: Mapping[str, Any]) -> Self:
        if not changes:
            return self
        changed = type(self)(**self.given | dict(changes))
        changed._sources.update(
            {name: source if name in changes else self._sources.get(name, "options file") for name in changed._sources}
        )
        return changed

    @classmethod
    def of(cls, layers: Mapping[str, dict[str, Any]]) -> Self:
        """From the values of each source. A later source wins."""
        options = cls(**functools.reduce(overridden, layers.values()))
        sources = {name: source for source, values in layers.items() for name in values}
        options._sources.update({name: sources.get(name, "options file") for name in options._sources})
        return options

    def mapped(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Self:
        """With some options renamed or left out. Each keeps its source."""
        return self.from_sources(change(self.given), change(dict(self._sources)))

    @classmethod
    def from_sources(cls, values: dict[str, Any], sources: dict[str, str]) -> Self:
        options = cls(**values)
        options._sources.update({name: sources[name] for name in options._sources})
        return options

    @property
    def active_rules(self) -> list[str]:
        """The rules that are on, once defaults are filled."""
        return [name for name in parse_rules(self.rules) if name not in parse_rules(self.without, _ALL_RULES)]

    @property
    def approximations(self) -> list[str]:
        """The approximations that are on, once defaults are filled."""
        off = {"precision": "fp32", "instruction_first": False, **EXACT}
        on = [name for name in off if getattr(self, name) not in (None, off[name])]
        return [name for name in on if self.tta or not name.startswith("tta_")]


OPTION_NAMES = list(Options.model_fields)


def is_policys_own(name: str) -> bool:
    """Whether only the policy could know this option."""
    return name not in OPTION_NAMES and not name.startswith(TRANSLATORS)


def prefixed[T](values: Mapping[str, T]) -> dict[str, T]:
    return {TRANSLATORS + name: value for name, value in values.items()}


def unprefixed[T](values: Mapping[str, T]) -> dict[str, T]:
    """The translator's, under their plain names."""
    return {name.removeprefix(TRANSLATORS): value for name, value in values.items() if name.startswith(TRANSLATORS)}


def without_prefixed[T](values: Mapping[str, T]) -> dict[str, T]:
    return {name: value for name, value in values.items() if not name.startswith(TRANSLATORS)}


def _checked_for_a_translator(values: dict[str, Any]) -> dict[str, Any]:
    with at_key("translator"):
        given = Options(**values).given
    if others := [name for name in given if name not in TEXT_OPTIONS and not is_policys_own(name)]:
        raise unknown_name("option", TRANSLATORS + others[0], prefixed(dict.fromkeys(TEXT_OPTIONS)))
    return given


def overridden(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`values | changes`, where a cutoff in either unit replaces one in the other."""
    replaced = _CUTOFFS if changes.keys() & _CUTOFFS else set()
    return {name: value for name, value in values.items() if name not in replaced} | changes


def _read_options(file: object) -> dict[str, Any]:
    if not isinstance(file, str | Path):
        raise InputError(f"options_file must be a path, not {shown(file)}")
    if not isinstance(values := read_settings(Path(file).expanduser()), dict):
        raise InputError(f"{file} must hold options with their values")
    with at_key(str(file)):
        return Options(**{str(name): value for name, value in values.items() if name != "options_file"}).given


def parse_rules(text: str | None, every: Collection[str] = RULE_NAMES) -> list[str]:
    """`all` stands for `every`."""
    names = (text or "").replace(",", " ").split()
    if unknown := [name for name in names if name not in (*_ALL_RULES, "all", "none")]:
        raise unknown_name("rule", unknown[0], _ALL_RULES)
    return [name for name in _ALL_RULES if name in names or ("all" in names and name in every)]


def parse_heads(layers: str | None, heads: str | None, layer_count: int, head_count: int) -> dict[int, list[int]]:
    """For each layer that is read, its heads."""
    if heads is None or ":" not in heads:
        return dict.fromkeys(parse_indices("layers", layers, layer_count), parse_indices("heads", heads, head_count))
    if not _PAIRS.fullmatch(heads):
        raise InputError(f"pairs of heads must be like 1:1,2:7, not {heads!r}")
    if layers is not None:
        raise InputError("pairs of heads name their layers, so leave out layers")
    chosen: dict[int, list[int]] = {}
    for layer, head in sorted({tuple(map(int, pair.split(":"))) for pair in heads.split(",")}):
        parse_indices("layers", str(layer), layer_count)
        chosen.setdefault(layer, []).extend(parse_indices("heads", str(head), head_count))
    return chosen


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
