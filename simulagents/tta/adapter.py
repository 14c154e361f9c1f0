"""A stream's own Whisper. It shares all weights with the model but the layer norms, which it adapts."""

import copy
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.engine.loops import LoopGuard
from simulagents.engine.search import Search, best_beams, greedy_search, sample_search
from simulagents.errors import InputError
from simulagents.models.decoder import Network
from simulagents.models.families.whisper import Whisper
from simulagents.models.families.whisper_network import Encoded, WhisperDecoder, convolve, transform
from simulagents.models.protocols import SpeechModel
from simulagents.options import Options
from simulagents.tta.losses import METHODS
from simulagents.tta.tree import score_candidates
from simulagents.tta.utterances import Utterances, split_long

_TOKENS_PER_SECOND, _FEWEST_TOKENS = 8, 16  # the authors' budget for a candidate
_SCOPES = {"norms": "model.", "encoder-norms": "model.encoder.", "decoder-norms": "model.decoder."}


class _Norm(nn.Module):
    """In fp32 whatever the network's precision: an update of 0.001 is lost when it is rounded to bf16."""

    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.weight, self.bias = (nn.Parameter(value.float().clone()) for value in (norm.weight, norm.bias))
        self._eps = norm.eps

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.layer_norm(inputs.float(), self.weight.shape, self.weight, self.bias, self._eps).to(inputs.dtype)


def _with_own_norms(network: Network, scope: str) -> Network:
    replacements: dict[int, object] = {id(network.config): network.config}
    for name, module in network.named_modules():
        if isinstance(module, nn.LayerNorm) and name.startswith(scope):
            replacements[id(module)] = _Norm(module)
        elif not list(module.children()):
            replacements[id(module)] = module
    return copy.deepcopy(network, replacements)


class Adapter:
    @torch.inference_mode(False)
    def __init__(self, model: SpeechModel, options: Options) -> None:
        if not isinstance(model, Whisper):
            raise InputError(f"tta adapts Whisper only, not {model.name}")
        self._network = _with_own_norms(model.network(options), _SCOPES[str(options.tta_parameters)])
        self.model = model.with_network(self._network, options)
        self.parameters = [value for value in self._network.parameters() if value.requires_grad]
        self.updates = 0
        self._utterances = Utterances()
        self._original = self._snapshot()
        self._optimiser: torch.optim.Optimizer | None = None

    def _snapshot(self) -> list[torch.Tensor]:
        return [value.detach().clone() for value in self.parameters]

    def _move_towards(self, values: list[torch.Tensor], share: float = 1) -> None:
        for parameter, value in zip(self.parameters, values, strict=True):
            parameter.data.copy_(value if share == 1 else parameter.data.lerp(value, share))

    def hear(self, audio: Samples, voiced: NDArray[np.bool_], options: Options) -> bool:
        """Learn from each utterance that running audio completes. Returns whether the weights may have moved."""
        utterances = self._utterances.hear(audio, voiced)
        for utterance in utterances if options.source_lang else []:
            self.learn(utterance, options)
        return bool(utterances and self.updates)

    def adapted_to(self, utterance: Samples, options: Options) -> AbstractContextManager[None]:
        if options.tta_mode == "episodic":
            return self.episode(utterance, options)
        self.learn(utterance, options)
        return nullcontext()

    @contextmanager
    def episode(self, audio: Samples, options: Options) -> Iterator[None]:
        """Within `with`, `model` is adapted to this utterance alone."""
        try:
            self._adapt(audio, options)
            yield
        finally:
            self._move_towards(self._original)
            self._optimiser = None

    def learn(self, audio: Samples, options: Options) -> None:
        """Adapt to one more utterance, and keep the result."""
        before = self._snapshot()
        try:
            # Forgetting a share at each utterance bounds how far the weights can drift, however long the recording.
            self._move_towards(self._original, options.tta_forgetting or 0)
            self._adapt(audio, options)
        except BaseException:
            self._move_towards(before)
            self._optimiser = None
            raise

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _adapt(self, audio: Samples, options: Options) -> None:
        if self._optimiser is None:
            self._optimiser = torch.optim.AdamW(self.parameters, options.tta_lr or 0, weight_decay=0, fused=True)
            self._generator = torch.Generator().manual_seed(options.seed)
        for piece in split_long(audio):
            convolved = convolve(self._network, self.model.extractor, piece, options.padding_stride or 1)
            encoded = None
            for _ in range(options.tta_steps or 0):
                if encoded is None or encoded.states.requires_grad:  # a frozen encoder runs once
                    encoded = transform(self._network, convolved)
                if not self._step(piece, encoded, options, self._optimiser):
                    break

    def _step(self, audio: Samples, encoded: Encoded, options: Options, optimiser: torch.optim.Optimizer) -> bool:
        """Returns whether it changed the weights."""
        with torch.no_grad():
            decoder = self.model.decoder_on(encoded, audio, [], options, tapped=False)
            candidates = self._candidates(decoder, len(audio) / SAMPLE_RATE, options)
        if not (tokens := sum(map(len, candidates))):
            return False
        log_probs, entropies = score_candidates(decoder, candidates)
        if entropies.sum() / tokens < (options.tta_stop_entropy or 0):
            return False
        optimiser.zero_grad()
        (METHODS[str(options.tta)].loss(log_probs, entropies) / tokens).backward()
        if not nn.utils.get_total_norm([value.grad for value in self.parameters if value.grad is not None]).isfinite():
            return False
        optimiser.step()
        self.updates += 1
        return True

    def _candidates(self, decoder: WhisperDecoder, seconds: float, options: Options) -> list[list[int]]:
        """Without their end token, which the authors leave out of the loss."""
        budget = min(max(math.ceil(_TOKENS_PER_SECOND * seconds), _FEWEST_TOKENS), decoder.capacity)
        loops = LoopGuard() if "loop" in options.active_rules else None
        search, count = Search([], self.model.vocabulary.end_tokens, budget, loops=loops), options.tta_candidates or 1
        match METHODS[str(options.tta)].candidates:
            case "greedy":
                hypotheses = [greedy_search(decoder, search)]
            case "beams":
                hypotheses = best_beams(decoder, search, count)
            case "samples":
                hypotheses = sample_search(decoder, search, count, self._generator)
        return [hypothesis.tokens for hypothesis in hypotheses]
