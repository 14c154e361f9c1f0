"""Greedy search, beam search and sampling. They see a model only as a `Decoder`."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import NoRepeatNGramLogitsProcessor, RepetitionPenaltyLogitsProcessor

from simulagents.engine.loops import LoopGuard
from simulagents.models.heads import standardised
from simulagents.models.protocols import Decoder
from simulagents.options import Options
from simulagents.text import Vocabulary

Ending = Literal["end", "withheld", "budget", "loop"]
Row = NDArray[np.float32]

_FEWEST_ROWS_TO_STANDARDISE = 3  # one gives NaN, and two give only ties


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # what follows the prefix
    rows: list[Row] = field(compare=False)  # the attention of each prefix token, then of each new one
    ending: Ending | None = None
    log_probs: tuple[float, ...] = field(default=(), compare=False)  # of the new tokens, if the search has them

    def alignment(self, z_score: bool) -> Row:
        rows = np.stack(self.rows)
        return standardised(rows) if z_score and len(rows) >= _FEWEST_ROWS_TO_STANDARDISE else rows

    def peaks(self, z_score: bool = False) -> list[int]:
        """The most attended audio position of each token."""
        return self.alignment(z_score).argmax(1).tolist() if self.rows else []


@dataclass(frozen=True)
class Search:
    prefix: Sequence[int]  # forced: it has been written already
    end_tokens: Collection[int]
    budget: int
    withholds: Callable[[Hypothesis], bool] = lambda _: False  # true once further tokens would change nothing
    processors: Sequence[Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = ()  # as `generate` takes them
    loops: LoopGuard | None = None
    forbidden: Collection[Sequence[int]] = ()  # how the text may not go on after the prefix
    log_probs: bool = False  # whether greedy search works them out

    @classmethod
    def of(cls, prefix: Sequence[int], vocabulary: Vocabulary, budget: int, options: Options) -> Self:
        """With the options' repetition controls."""
        penalty, ngram = options.repetition_penalty or 1, options.no_repeat_ngram
        processors = [RepetitionPenaltyLogitsProcessor(penalty)] if penalty != 1 else []
        processors += [NoRepeatNGramLogitsProcessor(ngram)] if ngram else []
        return cls(prefix, vocabulary.end_tokens, budget, processors=processors)

    def process(self, prompt: list[int], texts: list[list[int]], scores: torch.Tensor) -> torch.Tensor:
        """As in `generate`, the prompt counts as earlier tokens."""
        for processor in self.processors:
            earlier = torch.tensor([[*prompt, *self.prefix, *text] for text in texts], device=scores.device)
            scores = processor(earlier, scores)
        for *start, token in self.forbidden:
            scores[[index for index, text in enumerate(texts) if text == start], token] = -math.inf
        return scores

    def extend(self, hypothesis: Hypothesis, token: int, row: Row, log_prob: float = 0) -> Hypothesis:
        if token in self.end_tokens:
            return replace(hypothesis, ending="end")
        longer = Hypothesis(
            [*hypothesis.tokens, token], [*hypothesis.rows, row], None, (*hypothesis.log_probs, log_prob)
        )
        if self.loops and (surplus := self.loops.surplus(self.prefix, longer)):
            kept = max(len(longer.tokens) - surplus, 0)
            rows = longer.rows[: len(self.prefix) + kept]
            return Hypothesis(longer.tokens[:kept], rows, "loop", longer.log_probs[:kept])
        if self.withholds(longer):
            return replace(longer, ending="withheld")
        return replace(longer, ending="budget") if len(longer.tokens) >= self.budget else longer

    def merit(self, hypothesis: Hypothesis, log_prob: float, length: int) -> float:
        """The mean log-probability. Repetitions are nearly certain and would raise it, so a guard leaves them out."""
        if self.loops:
            length = len(hypothesis.tokens) if hypothesis.ending == "loop" else length
            length -= self.loops.idle_tokens(hypothesis)
        return log_prob / max(length, 1)


def _feed(decoder: Decoder, tokens: list[list[int]], predictions: int) -> tuple[torch.Tensor, Row]:
    logits, rows = decoder.feed(torch.tensor(tokens), predictions)
    if rows.isnan().any() or logits.amax(-1).isnan().any():
        raise FloatingPointError("the model gave NaN attention or logits; try precision fp32")
    missing = len(decoder.starts) - rows.shape[2] if rows.shape[2] else 0  # masked positions at the end
    return logits, (torch.nn.functional.pad(rows, (0, missing)) if missing else rows).numpy()


def _prefill(decoder: Decoder, search: Search, draft: Sequence[int]) -> tuple[torch.Tensor, Row, Hypothesis]:
    """One pass over all known text. Gives the logits and rows of each draft token and of the one after."""
    logits, (rows,) = _feed(decoder, [[*decoder.prompt, *search.prefix, *draft]], len(draft) + 1)
    return logits[0], rows[len(search.prefix) :], Hypothesis([], list(rows[: len(search.prefix)]))


