"""Runs any SimulEval agent on recordings, in a process of its own."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simulagents import plugins
from simulagents.audio.decoding import copy_as_wav
from simulagents.errors import InputError, one_line, shown
from simulagents.evaluation.logs import position_fields
from simulagents.evaluation.testsets import Recording
from simulagents.files import short_names
from simulagents.files.jsonl import finished_lines, write_lines
from simulagents.files.settings import Section
from simulagents.text.languages import UNSPACED

_OUR_FLAGS = {"agent", "agent-class", "source", "target", "output", "start-index", "end-index", "score-only"}
_OUR_FLAGS |= {"standalone", "slurm", "remote-eval", "eval-latency-unit"}
# Not as a plain script, whose neighbours would hide the agent's own modules.
_RUN_PATH = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"


class OutsideAgent(Section, frozen=True):
    name: str  # a file or a class
    flags: dict[str, Any]
    target_lang: str
    folder: str  # where it runs, and where the paths in its flags start
    python: str | None = None

    def model_post_init(self, _: Any) -> None:
        if not (self._is_file or re.fullmatch(r"\w+(\.\w+)+", self.name)):
            raise InputError(f"agent must be FILE.py or package.module.Class, not {self.name}")
        for flag, value in self.flags.items():
            if flag.replace("_", "-") in _OUR_FLAGS:
                raise InputError(f"the comparison sets --{flag} itself")
            if not all(isinstance(part, str | int | float | None) for part in _parts(value)):
                raise InputError(f"{flag} must be one value or a list of them, not {shown(value)}")

    @property
    def _is_file(self) -> bool:
        return self.name.endswith(".py")

    @property
    def arguments(self) -> list[str]:
        """Its flags, as `simuleval` takes them."""
        given = {flag: value for flag, value in self.flags.items() if value is not None and value is not False}
        return [
            str(word) for flag, value in given.items() for word in [f"--{flag}", *_parts(value)] if word is not True
        ]

    def code(self) -> dict[str, Any]:
        """As `code_identity`. An installed class has no digest, since it may be in another environment."""
        file = Path(self.folder, self.name if self._is_file else "/".join(self.name.split(".")[:-1]) + ".py")
        return {
            "code": None,
            "plugins": {"agent": plugins.digest(f"{file}:")} if self._is_file or file.exists() else {},
        }

    @property
    def settings(self) -> dict[str, Any]:
        """For run.json, whose `agent` makes this object again."""
        name = "@".join([*short_names([self.name]), *self.code()["plugins"].values()])
        return self.code() | {"signature": f"agent:{name}", "agent": dict(self)}

    def run(self, recordings: Sequence[Recording], output: Path, log: Path) -> None:
        """SimulEval writes to `output`, and goes on after the recordings there. Once all are done, they go to `log`."""
        output.mkdir(parents=True, exist_ok=True)
        done = len(finished_lines(output / "instances.log"))
        with tempfile.TemporaryDirectory() as scratch:
            # It hears what our own agents hear, whatever the format of the files.
            copies = [Path(scratch, str(index), f"{one.path.stem}.wav") for index, one in enumerate(recordings)]
            for recording, copy in list(zip(recordings, copies, strict=True))[done:]:
                copy_as_wav(recording.path, recording.track, copy)
            (source := Path(scratch, "source.txt")).write_text("".join(f"{copy}\n" for copy in copies), "utf-8")
            (target := Path(scratch, "target.txt")).write_text("\n" * len(copies))
            self._simuleval(["--source", str(source), "--target", str(target)], output.absolute())
        lines = [json.loads(line) for line in finished_lines(output / "instances.log")]
        if len(lines) != len(recordings):
            raise InputError(f"{self.name} logged {len(lines)} of {len(recordings)} recordings; see {output}")
        for index, (line, recording) in enumerate(zip(lines, recordings, strict=True)):
            line |= {"source": [str(recording.path)], "source_digest": recording.fingerprint}
            line |= {"reference": recording.reference, "agent": self.settings["signature"]}
            line |= position_fields(index, len(recordings))
        write_lines(log, lines)

    def _simuleval(self, files: list[str], output: Path) -> None:
        command = [self.python or sys.executable, "-c", _RUN_PATH, str(Path(__file__).with_name("timed_simuleval.py"))]
        command += ["--agent" if self._is_file else "--agent-class", self.name, *self.arguments, *files]
        command += ["--output", str(output), "--no-scoring", "--no-progress-bar", "--continue-unfinished"]
        command += ["--eval-latency-unit", "char" if self.target_lang in UNSPACED else "word"]
        with (messages := output / "messages.txt").open("wb") as file:
            status = subprocess.run(
                command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file, check=False
            ).returncode
        if status:
            last = messages.read_text("utf-8", "replace").strip().rpartition("\n")[2] or f"status {status}"
            raise InputError(f"{self.name} failed: {one_line(last)}; see {messages}")


def _parts(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
