"""The agents: a `Stream` behind SimulEval's interface."""

import logging
from argparse import ArgumentParser, Namespace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from simuleval.agents import ReadAction, SpeechToTextAgent, WriteAction
from simuleval.agents.actions import Action
from simuleval.data.segments import TextSegment

import simulagents
from simulagents.agents import loader, scorers
from simulagents.agents.states import StreamStates
from simulagents.errors import exit_on_input_error
from simulagents.evaluation.logs import own_fields
from simulagents.flags import add_context_flags, fail_in_one_line
from simulagents.options import Options
from simulagents.text import running_text

if TYPE_CHECKING:
    from simulagents.models.protocols import SpeechModel
    from simulagents.stream import Stream


class StreamingAgent(SpeechToTextAgent):
    """Runs whichever policy the options name. A subclass sets `defaults` to stand for one of them."""

    defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, args: Namespace) -> None:
        with exit_on_input_error():
            self.options = Options.from_flags(args).with_defaults(**self.defaults)
            if (dtype := "fp16" if getattr(args, "fp16", False) else getattr(args, "dtype", None)) is not None:
                self.options = self.options.with_defaults(precision=dtype)
        # SimulEval logs at INFO, which would list every request to the Hub.
        logging.getLogger("httpx2").setLevel(logging.WARNING)
        super().__init__(args)

    @staticmethod
    def add_args(parser: ArgumentParser) -> None:
        fail_in_one_line(parser)
        Options.add_flags(parser)
        scorers.add_flags(parser)
        add_context_flags(parser)
        chunk_ms = parser.get_default("chunk_ms")
        parser.set_defaults(chunk_ms=None, source_segment_size=None)
        given, _ = parser.parse_known_args()
        # SimulEval's segment is our chunk, unless both are given. Its own default is 1 ms.
        chunk_ms = given.chunk_ms or given.source_segment_size or chunk_ms
        parser.set_defaults(chunk_ms=chunk_ms, source_segment_size=chunk_ms, dataloader=loader.NAME)
        if given.segments is not None or given.comet is not None:
            parser.set_defaults(**scorers.default_metrics(with_comet=given.comet is not None))

    @cached_property
    def model(self) -> "SpeechModel":
        return simulagents.load_model(options=self.options)

    def to(self, device: str, *args: Any, fp16: bool = False, **kwargs: Any) -> None:
        """SimulEval calls this after checking the flags and before emptying an old log: the time to fail."""
        with exit_on_input_error():
            terms = None
            if getattr(self.args, "dataloader", None) == loader.NAME and not self.args.standalone:
                terms = next((talk.terms for talk in loader.read_test_set(self.args) if talk.terms), None)
            self.options = self.options.replace(device=str(device))
            self.options = self.options.with_defaults(precision="fp16" if fp16 else None)
            self.model.prepare(self.options.with_defaults(terms=terms))

    def build_states(self) -> StreamStates:
        def stream(recording: Any) -> "Stream":
            from simulagents.segmented import new_stream

            return new_stream(self.model, self.options, recording)

        return StreamStates(stream)

    def policy(self, states: StreamStates | None = None) -> Action:
        states = states or self.states
        stream = states.stream
        with exit_on_input_error():
            words = [word for samples in states.take_audio() for word in stream.push(samples)]
        # SimulEval neither asks again nor resets the agent unless the last segment gets a finished write.
        if states.source_finished:
            words += stream.finish()
        elif not words:
            return ReadAction()
        note = loader.LogNote(by_character=stream.by_character)
        if states.source_finished:
            note["fields"] = own_fields(stream.settings, stream.chunk_times)
        text = running_text(words).lstrip()
        segment = TextSegment(content=text, finished=states.source_finished, tgt_lang=None, config=note)
        states.update_target(segment)
        return WriteAction(segment, finished=states.source_finished)


class StreamAttAgent(StreamingAgent):
    """StreamAtt: AlignAtt on an encoder-decoder's cross-attention, with attention-based history selection."""

    defaults: ClassVar[dict[str, Any]] = {"policy": "streamatt"}


class DOAAgent(StreamingAgent):
    """DOA: the same rule on a decoder-only speech LLM, read from its self-attention to the audio tokens."""

    defaults: ClassVar[dict[str, Any]] = {"policy": "doa"}


class OfflineAgent(StreamingAgent):
    """Waits for the end of each segment if `--segments` are given, and else of each utterance."""

    defaults: ClassVar[dict[str, Any]] = {"policy": "offline"}


class WhisperTTAAgent(StreamingAgent):
    """Whisper that adapts to the recording: continually, or to each utterance alone with `--policy offline`."""

    defaults: ClassVar[dict[str, Any]] = {"tta": "em-tok-b"}


class AlignAttAgent(StreamingAgent):
    """AlignAtt without history selection: the window slides only when it is full."""

    defaults: ClassVar[dict[str, Any]] = {"policy": "alignatt"}


class LocalAgreementAgent(StreamingAgent):
    """Writes what the hypotheses of two chunks in a row agree on."""

    defaults: ClassVar[dict[str, Any]] = {"policy": "local-agreement"}


class WaitKAgent(StreamingAgent):
    """Stays `--wait-k` source words behind the speaker."""

    defaults: ClassVar[dict[str, Any]] = {"policy": "wait-k"}
