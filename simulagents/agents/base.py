"""The agents: a `Stream` behind SimulEval's interface."""

import functools
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from simuleval.agents import SpeechToTextAgent
from simuleval.agents.actions import Action

import simulagents
from simulagents.agents import loader, patches, scorers
from simulagents.agents.configured import ConfiguredAgent
from simulagents.agents.states import StreamStates
from simulagents.errors import at_key, exit_on_input_error
from simulagents.evaluation.scoring_files import save_segmentation
from simulagents.evaluation.testsets import Recording, read_segmentation, representative
from simulagents.experiments.record import describe, refuse_to_replace_others
from simulagents.experiments.run_log import RunLog
from simulagents.experiments.runner import fields_of, new_stream, with_own_terms
from simulagents.experiments.tracing import trace_of
from simulagents.flags import add_recording_flags
from simulagents.options import DEFAULT_TRANSLATOR

if TYPE_CHECKING:
    from simulagents.models.protocols import SpeechModel
    from simulagents.stream import Stream


class StreamingAgent(ConfiguredAgent, SpeechToTextAgent):
    """Runs whichever policy the options name."""

    loader_name = loader.NAME
    examples = """
simuleval --agent-class simulagents.agents.StreamAttAgent --source source.txt --target target.txt \\
    --output out --source-lang es --target-lang en
simuleval --agent-class simulagents.agents.StreamingAgent --system-config options.yaml \\
    --source source.txt --segments segments.yaml --references references.txt
"""

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        scorers.add_flags(parser)
        add_recording_flags(parser)

    def _set_evaluator_defaults(self, args: Namespace) -> None:
        from simulagents.loading import chunk_ms_of

        args.set_defaults(source_segment_size=chunk_ms_of(self.options))  # SimulEval's default is 1 ms
        args.set_defaults(get_recordings=lambda: self._recordings)  # for our loader
        if args.segments and not (args.references or getattr(args, "target", None)):
            args.set_defaults(no_scoring=True)
        if args.references is not None or args.comet is not None:
            args.set_defaults(**scorers.default_metrics(with_comet=args.comet is not None))
        super()._set_evaluator_defaults(args)

    @functools.cached_property
    def _recordings(self) -> list[Recording]:
        recordings = loader.read_test_set(self.args, self.options.is_offline)
        return self._file.with_terms(recordings, self.args.context, self.args.contexts)

    @functools.cached_property
    def model(self) -> SpeechModel:
        return simulagents.load_model(options=self.options)

    def to(self, device: str, *args: Any, fp16: bool = False, **kwargs: Any) -> None:
        """SimulEval calls this after parsing the flags and before it empties an old log, so all is checked here."""
        from simulagents.stages import prepare_stages

        with exit_on_input_error():
            recordings = self._recordings if self._evaluates and self.args.dataloader == loader.NAME else []
            self._move_to(device, fp16)
            prepare_stages(self.model, with_own_terms(self.options, representative(recordings) if recordings else None))
            if self._evaluates and self.args.output:
                refuse_to_replace_others(output := Path(self.args.output))
                patches.protect_log(log := output / "instances.log", self.args.continue_unfinished)
                if recordings:  # another loader's log has no settings to compare
                    RunLog(log, recordings).resume(self.model, self.options)
                self._record(output, recordings)

    def _record(self, output: Path, recordings: list[Recording]) -> None:
        """Unless other code has a part in the words, since `run` could not repeat that."""
        args, is_ours = self.args, type(self).policy is StreamingAgent.policy and not self.in_pipeline
        if recordings and is_ours:
            describe(output, self.model, self.options, recordings)
            save_segmentation(
                args.references and read_segmentation(args.segments, args.references, args.transcripts), output
            )

    def build_states(self) -> StreamStates:
        return StreamStates(self._new_stream)

    def _new_stream(self, recording: Recording | None) -> Stream:
        trace = None
        if getattr(self.args, "trace", False):
            listed = enumerate(self._recordings if recording and self.args.output else [])
            index = next((index for index, other in listed if other is recording), None)
            trace = trace_of(0, None) if index is None else trace_of(index, Path(self.args.output))
        stream = new_stream(self.model, self.options, recording, trace)
        if recording:  # its log line gets all of it
            stream.transcript = []
        return stream

    def policy(self, states: StreamStates | None = None) -> Action:
        states = states or self.states
        stream = states.stream
        with exit_on_input_error(), at_key(str(states.recording.path if states.recording else "the recording")):
            words = [word for samples in states.take_audio() for word in stream.push(samples)]
            words += stream.finish() if states.source_finished else []
        if states.source_finished:
            states.log_fields.update(fields_of(stream))
        return self._action(words, stream.by_character, states)


class CascadeAgent(StreamingAgent):
    """A speech model transcribes, and a text model translates its words. Each has a policy of its own."""

    defaults: ClassVar[dict[str, Any]] = {"translator": DEFAULT_TRANSLATOR}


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
