"""The window of a text model: the open sentence, with those before it as context."""

from dataclasses import dataclass, field

import numpy as np

from simulagents.audio import NO_SAMPLES
from simulagents.engine.history import History
from simulagents.models.protocols import SOURCE_WORD, SourceText
from simulagents.text.words import Word, running_text


@dataclass
class Passage(History):
    """Each source word takes `SOURCE_WORD` samples. The tail lies after the end."""

    words: list[Word] = field(default_factory=list)
    tail: list[Word] = field(default_factory=list)  # may still change
    earlier: list[tuple[str, list[int]]] = field(default_factory=list)

    @property
    def source(self) -> SourceText:
        return SourceText([*self.words, *self.tail], list(self.earlier))

    @property
    def text(self) -> str:
        return running_text(self.words).lstrip()

    def add(self, word: Word) -> None:
        self.words.append(word)
        self.hear(NO_SAMPLES, np.ones(SOURCE_WORD, bool))

    def drop(self, tokens: int, until: int, context_tokens: int) -> None:
        count = (until - self.start) // SOURCE_WORD
        if count and tokens:
            self.earlier.append((running_text(self.words[:count]).lstrip(), self.tokens[:tokens]))
        # Half of the context goes at once, since an LLM has to read the rest again.
        if self._context_size() > context_tokens:
            while self._context_size() > context_tokens // 2:
                del self.earlier[0]
        del self.words[:count]
        super().drop(tokens, self.start + count * SOURCE_WORD, context_tokens=0)

    def _context_size(self) -> int:
        return sum(max(len(tokens), len(source.split())) for source, tokens in self.earlier)
