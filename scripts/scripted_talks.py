"""For benchmarks on random weights: the windows and tokens of a talk, which both sides are made to decode."""

import bisect
import dataclasses
import itertools
import json
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from simulagents import Options
from simulagents.audio import SAMPLE_RATE
from simulagents.audio.decoding import read_whole
from simulagents.checks.reference import eager_hypothesis
from simulagents.engine.search import Hypothesis, Search, greedy_search
from simulagents.files import SAMPLE
from simulagents.models.checkpoint import Checkpoint

SAMPLE_AUDIO = read_whole(SAMPLE / "sample.ogg")
_TOKENS_PER_SECOND = 4.5  # German at the pace of a talk
_SENTENCE_SECONDS = (4, 14)
_CUTOFF_SECONDS = 0.8
_GUESSES = 2  # a model closes cut-off speech with a guessed word and a mark, which the next chunk overturns
_FULL_STOP, _CLOSED_ALIKE = 46, 0.7  # the share of chunks at which that mark is a full stop
_FIRST_PLAIN_TOKEN = 1000  # past the tags of the random models


@dataclass(frozen=True)
class ScriptedStep:
    start: int  # of the window, in samples
    end: int
    prefix: list[int]
    draft: list[int]
    tokens: list[int]


def scripted_talk(seconds: int, seed: int = 0) -> list[ScriptedStep]:
    """What DOA with punctuation history does at each 1 s chunk."""
    rng = random.Random(seed)
    text = rng.choices(range(256, 400), k=int(seconds * _TOKENS_PER_SECOND))
    steps, draft, first, written = [], list[int](), 0, 0
    sentence_end = int(rng.uniform(*_SENTENCE_SECONDS) * _TOKENS_PER_SECOND)
    for second in range(1, seconds + 1):
        tokens = text[written : int(second * _TOKENS_PER_SECOND)] + rng.choices(range(47, 90), k=_GUESSES)
        if rng.random() < _CLOSED_ALIKE:
            tokens[-1] = _FULL_STOP
        start = int(first / _TOKENS_PER_SECOND * SAMPLE_RATE)
        steps.append(ScriptedStep(start, second * SAMPLE_RATE, text[first:written], draft, tokens))
        allowed = int((second - _CUTOFF_SECONDS) * _TOKENS_PER_SECOND)
        draft, written = tokens[allowed - written :], allowed
        if written >= sentence_end:
            first, sentence_end = sentence_end, sentence_end + int(rng.uniform(*_SENTENCE_SECONDS) * _TOKENS_PER_SECOND)
    return steps


def traced_talk(trace: Path, seconds: int) -> list[ScriptedStep]:
    """The windows and tokens of the first seconds of a real run, from its `--trace`. It must have the preset paper."""
    steps, written, draft = [], list[tuple[int, str]](), list[int]()
    for step in map(json.loads, trace.read_text(encoding="utf-8").splitlines()):
        if step["window_ms"][1] > 1000 * seconds or step["final"]:
            break
        proposed = [(_FIRST_PLAIN_TOKEN + token["id"], token["text"]) for token in step["proposed"]]
        tokens, known = [token for token, _ in proposed], _tokens_in(step["prefix"], written[::-1])
        start, end = (round(time * SAMPLE_RATE / 1000) for time in step["window_ms"])
        steps.append(ScriptedStep(start, end, [token for token, _ in written[len(written) - known :]], draft, tokens))
        count = _tokens_in(step["written"], proposed)
        written, draft = written + proposed[:count], tokens[count:]
    return steps


def _tokens_in(text: str, tokens: Sequence[tuple[int, str]]) -> int:
    """How many of the first tokens it takes to make a text of this length."""
    return bisect.bisect_left(list(itertools.accumulate((len(piece) for _, piece in tokens), initial=0)), len(text))


def scripted_search(model: Checkpoint, options: Options, step: ScriptedStep, prompt: list[int]) -> Search:
    script = [*prompt, *step.prefix, *step.tokens, min(model.vocabulary.end_tokens)]

    def follow_script(known: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        scores[:, script[known.shape[1]]] = 1e9
        return scores

    search = Search.of(step.prefix, model.vocabulary, len(step.tokens) + 1, options)
    return dataclasses.replace(search, processors=[*search.processors, follow_script])


def replay(model: Checkpoint, eager: Any, options: Options, steps: Sequence[ScriptedStep]) -> Iterator[Hypothesis]:
    """With an `eager` network, by the plain procedure."""
    audio, decoder = np.resize(SAMPLE_AUDIO, max(step.end for step in steps)), None
    for step in steps:
        clip = audio[step.start : step.end]
        if eager is None:
            decoder = model.open(clip, [], options, decoder)
            yield greedy_search(decoder, scripted_search(model, options, step, decoder.prompt), step.draft)
        else:
            window = model.window(clip, options)
            search = scripted_search(model, options, step, window.prompt)
            yield eager_hypothesis(model, eager, window, search, options)


def in_turns(sides: dict[str, Iterator[Any]]) -> tuple[dict[str, float], dict[str, list[Any]]]:
    """The seconds that each side takes, and what it yields."""
    seconds, outputs = dict.fromkeys(sides, 0.0), {name: list[Any]() for name in sides}
    for name, side in itertools.cycle(sides.items()):
        started = time.perf_counter()
        if (output := next(side, None)) is None:
            break
        seconds[name] += time.perf_counter() - started
        outputs[name].append(output)
    return seconds, outputs


def difference(output: list[Hypothesis], expected: list[Hypothesis]) -> str:
    errors = [np.abs(np.subtract(a.rows, b.rows)).max() / np.max(b.rows) for a, b in zip(output, expected, strict=True)]
    return f"rows differ by {max(errors):.0e} of their maximum"
