"""Tells speech from silence and noise, with Silero VAD."""

import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, Samples

_FRAME = 512
_LEAD_IN = SAMPLE_RATE  # heard again before each piece, since the detector needs a run-up
_PEAK = 0.3  # every piece is scaled to this, so that a quiet recording is judged like a loud one
# Speech is a run of likely frames with a few certain ones among them. A slammed door has only the former.
_LIKELY, _CERTAIN, _CERTAIN_FRAMES = 0.2, 0.5, 2


@functools.cache
def _silero() -> Any:
    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # importing silero_vad limits the whole process to one
    return silero_vad.load_silero_vad(sequence=True)


class VoiceDetector:
    def __init__(self) -> None:
        self._model = _silero()
        self._lead_in = NO_SAMPLES

    def __call__(self, samples: Samples) -> NDArray[np.bool_]:
        """For each of the next samples of a recording, whether it may be speech."""
        # Started cold, it takes the onset of any noise for speech. So the first piece is its own run-up.
        audio = np.concatenate([self._lead_in if len(self._lead_in) else samples[:_LEAD_IN], samples])
        self._lead_in = audio[-_LEAD_IN:]
        probabilities = self._model.audio_forward(audio * (_PEAK / max(np.abs(audio).max(), 1e-6)))
        likely = probabilities > _LIKELY
        runs = np.cumsum(~likely)
        speech = likely & (np.bincount(runs, probabilities > _CERTAIN)[runs] >= _CERTAIN_FRAMES)
        return np.repeat(speech, _FRAME)[len(audio) - len(samples) : len(audio)]
