"""Command-line pieces that `simuleval` and `simulagents` share."""

from argparse import ArgumentParser, BooleanOptionalAction, HelpFormatter, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from simulagents.audio.decoding import Track
from simulagents.errors import InputError, one_line, unknown_name
from simulagents.experiments.option_files import policy_in
from simulagents.files.settings import parse_settings
from simulagents.options import OPTION_NAMES, POLICY_OPTIONS, TEXT_OPTIONS, TRANSLATORS, Options
from simulagents.policies.loading import load_policy

MAIN, FILES = "most used", "recordings, references and output"
_POLICY, _CASCADE, _INSPECTION = "policy and latency", "cascades and text models", "looking into a run"
_MAIN_OPTIONS = ("source_lang", "target_lang", "model", "policy", "cutoff_ms", "preset")
_NAMES = [*OPTION_NAMES, "options_file", *(TRANSLATORS + name for name in (*TEXT_OPTIONS, "options_file"))]
# The other options, by the first field of each group.
_GROUP_STARTS = {
    "rules": _POLICY,
    "text_history": "history and caps",
    "max_new_tokens": "search",
    "prompt": "prompt and terms",
    "tta": "test-time adaptation",
    "translator": _CASCADE,
    "device": "hardware and approximations",
}

_TRANSLATORS_GROUP_STARTS = {
    "policy": "the translator's policy",
    "text_history": "the translator's history and search",
    "prompt": "the translator's prompt and hardware",
}


def group(parser: ArgumentParser, title: str) -> Any:
    """Of flags in `--help`. It is made on first use."""
    return next((one for one in parser._action_groups if one.title == title), None) or parser.add_argument_group(title)


def add_option_flags(parser: ArgumentParser, **defaults: Any) -> None:
    """A flag for each option. Those that the policy declares are added when the command line has named it."""
    title, declared = MAIN, list[str]()
    for name in _MAIN_OPTIONS:
        _add_flag(group(parser, MAIN), name, Options.model_fields[name])
    group(parser, FILES).add_argument("--options-file", help="a YAML file of options, such as calibrate writes")
    for name, field in Options.model_fields.items():
        title = _GROUP_STARTS.get(name, title)
        if name not in _MAIN_OPTIONS:
            _add_flag(group(parser, title), name, field)
    for name in TEXT_OPTIONS:
        title = _TRANSLATORS_GROUP_STARTS.get(name, title)
        _add_flag(group(parser, title), TRANSLATORS + name, Options.model_fields[name], f"its {_flag(name)}")
    group(parser, _CASCADE).add_argument("--translator-options-file", metavar="FILE", help="its --options-file")
    parser.set_defaults(device="auto", policy_options=declared)
    parse = parser.parse_known_args

    def add_own_flags(policy: str, prefix: str) -> None:
        for own, field in load_policy(policy).own_options.model_fields.items():
            if own not in OPTION_NAMES and (name := prefix + own) not in declared:
                if _flag(name) in parser._option_string_actions or parser.get_default(name) is not None:
                    raise InputError(f"{_flag(name)} is taken, so {policy} needs another name for its option")
                _add_flag(group(parser, _TRANSLATORS_GROUP_STARTS["policy"] if prefix else _POLICY), name, field)
                declared.append(name)

    def parse_known_args(args: Sequence[str] | None = None, namespace: Any = None) -> tuple[Namespace, list[str]]:
        peek = ArgumentParser(add_help=False, allow_abbrev=False)
        for key in POLICY_OPTIONS:
            peek.add_argument(_flag(key), nargs="?")
        peek.add_argument("--config", "--system-config", nargs="?", type=Path)
        try:
            given = peek.parse_known_args(args)[0]
            has_file = given.config and given.config.is_file()
            for key in POLICY_OPTIONS:
                in_file = policy_in(given.config, key) if has_file else None
                if policy := vars(given)[key] or in_file or defaults.get(key):
                    add_own_flags(policy, key.removesuffix("policy"))
        except InputError as error:
            parser.error(one_line(error))
        return parse(args, namespace)

    vars(parser).update(parse_known_args=parse_known_args)  # on the instance, because SimulEval makes its parser itself


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _add_flag(flags: Any, name: str, field: FieldInfo, help: str | None = None) -> None:
    schema = TypeAdapter[Any](field.annotation or Any).json_schema()
    schema = schema.get("anyOf", [schema])[0]  # beside None
    kind: Any = {"integer": int, "number": float, "string": str, "boolean": bool}.get(schema.get("type"), _scalar)
    has_default = field.default not in (None, False) and not field.is_required()
    help = help or (field.description or "of the policy") + f" (default: {field.default})" * has_default
    settings: dict[str, Any] = (
        {"action": BooleanOptionalAction} if kind is bool else {"type": kind, "choices": schema.get("enum")}
    )
    if "type" in settings and not settings["choices"]:
        settings["metavar"] = (
            "MS" if name.endswith("_ms") else {int: "N", float: "X"}.get(kind, name.split("_")[-1].upper())
        )
    flags.add_argument(_flag(name), default=None, help=help.replace("%", "%%"), **settings)


def _scalar(text: str) -> Any:
    """For an option without a type: what the same text would be in a config."""
    return parse_settings(text, "the command line")


def flag_values(args: Namespace) -> dict[str, Any]:
    """The options that were given."""
    values = {name: getattr(args, name, None) for name in (*_NAMES, *getattr(args, "policy_options", ()))}
    return {name: value for name, value in values.items() if value is not None and (name, value) != ("device", "auto")}


def options_from(args: Namespace) -> Options:
    return Options.of({"flag": flag_values(args)})


def add_inspection_flags(parser: ArgumentParser) -> None:
    group(parser, _INSPECTION).add_argument(
        "--show-options", action="store_true", help="print each option's value and source, and stop"
    )
    add_trace_flag(parser)


def add_trace_flag(parser: ArgumentParser) -> None:
    group(parser, _INSPECTION).add_argument(
        "--trace", action="store_true", help="record each step in trace/ beside the log, or on stderr"
    )


def add_segmentation_flags(parser: ArgumentParser) -> None:
    files = group(parser, FILES)
    files.add_argument("--segments", type=Path, help="YAML or JSON list of each sentence's wav, offset, duration")
    files.add_argument("--references", type=Path, help="one line of reference text for each segment")


def audio_track(text: str) -> Track:
    return "mix" if text == "mix" else int(text)


def add_recording_flags(parser: ArgumentParser) -> None:
    files = group(parser, FILES)
    files.add_argument("--audio-track", type=audio_track, help="from 1, or mix (default: the one a player takes)")
    either = files.add_mutually_exclusive_group()
    either.add_argument("--context", type=Path, help="a glossary, a text or a PDF whose terms go into the prompt")
    either.add_argument("--contexts", type=Path, help="a list of such files, one for each recording")


def add_comet_flags(parser: ArgumentParser) -> None:
    files = group(parser, FILES)
    files.add_argument(
        "--transcripts", type=Path, help="a line of what was said for each segment: for COMET, or a cascade"
    )
    files.add_argument("--comet", metavar="MODEL", help="add COMET with this checkpoint, such as Unbabel/XCOMET-XL")


class _KeepingExamples(HelpFormatter):
    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return text if text.startswith("examples:") else super()._fill_text(text, width, indent)


def end_help_with(parser: ArgumentParser, examples: str) -> None:
    parser.formatter_class = _KeepingExamples
    parser.epilog = "examples:" + examples.rstrip().replace("\n", "\n  ")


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
