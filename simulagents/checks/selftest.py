"""Checks a checkpoint against transformers' own computation on one short clip."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from simulagents.audio import SAMPLE_RATE, SAMPLES_PER_MS, Samples
from simulagents.checks.quality import Finding
from simulagents.checks.reference import eager_hypothesis
from simulagents.engine.decision import cutoff_position
from simulagents.engine.rules.endings import are_stuck
from simulagents.engine.search import Hypothesis, Search, greedy_search
from simulagents.models.attention import IMPLEMENTATION
from simulagents.models.checkpoint import Checkpoint
from simulagents.models.decoder import Network
from simulagents.options import Options
from simulagents.policies.local_agreement import shared_start

_MOST_TOKENS = 48
# What rounding can explain: a share of the largest attention weight, and a lead in the logits.
_ROW_TOLERANCE = {"fp32": 1e-3, "fp16": 0.05, "bf16": 0.2, "int8": 0.2}
_NEAR_TIE = {"fp32": 1e-3, "fp16": 0.1, "bf16": 0.5, "int8": 0.5}


@contextmanager
def _eager(network: Network) -> Iterator[Network]:
    """The loaded weights, since a second copy of a large model would not fit."""
    network.set_attn_implementation("eager")
    try:
        yield network
    finally:
        network.set_attn_implementation(IMPLEMENTATION)


class SelfTest:
    @torch.inference_mode()
    def __init__(self, model: Checkpoint, audio: Samples, options: Options) -> None:
        self._model, self._audio, self._options = model, audio, options
        self._window = model.window(audio, options)
        search = Search.of([], model.vocabulary, _MOST_TOKENS, options)
        self.ours = greedy_search(model.open(audio, [], options), search)
        with _eager(model.network(options)) as network:
            self._theirs = eager_hypothesis(model, network, self._window, search, options)
        self._agreed = shared_start(self.ours.tokens, self._theirs.tokens)
        self._search = search

    def prompt(self) -> str:
        runs = [(token, len(list(run))) for token, run in groupby(self._window.prompt)]
        return "".join(self._model.tokenizer.decode([token]) + f"(x{count})" * (count > 1) for token, count in runs)

    @torch.inference_mode()
    def tokens(self) -> Finding:
        agreed, ours, theirs = self._agreed, self.ours.tokens, self._theirs.tokens
        if ours == theirs:
            return Finding(bool(ours), f"{len(ours)} offline tokens equal those of generate")
        decoder = self._model.open(self._audio, [], self._options)
        logits, _ = decoder.feed(torch.tensor([decoder.prompt + ours[:agreed]]), 1)
        (scores,) = self._search.process(decoder.prompt, [ours[:agreed]], logits[0])
        lead = float(scores.max() - scores[theirs[agreed : agreed + 1] or list(self._search.end_tokens)].max())
        tie = lead < _NEAR_TIE[str(self._options.precision)]
        return Finding(
            tie, f"the tokens part from generate's after {agreed}, at {'a near tie' if tie else 'a lead'} of {lead:.3f}"
        )

    def rows(self) -> Finding:
        if not self._agreed:
            return Finding(False, "there are no common tokens to compare the attention on")
        ours, theirs = (np.stack(hypothesis.rows[: self._agreed]) for hypothesis in (self.ours, self._theirs))
        error = float(np.abs(ours - theirs).max() / theirs.max())
        passed = error < _ROW_TOLERANCE[str(self._options.precision)]
        return Finding(passed, f"the rows differ from eager attention by {error:.1e} of its largest weight")

    def peaks_are_stuck(self) -> bool:
        return are_stuck(self.ours.peaks(bool(self._options.z_score)))

    def save_picture(self, path: Path) -> None:
        starts, hypothesis, z_score = self._window.starts, self.ours, bool(self._options.z_score)
        edges = np.append(starts, len(self._audio)) / SAMPLE_RATE
        figure = Figure(figsize=(9, 1.8 + 0.2 * len(hypothesis.tokens)), layout="constrained")
        axes = figure.subplots()
        lines = np.arange(len(hypothesis.tokens))
        mesh = axes.pcolormesh(edges, np.append(lines, len(lines)) - 0.5, hypothesis.alignment(z_score), cmap="Blues")
        axes.plot(((edges[:-1] + edges[1:]) / 2)[hypothesis.peaks(z_score)], lines, ".", color="orange", label="peak")
        cutoff = cutoff_position(starts, len(self._audio), self._options)
        label = f"cutoff: the last {(len(self._audio) - cutoff) // SAMPLES_PER_MS} ms"
        axes.axvline(max(cutoff, 0) / SAMPLE_RATE, color="red", label=label)
        axes.set_yticks(lines, _labels(self._model, hypothesis), parse_math=False)
        axes.invert_yaxis()
        axes.set_xlabel("seconds of audio")
        axes.set_title(self._model.name, parse_math=False)
        figure.colorbar(mesh, label="attention, z-scored" if z_score else "attention")
        figure.legend(loc="outside lower center", ncols=2)
        figure.savefig(path)


def _labels(model: Checkpoint, hypothesis: Hypothesis) -> list[str]:
    return [model.vocabulary.pieces[token].decode(errors="backslashreplace").strip() for token in hypothesis.tokens]
