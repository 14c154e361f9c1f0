"""Translate or transcribe recordings, writing each word as it is committed."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

import simulagents
from simulagents.cli.score import table
from simulagents.errors import InputError
from simulagents.evaluation.logs import LoggedTalk, append_line, finished_lines, read_log
from simulagents.evaluation.testsets import Recording, read_recordings, read_segmentation, read_source_list
from simulagents.flags import add_segmentation_flags
from simulagents.options import Options
from simulagents.runner import run_recording
from simulagents.text import Word, running_text


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=Path, help="audio or video files")
    parser.add_argument("--source", type=Path, help="a list of such files, one on each line")
    parser.add_argument("--target", type=Path, help="one line of reference text for each file")
    add_segmentation_flags(parser)
    parser.add_argument("--output", type=Path, help="folder for instances.log")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on after the recordings in an existing log")
    existing.add_argument("--overwrite", action="store_true", help="replace an existing log")
    Options.add_flags(parser)


def execute(args: Namespace) -> None:
    options = Options.from_flags(args)
    if bool(args.files) == bool(args.source):
        raise InputError("give either files or --source")
    segmentation = read_segmentation(args.segments, args.references)
    recordings = read_recordings(args.files or read_source_list(args.source), args.target, segmentation)
    log = args.output / "instances.log" if args.output else None
    talks = read_log(log) if log and args.resume and finished_lines(log) else []
    if log and log.exists() and log.stat().st_size and not (args.resume or args.overwrite):
        raise InputError(f"{log} exists; give --resume, --overwrite or another --output")
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)

    from simulagents.segmented import new_stream

    model = simulagents.load_model(options=options)
    _check_resumable(talks, recordings, new_stream(model, options, recordings[0].spans).settings["options"])
    if log and args.overwrite:
        log.unlink(missing_ok=True)
    with _Display(recordings[len(talks) :], show_words=bool(args.files) or log is None) as display:
        for index, recording in list(enumerate(recordings))[len(talks) :]:
            line = run_recording(new_stream(model, options, recording.spans), recording, display.advance)
            if log:
                append_line(log, {"index": index, **line})
            display.end_line()
            talks.append(LoggedTalk.from_line(line))
    if segmentation or args.target:
        from simulagents.evaluation.scoring import Scores

        print(table(Scores(talks, segmentation).summary()))


def _check_resumable(done: Sequence[LoggedTalk], recordings: Sequence[Recording], options: dict[str, Any]) -> None:
    names = [recording.path.name for recording in recordings]
    if [Path(talk.source).name for talk in done] != names[: len(done)]:
        raise InputError("can't resume: the log holds other recordings than the first ones of this list")
    for talk in done:
        logged = talk.settings["options"] if talk.settings else {}
        # Options that are still None here follow the language that is detected in each recording.
        if changed := [name for name, value in options.items() if value not in (None, logged.get(name))]:
            name = changed[0]
            raise InputError(f"can't resume: the log has {name}={logged.get(name)}, this run {options[name]}")


class _Display(tqdm):
    """Words on stdout, and a progress bar on a terminal that is not already showing them."""

    def __init__(self, recordings: Sequence[Recording], show_words: bool) -> None:
        self._show_words, self._line_is_empty = show_words, True
        super().__init__(
            total=sum(recording.seconds or 0 for recording in recordings) or None,
            unit="s",
            unit_scale=True,
            disable=True if show_words and sys.stdout.isatty() else None,
        )

    def advance(self, words: list[Word], seconds: float) -> None:
        self.update(min(seconds, self.total - self.n) if self.total else seconds)
        if self._show_words and words:
            text = running_text(words)
            print(text.lstrip() if self._line_is_empty else text, end="", flush=True)
            self._line_is_empty = False

    def end_line(self) -> None:
        if self._show_words:
            print(flush=True)
        self._line_is_empty = True
