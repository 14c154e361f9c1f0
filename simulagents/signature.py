"""Says which variant of a method ran, and with what code."""

import re
from typing import Any

import simulagents
from simulagents import plugins
from simulagents.options import EXACT, RULE_NAMES, Options
from simulagents.policies.loading import address_of
from simulagents.provenance import code_digest

_NO_DEPARTURE = {
    "model", "source_lang", "target_lang", "device", "cuda_graphs", "policy", "preset", "rules", "without", "tta",
    "tta_mode", "precision", "exact", *EXACT,
}  # fmt: skip


def code_identity(policy: str | None, model: object) -> dict[str, Any]:
    """Digests of our code and of each plug-in's. It runs none of theirs."""
    addresses = {"policy": address_of(policy), "family": getattr(model, "plugin", None)}
    digests = {role: plugins.digest(address) for role, address in addresses.items() if address}
    return {"code": code_digest(), "plugins": digests}


def settings_of(options: Options, model_revision: str | None, code: dict[str, Any]) -> dict[str, Any]:
    return {
        "version": simulagents.__version__,
        **code,
        "signature": _signature(options, code),
        "model_revision": model_revision,
        "options": options.values,
        "approximations": options.approximations,
    }


def _departures(options: Options) -> list[str]:
    """The options that were set beside the preset, other than those of the task and those shown elsewhere."""
    own = {name: value for name, value in options.chosen.items() if name not in _NO_DEPARTURE}
    return [name if name in ("prompt", "terms") else f"{name}={value}" for name, value in own.items()]


def _signature(options: Options, code: dict[str, Any]) -> str:
    policy = re.split(r"[/\\]", str(options.policy))[-1]  # without the user's folders
    on, digests = options.active_rules, code["plugins"]
    off = [f"no-{name}" for name in RULE_NAMES if name not in on]
    parts = {
        "policy": f"{policy}@{digests['policy']}" if "policy" in digests else policy,
        "family": digests.get("family"),
        "tta": options.tta and f"{options.tta},{options.tta_mode}",
        "preset": "+".join([options.preset, *(_departures(options) if options.preset == "paper" else [])]),
        "rules": ",".join(["all", *off] if len(off) < len(on) else on) or "none",
        "approx": ",".join(str(options.precision) if name == "precision" else name for name in options.approximations)
        or "none",
        "version": f"{simulagents.__version__}+{code['code']}",
    }
    return "|".join(f"{name}:{value}" for name, value in parts.items() if value)
