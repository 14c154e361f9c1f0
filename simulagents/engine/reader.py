"""Finds sentences among source words as they come, and says when a step on them is due."""

from collections.abc import Sequence
from typing import Any

from simulagents.audio import SAMPLES_PER_MS
from simulagents.engine.decision import Decision
from simulagents.engine.passage import Passage
from simulagents.engine.stepper import Stepper
from simulagents.engine.text_step import TextStep
from simulagents.engine.trace import traced
from simulagents.models.protocols import SOURCE_WORD, SpeechModel
from simulagents.options import Options
from simulagents.text.languages import UNSPACED
from simulagents.text.sentences import is_sentence_over
from simulagents.text.words import (
    Timed,
    Word,
    ends_clause,
    ends_sentence,
    ends_with_number,
    is_punctuation,
    running_text,
)

_LONG_SENTENCE = 0.75  # of `max_source_words`; from here on a comma ends it too
_LONG_WORD = 10  # characters; a run of text without spaces must not outgrow the model either


class Reader(Stepper):
    step_class = TextStep
    history: Passage

    def __init__(self, model: SpeechModel, options: Options) -> None:
        self._most_words = options.max_source_words or 0
        on_the_clock: dict[str, Any] = {"word_ms": SOURCE_WORD // SAMPLES_PER_MS}
        if options.cutoff_words is not None:
            on_the_clock |= {"cutoff_words": None, "cutoff_frames": options.cutoff_words}
        super().__init__(model, options.changed("text", on_the_clock), Passage(), self._most_words * SOURCE_WORD)
        self.now_ms = 0.0  # on the source's own clock, as are all times that leave this class
        self._unread = 0  # words since the last step
        self._tokens_before = 0  # written before this sentence

    def read(self, word: Word) -> Timed:
        """Returns the rest of a sentence that ends with this word or before it."""
        passage, text = self.history, []
        word = self._in_order(word, passage.words)
        language = str(self.options.source_lang)
        if is_sentence_over(passage.text, word, language):  # only now is it clear
            text += self.close()
        if not word.spaced and language not in UNSPACED and passage.words:  # a late part
            last = passage.words[-1]
            passage.words[-1] = Word(last + word, word.delay_ms, last.spaced, last.spoken_ms)
        elif passage.words or word.spaced or not passage.start or not _closes(word):
            passage.add(word)
        self._unread += 1
        sentence = passage.text
        share = max(len(passage.words), len(sentence) / _LONG_WORD) / self._most_words
        is_long_enough = share >= (_LONG_SENTENCE if ends_clause(sentence) and not ends_with_number(sentence) else 1)
        return text + self.close() if is_long_enough or is_sentence_over(sentence, None, language) else text

    def write(self, tail: Sequence[Word]) -> Timed:
        """What the policy allows of the open sentence."""
        passage, tail = self.history, list(tail[: self._most_words - len(self.history.words)])
        for index, word in enumerate(tail):
            tail[index] = self._in_order(word, [*passage.words, *tail[:index]])
        # A new tail counts as one word.
        is_due = (self._unread or (bool(tail) and tail != passage.tail)) >= (self.options.chunk_words or 1)
        if not (is_due and self._has_text()) or self.policy.idles:
            return []
        passage.tail, passage.newest, self._unread = tail, max(self._unread, 1) * SOURCE_WORD, 0
        return self._take_steps(flush=False)

    def close(self) -> Timed:
        """The sentence is over. Returns the rest of its translation, or the sentence itself if it has none."""
        passage = self.history
        passage.tail, self._unread, words = [], 0, list(passage.words)
        text = self._take_steps(flush=True) if self._has_text() else []
        if passage.tokens_written == self._tokens_before:
            text = [(" " * word.spaced + word, word.spoken_ms) for word in words]
        passage.drop_all_text(passage.end, self.options.context_tokens or 0)
        # Wait-k counts from the start of each sentence.
        passage.words_written, self._tokens_before = passage.end // SOURCE_WORD, passage.tokens_written
        return text

    @staticmethod
    def _in_order(word: Word, before: Sequence[Word]) -> Word:
        """A recogniser's peaks can go back, and in a trace each word needs a time of its own."""
        return Word(word, word.delay_ms, word.spaced, max(word.spoken_ms, before[-1].spoken_ms + 1)) if before else word

    def _has_text(self) -> bool:
        """A model invents a translation for marks alone."""
        return any(map(str.isalnum, self.history.text))

    def _on_the_sources_clock(self, ms: float) -> float:
        passage = self.history
        index = (round(ms * SAMPLES_PER_MS) - passage.start) // SOURCE_WORD
        words = [*passage.words, *passage.tail]
        return words[max(index, 0)].spoken_ms if index < len(words) else self.now_ms

    def _traced(self, step: Decision) -> dict[str, Any]:
        record = traced(step, lambda samples: self._on_the_sources_clock(samples / SAMPLES_PER_MS))
        record["window_ms"][1] = self.now_ms
        tail = running_text(self.history.tail).lstrip()
        return {"stage": "translator", "source": self.history.text, "tail": tail} | record

    def _carry_out(self, step: Decision) -> Timed:
        times = [self._on_the_sources_clock(ms) for _, ms in step.timed([0, *step.word_ends])]
        pieces = [piece for piece, _ in super()._carry_out(step)]
        if not step.known and self.options.target_lang in UNSPACED and pieces:
            pieces[0] = pieces[0].lstrip()
        return list(zip(pieces, [0.0] * (len(pieces) - len(times)) + times, strict=True))


def _closes(word: Word) -> bool:
    """Such as a quotation mark after the stop of a sentence, whose translation is out with marks of its own."""
    return is_punctuation(word.encode()) and ends_sentence("end." + word)
