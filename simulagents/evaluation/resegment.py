"""Assigns the words of a whole talk to its reference segments, with the two official aligners.

Each function gives the index of the segment for every word, so that no word can get lost on the way.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from omnisteval.alignment import Word, process_alignment
from omnisteval.tokenization import tokenize_words

from simulagents.evaluation.alignment import align
from simulagents.text.languages import UNSPACED


def soft_segments(talks: Sequence[tuple[Sequence[str], Sequence[str]]], language: str) -> list[list[int]]:
    """OmniSTEval's SoftSegmenter on each (words, references).

    These are the steps of its `resegment`, with a faster alignment and no process pool.
    """
    by_character = language in UNSPACED
    texts = []
    for words, references in talks:
        lines = ["".join(line.lower().split()) if by_character else line.lower().split() for line in references]
        texts.append([(unit, index) for index, line in enumerate(lines) for unit in line])
        texts.append([(word, position) for position, word in enumerate(words)])
    # Each different word once and in one call, since the tokeniser is a Perl process.
    kinds = list({word: None for text in texts for word, _ in text})
    pieces = dict(
        zip(kinds, tokenize_words([[Word(kind)] for kind in kinds], None if by_character else language), strict=True)
    )
    # OmniSTEval's time fields carry each word's position instead, so that its segment can be looked up afterwards.
    tokenized = [
        [Word(piece.text, n, n, main=piece.main) for word, n in text for piece in pieces[word]] for text in texts
    ]
    assignments = []
    for (words, _), reference, hypothesis in zip(talks, tokenized[::2], tokenized[1::2], strict=True):
        path = align([w.text for w in reference], [w.text for w in hypothesis], by_character) if reference else []
        references_in_order = [None if index is None else reference[index] for index, _ in path]
        hypothesis_in_order = [None if index is None else hypothesis[index] for _, index in path]
        placed = process_alignment(references_in_order, hypothesis_in_order, by_character)
        found = {word.emission_cu: word.seq_id for word in placed if word.main}
        # OmniSTEval drops some words, such as a leading "(Applaus)". They join the word before them.
        segments = [0]
        for position in range(len(words)):
            segments.append(found.get(position, segments[-1]))
        assignments.append(segments[1:])
    return assignments


def mwer_segments(words: Sequence[str], references: Sequence[str], by_character: bool) -> list[int]:
    """mweralign, used as simulstream uses it for StreamLAAL."""
    with _keeping_logging_as_it_is():
        from mweralign import align_texts
        from mweralign.segmenter import CJSegmenter

    def tokenized(text: str) -> str:
        text = " ".join(CJSegmenter().encode(" ".join(text.split()))) if by_character else text.replace("\t", " ")
        return text.replace("###", "#_#")  # mweralign reads ### as a separator of alternative references

    filled = [index for index, reference in enumerate(references) if reference]
    if not words or not filled:
        return [0] * len(words)
    separator = "" if by_character else " "
    with _without_native_stderr():
        lines = align_texts("\n".join(tokenized(references[i]) for i in filled), tokenized(separator.join(words)))
    sizes = [len("".join(line.split()) if by_character else line.split()) for line in lines.split("\n")]
    return [index for index, size in zip(filled, sizes, strict=True) for _ in range(size)]


@contextmanager
def _without_native_stderr() -> Iterator[None]:
    """mweralign's C++ reports its progress there, for every talk."""
    saved = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextmanager
def _keeping_logging_as_it_is() -> Iterator[None]:
    """Importing mweralign calls `basicConfig`, which does nothing while the root logger has a handler."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