def greedy_search(decoder: Decoder, search: Search, draft: Sequence[int] = ()) -> Hypothesis:
    """`draft` is a guess at the result. It saves a pass for each token it gets right, and changes nothing."""

    def best(logits: torch.Tensor) -> tuple[int, float]:
        (scores,) = search.process(decoder.prompt, [hypothesis.tokens], logits[None])
        return int(scores.argmax()), float(scores.log_softmax(0).max()) if search.log_probs else 0

    # A model tends to end cut-off speech with the same mark as at the last chunk. Feeding that mark as a guess after
    # each token saves the last pass.
    closing = draft[-1:] if getattr(decoder, "guesses_are_free", False) else ()
    guess = draft[: search.budget - 1]
    logits, rows, hypothesis = _prefill(decoder, search, guess)
    while True:
        for index, row in enumerate(rows):
            token, log_prob = best(logits[index])
            hypothesis = search.extend(hypothesis, token, row, log_prob)
            if hypothesis.ending or index == len(guess) or token != guess[index]:
                decoder.rewind(len(guess) - index)
                break
        if hypothesis.ending:
            return hypothesis
        guess = closing[: search.budget - 1 - len(hypothesis.tokens)]
        (logits,), (rows,) = _feed(decoder, [[hypothesis.tokens[-1], *guess]], 1 + len(guess))


def best_hypothesis(decoder: Decoder, search: Search, beams: int, draft: Sequence[int]) -> Hypothesis:
    return beam_search(decoder, search, beams) if beams > 1 else greedy_search(decoder, search, draft)


def beam_search(decoder: Decoder, search: Search, width: int) -> Hypothesis:
    return best_beams(decoder, search, width)[0]


def best_beams(decoder: Decoder, search: Search, width: int) -> list[Hypothesis]:
    """The best by mean log-probability, once `width` have stopped and no running one beats them."""
    logits, rows, root = _prefill(decoder, search, ())
    beams, scores = [root], [0.0]
    stopped: list[tuple[float, Hypothesis]] = []
    while True:
        steps = search.process(decoder.prompt, [beam.tokens for beam in beams], logits.log_softmax(-1))
        length = len(beams[0].tokens) + 1
        survivors: list[tuple[Hypothesis, float, int]] = []
        for rank, (score, parent, token) in enumerate(_best_continuations(steps, scores, 2 * width)):
            if len(survivors) == width:
                break
            child = search.extend(beams[parent], token, rows[parent], score - scores[parent])
            if not child.ending:
                survivors.append((child, score, parent))
            elif rank < width:
                stopped.append((search.merit(child, score, length), child))
        stopped = sorted(stopped, key=lambda scored: -scored[0])[:width]
        running = (search.merit(child, score, length) for child, score, _ in survivors)
        if not survivors or (len(stopped) == width and stopped[-1][0] >= max(running)):
            return [hypothesis for _, hypothesis in stopped]
        beams, scores, parents = map(list, zip(*survivors, strict=True))
        logits, rows = _advance(decoder, beams, parents)


def _best_continuations(steps: torch.Tensor, scores: list[float], count: int) -> Iterator[tuple[float, int, int]]:
    """Their total score, beam and token."""
    steps, tokens = steps.topk(min(count, steps.shape[1]))
    best = (steps + steps.new_tensor(scores)[:, None]).flatten().topk(min(count, steps.numel()))
    beams = best.indices // steps.shape[1]
    return zip(best.values.tolist(), beams.tolist(), tokens.flatten()[best.indices].tolist(), strict=True)


def sample_search(decoder: Decoder, search: Search, count: int, generator: torch.Generator) -> list[Hypothesis]:
    """Independent samples. Those that agree so far share one beam."""
    logits, rows, root = _prefill(decoder, search, ())
    beams, sizes, stopped = [root], [count], []
    while True:
        cumulative = search.process(decoder.prompt, [beam.tokens for beam in beams], logits).softmax(-1).cumsum(-1)
        draws = torch.rand(len(beams), max(sizes), generator=generator).to(cumulative) * cumulative[:, -1:]
        survivors = []
        for parent, tokens in enumerate(torch.searchsorted(cumulative, draws, right=True).tolist()):
            for token, size in Counter(tokens[: sizes[parent]]).items():
                child = search.extend(beams[parent], token, rows[parent])
                if child.ending:
                    stopped += [child] * size
                else:
                    survivors.append((child, size, parent))
        if not survivors:
            return stopped
        beams, sizes, parents = map(list, zip(*survivors, strict=True))
        logits, rows = _advance(decoder, beams, parents)


def _advance(decoder: Decoder, beams: list[Hypothesis], parents: list[int]) -> tuple[torch.Tensor, Row]:
    decoder.select(parents)
    logits, rows = _feed(decoder, [beam.tokens[-1:] for beam in beams], 1)
    return logits[:, 0], rows[:, 0]
