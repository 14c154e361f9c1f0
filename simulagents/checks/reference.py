"""The published procedure, done plainly: what the engine is checked and timed against.

At each chunk it processes the whole window and calls transformers' `generate` with eager attention and
`output_attentions`. It has no tap, draft, early stop or reuse, and takes no decision from the engine.
"""

import dataclasses
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, GenerationMixin, LogitsProcessorList

from simulagents.audio import NO_SAMPLES, SAMPLES_PER_MS, Samples
from simulagents.engine.decision import cutoff_position
from simulagents.engine.search import Hypothesis, Search
from simulagents.models.checkpoint import Checkpoint, on_device
from simulagents.models.decoder import Network, Window
from simulagents.options import Options
from simulagents.text.words import ends_with_strong_mark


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


class PlainStream:
    """StreamAtt or DOA with greedy search and a history of words or punctuation, for audio within the caps.

    `network` is the model's, loaded with eager attention.
    """

    def __init__(self, model: Checkpoint, network: Network, options: Options) -> None:
        self._model, self._network, self._options = model, network, model.resolve(options)
        self._audio, self._heard = NO_SAMPLES, 0
        self._kept: list[int] = []
        self._withheld: list[int] = []

    def push(self, chunk: Samples) -> tuple[str, float]:
        """The text that one chunk lets it write, and the audio that it has read, in ms."""
        model, options, known = self._model, self._options, len(self._kept)
        self._audio, self._heard = np.concatenate([self._audio, chunk]), self._heard + len(chunk)
        window = model.window(self._audio, options)
        search = Search.of(self._kept, model.vocabulary, options.max_new_tokens or 0, options)
        hypothesis = eager_hypothesis(model, self._network, window, search, options)
        peaks = window.starts[hypothesis.peaks(bool(options.z_score))]

        too_new = np.flatnonzero(peaks[known:] >= cutoff_position(window.starts, len(self._audio), options))
        allowed = self._kept + hypothesis.tokens[: too_new[0] if len(too_new) else None]
        borders = model.vocabulary.borders(allowed)
        whole = max(borders[-1], known)
        written, self._withheld = allowed[known:whole], hypothesis.tokens[whole - known :]

        starts = [border for border in borders if border < whole]
        if options.text_history == "words":
            first = min(starts[-(options.history_length or 1) :], default=0)
        else:
            ends = (start for start in starts if ends_with_strong_mark(model.vocabulary.text(allowed[:start])))
            first = max(ends, default=0)
        self._kept = allowed[first:whole]
        self._audio = self._audio[peaks[first:whole].min() if first else 0 :]
        return model.vocabulary.text(written), self._heard / SAMPLES_PER_MS

    def finish(self) -> tuple[str, float]:
        return self._model.vocabulary.text(self._withheld), self._heard / SAMPLES_PER_MS
