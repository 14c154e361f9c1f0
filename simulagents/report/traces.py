"""A trace as the page shows it: for each step, where each token attends, and why it was written or not."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simulagents.experiments.config import may_use_cutoff
from simulagents.files.jsonl import is_whole

_ENDING_RULES = ("loop", "rereading", "phantom")
_GUARDS = {
    "tail": "It depends on words that the recogniser still withholds.",
    "open-end": "It would close a sentence whose source goes on.",
    "chatter": "It may be the start of something that the model says for itself.",
}
_TIMING_RULES = ("mark-time", "silent-peak", "sentence-wait", "doubt")


def explained_steps(trace: Path, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    with trace.open(encoding="utf-8") as lines:
        steps = [json.loads(line) for line in lines if is_whole(line)]
    uses_cutoff = {
        stage: may_use_cutoff(options.get(policy))
        and all(_fits_the_cutoff(step) for step in steps if step.get("stage") == stage)
        for stage, policy in [(None, "policy"), ("translator", "translator_policy")]
    }
    return [_explained(step, uses_cutoff[step.get("stage")]) for step in steps]


def _fits_the_cutoff(step: dict[str, Any]) -> bool:
    """A plug-in is offered a cutoff, and only what it did shows whether it went by that."""
    early = itertools.takewhile(lambda token: token["due_ms"] < step["cutoff_ms"], step["proposed"])
    overruled = step["final"] or any(rule in step["rules"] for rule in (*_ENDING_RULES, *_GUARDS, "crowded", "stall"))
    return overruled or len(list(early)) == step["allowed"]


def _explained(step: dict[str, Any], uses_cutoff: bool) -> dict[str, Any]:
    cutoff = step["cutoff_ms"] if uses_cutoff and not step["final"] else None
    tokens = [
        [token["text"], round(token["peak_ms"]), round(token["due_ms"]), _why_withheld(step, index, cutoff)]
        for index, token in enumerate(step["proposed"])
    ]
    shown = ("window_ms", "written", "final", "rules", "source", "tail")
    return {"cutoff": cutoff, "tokens": tokens} | {key: step[key] for key in shown if key in step}


def _why_withheld(step: dict[str, Any], index: int, cutoff: float | None) -> str | None:
    token = step["proposed"][index]
    if index < step.get("written_tokens", step["allowed"]):
        return None
    if index < step["allowed"]:
        if "number" in step["rules"]:
            return "It is allowed, but a number waits until the next word is allowed too."
        return "It is allowed, but its word may not be complete."
    if endings := [rule for rule in _ENDING_RULES if rule in step["rules"]]:
        return f"The rule {endings[0]} has cut the text short."
    if index > step["allowed"]:
        return "It follows a withheld token."
    if "source" in step and cutoff is not None and token["peak_ms"] >= cutoff:
        return "It attends to a source word that is too new."
    if guards := [guard for guard in step["rules"] if guard in _GUARDS]:
        return _GUARDS[guards[-1]]
    if cutoff is not None and token["peak_ms"] >= cutoff:
        return f"It attends {token['peak_ms'] - cutoff:.0f} ms into the cutoff, to audio that is too new."
    if cutoff is not None and token["due_ms"] >= cutoff:
        rules = " or ".join(rule for rule in _TIMING_RULES if rule in step["rules"])
        later = token["due_ms"] - token["peak_ms"]
        return f"It attends before the cutoff, but the rule {rules} counts it {later:.0f} ms later."
    return "The policy stops here."
