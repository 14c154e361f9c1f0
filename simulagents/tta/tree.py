"""Scores many candidates in one pass, in which each prefix that they share appears once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from simulagents.models.families.whisper_network import WhisperDecoder

_FLOOR = -50  # for log-probabilities: a banned token's would make the entropy NaN, and denormals are slow


class _LogProbsAndEntropies(torch.autograd.Function):
    """Row by row and with the gradient by hand. Autograd makes a dozen passes over all nodes times the vocabulary."""

    @staticmethod
    def forward(context: Any, logits: Tensor, nodes: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = logits.log_softmax(-1)
        chosen = log_probs[nodes, tokens]
        entropies = torch.stack([-row.exp().dot(row) for row in log_probs.clamp_(min=_FLOOR)])
        context.save_for_backward(log_probs, entropies, nodes, tokens)
        return chosen, entropies

    @staticmethod
    def backward(context: Any, of_chosen: Tensor, of_entropies: Tensor) -> tuple[Tensor, None, None]:
        log_probs, entropies, nodes, tokens = context.saved_tensors
        offsets = (of_entropies * entropies).index_add(0, nodes, of_chosen)
        gradient = torch.empty_like(log_probs)
        for row, weight, offset, result in zip(log_probs, -of_entropies, -offsets, gradient, strict=True):
            torch.mul(row.exp(), torch.addcmul(offset, row, weight), out=result)
        return gradient.index_put_((nodes, tokens), of_chosen, accumulate=True), None, None


def score_candidates(decoder: WhisperDecoder, candidates: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """For each candidate, its log-probability and the sum of the entropies of its next-token distributions."""
    root = len(decoder.prompt) - 1
    tokens, parents = list(decoder.prompt), list(range(-1, root))
    children: dict[tuple[int, int], int] = {}
    predictions = []  # (candidate, the node that predicts, the token predicted)
    for index, candidate in enumerate(candidates):
        node = root
        for position, token in enumerate(candidate):
            predictions.append((index, node - root, token))
            if position + 1 < len(candidate) and (node, token) not in children:
                children[node, token] = len(tokens)
                tokens.append(token)
                parents.append(node)
            node = children.get((node, token), node)

    sees = torch.eye(len(tokens), dtype=torch.bool)
    for node, parent in enumerate(parents[1:], 1):
        sees[node] |= sees[parent]
    logits = decoder.tree_logits(torch.tensor([tokens]), sees)
    owners, nodes, predicted = torch.tensor(predictions, device=logits.device).T
    log_probs, entropies = _LogProbsAndEntropies.apply(logits, nodes, predicted)
    zeros = logits.new_zeros(len(candidates))
    return zeros.index_add(0, owners, log_probs), zeros.index_add(0, owners, entropies[nodes])
