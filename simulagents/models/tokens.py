"""Turns a tokenizer of transformers into the bytes of each token."""

import re
from collections.abc import Collection
from typing import Any

from simulagents.errors import InputError
from simulagents.text import Vocabulary
from simulagents.text.vocabulary import byte_level_bytes

# Tags that some checkpoints don't mark as special: <asr_text>, <|pnc|>, __deu__.
_TAG = re.compile(r"<\S+>|__\w+__")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_SHIFTED_SPACE = "\u0120"


def vocabulary_of(tokenizer: Any, size: int, end_tokens: Collection[int]) -> Vocabulary:
    """`size` is that of the model's output, which may have rows that no token names."""
    ids: dict[str, int] = tokenizer.get_vocab()
    added = tokenizer.added_tokens_decoder
    byte_level = _SHIFTED_SPACE in ids and "▁" not in ids
    pieces = [b""] * size
    for string, token in ids.items():
        if token >= size:
            continue
        if token in added:
            pieces[token] = b"" if added[token].special or _TAG.fullmatch(string) else sentence_piece(string)
        else:
            pieces[token] = byte_level_bytes(string) if byte_level else sentence_piece(string)
    # Transformers makes such a tokenizer when it finds no vocabulary. The model could only end its text at once.
    if not any(pieces):
        raise InputError(
            f"the tokenizer of {tokenizer.name_or_path} has only tags; save the file with its vocabulary beside the "
            "weights, or load the model once with a network"
        )
    return Vocabulary(pieces, frozenset(end_tokens))


def tags_of(tokenizer: Any) -> list[str]:
    """The strings that the tokenizer takes for control tokens."""
    added = tokenizer.added_tokens_decoder.values()
    return [token.content for token in added if token.special or _TAG.fullmatch(token.content)]


def sentence_piece(string: str) -> bytes:
    if byte := _BYTE.fullmatch(string):
        return bytes.fromhex(byte[1])
    return b"" if _TAG.fullmatch(string) else string.replace("▁", " ").encode()


def unspaced_twins(vocabulary: Vocabulary) -> dict[int, int]:
    """For each token that starts with a space, the one that spells the same without it."""
    by_piece = {piece: token for token, piece in enumerate(vocabulary.pieces) if piece}
    return {token: by_piece[piece[1:]] for piece, token in by_piece.items() if piece[0] == 32 and piece[1:] in by_piece}
