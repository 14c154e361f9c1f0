"""The one merge of defaults. What the user gives wins, then the preset, the policy, the model, and the built-ins."""

from collections.abc import Callable, Mapping
from typing import Any

from simulagents.errors import InputError
from simulagents.options import EXACT, Options
from simulagents.policies.loading import load_policy

_BUILT_IN = {
    "policy": "streamatt",
    "rules": "all",
    "text_history": "punctuation",
    "z_score": False,
    "sentence_wait_ms": 0,
    "history_slack_ms": 0,
    "max_audio_ms": 30_000,
    "max_new_tokens": 32,
    "beams": 1,
    "repetition_penalty": 1.0,
    "no_repeat_ngram": 0,
    "terms_tokens": 256,
    "skip_silence": True,
}
# The EM-tok paper's settings, and ours for adapting as the recording goes on.
_EPISODIC = {"tta_candidates": 16, "tta_steps": 10, "tta_lr": 1e-3, "tta_parameters": "norms", "tta_stop_entropy": 0.0}
_CONTINUAL = {
    "tta_candidates": 8,
    "tta_steps": 1,
    "tta_lr": 1.5e-3,
    "tta_parameters": "encoder-norms",
    "tta_stop_entropy": 0.4,
    "tta_forgetting": 0.05,
}


def with_all_defaults(options: Options, add_the_models: Callable[[Options], Options]) -> Options:
    """Each layer fills only what those before it have left open. Merging twice changes nothing."""
    if options.preset == "paper":
        options = fill(options, "preset paper", {"rules": "none", "policy": "offline" if options.tta else None})
        if options.tta and options.policy != "offline":
            raise InputError("the EM-tok paper adapts to whole utterances, so its preset takes the offline policy")
    options = _with_those_of_adaptation(_with_the_policys(options))
    options = fill(add_the_models(options), "built-in", _BUILT_IN)
    return _with_the_policys(options)  # the model may have chosen the policy


def fill(options: Options, source: str, defaults: Mapping[str, Any]) -> Options:
    """With `exact` or the preset paper, a default that approximates gives way to the value that does not."""
    if reason := "exact" if options.exact else "preset paper" if options.preset == "paper" else None:
        options = options.filled(reason, {name: value for name, value in EXACT.items() if name in defaults})
    return options.filled(source, defaults)


def _with_the_policys(options: Options) -> Options:
    if options.policy is None:
        return options
    return fill(options, "policy", load_policy(options.policy).defaults_for(options))


def _with_those_of_adaptation(options: Options) -> Options:
    if not options.tta:
        return options
    options = fill(options, "adaptation", {"tta_mode": "episodic" if options.policy == "offline" else "continual"})
    return fill(options, "adaptation", _EPISODIC if options.tta_mode == "episodic" else _CONTINUAL)


def described(options: Options) -> str:
    """Each value with its source, for `--show-options`."""
    return "\n".join(f"{name:<20}{options.values[name]!s:<32}  {source}" for name, source in options.sources.items())
