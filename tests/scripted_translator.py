"""A text model without weights. It writes each source word in capitals, and attends to that word."""

import numpy as np
import torch

from simulagents import Options, TextStream
from simulagents.defaults import with_all_defaults
from simulagents.models.protocols import SOURCE_WORD
from simulagents.models.translator import Translator
from simulagents.text import Vocabulary

END, SIZE = 0, 2000


def shouted(words):
    """(piece, the word that it attends to). Like a real model, it closes a sentence that is cut off."""
    pieces = [(f" {word.upper()}", index) for index, word in enumerate(words)]
    return pieces if words[-1][-1] in ".?!。" else [*pieces, (".", len(words) - 1)]


class ScriptedTranslator:
    """Each of `readings` gives the pieces for some source words. The first is the likeliest."""

    name = identity = "shouter"
    revision, reads_text, unused_options = None, True, ()

    def __init__(self, *readings):
        self.readings = readings or [shouted]
        self.vocabulary = Vocabulary([b""] * SIZE, frozenset({END}), chats=True)
        self._ids = {}
        self.sources, self.options = [], None

    def prepare(self, options):
        defaults = Translator.defaults | {"policy": "doa", "history_length": 10**6, "context_tokens": 40}
        self.options = with_all_defaults(options, lambda so_far: so_far.filled("model", defaults))
        return self.options

    resolve = prepare

    def token(self, piece):
        token = self._ids.setdefault(piece, len(self._ids) + 1)
        self.vocabulary.pieces[token] = piece.encode()
        return token

    def open(self, source, context, options, last=None):
        self.sources.append(source)
        texts = [[(self.token(piece), word) for piece, word in read(source.words)] for read in self.readings]
        return _Decoder(texts, len(source.words))


class _Decoder:
    def __init__(self, texts, words):
        self.prompt, self.capacity, self.starts = [END], 400, np.arange(words) * SOURCE_WORD
        self._texts, self._fed = texts, []

    def feed(self, tokens, predictions):
        logits, rows = torch.full((tokens.shape[1], SIZE), -50.0), torch.zeros(tokens.shape[1], len(self.starts))
        for index, token in enumerate(tokens[0].tolist()):
            self._fed.append(token)
            text = self._fed[1:]
            logits[index, END] = -20
            # After a prefix that it would not have written, it goes on with its last reading.
            fitting = [one for one in self._texts if [token for token, _ in one[: len(text)]] == text]
            for rank, one in reversed(list(enumerate(fitting or self._texts[-1:]))):
                predicted, word = one[len(text)] if len(text) < len(one) else (END, len(self.starts) - 1)
                logits[index, predicted], rows[index] = -rank, torch.eye(len(self.starts))[word]
        return logits[None, -predictions:], rows[None]

    def rewind(self, count):
        del self._fed[len(self._fed) - count :]


def text_stream(model=None, trace=None, **options):
    options = Options(**{"source_lang": "en", "target_lang": "de"} | options)
    return TextStream(model or ScriptedTranslator(), options, trace)
