"""Feeds SimulEval lines of text: word by word, or character by character where a language has no spaces."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from simuleval.data.dataloader import TextToTextDataloader
from simuleval.data.segments import Segment
from simuleval.evaluator.instance import TextToTextInstance

from simulagents.agents.loader import NotedInstance
from simulagents.errors import InputError, at_key, exit_on_input_error
from simulagents.evaluation.logs import position_fields
from simulagents.evaluation.testsets import read_aligned_lines
from simulagents.evaluation.tidying import tidied
from simulagents.files import read_text
from simulagents.text.languages import UNSPACED
from simulagents.text.words import Word, running_text, source_words

NAME = "simulagents-text"


@dataclass(frozen=True)
class Line:
    words: list[Word]
    reference: str

    @property
    def text(self) -> str:
        return running_text(self.words).lstrip()


def read_test_set(args: Namespace, language: str | None) -> list[Line]:
    if args.source is None:
        raise InputError("give --source, a file of text")
    if args.target is None and not args.no_scoring:
        raise InputError("give --target, or --no-scoring")
    if not (text := read_text(Path(args.source)).rstrip()):
        raise InputError(f"{args.source} holds no text")
    sources = text.split("\n")
    references = read_aligned_lines(Path(args.target), len(sources), f"lines in {args.source}") if args.target else []
    lines = []
    for index, source in enumerate(sources):
        with at_key(f"line {index + 1} of {args.source}"):
            lines.append(
                Line(source_words(tidied(source), language in UNSPACED), references[index] if references else "")
            )
    if args.start_index >= len(lines):
        raise InputError(f"--start-index is {args.start_index}, but there are only {len(lines)} lines")
    return lines


class LineLoader(TextToTextDataloader):
    def __init__(self, lines: list[Line]) -> None:
        super().__init__(lines, [line.reference for line in lines])

    @classmethod
    def from_args(cls, args: Namespace) -> Self:
        args.source_type = args.target_type = "text"
        with exit_on_input_error():
            lines = args.get_lines()  # from the agent, which has read and checked them
        args.end_index = min(args.end_index, len(lines))
        return cls(lines)

    def preprocess_source(self, source: Line) -> list[Word]:
        return source.words


class LineInstance(NotedInstance, TextToTextInstance):
    def send_source(self, config_dict: Any = None) -> Segment:
        segment = super().send_source(config_dict)
        spaced = segment.is_empty or segment.content.spaced
        segment.config = {"index": self.index, "log_fields": self._fields, "spaced": spaced}
        return segment

    @property
    def source_info(self) -> str:
        return running_text(self.source).lstrip()

    def summarize(self) -> dict[str, Any]:
        return super().summarize() | position_fields(self.index, len(self.dataloader)) | self._fields
