"""Tells speech from silence and noise, with Silero VAD."""

import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, Samples

_FRAME = 512
_LEAD_IN = SAMPLE_RATE  # earlier audio that is put before each piece, since the detector needs context
_PEAK = 0.3  # every piece is scaled to this, so that a quiet recording is judged like a loud one
# Speech is a run of likely frames with a few certain ones among them. A slammed door has no certain ones.
_LIKELY, _CERTAIN, _CERTAIN_FRAMES = 0.2, 0.5, 2
_HUM_SAMPLES = 41  # a moving average of this length keeps what lies below about 150 Hz
_HUM_FILTER = np.full(_HUM_SAMPLES, 1 / _HUM_SAMPLES, np.float32)
_CLEARLY_HEARD = 0.7  # a piece with less speech than this share is tried again without hum and clicks
_DROWNED = 0.1  # the second try is made only if what remains is below this share of the peak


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
        # Without context, the detector takes the onset of any noise for speech. So the first piece precedes itself.
        audio = np.concatenate([self._lead_in if len(self._lead_in) else samples[:_LEAD_IN], samples])
        self._lead_in = audio[-_LEAD_IN:]
        speech = self._speech(centred := audio - audio.mean())
        if speech.mean() < _CLEARLY_HEARD:
            # A hum or a click may have set the scale, and left the speech too faint to be found.
            clear = audio - np.convolve(np.pad(audio, _HUM_SAMPLES // 2, "edge"), _HUM_FILTER, "valid")
            if (usual := np.quantile(np.abs(clear), 0.99)) < _DROWNED * np.abs(centred).max():
                speech |= self._speech(clear.clip(-2 * usual, 2 * usual))
        return speech[len(audio) - len(samples) : len(audio)]

    def _speech(self, audio: Samples) -> NDArray[np.bool_]:
        probabilities = self._model.audio_forward(audio * (_PEAK / max(np.abs(audio).max(), 1e-6)))
        likely = probabilities > _LIKELY
        runs = np.cumsum(~likely)
        return np.repeat(likely & (np.bincount(runs, probabilities > _CERTAIN)[runs] >= _CERTAIN_FRAMES), _FRAME)
