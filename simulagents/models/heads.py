"""Ranks attention heads by how well they follow the source. It takes no labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simulagents.audio import SAMPLE_RATE

LEAST_STEADINESS = 0.5  # three in four pairs of tokens peak in their order
_WITNESSES = 5  # the steadiest heads, whose median peak stands for the truth
_NEAR = SAMPLE_RATE // 4
_MOST_HEADS, _SHARE_OF_THE_BEST = 5, 0.5
_WORTH_Z_SCORES = 0.05  # in steadiness; with them, the search can't stop early


def standardised(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Some positions draw attention from every token. Z-scores over the tokens, the last axis but one, remove that."""
    return (rows - rows.mean(-2, keepdims=True)) / np.maximum(rows.std(-2, keepdims=True), np.finfo(rows.dtype).tiny)


@dataclass(frozen=True)
class Heard:
    rows: NDArray[np.float32]  # (layers, heads, tokens, positions)
    starts: NDArray[np.int64]

    def times(self, z_score: bool, heads: Sequence[tuple[int, int]] | None = None) -> NDArray[np.int64]:
        """Each token's peak in each head, or in the mean of `heads`."""
        rows = self.rows if heads is None else np.mean([self.rows[pair] for pair in heads], axis=0)
        return self.starts[(standardised(rows) if z_score else rows).argmax(-1)]


@dataclass(frozen=True)
class Ranking:
    scores: NDArray[np.float64]  # (layers, heads), from 0 to 1
    z_score: bool
    chosen: list[tuple[int, int]]  # the best first
    steadiness: float  # of their mean

    @property
    def heads(self) -> str:
        return ",".join(f"{layer}:{head}" for layer, head in sorted(self.chosen))


def steadiness(times: Sequence[NDArray[np.int64]]) -> NDArray[np.float64]:
    """Kendall's tau between the order of the tokens and that of their peaks. A head that stays in one place gets 0."""
    taus = []
    for peaks in times:
        earlier, later = np.triu_indices(peaks.shape[-1], 1)
        taus.append(np.sign(peaks[..., later] - peaks[..., earlier]).mean(-1))
    return np.average(taus, axis=0, weights=[peaks.shape[-1] for peaks in times])


def rank(heard: Sequence[Heard]) -> Ranking:
    plain, z_scored = (ranked(heard, z_score) for z_score in (False, True))
    return z_scored if z_scored.steadiness > plain.steadiness + _WORTH_Z_SCORES else plain


def ranked(heard: Sequence[Heard], z_score: bool) -> Ranking:
    times = [one.times(z_score) for one in heard]
    steady, peaks = steadiness(times), np.concatenate(times, axis=-1)
    # A head can move steadily and yet look at the word before, so it must also agree with the others.
    consensus = np.median([peaks[pair] for pair in _best(steady, _WITNESSES)], axis=0)
    scores = steady.clip(0) * (np.abs(peaks - consensus) <= _NEAR).mean(-1)
    chosen = [pair for pair in _best(scores, _MOST_HEADS) if scores[pair] >= _SHARE_OF_THE_BEST * scores.max()]
    return Ranking(scores, z_score, chosen, float(steadiness([one.times(z_score, chosen) for one in heard])))


def _best(scores: NDArray[np.float64], count: int) -> list[tuple[int, int]]:
    return [divmod(int(index), scores.shape[1]) for index in np.argsort(-scores, axis=None, kind="stable")[:count]]
