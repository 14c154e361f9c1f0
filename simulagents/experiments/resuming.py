"""Going on with a log, but only where the rest would be made as its start was."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simulagents.errors import InputError
from simulagents.evaluation.logs import LoggedTalk, read_log
from simulagents.evaluation.testsets import Recording
from simulagents.experiments.runner import new_stream
from simulagents.files.jsonl import finished_lines, write_lines
from simulagents.options import Options, changed_options

if TYPE_CHECKING:
    from simulagents.models.protocols import SpeechModel

logger = logging.getLogger(__name__)


def resume(log: Path, recordings: Sequence[Recording], model: SpeechModel, options: Options) -> list[LoggedTalk]:
    """Readies the log for more, and returns its talks. They get today's references, in case one was corrected."""
    if not (lines := finished_lines(log)):
        return []
    talks, corrected = read_log(log), [json.loads(line) for line in lines]
    has_references = any(recording.reference for recording in recordings)
    for talk, line in zip(talks, corrected, strict=True):
        listed = _listed(talk, recordings)
        logged = talk.settings or {"options": {}}
        detected = options.with_defaults(source_lang=logged["options"].get("source_lang"))  # defaults depend on it
        _check_settings(logged, new_stream(model, detected, listed).settings)
        line["reference"] = listed.reference if has_references else talk.reference
    if changed := sum(talk.reference != line["reference"] for talk, line in zip(talks, corrected, strict=True)):
        logger.warning("%s now has the new references of %d finished recordings", log, changed)
        write_lines(log, corrected)
    return read_log(log) if changed else talks


def _listed(talk: LoggedTalk, recordings: Sequence[Recording]) -> Recording:
    listed = recordings[talk.index] if talk.index is not None and 0 <= talk.index < len(recordings) else None
    if listed is None or listed.path.name != Path(talk.source).name:
        raise InputError(f"can't resume: the log has {talk.source} where this list has another recording")
    if talk.source_digest not in (None, listed.fingerprint):
        raise InputError(f"can't resume: {listed.path} is not the audio that {talk.source} was when it was logged")
    return listed


def _check_settings(logged: dict[str, Any], settings: dict[str, Any]) -> None:
    before, now, revision = logged["options"], settings["options"], logged.get("model_revision")
    same_weights = revision == settings["model_revision"]
    # A folder may have moved, and a Hub name may have been pinned.
    excused = "model" if revision and same_weights else None
    if name := next((name for name in changed_options(before, now) if name != excused), None):
        raise InputError(f"can't resume: the log has {name}={before.get(name)}, this run {now[name]}")
    if not same_weights:
        is_commit = bool(revision and revision.isalnum())  # and not a folder's digest or fairseq2's address
        advice = f"give --model {now['model'].partition('@')[0]}@{revision}" if is_commit else "give another --output"
        raise InputError(f"can't resume: {now['model']} has changed since the log was begun; {advice}")
    if logged.get("code") != settings["code"]:
        raise InputError("can't resume: the log was begun by other code of simulagents; give another --output")
    if logged.get("segments_digest") != settings.get("segments_digest"):
        raise InputError("can't resume: the offline policy has decoded other segments than these")
