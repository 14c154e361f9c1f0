"""The published procedure, done plainly: what the engine is checked and timed against.

At each chunk it processes the whole window and calls transformers' `generate` with eager attention and
`output_attentions`. It has no tap, draft, early stop or reuse. What is committed and pruned is the engine's `Step`.
"""

import dataclasses
from typing import Any

import torch
from transformers import GenerationConfig, GenerationMixin, LogitsProcessorList

from simulagents.engine.search import Hypothesis, Search
from simulagents.engine.step import Step
from simulagents.models.checkpoint import Checkpoint, on_device
from simulagents.models.decoder import Network, Window
from simulagents.options import Options
from simulagents.stream import Stream


def generate(
    model: Checkpoint, network: Network, window: Window, search: Search, encoded: Any = None, **settings: Any
) -> Any:
    """`encoded` is the encoder's output for the window, if that is at hand."""
    known = torch.tensor([[*window.prompt, *search.prefix]], device=network.device)
    inputs = on_device(window.inputs, network) if encoded is None else {"encoder_outputs": encoded}
    if network.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = known
    else:
        inputs |= {"input_ids": known, "attention_mask": torch.ones_like(known)}
    config = GenerationConfig(
        max_new_tokens=search.budget,
        decoder_start_token_id=window.prompt[0],  # any other would be put before the prompt
        eos_token_id=list(search.end_tokens),
        pad_token_id=min(search.end_tokens),
        suppress_tokens=model.banned_tokens(),
        begin_suppress_tokens=[] if search.prefix else list(window.banned_first),
        repetition_penalty=1.0,  # not the checkpoint's, since the search brings its own
        no_repeat_ngram_size=0,
        return_dict_in_generate=True,
        **{"num_beams": 1, "do_sample": False} | settings,
    )
    processors = LogitsProcessorList(search.processors)
    # The mixin's, because Whisper's and Seamless's own would build another prompt.
    return GenerationMixin.generate(network, generation_config=config, logits_processor=processors, **inputs)


def eager_hypothesis(
    model: Checkpoint, network: Network, window: Window, search: Search, options: Options
) -> Hypothesis:
    """Greedy search up to the end token or the budget. `network` must have eager attention."""
    output = generate(model, network, window, search, output_attentions=True)
    steps = output.cross_attentions if network.config.is_encoder_decoder else output.attentions
    chosen = model.chosen_heads(options)
    width, parts = model.attention_shape()[1], []
    places = [number * width + head for number, heads in enumerate(chosen.values()) for head in heads]
    index = torch.tensor(places, device=network.device)
    for number, layers in enumerate(steps):
        first = 0 if number else len(window.prompt) - 1
        heads = torch.cat([layers[layer][0, :, first:, window.columns].to(network.device) for layer in chosen])
        parts.append(heads[index].float().mean(0))
    rows = list(torch.cat(parts).cpu().numpy())

    search = dataclasses.replace(search, withholds=lambda _: False)
    hypothesis = Hypothesis([], rows[: len(search.prefix)])
    new = output.sequences[0, len(window.prompt) + len(search.prefix) :].tolist()
    for token, row in zip(new, rows[len(search.prefix) :], strict=True):
        if (hypothesis := search.extend(hypothesis, token, row)).ending:
            break
    return hypothesis


class PlainStream(Stream):
    """`network` is the model's, loaded with eager attention."""

    def __init__(self, model: Checkpoint, network: Network, options: Options) -> None:
        self._checkpoint, self._network = model, network
        super().__init__(model, options)

    def _prepare(self, options: Options) -> Options:
        return self._checkpoint.resolve(options)

    def _step(self, flush: bool) -> Step:
        window = self._checkpoint.window(self.history.audio, self.options)

        def decode(search: Search, _draft: list[int]) -> Hypothesis:
            return eager_hypothesis(self._checkpoint, self._network, window, search, self.options)

        return Step(window, decode, self.model.vocabulary, self.history, self.options, self._max_kept, flush)
