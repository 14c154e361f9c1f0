"""Audio as the engine takes it: mono floats at 16 kHz."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
SAMPLES_PER_MS = SAMPLE_RATE // 1000

Samples = NDArray[np.float32]
NO_SAMPLES: Samples = np.zeros(0, np.float32)
