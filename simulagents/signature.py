"""Says which variant of a method ran, and with what code."""

import re
from typing import Any

import simulagents
from simulagents import plugins
from simulagents.options import EXACT, POLICY_OPTIONS, RULE_NAMES, TEXT_RULES, TRANSLATORS, Options, unprefixed
from simulagents.policies.loading import address_of
from simulagents.provenance import code_digest

_NO_DEPARTURE = {
    "model", "source_lang", "target_lang", "device", "cuda_graphs", "policy", "preset", "rules", "without", "tta",
    "tta_mode", "precision", "exact", "translator", *EXACT,
}  # fmt: skip


def code_identity(options: Options, model: object) -> dict[str, Any]:
    """Digests of our code and of each plug-in's. It runs none of theirs."""
    addresses = {role: address_of(options.values.get(role)) for role in POLICY_OPTIONS}
    addresses["family"] = getattr(model, "plugin", None)
    digests = {role: plugins.digest(address) for role, address in addresses.items() if address}
    return {"code": code_digest(), "plugins": digests}


def settings_of(options: Options, model_revision: str | None, code: dict[str, Any]) -> dict[str, Any]:
    digests = {role: digest for role, digest in code["plugins"].items() if role == "family" or options.values.get(role)}
    return {
        "version": simulagents.__version__,
        **code | {"plugins": digests},
        "signature": _signature(options, code),
        "model_revision": model_revision,
        "options": options.values,
        "approximations": options.approximations,
    }


def _departures(options: Options) -> list[str]:
    """The options that were set beside the preset, other than those of the task and those shown elsewhere."""
    own = {name: value for name, value in options.chosen.items() if name.removeprefix(TRANSLATORS) not in _NO_DEPARTURE}
    return [name if name.endswith(("prompt", "terms")) else f"{name}={value}" for name, value in own.items()]


def _policy(options: Options, digest: str | None) -> str:
    policy = re.split(r"[/\\]", str(options.policy))[-1]  # without the user's folders
    return f"{policy}@{digest}" if digest else policy


def _rules(options: Options) -> str:
    on = options.active_rules
    off = [f"no-{name}" for name in (TEXT_RULES if options.max_source_words else RULE_NAMES) if name not in on]
    return ",".join(["all", *off] if len(off) < len(on) else on) or "none"


def _approximations(options: Options) -> str:
    return (
        ",".join(str(options.precision) if name == "precision" else name for name in options.approximations) or "none"
    )


def _signature(options: Options, code: dict[str, Any]) -> str:
    digests, text = code["plugins"], options.mapped(unprefixed)
    parts = {
        "policy": _policy(options, digests.get("policy")),
        "family": digests.get("family"),
        "tta": options.tta and f"{options.tta},{options.tta_mode}",
        "preset": "+".join([options.preset, *(_departures(options) if options.preset == "paper" else [])]),
        "rules": _rules(options),
        "approx": _approximations(options),
    }
    if text.policy:
        parts |= {
            "translator": _policy(text, digests.get("translator_policy")) + "+tail" * bool(options.show_tail),
            "translator-rules": _rules(text),
            "translator-approx": _approximations(text),
        }
    parts["version"] = f"{simulagents.__version__}+{code['code']}"
    return "|".join(f"{name}:{value}" for name, value in parts.items() if value)
