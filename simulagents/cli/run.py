"""Translate or transcribe recordings, writing each word as it is committed."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tqdm import tqdm

import simulagents
from simulagents.audio.live import stop_on_ctrl_c
from simulagents.cli.score import table
from simulagents.errors import InputError
from simulagents.evaluation.logs import LoggedTalk
from simulagents.evaluation.testsets import (
    Recording,
    Segmentation,
    read_recordings,
    read_segmentation,
    read_source_list,
    representative,
    with_terms,
)
from simulagents.experiments.processor_config import processor_options
from simulagents.experiments.run_log import RunLog
from simulagents.experiments.runner import new_stream, run_recording, with_own_terms
from simulagents.experiments.tracing import trace_of
from simulagents.files import sole_writer
from simulagents.files.settings import read_settings
from simulagents.flags import (
    add_inspection_flags,
    add_option_flags,
    add_recording_flags,
    add_segmentation_flags,
    flag_values,
    options_from,
)
from simulagents.options import Options
from simulagents.text.words import Word
from simulagents.text.writers import WRITERS


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=Path, help="audio or video files, or - for a pipe")
    parser.add_argument("--source", type=Path, help="a list of such files, one on each line")
    parser.add_argument("--target", type=Path, help="one line of reference text for each file")
    add_segmentation_flags(parser)
    add_recording_flags(parser)
    parser.add_argument("--config", type=Path, help="a simulstream processor's YAML with options; flags win")
    parser.add_argument("--format", choices=WRITERS, help="of the words on stdout (default: text)")
    parser.add_argument("--output", type=Path, help="folder for instances.log")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on after the recordings in an existing log")
    existing.add_argument("--overwrite", action="store_true", help="replace an existing log")
    add_inspection_flags(parser)
    add_option_flags(parser)


def _options_and_contexts(args: Namespace) -> tuple[Options, Path | None]:
    if args.config is None:
        return options_from(args), args.contexts
    config = read_settings(args.config)
    options = Options.of({"config file": processor_options(config).given, "flag": flag_values(args)})
    contexts = args.contexts or config.get("contexts")
    return options, Path(contexts) if contexts else None


def _recordings(args: Namespace, segmentation: Segmentation | None) -> list[Recording]:
    if bool(args.files) == bool(args.source):
        raise InputError("give either files or --source")
    paths = args.files or read_source_list(args.source)
    recordings = read_recordings(paths, args.target, segmentation, args.audio_track)
    if args.format in ("srt", "vtt") and len(recordings) > 1:
        raise InputError(f"{args.format} holds one recording, and there are {len(recordings)}")
    return recordings


def execute(args: Namespace) -> None:
    options, contexts = _options_and_contexts(args)
    if args.show_options:
        from simulagents.models import shown_options
        from simulagents.segmented import for_segments

        print(shown_options(for_segments(options) if args.segments else options))
        return
    segmentation = read_segmentation(args.segments, args.references, offline=options.is_offline)
    recordings = with_terms(_recordings(args, segmentation), args.context, contexts)
    log = args.output / "instances.log" if args.output else None
    with sole_writer(log) if log else nullcontext():
        if log and log.exists() and log.stat().st_size and not (args.resume or args.overwrite):
            raise InputError(f"{log} exists; give --resume, --overwrite or another --output")
        shown = args.format or ("text" if args.files or log is None else None)
        talks = _stream_all(recordings, options, log, args, shown)
    if args.references or args.target:
        from simulagents.evaluation.scoring import Scores

        scores = Scores(talks, segmentation if args.references else None)
        print(table(scores.summary()), file=sys.stdout if shown in (None, "text") else sys.stderr)


def _stream_all(
    recordings: list[Recording], options: Options, path: Path | None, args: Namespace, shown: str | None
) -> list[LoggedTalk]:
    model = simulagents.load_model(options=with_own_terms(options, representative(recordings)))
    log = RunLog(path, recordings)
    if args.resume:
        log.resume(model, options)
    unfinished = log.unfinished()
    with _Display(unfinished.values(), shown) as display, stop_on_ctrl_c() as stop:
        for index, recording in unfinished.items():
            stream = new_stream(model, options, recording, trace_of(index, args.output) if args.trace else None)
            with display.showing(recording, stream):
                logs = bool(path or args.references or args.target)
                line = run_recording(stream, recording, display.advance, stop, logs)
            if recording.is_pipe or not stop.is_set():  # Ctrl-C is how a pipe ends, but leaves a file half done
                log.add(index, line)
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
