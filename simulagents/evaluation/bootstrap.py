"""Confidence intervals and paired tests, by resampling segments."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 1000
_SEED = 0  # the same draws for every system are what makes a test paired


def ratio(totals: NDArray[np.float64]) -> float:
    return float(totals[0] / totals[1]) if totals[1] else math.nan


@dataclass(frozen=True)
class Measure:
    """A score that is a function of statistics which add up over segments."""

    statistics: NDArray[np.float64]  # (segments, any)
    score_of: Callable[[NDArray[np.float64]], float] = ratio

    @property
    def value(self) -> float:
        return self.score_of(self.statistics.sum(0))

    @cached_property
    def resampled(self) -> NDArray[np.float64]:
        rng, count = np.random.default_rng(_SEED), len(self.statistics)
        weights = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
        return np.array([self.score_of(weight @ self.statistics) for weight in weights])

    @property
    def interval(self) -> tuple[float, float]:
        return interval(self.resampled)

    def p_value(self, other: "Measure") -> float:
        """Two-sided: how often resampling moves the difference by as much as it is."""
        difference = self.value - other.value
        moved = (self.resampled - other.resampled - difference)[np.isfinite(self.resampled - other.resampled)]
        return float((np.sum(np.abs(moved) >= abs(difference)) + 1) / (len(moved) + 1))


def interval(values: NDArray[np.float64]) -> tuple[float, float]:
    """The middle 95%."""
    if not len(finite := values[np.isfinite(values)]):
        return math.nan, math.nan
    low, high = np.percentile(finite, [2.5, 97.5])
    return float(low), float(high)
