"""Notices a translation that stays in the spoken language, and steers the model out of it.

The steering is language-contrastive decoding (Sennrich et al., EACL 2024), here in log space.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import regex
import torch

from simulagents.models.protocols import Decoder

_WORD = regex.compile(r"[\p{L}'’]+")
_RUN = 3  # words that are judged together
_CLEAR = 10  # the spoken language's lead, in nats
_PLAUSIBLE = math.log(0.05)  # of the best token's probability; the contrast chooses only among these
_FLOOR = math.log(1e-4)  # so that a token gains nothing more by being ever less likely in a transcript


@functools.cache
def _identifier(source: str, target: str) -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE)
    identifier.set_languages([source, target])
    return identifier


def stays_in_source(written: str, new: str, source: str, target: str) -> bool:
    """Whether `new` has a part in a run of words of the `source` language. Names and titles may stay in it."""
    words = _WORD.findall(written + new)
    for start in range(max(len(_WORD.findall(written)) - _RUN + 1, 0), len(words) - _RUN + 1):
        if (run := f" {' '.join(words[start : start + _RUN])} ").islower():
            scores = dict(_identifier(source, target).rank(run))
            if scores[source] - scores[target] > _CLEAR:
                return True
    return False


class ContrastedDecoder:
    """Makes a token less likely the more the model would also write it in a transcript of the same audio."""

    def __init__(self, translating: Decoder, transcribing: Decoder, weight: float) -> None:
        self.prompt, self.starts, self.capacity = translating.prompt, translating.starts, translating.capacity
        self._translating, self._transcribing, self._weight = translating, transcribing, weight
        self._started = False

    def feed(self, tokens: torch.Tensor, predictions: int) -> tuple[torch.Tensor, torch.Tensor]:
        logits, rows = self._translating.feed(tokens, predictions)
        if not self._started:
            prompt = tokens.new_tensor(self._transcribing.prompt).expand(len(tokens), -1)
            tokens, self._started = torch.cat([prompt, tokens[:, len(self.prompt) :]], dim=1), True
        wanted, unwanted = logits.log_softmax(-1), self._transcribing.feed(tokens, predictions)[0].log_softmax(-1)
        plausible = wanted >= wanted.amax(-1, keepdim=True) + _PLAUSIBLE
        return wanted - self._weight * unwanted.clamp(min=_FLOOR) * plausible, rows

    def rewind(self, count: int) -> None:
        self._translating.rewind(count)
        self._transcribing.rewind(count)

    def select(self, beams: Sequence[int]) -> None:
        self._translating.select(beams)
        self._transcribing.select(beams)
