"""A `TextStream` behind SimulEval's text-to-text interface."""

import functools
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simuleval.agents import TextToTextAgent
from simuleval.agents.actions import Action

import simulagents
from simulagents.agents import patches, scorers, text_loader
from simulagents.agents.configured import ConfiguredAgent
from simulagents.agents.states import TextStates
from simulagents.errors import InputError, exit_on_input_error
from simulagents.evaluation.logs import settings_field
from simulagents.experiments.option_files import OptionFile
from simulagents.experiments.run_log import ResultLog
from simulagents.experiments.tracing import trace_of
from simulagents.flags import FILES, group
from simulagents.options import DEFAULT_TRANSLATOR, Options, unprefixed, without_prefixed
from simulagents.text.terms import read_terms
from simulagents.text.words import join_terms

if TYPE_CHECKING:
    from simulagents.models.family import Family
    from simulagents.text_stream import TextStream


class TextAgent(ConfiguredAgent, TextToTextAgent):
    """Translates each line of a text, which may be a sentence or a whole talk, while its words come in."""

    loader_name = text_loader.NAME
    examples = """
simuleval --agent-class simulagents.agents.TextAgent --source en.txt --target de.txt --output out \\
    --model google-t5/t5-small --source-lang en --target-lang de --cutoff-words 3
"""

    @classmethod
    def _options_from(cls, args: Namespace) -> tuple[Options, OptionFile]:
        """A cascade's names for the text model and its options mean the same here."""
        options, file = super()._options_from(args)
        if options.model and options.translator:
            raise InputError("a text agent has one model; give model or translator, not both")

        def plain(own: dict[str, Any]) -> dict[str, Any]:
            renamed = {"model" if name == "translator" else name: own[name] for name in without_prefixed(own)}
            return renamed | unprefixed(own)

        options = options.mapped(plain).filled("built-in", {"model": DEFAULT_TRANSLATOR})
        if context := getattr(args, "context", None):
            options = options.replace(terms=join_terms(options.terms, read_terms(context)))
        return options, file

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        scorers.add_flags(parser)
        group(parser, FILES).add_argument("--context", type=Path, help="a glossary, a text or a PDF, for an LLM")

    def _set_evaluator_defaults(self, args: Namespace) -> None:
        args.set_defaults(get_lines=lambda: self._lines)  # for our loader
        # SimulEval's ATD would take the text for speech.
        args.set_defaults(quality_metrics=["BLEU", "chrF"], latency_metrics=["LAAL", "AL", "AP", "DAL"])
        super()._set_evaluator_defaults(args)

    @functools.cached_property
    def _lines(self) -> list[text_loader.Line]:
        return text_loader.read_test_set(self.args, self.options.source_lang)

    @functools.cached_property
    def model(self) -> Family:
        from simulagents.models import read_model

        return read_model(str(self.options.model))

    def to(self, device: str, *args: Any, fp16: bool = False, **kwargs: Any) -> None:
        """SimulEval calls this before it empties an old log, so all is checked here."""
        with exit_on_input_error():
            lines = self._lines if self._evaluates and self.args.dataloader == self.loader_name else []
            self._move_to(device, fp16)
            settings = simulagents.TextStream(self.model, self.options).settings
            if self._evaluates and self.args.output:
                patches.protect_log(path := Path(self.args.output) / "instances.log", self.args.continue_unfinished)
                log = ResultLog(path)
                for index, logged in enumerate(log.read() if lines else []):
                    log.check(logged, settings)
                    if [logged["source"]] != [line.text for line in lines[logged["index"] :][:1]]:
                        raise InputError(f"can't resume: line {index + 1} of the log is of another source")

    def build_states(self) -> TextStates:
        return TextStates(self._new_stream)

    def _new_stream(self, index: int | None) -> TextStream:
        output = Path(self.args.output) if index is not None and self.args.output else None
        trace = trace_of(index or 0, output) if getattr(self.args, "trace", False) else None
        return simulagents.TextStream(self.model, self.options, trace)

    def policy(self, states: TextStates | None = None) -> Action:
        states = states or self.states
        with exit_on_input_error():
            stream, unread, states.unread = states.stream, states.unread, []
            words = [word for text in unread for word in stream.push(text)]
            words += stream.finish() if states.source_finished else []
        if states.source_finished:
            states.log_fields.update(settings_field(stream.settings) | stream.counts)
        return self._action(words, stream.by_character, states)
