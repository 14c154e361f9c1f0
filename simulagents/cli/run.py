"""Translate or transcribe recordings, writing each word as it is committed."""

import functools
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

import simulagents
from simulagents.audio.live import stop_on_ctrl_c
from simulagents.cli.score import table
from simulagents.errors import InputError
from simulagents.evaluation.logs import LoggedTalk, read_log
from simulagents.evaluation.scoring_files import save_scores, save_segmentation
from simulagents.evaluation.testsets import (
    Recording,
    Segmentation,
    read_recordings,
    read_segmentation,
    read_source_list,
    representative,
    with_terms,
)
from simulagents.experiments.option_files import OptionFile, read_option_file
from simulagents.experiments.outside_agent import OutsideAgent
from simulagents.experiments.record import Record, describe, is_record, refuse_to_replace_others, write_record
from simulagents.experiments.run_log import RunLog
from simulagents.experiments.runner import new_stream, run_recording, with_own_terms
from simulagents.experiments.tracing import trace_of
from simulagents.files import sole_writer, unused_name
from simulagents.flags import (
    FILES,
    MAIN,
    add_inspection_flags,
    add_option_flags,
    add_recording_flags,
    add_segmentation_flags,
    flag_values,
    group,
)
from simulagents.options import Options
from simulagents.text.words import Word
from simulagents.text.writers import WRITERS

EXAMPLES = """
simulagents run talk.mp4 --source-lang en --target-lang de
simulagents run talk.mp4 --source-lang es --target-lang en --format srt
simulagents run talk.mp4 --source-lang en --target-lang de --translator google-t5/t5-small
simulagents run --source source.txt --segments segments.yaml --references references.txt --output out
simulagents run --config out/run.json --output again
"""


def add_flags(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [FILE ...] [flags]"
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="audio or video files, or - for a pipe")
    add_option_flags(parser)
    main, files = group(parser, MAIN), group(parser, FILES)
    main.add_argument("--source", type=Path, help="a list of recordings, one on each line")
    main.add_argument("--output", type=Path, help="folder for the log, and for all that it takes to repeat the run")
    files.add_argument("--target", type=Path, help="one line of reference text for each recording")
    add_segmentation_flags(parser)
    add_recording_flags(parser)
    files.add_argument("--config", type=Path, help="a run's run.json to repeat it, or YAML with options; flags win")
    files.add_argument("--format", choices=WRITERS, help="of the words on stdout (default: text)")
    existing = files.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on after the recordings in an existing log")
    existing.add_argument("--overwrite", action="store_true", help="replace an existing log")
    add_inspection_flags(parser)


def _test_set(
    args: Namespace, record: Record | None, file: OptionFile, offline: bool
) -> tuple[list[Recording], Segmentation | None]:
    """A repeated run has its own, unless the flags name other recordings."""
    if (args.files and args.source) or not (args.files or args.source or record):
        raise InputError("give either files or --source")
    segmentation = read_segmentation(args.segments, args.references, offline=offline)
    paths = read_source_list(args.source) if args.source else args.files
    if record and (not paths or record.has_heard(paths)):
        recordings, saved = record.test_set(paths)
        if segmentation or args.target or args.audio_track:
            track = args.audio_track or recordings[0].track
            anew = read_recordings([one.path for one in recordings], args.target, segmentation, track)
            pairs = zip(anew, recordings, strict=True)
            recordings = [replace(new, terms=one.terms, spans=new.spans or one.spans) for new, one in pairs]
        else:
            segmentation = saved
        recordings = with_terms(recordings, args.context, args.contexts)
    else:
        recordings = read_recordings(paths, args.target, segmentation, args.audio_track)
        recordings = file.with_terms(recordings, args.context, args.contexts)
    if args.format in ("srt", "vtt") and len(recordings) > 1:
        raise InputError(f"{args.format} holds one recording, and there are {len(recordings)}")
    has_references = any(part.reference for parts in (segmentation or {}).values() for part in parts)
    return recordings, segmentation if has_references else None


