"""One decision on one window: decode, ask the policy, commit whole words, prune."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from simulagents.audio import SAMPLE_RATE, SAMPLES_PER_MS
from simulagents.engine.history import History, words_to_drop
from simulagents.engine.rereading import words_before_rereading
from simulagents.engine.search import Hypothesis, Search
from simulagents.models.protocols import TimeAxis
from simulagents.options import Options
from simulagents.policies import POLICIES, Proposal
from simulagents.text import Vocabulary
from simulagents.text.languages import UNSPACED
from simulagents.text.words import Timed, ends_sentence, ends_with_number, is_punctuation

# "open": the model has more to say. "ended": it has not. "again": it needs another step on the pruned window.
Outcome = Literal["open", "ended", "again"]

_MARK_AFTER_WORD = 200 * SAMPLES_PER_MS
_SHORTEST_PAUSE = 150 * SAMPLES_PER_MS
PAUSE = 2 * SAMPLE_RATE  # after this much silence the utterance is over
_STALL = 3 * SAMPLE_RATE  # a model that ends its text with this much speech left has stopped listening
_STALL_AT_THE_END = 1200 * SAMPLES_PER_MS  # no more audio is coming; less may be the rest of its last word
_SKIPPED_AFTER_LOOP = SAMPLE_RATE
_LONGEST_CHARACTER = _TOKENS_OF_A_WORD = 4  # in tokens


def cutoff_position(starts: NDArray[np.int64], samples: int, options: Options) -> int:
    """Where the cutoff begins, in a window of this many samples."""
    if options.cutoff_frames:
        return int(starts[-options.cutoff_frames :][0])
    return samples - (options.cutoff_ms or 0) * SAMPLES_PER_MS


def are_stuck(peaks: Sequence[int]) -> bool:
    """Whether most are at one place, and more than the pieces of one word would be."""
    return max(Counter(peaks).values(), default=0) > max(len(peaks) // 2, _TOKENS_OF_A_WORD)


class Step:
    """`decode` runs a search, given a draft of its result. `max_kept` is the audio that may stay afterwards.

    With `flush`, no more audio is coming and nothing is withheld.
    """

    def __init__(
        self,
        window: TimeAxis,
        decode: Callable[[Search, list[int]], Hypothesis],
        vocabulary: Vocabulary,
        history: History,
        options: Options,
        max_kept: int,
        flush: bool,
    ) -> None:
        self._window, self._decode, self._vocabulary = window, decode, vocabulary
        self._history, self._options, self._max_kept, self._flush = history, options, max_kept, flush
        self._prefix = history.tokens
        self._horizon = history.start + cutoff_position(window.starts, len(history.audio), options)
        # Audio is about to leave the window unwritten, so the policy can wait no longer.
        self._crowded = history.end - max(history.peaks, default=history.start) > max_kept
        self._policy = POLICIES[str(options.policy)]
        # With z-scores, later tokens move the peaks of earlier ones, so the search can't stop at a withheld one.
        self._stops_early = self._policy.stops_early and not (flush or self._crowded or options.z_score)

    def run(self) -> tuple[Timed, Outcome]:
        """Updates the history, and returns the text to write."""
        history = self._history
        hypothesis = self._propose()
        peaks = self._peak_times(hypothesis)
        count = self._writable(hypothesis, peaks)
        if (fresh := self._before_rereading(hypothesis.tokens[:count], peaks)) < count:  # it has no more to say
            hypothesis, count = replace(hypothesis, tokens=hypothesis.tokens[:fresh], ending="end"), fresh
            peaks = peaks[: len(self._prefix) + fresh]
        ending = hypothesis.ending if count == len(hypothesis.tokens) else "withheld"
        if self._stops_early:  # whether or not this search did, so that it makes no difference
            peaks = peaks[: len(self._prefix) + count + 1]

        looped = ending == "loop"
        ended, stalled = self._judge_the_end(hypothesis, peaks) if ending == "end" else (False, False)

        # One word has used up the budget, so another step would get no further.
        stuck = self._flush and ending == "budget" and not self._borders(hypothesis.tokens)
        written = self._commit(hypothesis.tokens, peaks, count, last_word_is_whole=ended or looped or stuck)
        if not self._prefix and self._options.target_lang not in UNSPACED:
            written.insert(0, (" ", 0))  # some models start their text without a space
        stalled = stalled and not history.draft
        # Speech that is left is looked at again when the utterance is over.
        ended = ended and history.speech_after(max(peaks, default=history.start)) <= _STALL_AT_THE_END
        self._prune(peaks[len(history.tokens) :], afresh=stalled or looped)
        if looped:  # the same audio and context would give the same loop
            history.drop_all_text(min(history.start + _SKIPPED_AFTER_LOOP, history.end), context_tokens=0)

        unfinished = ending == "budget" or (looped and history.speech_after(history.start) > _STALL)
        if stalled or (self._flush and unfinished):
            return written, "again"
        return written, "ended" if ended and not history.draft else "open"

    def _propose(self) -> Hypothesis:
        hypothesis = self._decode(self._search(), self._history.draft)
        # The voice detector can take a chord or a cough for a word.
        all_it_hears = self._options.skip_silence and not self._prefix and hypothesis.ending == "end"
        if all_it_hears and self._vocabulary.text(hypothesis.tokens) == self._vocabulary.phantom:
            return Hypothesis([], [], "end")
        return hypothesis

    def _writable(self, hypothesis: Hypothesis, peaks: list[int]) -> int:
        """What the policy allows, and what can't wait for it."""
        count = len(hypothesis.tokens) if self._flush else self._allowed(hypothesis)
        if not self._crowded:
            return count
        middle = self._history.end - self._max_kept // 2
        return max(count, sum(peak < middle for peak in peaks[len(self._prefix) :]))

    def _before_rereading(self, new: list[int], peaks: list[int]) -> int:
        tokens, known = self._prefix + new, len(self._prefix)
        borders = self._vocabulary.borders(tokens, ended=True)
        words = [self._vocabulary.text(tokens[start:end]) for start, end in pairwise(borders)]
        written = sum(border < known for border in borders[:-1])
        fresh = words_before_rereading(words, [peaks[start] for start in borders[:-1]], written)
        return borders[fresh] - known if fresh < len(words) else len(new)

    def _judge_the_end(self, hypothesis: Hypothesis, peaks: list[int]) -> tuple[bool, bool]:
        """The model has ended its text. Returns whether that holds, and whether it has stopped listening."""
        history, text = self._history, self._vocabulary.text([*self._prefix, *hypothesis.tokens])
        reached = max(peaks, default=history.start)
        speech_left = history.speech_after(reached)
        # Peaks that are stuck don't tell how far the text got, and starting afresh would repeat it.
        aligned = bool(peaks) and not are_stuck(peaks)
        # One token of digits can stand for seconds of speech.
        stalled = aligned and speech_left > (
            _STALL_AT_THE_END if self._flush and not ends_with_number(text) else _STALL
        )
        if self._flush or self._crowded or stalled:
            return True, stalled
        # Models end their text wherever the audio is cut off, even within a word. Only a pause makes it believable.
        closed = ends_sentence(text) and not ends_with_number(text)
        return history.end - reached - speech_left >= (_SHORTEST_PAUSE if closed else PAUSE), False

    def _search(self) -> Search:
        options = self._options
        to_the_end = self._flush or self._crowded
        seconds = (len(self._history.audio) if to_the_end else self._history.newest) / SAMPLE_RATE
        budget = min(self._window.capacity - len(self._prefix), (options.max_new_tokens or 0) * math.ceil(seconds))

        def withholds(hypothesis: Hypothesis) -> bool:
            return self._stops_early and self._allowed(hypothesis) < len(hypothesis.tokens)

        return replace(Search.of(self._prefix, self._vocabulary, budget, options), withholds=withholds)

    def _is_mark(self, token: int) -> bool:
        return is_punctuation(self._vocabulary.pieces[token])

    def _borders(self, new: list[int], ended: bool = False) -> list[int]:
        """The counts of new tokens at which a word is complete."""
        before = self._prefix[-_LONGEST_CHARACTER:]  # a border depends on the character before it
        return [
            border - len(before) for border in self._vocabulary.borders(before + new, ended) if border > len(before)
        ]

    def _peak_times(self, hypothesis: Hypothesis) -> list[int]:
        """For the prefix and the new tokens, in samples since the start of the recording."""
        peaks = (self._history.start + self._window.starts[hypothesis.peaks(bool(self._options.z_score))]).tolist()
        # Punctuation is not spoken, and attends to whatever comes next. That would hold its word through a pause.
        for index, token in enumerate([*self._prefix, *hypothesis.tokens]):
            if index and self._is_mark(token):
                peaks[index] = min(peaks[index - 1] + _MARK_AFTER_WORD, self._history.end - 1)
        return peaks

    def _allowed(self, hypothesis: Hypothesis) -> int:
        history, known = self._history, len(self._prefix)
        tokens, peaks = self._prefix + hypothesis.tokens, self._peak_times(hypothesis)
        wait = (self._options.sentence_wait_ms or 0) * SAMPLES_PER_MS
        for index in range(known, len(tokens)):
            if self._is_mark(tokens[index]):
                continue
            # A word that attends to a silence is a guess at the speech after it, and has to wait for that.
            peak = peaks[index] = history.next_speech(peaks[index])
            if wait and (index == 0 or ends_sentence(self._vocabulary.text(tokens[max(index - 3, 0) : index]))):
                peaks[index] = max(peak, min(peak + wait, history.speech_end))
        # The latest, since a reordered word may have been spoken before those that were written earlier.
        anchor = max(peaks[:known], default=history.start)
        unwritten = history.speech_after(anchor) + history.end - max(history.speech_end, anchor)
        proposal = Proposal(
            tokens=hypothesis.tokens,
            peaks=peaks[known:],
            horizon=self._horizon,
            earlier=history.draft,
            word_ends=self._borders(hypothesis.tokens),
            unwritten_ms=unwritten / SAMPLES_PER_MS,
            continues=bool(known),
            options=self._options,
        )
        return self._policy.allows(proposal)

    def _commit(self, new: list[int], peaks: list[int], count: int, last_word_is_whole: bool) -> Timed:
        """Move the whole words among the first `count` new tokens into the history, and return exactly that text.

        It starts without a space where the model has added to a word that is already out.
        """
        history, known = self._history, len(self._prefix)
        tokens = self._prefix + new
        cuts = [known, *(known + border for border in self._borders(new, last_word_is_whole) if border <= count)]
        # Models spell out a number once they have heard all of it, so it waits until the next word may start.
        unconfirmed = cuts[-1] == known + count > known and not (last_word_is_whole or self._crowded)
        if unconfirmed and ends_with_number(self._vocabulary.text(tokens[: cuts[-1]])):
            cuts.pop()
        history.tokens, history.peaks, history.draft = tokens[: cuts[-1]], peaks[: cuts[-1]], tokens[cuts[-1] :]
        return [
            (self._vocabulary.text(tokens[start:stop]), peaks[start] / SAMPLES_PER_MS) for start, stop in pairwise(cuts)
        ]

    def _prune(self, withheld_peaks: list[int], afresh: bool) -> None:
        history, options = self._history, self._options
        borders = sorted({*self._vocabulary.borders(history.tokens), len(history.tokens)})
        words = [self._vocabulary.text(history.tokens[start:end]) for start, end in pairwise(borders)]
        # A transcript follows the order of the speech, so with some words kept it can also be cut at a comma.
        at_clauses = options.source_lang == options.target_lang and bool(options.history_length)
        dropped = words_to_drop(words, str(options.text_history), options.history_length or 0, at_clauses)
        # What has been computed for a window can be reused only while its start stays.
        slack = min((options.history_slack_ms or 0) * SAMPLES_PER_MS, self._max_kept)
        if len(history.audio) < slack and len(history.tokens) <= options.max_history_tokens:
            dropped = 0
        cuts = borders[-1:] if afresh else borders[dropped:]
        tokens, until = history.capped_cut(cuts, withheld_peaks, self._max_kept, options.max_history_tokens)
        history.drop(tokens, until, options.context_tokens or 0)
        if tokens and (text := history.tokens or history.draft):
            text[0] = self._vocabulary.openers.get(text[0], text[0])
