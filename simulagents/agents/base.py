"""The agents: a `Stream` behind SimulEval's interface."""

import functools
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from simuleval.agents import ReadAction, SpeechToTextAgent, WriteAction
from simuleval.agents.actions import Action
from simuleval.data.segments import TextSegment

import simulagents
from simulagents.agents import loader, patches, scorers
from simulagents.agents.states import StreamStates
from simulagents.errors import at_key, exit_on_input_error
from simulagents.evaluation.logs import settings_field
from simulagents.evaluation.scoring_files import save_segmentation
from simulagents.evaluation.testsets import Recording, read_segmentation, representative
from simulagents.experiments.option_files import OptionFile, read_option_file
from simulagents.experiments.record import describe, refuse_to_replace_others
from simulagents.experiments.run_log import RunLog
from simulagents.experiments.runner import new_stream, with_own_terms
from simulagents.experiments.tracing import trace_of
from simulagents.flags import (
    add_inspection_flags,
    add_option_flags,
    add_recording_flags,
    end_help_with,
    fail_in_one_line,
    flag_values,
)
from simulagents.options import Options, overridden
from simulagents.text.languages import UNSPACED
from simulagents.text.words import running_text

if TYPE_CHECKING:
    from simulagents.models.protocols import SpeechModel
    from simulagents.stream import Stream

EXAMPLES = """
simuleval --agent-class simulagents.agents.StreamAttAgent --source source.txt --target target.txt \\
    --output out --source-lang es --target-lang en
simuleval --agent-class simulagents.agents.StreamingAgent --system-config options.yaml \\
    --source source.txt --segments segments.yaml --references references.txt
"""


class StreamingAgent(SpeechToTextAgent):
    """Runs whichever policy the options name. A subclass's `defaults` add to those of its parents, and flags win."""

    defaults: ClassVar[dict[str, Any]] = {}
    in_pipeline = False

    def __init__(self, args: Namespace) -> None:
        with exit_on_input_error():
            self.options, self._file = self._options_from(args)
            if getattr(args, "show_options", False):
                from simulagents.models import shown_options  # it imports torch
                from simulagents.segmented import for_segments

                print(shown_options(for_segments(self.options) if args.segments else self.options))
                raise SystemExit
            if hasattr(args, "set_defaults"):
                self._set_evaluator_defaults(args)
        super().__init__(args)

    @classmethod
    def _options_from(cls, args: Namespace) -> tuple[Options, OptionFile]:
        # Where our flag is not given, SimulEval's flag of the same meaning counts.
        theirs = {
            "chunk_ms": getattr(args, "source_segment_size", None),
            "precision": "fp16" if vars(args).get("fp16") else vars(args).get("dtype"),
        }
        flags = {name: value for name, value in theirs.items() if value} | flag_values(args)
        # With --system-dir, SimulEval has made flags of the config.
        config = None if getattr(args, "system_dir", None) else getattr(args, "system_config", None)
        file = read_option_file(Path(config), flags) if config else OptionFile()
        return Options.of({"agent": cls._all_defaults(), **file.layers, "flag": flags}), file

    @classmethod
    def _all_defaults(cls) -> dict[str, Any]:
        return functools.reduce(overridden, (vars(parent).get("defaults", {}) for parent in reversed(cls.__mro__)))

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        fail_in_one_line(parser)
        end_help_with(parser, EXAMPLES)
        add_option_flags(parser, cls._all_defaults().get("policy"))
        add_inspection_flags(parser)
        scorers.add_flags(parser)
        add_recording_flags(parser)
        # SimulEval parses the flags twice: for the agent, and then for its evaluator.
        # With `args.set_defaults`, the agent sets the defaults of the second parse.
        parser.set_defaults(source_segment_size=None, system_config=None, set_defaults=parser.set_defaults)
        if "--source" in parser._option_string_actions:
            parser.set_defaults(dataloader=loader.NAME)
        else:  # with --system-dir this parser lacks --source, and would take it as short for --source-lang
            parser.allow_abbrev = False
            patches.start_anew_without_system_dir()

    def _set_evaluator_defaults(self, args: Namespace) -> None:
        from simulagents.models import chunk_ms_of

        args.set_defaults(source_segment_size=chunk_ms_of(self.options))  # SimulEval's default is 1 ms
        args.set_defaults(get_recordings=lambda: self._recordings)  # for our loader
        if args.segments and not (args.references or getattr(args, "target", None)):
            args.set_defaults(no_scoring=True)
        if args.references is not None or args.comet is not None:
            args.set_defaults(**scorers.default_metrics(with_comet=args.comet is not None))
        if (language := self.options.target_lang or self.options.source_lang) in UNSPACED:
            args.set_defaults(eval_latency_unit="char")
        elif getattr(args, "eval_latency_unit", "word") == "char":
            problem = f"would drop the spaces of {language}" if language else "needs --target-lang"
            raise SystemExit(f"simulagents: error: --eval-latency-unit char {problem}")

    @functools.cached_property
    def _recordings(self) -> list[Recording]:
        recordings = loader.read_test_set(self.args, self.options.is_offline)
        return self._file.with_terms(recordings, self.args.context, self.args.contexts)

    @functools.cached_property
    def model(self) -> SpeechModel:
        return simulagents.load_model(options=self.options)

    def to(self, device: str, *args: Any, fp16: bool = False, **kwargs: Any) -> None:
        """SimulEval calls this after parsing the flags and before it empties an old log, so all is checked here."""
        with exit_on_input_error():
            # An agent that a program has built from a folder lacks the evaluation's flags.
            evaluates = not getattr(self.args, "standalone", True) and hasattr(self.args, "output")
            own_loader = evaluates and self.args.dataloader == loader.NAME
            recordings = self._recordings if own_loader else []
            self.options = self.options.with_defaults(precision="fp16" if fp16 else None)
            if device != "auto":
                self.options = self.options.replace(device=str(device))
            self.model.prepare(with_own_terms(self.options, representative(recordings) if recordings else None))
            if evaluates and self.args.output:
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
        return new_stream(self.model, self.options, recording, trace)

    def policy(self, states: StreamStates | None = None) -> Action:
        states = states or self.states
        stream = states.stream
        with exit_on_input_error(), at_key(str(states.recording.path if states.recording else "the recording")):
            words = [word for samples in states.take_audio() for word in stream.push(samples)]
            words += stream.finish() if states.source_finished else []
        # SimulEval neither asks again nor resets the agent unless the last segment gets a finished write.
        if not (words or states.source_finished):
            return ReadAction()
        note = loader.LogNote(by_character=stream.by_character, spaced=not words or words[0].spaced)
        if states.source_finished:
            states.log_fields.update(settings_field(stream.settings) | stream.counts)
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
