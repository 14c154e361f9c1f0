"""What an agent knows about the recording in progress."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from simuleval.agents.states import AgentStates
from simuleval.data.segments import Segment

from simulagents.audio import Samples
from simulagents.audio.decoding import Resampler
from simulagents.evaluation.testsets import Recording

if TYPE_CHECKING:
    from simulagents.engine.history import History
    from simulagents.stream import Stream


class StreamStates(AgentStates):
    """Holds the pruned audio and text, in `history`. SimulEval's ever-growing `source` and `target` stay empty."""

    def __init__(self, new_stream: Callable[[Recording | None], Stream]) -> None:
        self._new_stream = new_stream
        super().__init__()

    def reset(self) -> None:
        super().reset()
        self._stream: Stream | None = None
        self.recording: Recording | None = None  # our loader says which it is
        self.log_fields: dict[str, Any] = {}  # what is put here goes into its line of the log
        self._resampler = Resampler()
        self._unread: list[Samples] = []

    @property
    def stream(self) -> Stream:
        # Made on first use, since SimulEval resets an agent before it says which device to use.
        if self._stream is None:
            self._stream = self._new_stream(self.recording)
        return self._stream

    @property
    def history(self) -> History:
        return self.stream.history

    def update_source(self, segment: Segment) -> None:
        self.source_finished = segment.finished
        self.recording = segment.config.get("recording")
        self.log_fields = segment.config.get("log_fields", {})
        if not segment.is_empty:
            self.source_sample_rate = segment.sample_rate
            self._unread.append(self._resampler.convert(segment.content, segment.sample_rate))
        if segment.finished:
            self._unread.append(self._resampler.convert_frame(None))

    def update_target(self, segment: Segment) -> None:
        self.target_finished = segment.finished

    def take_audio(self) -> list[Samples]:
        unread, self._unread = self._unread, []
        return unread
