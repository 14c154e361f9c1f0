"""What an agent knows about the recording or the text in progress."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from simuleval.agents.states import AgentStates
from simuleval.data.segments import Segment

from simulagents.audio import Samples
from simulagents.audio.decoding import Resampler
from simulagents.evaluation.testsets import Recording
from simulagents.text.words import Word

if TYPE_CHECKING:
    from simulagents.engine.history import History
    from simulagents.stream import Stream  # noqa: F401
    from simulagents.text_stream import TextStream  # noqa: F401


class LazyStates[S, Source](AgentStates):
    """Holds a stream. SimulEval's ever-growing `source` and `target` stay empty."""

    loader_key: ClassVar[str]  # under which our loader says what the source is

    def __init__(self, new_stream: Callable[[Source | None], S]) -> None:
        self._new_stream = new_stream
        super().__init__()

    def reset(self) -> None:
        super().reset()
        self._stream: S | None = None
        self._source: Source | None = None
        self.log_fields: dict[str, Any] = {}  # what is put here goes into its line of the log

    @property
    def stream(self) -> S:
        # Made on first use, since SimulEval resets an agent before it says which device to use.
        if self._stream is None:
            self._stream = self._new_stream(self._source)
        return self._stream

    def update_source(self, segment: Segment) -> None:
        self.source_finished = segment.finished
        self._source = segment.config.get(self.loader_key)
        self.log_fields = segment.config.get("log_fields", {})

    def update_target(self, segment: Segment) -> None:
        self.target_finished = segment.finished


class TextStates(LazyStates["TextStream", int]):
    loader_key = "index"

    def reset(self) -> None:
        super().reset()
        self.unread: list[Word] = []

    def update_source(self, segment: Segment) -> None:
        super().update_source(segment)
        if not segment.is_empty:
            self.unread.append(Word(segment.content, spaced=segment.config.get("spaced", True)))


class StreamStates(LazyStates["Stream", Recording]):
    """The pruned audio and text are in `history`."""

    loader_key = "recording"

    def reset(self) -> None:
        super().reset()
        self._resampler = Resampler()
        self._unread: list[Samples] = []

    @property
    def recording(self) -> Recording | None:
        return self._source

    @property
    def history(self) -> History:
        return self.stream.history

    def update_source(self, segment: Segment) -> None:
        super().update_source(segment)
        if not segment.is_empty:
            self.source_sample_rate = segment.sample_rate
            self._unread.append(self._resampler.convert(segment.content, segment.sample_rate))
        if segment.finished:
            self._unread.append(self._resampler.convert_frame(None))

    def take_audio(self) -> list[Samples]:
        unread, self._unread = self._unread, []
        return unread
