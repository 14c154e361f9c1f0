"""The one merge of defaults: the user's values, then the policy's, the preset's or the model's, then built-ins."""

from collections.abc import Callable

from simulagents.errors import InputError
from simulagents.options import Options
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
_RULE_OF = {"sentence_wait_ms": "sentence-wait", "history_slack_ms": "slack", "language_contrast": "contrast"}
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
        options = options.filled("preset paper", {"rules": "none", "policy": "offline" if options.is_offline else None})
        if options.tta and not options.is_offline:
            raise InputError("the EM-tok paper adapts to whole utterances, so its preset takes the offline policy")
    options = _with_those_of_adaptation(_with_the_policys(options))
    options = add_the_models(options).filled("built-in", _BUILT_IN)
    return _without_idle_options(_with_the_policys(options))  # the model may have chosen the policy


def _without_idle_options(options: Options) -> Options:
    idle = [name for name, rule in _RULE_OF.items() if getattr(options, name) and rule not in options.active_rules]
    if asked := [name for name in idle if name in options.chosen]:
        raise InputError(f"{asked[0]} has no effect while its rule is off; add {_RULE_OF[asked[0]]} to rules")
    return options.changed("its rule is off", dict.fromkeys(idle, 0))


def _with_the_policys(options: Options) -> Options:
    if options.policy is None:
        return options
    return options.filled("policy", load_policy(options.policy).defaults_for(options))


def _with_those_of_adaptation(options: Options) -> Options:
    if not options.tta:
        return options
    options = options.filled("adaptation", {"tta_mode": "episodic" if options.policy == "offline" else "continual"})
    return options.filled("adaptation", _EPISODIC if options.tta_mode == "episodic" else _CONTINUAL)


def described(options: Options) -> str:
    """Each value with its source, for `--show-options`."""
    return "\n".join(f"{name:<30}{options.values[name]!s:<32}  {source}" for name, source in options.sources.items())
