"""Finds the heads whose attention follows the speech, from the model's own text and with no labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.audio.voice import VoiceDetector
from simulagents.engine.loops import LoopGuard
from simulagents.engine.search import Search, greedy_search, standardised
from simulagents.errors import InputError
from simulagents.models.family import Family
from simulagents.options import Options
from simulagents.tta.utterances import Utterances

_TOKENS_PER_SECOND = 12
_FEWEST_TOKENS, _FEWEST_IN_ALL = 5, 30
_WITNESSES = 5  # the steadiest heads, whose median peak stands for the truth
_NEAR = SAMPLE_RATE // 4
_MOST_HEADS, _SHARE_OF_THE_BEST = 5, 0.5
_WORTH_Z_SCORES = 0.05  # in steadiness; with them, the search can't stop early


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

    def save_map(self, path: Path, title: str) -> None:
        layers, heads = self.scores.shape
        figure = Figure(figsize=(3.5 + heads * 0.25, 2 + layers * 0.25), layout="constrained")
        axes = figure.subplots()
        figure.colorbar(axes.imshow(self.scores, vmin=0, vmax=1, origin="lower"), label="How well it aligns")
        for layer, head in self.chosen:
            axes.add_patch(Rectangle((head - 0.5, layer - 0.5), 1, 1, fill=False, edgecolor="red", linewidth=2))
        for axis, name in [(axes.xaxis, "Head"), (axes.yaxis, "Layer")]:
            axis.set(major_locator=MaxNLocator(integer=True), label_text=name)
        axes.set_title(f"{title}\nchosen heads in red{', with z-scores' * self.z_score}", size=9, parse_math=False)
        figure.savefig(path, dpi=150)


def utterances_of(blocks: Iterable[Samples], seconds: float) -> Iterator[Samples]:
    """The first ones, until they add up to `seconds`."""
    cutter, voice, pause = Utterances(), VoiceDetector(), np.zeros(5 * SAMPLE_RATE, np.float32)
    for block in blocks:
        for utterance in cutter.hear(block, voice(block)):
            yield utterance
            if (seconds := seconds - len(utterance) / SAMPLE_RATE) <= 0:
                return
    yield from cutter.hear(pause, pause.astype(bool))  # ends the last one


@torch.inference_mode()
def listen(model: Family, utterances: Iterable[Samples], options: Options) -> list[Heard]:
    heard = []
    for audio in utterances:
        decoder = model.open(audio, [], options)
        budget = min(decoder.capacity, _TOKENS_PER_SECOND * len(audio) // SAMPLE_RATE)
        search = Search([], model.vocabulary.end_tokens, budget, loops=LoopGuard())
        if len(text := greedy_search(decoder, search).tokens) >= _FEWEST_TOKENS:
            heard.append(Heard(model.rows_by_head(audio, text, options).numpy(), decoder.starts))
    if (count := sum(one.rows.shape[2] for one in heard)) < _FEWEST_IN_ALL:
        raise InputError(f"the model wrote only {count} tokens for this audio; give a minute of speech")
    return heard


def steadiness(times: Sequence[NDArray[np.int64]]) -> NDArray[np.float64]:
    """Kendall's tau between the order of the tokens and that of their peaks. A head that stays in one place gets 0."""
    taus = []
    for peaks in times:
        earlier, later = np.triu_indices(peaks.shape[-1], 1)
        taus.append(np.sign(peaks[..., later] - peaks[..., earlier]).mean(-1))
    return np.average(taus, axis=0, weights=[peaks.shape[-1] for peaks in times])


def rank(heard: Sequence[Heard]) -> Ranking:
    plain, z_scored = (_ranked(heard, z_score) for z_score in (False, True))
    return z_scored if z_scored.steadiness > plain.steadiness + _WORTH_Z_SCORES else plain


def _ranked(heard: Sequence[Heard], z_score: bool) -> Ranking:
    times = [one.times(z_score) for one in heard]
    steady, peaks = steadiness(times), np.concatenate(times, axis=-1)
    # A head can move steadily and yet look at the word before, so it must also agree with the others.
    consensus = np.median([peaks[pair] for pair in _best(steady, _WITNESSES)], axis=0)
    scores = steady.clip(0) * (np.abs(peaks - consensus) <= _NEAR).mean(-1)
    chosen = [pair for pair in _best(scores, _MOST_HEADS) if scores[pair] >= _SHARE_OF_THE_BEST * scores.max()]
    return Ranking(scores, z_score, chosen, float(steadiness([one.times(z_score, chosen) for one in heard])))


def _best(scores: NDArray[np.float64], count: int) -> list[tuple[int, int]]:
    return [divmod(int(index), scores.shape[1]) for index in np.argsort(-scores, axis=None, kind="stable")[:count]]
