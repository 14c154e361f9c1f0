"""How a run was made and how to make it again, without the user's folders."""

import shlex
from pathlib import Path
from typing import Any

from simulagents.evaluation.logs import representative_settings
from simulagents.experiments.config import AgentRun, Run
from simulagents.experiments.results import Result
from simulagents.files import short_names, without_folders


def _without_folders(value: Any) -> Any:
    if isinstance(value, str) and Path(value).is_absolute():
        return short_names([value])[0]
    return without_folders(str(value)) if isinstance(value, str | list) else value


def settings_of(result: Result) -> dict[str, Any]:
    """All of them, with the defaults that applied."""
    if isinstance(run := result.run, AgentRun):
        values = {"agent": run.agent.name, **run.agent.flags}
    else:
        made = representative_settings(result.scores.talks)
        values = made["options"] | {"model_revision": made.get("model_revision")}
        if result.options:  # a talk's own terms are not the run's
            values["terms"] = result.options.terms
    return {name: _without_folders(value) for name, value in values.items() if value is not None}


def commands_of(result: Result, output: Path) -> dict[str, str]:
    """Each under what it does."""
    commands = {}
    if result.folder:
        record = (result.folder.relative_to(output) / "run.json").as_posix()
        commands["Repeat it, from the folder of this page"] = ["run", "--config", record, "--output", "again"]
    if isinstance(result.run, Run):
        settings = settings_of(result)
        given = {"model": None, **result.run.options.given, "precision": None}
        given |= {name: settings.get(name) for name in ("model", "precision")}
        flags = [_flag(name, _without_folders(value)) for name, value in given.items() if value is not None]
        commands["Its settings on a recording of your own"] = ["run", "talk.wav", *flags]
    return {purpose: shlex.join(["simulagents", *words]) for purpose, words in commands.items()}


def _flag(name: str, value: Any) -> str:
    name = name.replace("_", "-")
    return f"--{'' if value else 'no-'}{name}" if isinstance(value, bool) else f"--{name}={value}"