def execute(args: Namespace) -> None:
    flags = flag_values(args)
    record = Record.read(args.config) if args.config and is_record(args.config) else None
    agent = record and record.outside_agent()
    if agent and (flags or not args.output or args.show_options):
        raise InputError(f"{args.config} is a run of {agent.name}, so it takes --output and none of our options")
    file = read_option_file(args.config, flags) if args.config and not agent else OptionFile()
    options = Options.of(file.layers | {"flag": flags})
    if args.show_options:
        from simulagents.loading import shown_options
        from simulagents.segmented import for_segments

        print(shown_options(for_segments(options) if args.segments else options))
        return
    recordings, segmentation = _test_set(args, record, file, options.is_offline)
    log = args.output / "instances.log" if args.output else None
    shown = args.format or ("text" if args.files or log is None else None)
    with sole_writer(log) if log else nullcontext():
        if log and log.exists() and log.stat().st_size and not (args.resume or args.overwrite):
            raise InputError(f"{log} exists; give --resume, --overwrite or another --output")
        if log:
            refuse_to_replace_others(args.output)
        if agent and log:
            talks = _run_agent(agent, recordings, log, args.resume)
        else:
            talks = _stream_all(recordings, segmentation, options, log, args, shown)
        if args.references or args.target or any(one.reference for one in recordings):
            from simulagents.evaluation.diagnosis import faults, flags_of
            from simulagents.evaluation.scoring import Scores

            scores = Scores(talks, segmentation, agent.target_lang if agent else None)
            if log:
                save_scores(scores, args.output, flags_of(scores, faults(scores, waits=options.is_offline)))
            print(table(scores.summary()), file=sys.stdout if shown in (None, "text") else sys.stderr)


def _run_agent(agent: OutsideAgent, recordings: list[Recording], log: Path, resume: bool) -> list[LoggedTalk]:
    if (begun := log.parent / "simuleval" / "instances.log").exists() and not resume:
        begun.rename(unused_name(begun))
    write_record(log.parent, agent.settings, recordings)
    agent.run(recordings, begun.parent, log)
    return read_log(log)


def _stream_all(
    recordings: list[Recording],
    segmentation: Segmentation | None,
    options: Options,
    path: Path | None,
    args: Namespace,
    shown: str | None,
) -> list[LoggedTalk]:
    model = simulagents.load_model(options=with_own_terms(options, representative(recordings)))
    log = RunLog(path, recordings)
    if args.resume:
        log.resume(model, options)
    unfinished = log.unfinished()
    logs = bool(path or args.references or args.target) or any(one.reference for one in recordings)

    @functools.cache
    def record_once() -> None:
        """Not before the log is this run's, since the files beside it may describe an earlier one."""
        if path:
            describe(path.parent, model, options, recordings)
            if segmentation or not args.resume:
                save_segmentation(segmentation, path.parent)

    with _Display(unfinished.values(), shown) as display, stop_on_ctrl_c() as stop:
        for index, recording in unfinished.items():
            stream = new_stream(model, options, recording, trace_of(index, args.output) if args.trace else None)
            with display.showing(recording, stream):
                line = run_recording(stream, recording, display.advance, stop, logs)
            if recording.is_pipe or not stop.is_set():  # Ctrl-C is how a pipe ends, but leaves a file half done
                log.add(index, line)
                record_once()
            if stop.is_set():
                raise KeyboardInterrupt
    log.put_in_order()
    return list(map(LoggedTalk.from_line, log.lines))


class _Display(tqdm):
    """Words on stdout, and a progress bar on a terminal that is not already showing them."""

    def __init__(self, recordings: Iterable[Recording], shown: str | None) -> None:
        self._shown = shown
        super().__init__(
            total=sum(recording.seconds or 0 for recording in recordings) or None,
            unit="s",
            unit_scale=True,
            disable=True if shown and sys.stdout.isatty() else None,
        )

    @contextmanager
    def showing(self, recording: Recording, stream: simulagents.Stream) -> Iterator[None]:
        self._stream = stream
        self._writer, self._heard_ms = WRITERS[self._shown](str(recording.path)) if self._shown else None, 0.0
        try:
            yield
        finally:
            if self._writer:
                self._writer.preview("")
        if self._writer:
            self._writer.close()

    def advance(self, words: list[Word], seconds: float) -> None:
        self.update(min(seconds, self.total - self.n) if self.total else seconds)
        self._heard_ms += 1000 * seconds
        if self._writer:
            self._writer.write(words, self._heard_ms)
            self._writer.preview(self._stream.withheld)
