"""Greedy and beam search. They see a model only as a `Decoder`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from simulagents.models.protocols import Decoder

Ending = Literal["end", "withheld", "budget", "loop"]

# People repeat a word three or four times; a model in a loop goes on.
_LOOP_REPEATS = 4
_LOOP_TOKENS = 16


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # what follows the prefix
    peaks: list[int]  # the most attended audio position of each prefix token, then of each new one
    ending: Ending | None = None


@dataclass(frozen=True)
class Search:
    prefix: Sequence[int]  # forced: it has been written already
    end_tokens: Collection[int]
    budget: int
    withholds: Callable[[Hypothesis], bool]  # true once further tokens could not be written anyway

    def extend(self, hypothesis: Hypothesis, token: int, peak: int) -> Hypothesis:
        if token in self.end_tokens:
            return Hypothesis(hypothesis.tokens, hypothesis.peaks, "end")
        longer = Hypothesis([*hypothesis.tokens, token], [*hypothesis.peaks, peak])
        if surplus := looped_tokens([*self.prefix, *longer.tokens]):
            kept = max(len(longer.tokens) - surplus, 0)
            return Hypothesis(longer.tokens[:kept], longer.peaks[: len(self.prefix) + kept], "loop")
        if self.withholds(longer):
            return Hypothesis(longer.tokens, longer.peaks, "withheld")
        return Hypothesis(longer.tokens, longer.peaks, "budget" if len(longer.tokens) >= self.budget else None)


def looped_tokens(tokens: Sequence[int]) -> int:
    """If `tokens` end in a loop, how many of them follow its first round; otherwise 0."""
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        span = max(period * _LOOP_REPEATS, _LOOP_TOKENS)
        if span <= len(tokens) and tokens[-span:-period] == tokens[period - span :]:
            return span - period
    return 0


def _feed(decoder: Decoder, tokens: list[list[int]], predictions: int) -> tuple[torch.Tensor, list[list[int]]]:
    logits, rows = decoder.feed(torch.tensor(tokens), predictions)
    if rows.isnan().any() or logits.amax(-1).isnan().any():
        raise FloatingPointError("the model gave NaN attention or logits; try precision fp32")
    return logits, rows.argmax(-1).tolist()


def _prefill(decoder: Decoder, search: Search, draft: Sequence[int]) -> tuple[torch.Tensor, list[int], Hypothesis]:
    """One pass over all known text. Gives the logits and peaks of each draft token and of the one after."""
    logits, (peaks,) = _feed(decoder, [[*decoder.prompt, *search.prefix, *draft]], len(draft) + 1)
    peaks = peaks[len(decoder.prompt) - 1 :]
    return logits[0], peaks[len(search.prefix) :], Hypothesis([], peaks[: len(search.prefix)])


def greedy_search(decoder: Decoder, search: Search, draft: Sequence[int] = ()) -> Hypothesis:
    """`draft` is a guess at the result. It saves a pass for each token it gets right, and changes nothing."""
    draft = draft[: search.budget - 1]
    logits, peaks, hypothesis = _prefill(decoder, search, draft)
    for index, token in enumerate(logits.argmax(-1).tolist()):
        hypothesis = search.extend(hypothesis, token, peaks[index])
        if hypothesis.ending or index == len(draft) or token != draft[index]:
            decoder.rewind(len(draft) - index)
            break
    while not hypothesis.ending:
        logits, ((peak,),) = _feed(decoder, [hypothesis.tokens[-1:]], 1)
        hypothesis = search.extend(hypothesis, int(logits.argmax()), peak)
    return hypothesis


def beam_search(decoder: Decoder, search: Search, width: int) -> Hypothesis:
    """The best hypothesis by mean log-probability, once `width` have stopped and no running one beats them."""
    logits, peaks, root = _prefill(decoder, search, ())
    beams, scores = [root], [0.0]
    stopped: list[tuple[float, Hypothesis]] = []
    while True:
        totals = logits.log_softmax(-1) + logits.new_tensor(scores)[:, None]
        best = totals.flatten().topk(min(2 * width, totals.numel()))
        length = len(beams[0].tokens) + 1
        survivors = []
        for rank, (score, index) in enumerate(zip(best.values.tolist(), best.indices.tolist(), strict=True)):
            parent, token = divmod(index, totals.shape[1])
            child = search.extend(beams[parent], token, peaks[parent])
            if not child.ending:
                survivors.append((child, score, parent))
            elif rank < width:
                stopped.append((score / length, child))
        stopped = sorted(stopped, key=lambda scored: -scored[0])[:width]
        if not survivors or (len(stopped) == width and stopped[-1][0] >= survivors[0][1] / length):
            return stopped[0][1]
        beams, scores, parents = map(list, zip(*survivors[:width], strict=True))
        decoder.select(parents)
        logits, rows = _feed(decoder, [beam.tokens[-1:] for beam in beams], 1)
        logits, peaks = logits[:, 0], [peak for (peak,) in rows]
