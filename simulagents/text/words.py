"""Written words, and what can be told from their spelling."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

import regex

from simulagents.errors import InputError

UNSPACED_SCRIPT = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー。，、！？；：]"
_CLOSERS = r"""["'”’»)\]」』]*\s*$"""
_SENTENCE_END = regex.compile(r"[.!?…。！？।؟]" + _CLOSERS)
_STRONG_MARK = regex.compile(r"[.!?:;。]" + _CLOSERS)
_CLAUSE_END = regex.compile(r"[.!?…。！？।؟,;:，、；：،]" + _CLOSERS)
# Initials and titles: "z.", "U.S.", "Dr.", "Mrs.". A missed sentence end only keeps a longer window.
_ABBREVIATION = regex.compile(r"(?:^|[\s.])(?:[\p{Lu}\p{Ll}]|\p{Lu}[b-df-hj-np-tv-z]{1,2}|Prof)\.$")
_NUMBER = regex.compile(r"(?<![\p{Ll}\p{Lu}\d])\d+(?:\s?[%€])?[.,]?$")
_LONGEST_WORD = 200  # characters
_ROUNDS, _TOKENS = 4, 16  # the least repetition that may be a loop


class Word(str):
    """A written word, a character of an unspaced language, or a late part of the word before it."""

    delay_ms: float  # how much audio had been read when it was written
    spoken_ms: float  # where in the audio the model attended for it
    spaced: bool  # whether a space belongs before it

    def __new__(cls, text: str, delay_ms: float = 0.0, spaced: bool = True, spoken_ms: float = 0.0) -> Self:
        word = super().__new__(cls, text)
        word.delay_ms, word.spaced, word.spoken_ms = delay_ms, spaced, spoken_ms
        return word


Timed = list[tuple[str, float]]  # pieces of text, each with when it was spoken in ms


def spaced_units(text: str, by_character: bool) -> Iterator[re.Match[str]]:
    """The units that latency is counted in. Each match has the space before one, and the unit."""
    # Not `regex`, whose white space differs from that of `str.split`, with which other tools read logs.
    return re.finditer(r"(\s*)(\S)" if by_character else r"(\s*)(\S+)", text)


def units_of(text: str, by_character: bool) -> list[str]:
    return [unit[2] for unit in spaced_units(text, by_character)]


def split_words(pieces: Timed, delay_ms: float, by_character: bool) -> list[Word]:
    times = [time for text, time in pieces for _ in text]
    units = spaced_units("".join(text for text, _ in pieces), by_character)
    return [Word(unit[2], delay_ms, bool(unit[1]), times[unit.start(2)]) for unit in units]


def source_words(text: str, by_character: bool) -> list[Word]:
    """Of a text to translate. It starts a new word, unless it is a `Word` that says otherwise."""
    lead = " " * getattr(text, "spaced", not by_character)
    words = split_words([(lead + text, 0)], 0, by_character)
    if long := next((word for word in words if len(word) > _LONGEST_WORD), None):
        raise InputError(
            f"{long[:20]}... is one word of {len(long)} characters, and the limit is {_LONGEST_WORD}; "
            "is source_lang right?"
        )
    return words


class WordSplitter:
    """`split_words` for text that comes bit by bit."""

    _after_space = False  # the text so far ends in one, which belongs to the next word

    def __call__(self, text: Timed, delay_ms: float, by_character: bool) -> list[Word]:
        text = [(" ", 0), *text] if self._after_space else text
        self._after_space = "".join(piece for piece, _ in text)[-1:].isspace()
        return split_words(text, delay_ms, by_character)


def running_text(words: Iterable[Word]) -> str:
    """Words with the spaces that belong before them, ready to append to earlier text."""
    return "".join(" " + word if word.spaced else word for word in words)


def ends_sentence(text: str) -> bool:
    return bool(_SENTENCE_END.search(text)) and not _ABBREVIATION.search(text)


def ends_clause(text: str) -> bool:
    return bool(_CLAUSE_END.search(text)) and not _ABBREVIATION.search(text)


def ends_with_strong_mark(text: str) -> bool:
    """The marks of the StreamAtt authors' punctuation history."""
    return bool(_STRONG_MARK.search(text))


def ends_with_number(text: str) -> bool:
    """With or without a stop or a comma after it, which may be a part of it."""
    return bool(_NUMBER.search(text))


@functools.cache  # it is asked for every token of the window, at every token
def is_punctuation(piece: bytes) -> bool:
    return bool(regex.fullmatch(r"\p{P}+", piece.decode(errors="ignore")))


def without_closing_marks(text: str) -> str:
    return regex.sub(r"[\p{P}\s]+$", "", text)


def is_mostly_unspaced(text: str) -> bool:
    return 3 * len(regex.findall(UNSPACED_SCRIPT, text)) > len(text)


def repeated_end(tokens: Sequence[object]) -> tuple[int, int]:
    """If `tokens` end in many rounds of the same, the length of a round and that of the rounds; otherwise zeros."""
    for period in range(1, len(tokens) // _ROUNDS + 1):
        if tokens[-1] == tokens[-1 - period]:
            span = period * max(_ROUNDS, -(-_TOKENS // period))
            if span <= len(tokens) and tokens[-span:-period] == tokens[period - span :]:
                return period, span
    return 0, 0


def join_terms(*lists: str | None) -> str:
    return ", ".join(filter(None, lists))


def fit_terms(terms: str | None, budget: int, count_tokens: Callable[[str], int]) -> str:
    """The first terms, as many whole ones as the budget holds."""
    kept = []
    for term in filter(None, map(str.strip, (terms or "").split(","))):
        if (budget := budget - count_tokens(f" {term},")) < 0:
            break
        kept.append(term)
    return ", ".join(kept)
