"""What an LLM translator gains by keeping its cache, and whether its cost grows over hours.

    python scripts/benchmark_llm_cache.py reuse talk.txt --model MODEL --source-lang de --target-lang en
    python scripts/benchmark_llm_cache.py hours talk.txt --model MODEL --source-lang de --target-lang en

The streams that are compared get each word in turn, so a machine whose speed varies slows them alike.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from simulagents import Options, TextStream, Word, load_model, running_text
from simulagents.files import read_text
from simulagents.flags import add_option_flags, options_from

WORDS_IN_A_MINUTE = 130
ROUND_MINUTES = 10


def start_afresh(stream: TextStream, keeps_draft: bool) -> None:
    """From now on, each step reads its whole prompt."""
    searcher: Any = stream._reader.searcher
    open_window, best = searcher.open, searcher.best
    searcher.open = lambda *window: searcher.forget() or open_window(*window)
    searcher.best = lambda search, draft: best(search, draft if keeps_draft else ())


def catch_up(stream: TextStream, words: Sequence[str], size: int) -> int:
    """As behind a recogniser whose chunks hold `size` words. Returns how many it writes."""
    return sum(len(stream.follow(map(Word, chunk), 0)) for chunk in itertools.batched(words, size, strict=False))


def in_turn(streams: dict[str, TextStream], words: Sequence[str]) -> None:
    seconds, texts = dict.fromkeys(streams, 0.0), dict.fromkeys(streams, "")
    for word, (name, stream) in itertools.product(words, streams.items()):
        started = time.perf_counter()
        texts[name] += running_text(stream.push(word))
        seconds[name] += time.perf_counter() - started
    first = next(iter(streams))
    print("| Stream | For each word | Against the first | The same words |")
    for name, own in seconds.items():
        same = texts[name] == texts[first]
        print(f"| {name} | {1000 * own / len(words):.0f} ms | {own / seconds[first]:.2f} | {same} |", flush=True)
    print(texts[first])


def reuse(model: Any, options: Options, words: Iterator[str], args: argparse.Namespace) -> None:
    streams = {name: TextStream(model, options) for name in ("Reused", "Afresh, with our draft", "Afresh")}
    lead = list(itertools.islice(words, args.lead))
    for stream in streams.values():
        catch_up(stream, lead, args.chunk)
    start_afresh(streams["Afresh, with our draft"], keeps_draft=True)
    start_afresh(streams["Afresh"], keeps_draft=False)
    in_turn(streams, list(itertools.islice(words, args.words)))


def make_it_copy(model: Any, options: Options, layers: int) -> None:
    """So that hours take minutes, only its first layers run. They can't translate, so the text is set to the source."""
    language_model = model.network(options).get_decoder()
    language_model.layers, open_window = language_model.layers[:layers], model.open

    def open_copying(source: Any, *more: Any) -> Any:
        decoder = open_window(source, *more)
        text, feed = [*model.encode(running_text(source.words)), model.tokenizer.eos_token_id], decoder.feed

        def feed_copying(tokens: Any, predictions: int) -> Any:
            logits, rows = feed(tokens, predictions)
            after = decoder.decoder._fed - len(decoder.prompt) + 1
            for index, position in enumerate(range(after - predictions, after)):
                logits[0, index, text[min(position, len(text) - 1)]] += 1e4
            return logits, rows

        decoder.feed = feed_copying
        return decoder

    model.open = open_copying


def hours(model: Any, options: Options, words: Iterator[str], args: argparse.Namespace) -> None:
    old, young = TextStream(model, options), TextStream(model, options)
    if args.copy_with:
        make_it_copy(model, old.options, args.copy_with)
    for minutes in range(ROUND_MINUTES, round(60 * args.hours) + 1, ROUND_MINUTES):
        written = catch_up(old, list(itertools.islice(words, ROUND_MINUTES * WORDS_IN_A_MINUTE)), args.chunk)
        print(f"{minutes} min: {written} words, {psutil.Process().memory_info().rss // 2**20} MB", flush=True)
    print(old.counts, file=sys.stderr, flush=True)
    lead = list(itertools.islice(words, args.lead))
    for stream in (young, old):
        catch_up(stream, lead, args.chunk)
    in_turn({"New": young, f"After {args.hours} hours": old}, list(itertools.islice(words, args.words)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=("reuse", "hours"))
    parser.add_argument("text", type=Path, help="it is read as one talk, again and again")
    parser.add_argument("--words", type=int, default=200, help="that are timed, one at a time")
    parser.add_argument("--lead", type=int, default=130, help="words before those, which fill the context")
    parser.add_argument("--chunk", type=int, default=26, help="words in a step that is not timed")
    parser.add_argument("--hours", type=float, default=2.5)
    parser.add_argument("--copy-with", type=int, metavar="LAYERS", help="for hours: a quick stand-in for the model")
    add_option_flags(parser)
    args = parser.parse_args()
    model = load_model(options=(options := options_from(args)))
    measure = reuse if args.measure == "reuse" else hours
    measure(model, options, itertools.cycle(read_text(args.text).split()), args)


if __name__ == "__main__":
    main()
