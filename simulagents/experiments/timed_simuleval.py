"""Adds `chunk_times` and `compute_ms` to SimulEval's log, for any agent or pipeline. As a script, it is `simuleval`.

It also runs in other systems' environments, so it imports nothing of ours and keeps to Python 3.8.
"""

from __future__ import annotations

import time
from typing import Any

from simuleval.evaluator.instance import INSTANCE_TYPE_DICT, SpeechToTextInstance


class TimedInstance(SpeechToTextInstance):
    """All that happens between sending a segment and getting the answer is the system's work."""

    def reset(self) -> None:
        super().reset()
        self._chunk_times: list[tuple[float, float]] = []

    def send_source(self, segment_size: float = 10) -> Any:
        segment = super().send_source(segment_size)
        self._sent = time.perf_counter()
        return segment

    def receive_prediction(self, prediction: Any) -> None:
        self._chunk_times.append((self.step_to_delay(self.step), round((time.perf_counter() - self._sent) * 1000, 2)))
        self._compute_ms = (time.time() - self.start_time) * 1000
        super().receive_prediction(prediction)

    def summarize(self) -> dict[str, Any]:
        return {**super().summarize(), "chunk_times": self._chunk_times, "compute_ms": self._compute_ms}


if __name__ == "__main__":
    from simuleval.cli import main

    INSTANCE_TYPE_DICT["speech-text"] = TimedInstance
    main()
