"""Time adaptation at the paper's settings against a plain version in transformers, on the same clips.

    python scripts/benchmark_tta.py CLIP...

The plain version is in fp32. At each step it calls `generate` for the candidates and scores them as one padded batch.
It runs the encoder once a step, not once for each candidate as the authors' code does. Our exact side does the same
work; our defaults also thin the padding.
"""

import argparse
import copy
import math
import time
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from simulagents import Options, Stream
from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.audio.decoding import read_whole
from simulagents.checks.reference import generate
from simulagents.engine.search import Search
from simulagents.flags import add_option_flags, options_from
from simulagents.models import read_checkpoint
from simulagents.models.checkpoint import Checkpoint, on_device
from simulagents.tta.losses import METHODS


def plain(model: Checkpoint, network: Any, audio: Samples, options: Options) -> str:
    method, count = METHODS[str(options.tta)], options.tta_candidates
    norms = torch.nn.ModuleList(layer for layer in network.modules() if isinstance(layer, torch.nn.LayerNorm))
    original = copy.deepcopy(norms.requires_grad_().state_dict())
    optimiser = torch.optim.AdamW(norms.parameters(), options.tta_lr or 0, weight_decay=0)
    window, (end,) = model.window(audio, options), model.vocabulary.end_tokens
    search = Search([], [end], max(math.ceil(8 * len(audio) / SAMPLE_RATE), 16))
    settings: dict[str, dict[str, Any]] = {
        "greedy": {},
        "beams": {"num_beams": count, "num_return_sequences": count},
        "samples": {"do_sample": True, "top_k": 0, "num_return_sequences": count},
    }
    for _ in range(options.tta_steps or 0):
        states = network.model.encoder(**on_device(window.inputs, network)).last_hidden_state
        heard = BaseModelOutput(last_hidden_state=states.detach())
        sequences = generate(model, network, window, search, heard, **settings[method.candidates]).sequences
        tokens = pad_sequence([row[row != end] for row in sequences], batch_first=True, padding_value=end)
        output = network(encoder_outputs=(states.expand(len(tokens), -1, -1),), decoder_input_ids=tokens[:, :-1])
        log_probs = output.logits[:, len(window.prompt) - 1 :].log_softmax(-1)
        targets = tokens[:, len(window.prompt) :]
        counted = targets != end
        chosen = log_probs.gather(2, targets[..., None])[..., 0]
        entropies = -(log_probs.exp() * log_probs).sum(-1)
        optimiser.zero_grad()
        (method.loss((chosen * counted).sum(1), (entropies * counted).sum(1)) / counted.sum()).backward()
        optimiser.step()
    text = model.vocabulary.text(generate(model, network, window, search).sequences[0].tolist())
    norms.load_state_dict(original)
    return text.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", nargs="+", help="of at most 20 s each")
    add_option_flags(parser)
    args = parser.parse_args()
    options = options_from(args).with_defaults(model="openai/whisper-base", source_lang="en", tta="em-tok-b")
    exact = options.replace(policy="offline", exact=True)
    model = read_checkpoint(str(options.model))
    exact, usual = model.prepare(exact), model.prepare(options.replace(policy="offline"))
    network = model.load(exact, attention="sdpa")
    clips = [read_whole(path) for path in args.clips]

    def ours(audio: Samples, options: Options) -> str:
        stream = Stream(model, options)
        return " ".join(stream.push(audio) + stream.finish())

    systems = {
        "plain": lambda audio: plain(model, network, audio, exact),
        "simulagents, exact": lambda audio: ours(audio, exact),
        f"simulagents, defaults in {usual.precision}": lambda audio: ours(audio, usual),
    }
    print("| System | Compute per second | Speed | Text of the first clip |\n|---|---|---|---|")
    first = None
    for name, system in systems.items():
        started = time.perf_counter()
        texts = [system(audio) for audio in clips]
        cost = (time.perf_counter() - started) / sum(map(len, clips)) * SAMPLE_RATE
        first = first or cost
        print(f"| {name} | {cost:.2f} s | {first / cost:.1f}x | {texts[0]} |", flush=True)


if __name__ == "__main__":
    main()
