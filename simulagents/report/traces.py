"""A trace as the page shows it: for each step, where each token attends, and why it was written or not."""

import itertools
import json
from pathlib import Path
from typing import Any

from simulagents.files.jsonl import is_whole

_ENDING_RULES = ("loop", "rereading", "phantom")
_TIMING_RULES = ("mark-time", "silent-peak", "sentence-wait")


def explained_steps(trace: Path, may_use_cutoff: bool) -> list[dict[str, Any]]:
    with trace.open(encoding="utf-8") as lines:
        steps = [json.loads(line) for line in lines if is_whole(line)]
    uses_cutoff = may_use_cutoff and all(map(_fits_the_cutoff, steps))
    return [_explained(step, uses_cutoff) for step in steps]


def _fits_the_cutoff(step: dict[str, Any]) -> bool:
    """A plug-in is offered a cutoff, and only what it did shows whether it went by that."""
    early = itertools.takewhile(lambda token: token["due_ms"] < step["cutoff_ms"], step["proposed"])
    overruled = step["final"] or any(rule in step["rules"] for rule in (*_ENDING_RULES, "crowded", "stall"))
    return overruled or len(list(early)) == step["allowed"]


def _explained(step: dict[str, Any], uses_cutoff: bool) -> dict[str, Any]:
    cutoff = step["cutoff_ms"] if uses_cutoff and not step["final"] else None
    tokens = [
        [token["text"], round(token["peak_ms"]), round(token["due_ms"]), _why_withheld(step, index, cutoff)]
        for index, token in enumerate(step["proposed"])
    ]
    return {"cutoff": cutoff, "tokens": tokens} | {key: step[key] for key in ("window_ms", "written", "final", "rules")}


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
    if cutoff is not None and token["peak_ms"] >= cutoff:
        return f"It attends {token['peak_ms'] - cutoff:.0f} ms into the cutoff, to audio that is too new."
    if cutoff is not None and token["due_ms"] >= cutoff:
        rules = " or ".join(rule for rule in _TIMING_RULES if rule in step["rules"])
        later = token["due_ms"] - token["peak_ms"]
        return f"It attends before the cutoff, but the rule {rules} counts it {later:.0f} ms later."
    return "The policy stops here."
