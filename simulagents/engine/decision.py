"""All that a step has worked out so far. Each stage and each rule makes a new `Decision` from the last."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from simulagents.audio import SAMPLES_PER_MS
from simulagents.engine.history import History
from simulagents.engine.search import Hypothesis
from simulagents.options import Options
from simulagents.text import Vocabulary
from simulagents.text.words import Timed

_LONGEST_CHARACTER = 4  # in tokens


@dataclass(frozen=True)
class Decision:
    """Times are samples since the start of the recording. Until the step is over, `history` does not change."""

    history: History
    vocabulary: Vocabulary
    options: Options
    starts: NDArray[np.int64]  # of the window's audio positions
    max_kept: int  # the audio that may stay after the step
    flush: bool  # the utterance is over, so nothing is withheld
    crowded: bool = False  # audio is about to leave the window unwritten

    # What the model proposes.
    hypothesis: Hypothesis = field(default_factory=lambda: Hypothesis([], []))
    contrasted: Callable[[], Hypothesis] | None = None  # searches again, steered away from the spoken language
    stops_early: bool = False  # the search may stop at the first withheld token
    proposed: Sequence[tuple[int, int]] = ()  # each new token and its peak, as they were before the rules
    peaks: Sequence[int] = ()  # of the prefix and the new tokens

    # What the policy sees, and what it says.
    due: Sequence[int] = ()  # the peaks of the new tokens, or later times where a rule holds one back
    unwritten_ms: float = 0
    continues: bool = False
    count: int = 0  # of new tokens
    limits: Mapping[str, int] = field(default_factory=dict)  # on that count, whatever the policy says, by their reason

    # What is written.
    closed: bool = False  # the last word is complete, although none follows it
    word_ends: Sequence[int] = ()  # the counts of new tokens at which the words to write end

    # What is dropped.
    afresh: bool = False  # all text goes, whatever the text history says
    words: Sequence[str] = ()  # the prefix and what is written
    dropped_words: int = 0
    dropped_tokens: int = 0
    gap: tuple[int, int] = (0, 0)  # where the audio may be cut
    until: int = 0  # the audio before this goes
    forgets: bool = False  # the draft and the context go too
    opener: int | None = None  # takes the place of the first kept token

    again: bool = False  # another step follows at once, on what is kept
    fired: tuple[str, ...] = ()  # the rules that have changed something

    @property
    def known(self) -> int:
        """The length of the prefix."""
        return len(self.history.tokens)

    @property
    def tokens(self) -> list[int]:
        return self.history.tokens + self.hypothesis.tokens

    @property
    def horizon(self) -> int:
        return self.history.start + cutoff_position(self.starts - self.history.start, self.history.length, self.options)

    @property
    def ending(self) -> str | None:
        """Why the search stopped, unless the policy stops before that."""
        return self.hypothesis.ending if self.count == len(self.hypothesis.tokens) else "withheld"

    @property
    def reached(self) -> int:
        """How far into the audio the text has got."""
        return max(self.peaks, default=self.history.start)

    @property
    def written(self) -> int:
        """The tokens of the prefix and of the words to write."""
        return self.known + (self.word_ends[-1] if self.word_ends else 0)

    def borders(self, count: int | None = None) -> list[int]:
        """The counts of new tokens at which a word is complete, as far as the first `count` of them show it."""
        before = self.history.tokens[-_LONGEST_CHARACTER:]  # a border depends on the character before it
        found = self.vocabulary.borders(before + self.hypothesis.tokens[:count], self.closed)
        return [border - len(before) for border in found if border > len(before)]

    def timed(self, ends: Sequence[int]) -> Timed:
        """The text between each two of these counts of new tokens."""
        tokens, peaks = self.hypothesis.tokens, self.peaks[self.known :]
        return [
            (self.vocabulary.text(tokens[start:end]), peaks[start] / SAMPLES_PER_MS) for start, end in pairwise(ends)
        ]


def cutoff_position(starts: NDArray[np.int64], samples: int, options: Options) -> int:
    """Where the cutoff begins, in a window of this many samples."""
    if options.cutoff_frames:
        return int(starts[-options.cutoff_frames :][0])
    return samples - (options.cutoff_ms or 0) * SAMPLES_PER_MS
