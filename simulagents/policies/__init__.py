"""A policy says how many of the proposed tokens may be written. It is a function or a class; see docs/extending.md."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simulagents.options import Options


@dataclass(frozen=True)
class Proposal:
    """What the model would write next. Times are samples, at 16 kHz, since the start of the recording."""

    tokens: Sequence[int]
    pieces: Sequence[str]  # the text of each token
    peaks: Sequence[int]  # where each token attends most
    now: int  # the end of the audio
    horizon: int  # the end of the audio, less the cutoff
    earlier: Sequence[int]  # what the model proposed one chunk ago, less what has been written since
    written: int  # the tokens written so far in this recording
    word_ends: Sequence[int]  # the token counts at which a word is complete
    unwritten_ms: float  # the source that no written word accounts for
    continues: bool  # whether that includes the last written word itself
    options: Options
    starts: NDArray[np.int64]  # where each audio position of the window begins
    attention: NDArray[np.float32] | None = None  # (tokens, positions), if the policy `wants_attention`
    log_probs: Sequence[float] | None = None  # of each token, if the policy `wants_log_probs`
