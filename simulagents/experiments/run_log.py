"""The one way to resume: a log is continued only if the rest would be made as its start was."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simulagents.errors import InputError
from simulagents.evaluation.logs import LoggedTalk, naming_line, position_fields, source_of
from simulagents.evaluation.testsets import Recording
from simulagents.experiments.runner import known_spans, new_stream
from simulagents.files.jsonl import append_line, finished_lines, write_lines
from simulagents.options import DEVICE_OPTIONS, MODEL_OPTIONS, Options

if TYPE_CHECKING:
    from simulagents.models.protocols import SpeechModel

logger = logging.getLogger(__name__)

type Line = dict[str, Any]
_OTHER_OUTPUT = "give another --output"


def differing_options(recorded: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The device is left out, since a run may be resumed on another."""
    now = json.loads(json.dumps(now))  # as it would be recorded, with lists for tuples
    return [name for name in now | recorded if name not in DEVICE_OPTIONS and recorded.get(name) != now.get(name)]


def _same_in_signature(part: str, *settings: dict[str, Any]) -> bool:
    one, other = ([own for own in each["signature"].split("|") if own.startswith(f"{part}:")] for each in settings)
    return one == other


class ResultLog:
    """A JSON line for each finished result, with the `Stream.settings` that made it under "simulagents".

    Without a path, the lines are only kept in memory. `remedy` ends the message when resuming is refused.
    """

    def __init__(self, path: Path | None, remedy: str = _OTHER_OUTPUT) -> None:
        self.path, self._remedy = path, remedy
        self.lines: list[Line] = []

    def read(self) -> list[Line]:
        """Takes over the lines in the file. Unless this is called, the first new line replaces the file."""
        for number, text in enumerate(finished_lines(self.path) if self.path else [], 1):
            with naming_line(number, self.path):
                self.lines.append(self._parse(text))
        return self.lines

    def _parse(self, text: str) -> Line:
        return dict(json.loads(text))

    def append(self, line: Line) -> None:
        if self.path and self.lines:
            append_line(self.path, line)
        elif self.path:
            write_lines(self.path, [line])
        self.lines.append(line)

    def check(self, line: Line, settings: dict[str, Any]) -> None:
        """Refuses a line that these settings would not have made."""
        logged = line.get("simulagents") or {}
        if logged.get("code") != settings["code"]:
            raise self._refusal("the log was begun by other code of simulagents")
        if logged.get("plugins") != settings["plugins"]:
            raise self._refusal("the log was begun with another plug-in, or before its code was changed")
        before, now = logged["options"], settings["options"]
        # The same weights or plug-in may have another name: a folder was moved, or a Hub name was pinned.
        is_same = {name: logged.get(key) and logged[key] == settings.get(key) for name, key in MODEL_OPTIONS.items()}
        is_same |= {"policy": _same_in_signature("policy", logged, settings)}
        is_same |= {"translator_policy": _same_in_signature("translator", logged, settings)}
        for name in differing_options(before, now):
            if not is_same.get(name):
                raise self._refusal(f"the log has {name}={before.get(name)}, this run {now.get(name)}")
        for name, key in MODEL_OPTIONS.items():
            if (revision := logged.get(key)) != settings.get(key):
                is_commit = revision and revision.isalnum()  # not a folder's digest or fairseq2's address
                pin = f"give --{name} {now[name].partition('@')[0]}@{revision}" if is_commit else None
                raise self._refusal(f"{now[name]} has changed since the log was begun", pin)
        if logged.get("segments_digest") != settings.get("segments_digest"):
            raise self._refusal("the offline policy has decoded other segments than these")

    def _refusal(self, cause: str, remedy: str | None = None) -> InputError:
        return InputError(f"can't resume: {cause}; {remedy or self._remedy}")


class RunLog(ResultLog):
    """An instances.log: one line for each recording of a list, which has its index in that list."""

    def __init__(self, path: Path | None, recordings: Sequence[Recording], remedy: str = _OTHER_OUTPUT) -> None:
        super().__init__(path, remedy)
        self._recordings = recordings

    def _parse(self, text: str) -> Line:
        LoggedTalk.from_line(line := super()._parse(text))  # fails now, and not when the run is scored
        return line

    def resume(self, model: SpeechModel, options: Options) -> None:
        """Reads and checks the finished recordings. They get today's references, in case one was corrected."""
        settings: dict[tuple[Any, ...], dict[str, Any]] = {}
        has_references, corrected = any(recording.reference for recording in self._recordings), 0
        for line in self.read():
            recording = self._recording_of(line)
            # Some defaults depend on the language, which may have been detected.
            language = options.source_lang or (line.get("simulagents") or {}).get("options", {}).get("source_lang")
            spans = known_spans(options, recording)
            if (key := (language, recording.terms, spans)) not in settings:
                settings[key] = new_stream(model, options.replace(source_lang=language), recording).settings
            self.check(line, settings[key])
            if has_references and line.get("reference") != recording.reference:
                line["reference"], corrected = recording.reference, corrected + 1
        if corrected and self.path:
            logger.warning("%s now has the new references of %d finished recordings", self.path, corrected)
            write_lines(self.path, self.lines)
        self.put_in_order()  # SimulEval goes on after the index of the last line

    def _recording_of(self, line: Line) -> Recording:
        index, source = line.get("index"), source_of(line)
        listed = self._recordings[index] if isinstance(index, int) and 0 <= index < len(self._recordings) else None
        if listed is None or listed.path.name != Path(source).name:
            raise self._refusal(f"the log has {source} where this list has another recording")
        if line.get("source_digest") not in (None, listed.fingerprint):
            raise self._refusal(f"{listed.path} is not the audio that {source} was when it was logged")
        return listed

    def unfinished(self) -> dict[int, Recording]:
        finished = {line["index"] for line in self.lines}
        return {index: recording for index, recording in enumerate(self._recordings) if index not in finished}

    def add(self, index: int, line: Line) -> None:
        self.append(position_fields(index, len(self._recordings)) | line)

    def put_in_order(self) -> None:
        """Lines are added as recordings end, which in a batch or after a gap is not the order of the list."""
        lines = sorted(self.lines, key=lambda line: line["index"])
        if not all("elapsed" in line for line in lines):  # OmniSTEval needs it in all lines or in none
            lines = [{key: value for key, value in line.items() if key != "elapsed"} for line in lines]
        if self.path and lines != self.lines:
            write_lines(self.path, lines)
        self.lines = lines
