"""The SoftSegmenter's alignment, a row at a time. It gives OmniSTEval's result, ties included, on talks of hours."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from omnisteval.alignment import ALL_PUNCT


def align(
    reference: Sequence[str], hypothesis: Sequence[str], by_character: bool
) -> list[tuple[int | None, int | None]]:
    """Pairs of positions with the highest total similarity. None is a gap, which costs nothing."""
    best = np.zeros(len(hypothesis) + 1)
    paired, skipped = [], []  # one bit for each cell: whether its best path ends in that move
    for similarities in _similarity_rows(reference, hypothesis, by_character):
        by_pairing, by_skipping = best[:-1] + similarities, best[1:].copy()
        np.maximum.accumulate(np.maximum(by_pairing, by_skipping), out=best[1:])
        paired.append(np.packbits(by_pairing == best[1:], bitorder="little").tobytes())
        skipped.append(np.packbits(by_skipping == best[1:], bitorder="little").tobytes())

    path: list[tuple[int | None, int | None]] = []
    row, column = len(reference) - 1, len(hypothesis) - 1
    while row >= 0 or column >= 0:
        inside = row >= 0 and column >= 0
        if inside and paired[row][column // 8] >> column % 8 & 1:
            path.append((row, column))
        elif column < 0 or (inside and skipped[row][column // 8] >> column % 8 & 1):
            path.append((row, None))
        else:
            path.append((None, column))
        row, column = row - (path[-1][0] is not None), column - (path[-1][1] is not None)
    return path[::-1]


def _similarity_rows(
    reference: Sequence[str], hypothesis: Sequence[str], by_character: bool
) -> Iterator[NDArray[np.float64]]:
    """The Jaccard index of two words' letters, or whether two characters are equal. Marks pair only with marks."""
    kinds = {word: index for index, word in enumerate(dict.fromkeys(hypothesis))}
    kind_at = np.array([kinds[word] for word in hypothesis], dtype=np.intp)
    is_mark = np.array([word in ALL_PUNCT for word in kinds], dtype=bool)

    def parts(word: str) -> set[str]:
        return {word} if by_character else set(word)

    having: dict[str, list[int]] = {}
    for word, index in kinds.items():
        for part in parts(word):
            having.setdefault(part, []).append(index)
    holders = {part: np.array(indices) for part, indices in having.items()}
    sizes = np.array([len(parts(word)) for word in kinds])
    for word in reference:
        shared = np.zeros(len(kinds))
        for part in parts(word) & holders.keys():
            shared[holders[part]] += 1
        similarities = shared / np.maximum(sizes + len(parts(word)) - shared, 1)
        similarities[is_mark != (word in ALL_PUNCT)] = -np.inf
        yield similarities[kind_at]
