"""Gathers each head's attention on the model's own text, and draws how the heads rank."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from simulagents.audio import SAMPLE_RATE, Samples
from simulagents.audio.voice import VoiceDetector
from simulagents.engine.loops import LoopGuard
from simulagents.engine.search import Search, greedy_search
from simulagents.errors import InputError
from simulagents.models.family import Family
from simulagents.models.heads import Heard, Ranking
from simulagents.models.protocols import SOURCE_WORD, SourceText
from simulagents.options import Options
from simulagents.text.languages import UNSPACED
from simulagents.text.words import Word, ends_sentence, running_text, split_words
from simulagents.tta.utterances import Utterances

_TOKENS_PER_SECOND, _CHARACTERS_PER_SECOND = 12, 20
_FEWEST_TOKENS, _FEWEST_IN_ALL = 5, 30


def save_map(ranking: Ranking, path: Path, title: str) -> None:
    layers, heads = ranking.scores.shape
    figure = Figure(figsize=(3.5 + heads * 0.25, 2 + layers * 0.25), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(ranking.scores, vmin=0, vmax=1, origin="lower"), label="How well it aligns")
    for layer, head in ranking.chosen:
        axes.add_patch(Rectangle((head - 0.5, layer - 0.5), 1, 1, fill=False, edgecolor="red", linewidth=2))
    for axis, name in [(axes.xaxis, "Head"), (axes.yaxis, "Layer")]:
        axis.set(major_locator=MaxNLocator(integer=True), label_text=name)
    axes.set_title(f"{title}\nchosen heads in red{', with z-scores' * ranking.z_score}", size=9, parse_math=False)
    figure.savefig(path, dpi=150)


def utterances_of(blocks: Iterable[Samples], seconds: float) -> Iterator[Samples]:
    """The first ones, until they add up to `seconds`."""
    cutter, voice, pause = Utterances(), VoiceDetector(), np.zeros(5 * SAMPLE_RATE, np.float32)
    for block in blocks:
        for utterance in cutter.hear(block, voice(block)):
            yield utterance
            if (seconds := seconds - len(utterance) / SAMPLE_RATE) <= 0:
                return
    yield from cutter.hear(pause, pause.astype(bool))  # ends the last one


def sentences_of(text: str, seconds: float, options: Options) -> Iterator[SourceText]:
    """The first ones, until it would take `seconds` to say them."""
    sentence: list[Word] = []
    words = split_words([(text[: _CHARACTERS_PER_SECOND * round(seconds)], 0)], 0, options.source_lang in UNSPACED)
    for word in words:
        sentence.append(word)
        if word is words[-1] or ends_sentence(running_text(sentence)) or len(sentence) == options.max_source_words:
            yield SourceText(sentence)
            sentence = []


@torch.inference_mode()
def listen(model: Family, utterances: Iterable[Samples | SourceText], options: Options) -> list[Heard]:
    heard = []
    for audio in utterances:
        decoder = model.open(audio, [], options)
        length = len(audio.words) * SOURCE_WORD if isinstance(audio, SourceText) else len(audio)
        budget = min(decoder.capacity, _TOKENS_PER_SECOND * length // SAMPLE_RATE)
        search = Search([], model.vocabulary.end_tokens, budget, loops=LoopGuard())
        if len(text := greedy_search(decoder, search).tokens) >= _FEWEST_TOKENS:
            heard.append(Heard(model.rows_by_head(audio, text, options).numpy(), decoder.starts))
    if (count := sum(one.rows.shape[2] for one in heard)) < _FEWEST_IN_ALL:
        raise InputError(f"the model wrote only {count} tokens for this; give a minute of speech, or a page of text")
    return heard
