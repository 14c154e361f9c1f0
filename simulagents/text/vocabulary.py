"""The bytes of each token, and where words end among tokens."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import regex

from simulagents.text.words import UNSPACED_SCRIPT

_WORD_BORDER = regex.compile(rf"(?!\p{{M}})(?:(?<=\s)|(?=\s)|(?<={UNSPACED_SCRIPT})|(?={UNSPACED_SCRIPT}))")
_PRINTABLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
# Byte-level BPE stores each unprintable byte as a character from U+0100 on.
_TO_LATIN1 = dict(enumerate((byte for byte in range(256) if byte not in _PRINTABLE), 256))


@dataclass(frozen=True)
class Vocabulary:
    pieces: Sequence[bytes]  # each token's UTF-8 bytes, which need not be whole characters
    end_tokens: frozenset[int]
    # For a model that starts its text without a space: what a token becomes when the text before it is dropped.
    openers: Mapping[int, int] = field(default_factory=dict)
    phantom: str | None = None  # the whole text of a window in which the model hears no speech
    chats: bool = False  # the model may speak for itself

    def text(self, tokens: Iterable[int]) -> str:
        return b"".join(self.pieces[token] for token in tokens).decode(errors="ignore")

    def borders(self, tokens: Sequence[int], ended: bool = False) -> list[int]:
        """The token counts at which `tokens` can be cut without splitting a word or a character.

        The end is among them only if the text has `ended`, or no further token could belong to the last word.
        """
        pieces = [self.pieces[token] for token in tokens]
        found = [0]
        for index in range(1, len(pieces) + 1):
            after = b"".join(pieces[index : index + 4])
            if after and after[0] & 0xC0 == 0x80:  # the rest of a character
                continue
            if pieces[index - 1] == b" " and (after or not ended):  # a lone space is the start of the next word
                continue
            before = b"".join(pieces[max(index - 4, 0) : index]).decode(errors="replace")[-1:]
            pair = before + after.decode(errors="replace")[:1]
            if _WORD_BORDER.match(pair, len(before)) or (ended and not after and before != "\ufffd"):
                found.append(index)
        return found


def byte_level_bytes(token: str) -> bytes:
    return token.translate(_TO_LATIN1).encode("latin-1", errors="replace")
