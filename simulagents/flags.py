"""Command-line pieces that `simuleval` and `simulagents` share."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from simulagents.audio.decoding import Track
from simulagents.errors import InputError, one_line, unknown_name
from simulagents.files.settings import parse_settings
from simulagents.options import OPTION_NAMES, Options
from simulagents.policies.loading import load_policy


def add_option_flags(parser: ArgumentParser, default_policy: str | None = None) -> None:
    """A flag for each option. Those that the policy declares are added when the command line has named it."""
    group, declared = parser.add_argument_group("streaming options"), list[str]()
    for name, field in Options.model_fields.items():
        _add_flag(group, name, field)
    group.add_argument("--options-file", help="a YAML file of options, such as calibrate writes; flags win")
    parser.set_defaults(device="auto", policy_options=declared)
    parse = parser.parse_known_args

    def parse_known_args(args: Sequence[str] | None = None, namespace: Any = None) -> tuple[Namespace, list[str]]:
        peek = ArgumentParser(add_help=False, allow_abbrev=False)
        peek.add_argument("--policy", nargs="?", default=default_policy)
        try:
            policy = peek.parse_known_args(args)[0].policy
            for name, field in load_policy(policy).own_options.model_fields.items() if policy else ():
                if name not in (*OPTION_NAMES, *declared):
                    if _flag(name) in parser._option_string_actions or parser.get_default(name) is not None:
                        raise InputError(f"{_flag(name)} is taken, so {policy} needs another name for its option")
                    _add_flag(group, name, field)
                    declared.append(name)
        except InputError as error:
            parser.error(one_line(error))
        return parse(args, namespace)

    vars(parser).update(parse_known_args=parse_known_args)  # on the instance, because SimulEval makes its parser itself


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _add_flag(group: Any, name: str, field: FieldInfo) -> None:
    schema = TypeAdapter[Any](field.annotation or Any).json_schema()
    schema = schema.get("anyOf", [schema])[0]  # beside None
    kind = {"integer": int, "number": float, "string": str, "boolean": bool}.get(schema.get("type"), _scalar)
    has_default = field.default not in (None, False) and not field.is_required()
    help = (field.description or "of the policy") + f" (default: {field.default})" * has_default
    settings = {"action": BooleanOptionalAction} if kind is bool else {"type": kind, "choices": schema.get("enum")}
    group.add_argument(_flag(name), default=None, help=help.replace("%", "%%"), **settings)


def _scalar(text: str) -> Any:
    """For an option without a type: what the same text would be in a config."""
    return parse_settings(text, "the command line")


def flag_values(args: Namespace) -> dict[str, Any]:
    """The options that were given."""
    values = {
        name: getattr(args, name, None)
        for name in (*OPTION_NAMES, "options_file", *getattr(args, "policy_options", ()))
    }
    return {name: value for name, value in values.items() if value is not None and (name, value) != ("device", "auto")}


def options_from(args: Namespace) -> Options:
    return Options.of({"flag": flag_values(args)})


def add_inspection_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--show-options", action="store_true", help="print each option's value and source, and stop")
    add_trace_flag(parser)


def add_trace_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--trace", action="store_true", help="record each step in trace/ beside the log, or on stderr")


def add_segmentation_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--segments", type=Path, help="YAML or JSON list of each sentence's wav, offset, duration")
    parser.add_argument("--references", type=Path, help="one line of reference text for each segment")


def audio_track(text: str) -> Track:
    return "mix" if text == "mix" else int(text)


def add_recording_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--audio-track", type=audio_track, help="from 1, or mix (default: the one a player takes)")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--context", type=Path, help="a glossary, a text or a PDF whose terms go into the prompt")
    either.add_argument("--contexts", type=Path, help="a list of such files, one for each recording")


def add_comet_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--transcripts", type=Path, help="for COMET: one line of what was said for each segment")
    parser.add_argument("--comet", metavar="MODEL", help="add COMET with this checkpoint, such as Unbabel/XCOMET-XL")


def fail_in_one_line(parser: ArgumentParser) -> None:
    """Report a bad flag without pages of usage, and name the nearest flag to an unknown one."""

    def error(message: str) -> NoReturn:
        parser.exit(2, f"simulagents: error: {message}\n")

    def parse_args(args: Sequence[str] | None = None) -> Namespace:
        parsed, extra = parser.parse_known_args(args)
        if extra and extra[0].startswith("-"):
            error(str(unknown_name("option", extra[0].split("=")[0], parser._option_string_actions)))
        if extra:
            error(f"unexpected argument {extra[0]}")
        return parsed

    # Set on the instance, because SimulEval makes its parser itself.
    vars(parser).update(error=error, parse_args=parse_args)
