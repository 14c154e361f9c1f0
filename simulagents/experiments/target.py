"""Finds the cutoff that puts the latency just under a target, in a few runs."""

import math
from collections.abc import Callable

MOST_TRIALS = 5
_CLOSE_ENOUGH = 0.95
_STEP_MS = 10


def search_cutoff(target_ms: float, latency_of: Callable[[int], float | None]) -> dict[int, float]:
    """The latency at each cutoff that was tried. `latency_of` gives None for a run that is not there."""
    aim = target_ms * (1 + _CLOSE_ENOUGH) / 2
    tried: dict[int, float] = {}
    guess = aim / 2
    while len(tried) < MOST_TRIALS:
        cutoff = max(round(guess / _STEP_MS) * _STEP_MS, 0)
        if cutoff in tried or (latency := latency_of(cutoff)) is None:
            break
        # Undefined latency means that every word came at the end.
        tried[cutoff] = latency = 2 * target_ms if math.isnan(latency) else latency
        if _CLOSE_ENOUGH * target_ms <= latency < target_ms:
            break
        under = max((c for c in tried if tried[c] < target_ms), key=tried.__getitem__, default=None)
        over = min((c for c in tried if tried[c] >= target_ms), key=tried.__getitem__, default=None)
        if under is None or over is None:
            guess = cutoff + aim - latency  # a word waits about as much longer as the cutoff grows
        else:
            guess = under + (over - under) * (aim - tried[under]) / (tried[over] - tried[under])
    return tried
