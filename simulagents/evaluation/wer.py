"""Word errors, after Whisper's text normaliser."""

import functools
import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from simulagents.text.languages import UNSPACED
from simulagents.text.words import units_of

# The normaliser drops what is in brackets. In a whole talk, "p < 0.05" would take all up to the next "[Applause]".
_UNCLOSED_BRACKET = re.compile(r"[<\[](?![^<>\[\]]{0,300}[>\]])|\((?![^()]{0,300}\))")


@functools.cache
def _normaliser(english: bool) -> Callable[[str], str]:
    # Only with Whisper's rules, which are not this package's default, is WER comparable with published figures.
    return EnglishTextNormalizer(compat="whisper") if english else BasicTextNormalizer(preserve_marks=True)


def error_statistics(prediction: str, references: Sequence[str], language: str) -> NDArray[np.float64]:
    """100 times the errors, and the reference's words, for each segment. The talk is aligned as a whole."""

    def units(text: str) -> list[str]:
        normalised = _normaliser(language == "en")(_UNCLOSED_BRACKET.sub(" ", text))
        return units_of(normalised, by_character=language in UNSPACED)

    reference = units(" ".join(references))
    # The normaliser can join words across a border, as in a number. That moves a border by a word, not the totals.
    ends = np.cumsum([len(units(line)) for line in references]).clip(max=len(reference))
    ends[-1] = len(reference)
    positions = [edit.src_pos for edit in Levenshtein.editops(reference, units(prediction))]
    owners = np.searchsorted(ends, positions, side="right").clip(max=len(ends) - 1)
    return np.stack([100.0 * np.bincount(owners, minlength=len(ends)), np.diff(ends, prepend=0)], axis=1)
