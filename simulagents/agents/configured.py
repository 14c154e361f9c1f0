"""What the speech agents and the text agent share: options from flags, files and defaults, and how words are sent."""

import functools
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, TypedDict

from simuleval.agents import GenericAgent, ReadAction, WriteAction
from simuleval.agents.actions import Action
from simuleval.data.segments import TextSegment

from simulagents.errors import exit_on_input_error
from simulagents.experiments.option_files import OptionFile, read_option_file
from simulagents.files.settings import read_settings
from simulagents.flags import add_inspection_flags, add_option_flags, end_help_with, fail_in_one_line, flag_values
from simulagents.options import Options, overridden
from simulagents.text.languages import UNSPACED
from simulagents.text.words import Word, running_text


class LogNote(TypedDict, total=False):
    """What an agent tells the log, in the `config` of the segments that it writes."""

    by_character: bool
    spaced: bool  # if not, the text starts with a late part of the word before it


def _start_anew_without_system_dir() -> None:
    """With --system-dir, SimulEval hides the evaluation's flags from the agent, and refuses the agent's own."""
    peek = ArgumentParser(add_help=False)
    peek.add_argument("--system-dir", type=Path)
    peek.add_argument("--system-config", default="main.yaml")
    given, rest = peek.parse_known_args()
    if given.system_dir and "--standalone" not in rest:
        from simuleval.cli import main

        config = given.system_dir / given.system_config
        sys.argv[1:] = ["--agent-class", read_settings(config)["agent_class"], "--system-config", str(config), *rest]
        main()
        raise SystemExit


class ConfiguredAgent(GenericAgent):
    """A subclass's `defaults` add to those of its parents, and flags win."""

    defaults: ClassVar[dict[str, Any]] = {}
    examples: ClassVar[str]
    loader_name: ClassVar[str]
    in_pipeline = False

    def __init__(self, args: Namespace) -> None:
        with exit_on_input_error():
            self.options, self._file = self._options_from(args)
            if getattr(args, "show_options", False):
                from simulagents.loading import shown_options  # it imports torch
                from simulagents.segmented import for_segments

                print(shown_options(for_segments(self.options) if vars(args).get("segments") else self.options))
                raise SystemExit
            if hasattr(args, "set_defaults"):
                self._set_evaluator_defaults(args)
        super().__init__(args)

    @classmethod
    def _options_from(cls, args: Namespace) -> tuple[Options, OptionFile]:
        # Where our flag is not given, SimulEval's flag of the same meaning counts.
        theirs = {
            "chunk_ms": getattr(args, "source_segment_size", None) if cls.source_type == "speech" else None,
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
        end_help_with(parser, cls.examples)
        add_option_flags(parser, **cls._all_defaults())
        add_inspection_flags(parser)
        # SimulEval parses the flags twice: for the agent, and then for its evaluator.
        # With `args.set_defaults`, the agent sets the defaults of the second parse.
        parser.set_defaults(source_segment_size=None, system_config=None, set_defaults=parser.set_defaults)
        if "--source" in parser._option_string_actions:
            parser.set_defaults(dataloader=cls.loader_name)
        else:  # with --system-dir this parser lacks --source, and would take it as short for --source-lang
            parser.allow_abbrev = False
            _start_anew_without_system_dir()

    def _set_evaluator_defaults(self, args: Namespace) -> None:
        if (language := self.options.target_lang or self.options.source_lang) in UNSPACED:
            args.set_defaults(eval_latency_unit="char")
        elif getattr(args, "eval_latency_unit", "word") == "char":
            problem = f"would drop the spaces of {language}" if language else "needs --target-lang"
            raise SystemExit(f"simulagents: error: --eval-latency-unit char {problem}")

    def _move_to(self, device: str, fp16: bool) -> None:
        self.options = self.options.with_defaults(precision="fp16" if fp16 else None)
        if device != "auto":
            self.options = self.options.replace(device=str(device))

    @property
    def _evaluates(self) -> bool:
        """An agent that a program has built from a folder lacks the evaluation's flags."""
        return not getattr(self.args, "standalone", True) and hasattr(self.args, "output")

    @staticmethod
    def _action(words: Sequence[Word], by_character: bool, states: Any) -> Action:
        # SimulEval neither asks again nor resets the agent unless the last segment gets a finished write.
        if not (words or states.source_finished):
            return ReadAction()
        note = LogNote(by_character=by_character, spaced=not words or words[0].spaced)
        text = running_text(words).lstrip()
        segment = TextSegment(content=text, finished=states.source_finished, tgt_lang=None, config=note)
        states.update_target(segment)
        return WriteAction(segment, finished=states.source_finished)
