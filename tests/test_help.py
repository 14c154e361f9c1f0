"""`--help`, and the names that errors suggest."""

import re
import shlex

import pytest

from simulagents import InputError, Options, cli
from simulagents.options import OPTION_NAMES

COMMANDS = ["run", "score", "compare", "demo", "submit", "convert", "check", "calibrate"]


def help_of(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([*command.split(), "--help"])
    return capsys.readouterr().out


def test_the_few_flags_that_most_people_need_come_first_and_each_other_is_in_a_small_group(capsys):
    groups = {
        part.split(":")[0]: re.findall(r"^  (--[\w-]+)", part, re.M) for part in help_of("run", capsys).split("\n\n")
    }
    first, *others = (flags for flags in groups.values() if flags)
    assert first == [
        "--source-lang",
        "--target-lang",
        "--model",
        "--policy",
        "--cutoff-ms",
        "--preset",
        "--source",
        "--output",
    ]
    assert max(map(len, others)) <= 12 and {"--beams", "--no-repeat-ngram"} <= set(groups["search"])
    assert {f"--{name.replace('_', '-')}" for name in OPTION_NAMES} < {
        flag for flags in groups.values() for flag in flags
    }


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_ends_with_examples_whose_flags_exist(command, capsys, monkeypatch):
    examples, parsed = help_of(command, capsys).split("\n\nexamples:\n")[1].splitlines(), []
    for name in COMMANDS:
        monkeypatch.setattr(getattr(cli, name), "execute", parsed.append)
    for example in examples:
        cli.main(shlex.split(example)[1:])
    assert len(parsed) == len(examples) > 0


@pytest.mark.parametrize(("name", "ending"), [("format", "format"), ("cutoff", "cutoff_ms"), ("beam", "beams")])
def test_a_name_is_suggested_only_when_it_is_near(name, ending, capsys):
    with pytest.raises(InputError, match=f" {ending}$"):
        Options(**{name: 1})
    with pytest.raises(SystemExit):
        cli.main(["demo", f"--{name}=1"])
    assert capsys.readouterr().err.endswith(f" --{ending.replace('_', '-')}\n")
