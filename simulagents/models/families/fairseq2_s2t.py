"""fairseq2's S2T Transformer and Conformer models, by asset card: `fairseq2:s2t_transformer_mustc_st_jt_m`.

fairseq2 needs an older Python, so the network runs in a worker, and this is its stand-in.
"""

import itertools
import math
import os
import pickle
import subprocess
import threading
import weakref
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, ClassVar, cast

import numpy as np
import torch

from simulagents.audio import SAMPLES_PER_MS, Samples
from simulagents.environments import FAIRSEQ2
from simulagents.errors import InputError, unknown_name
from simulagents.models.family import Family
from simulagents.models.protocols import Decoder
from simulagents.models.tokens import sentence_piece
from simulagents.options import Options
from simulagents.text import Vocabulary
from simulagents.text.languages import language_name

_SAMPLES_PER_POSITION = 640


class _Worker:
    def __init__(self) -> None:
        command = FAIRSEQ2.command(Path(__file__).with_name("fairseq2_worker.py"))
        answers, sent = os.pipe()  # not its standard output, to which libraries print
        # In a session of its own, Ctrl-C does not reach it, and the words that are still owed can be written.
        self._process = subprocess.Popen(
            [*command, str(sent)], stdin=subprocess.PIPE, stdout=2, pass_fds=[sent], start_new_session=True
        )
        os.close(sent)
        self._calls, self._answers = cast(IO[bytes], self._process.stdin), os.fdopen(answers, "rb")
        self._lock = threading.Lock()
        self.keys = itertools.count()
        self.closed: list[int] = []  # decoders that nobody holds any more
        weakref.finalize(self, _stop, self._process, self._calls, self._answers)

    def call(self, method: str, *arguments: Any, decoder: int | None = None) -> Any:
        with self._lock:
            closed = [self.closed.pop() for _ in range(len(self.closed))]
            try:
                pickle.dump((closed, decoder, method, arguments), self._calls)
                self._calls.flush()
                problem, result = pickle.load(self._answers)
            except BrokenPipeError, EOFError, pickle.UnpicklingError:
                problem = f"its process ended with status {self._process.wait()}"
        if problem:
            raise InputError(f"fairseq2 failed: {' '.join(problem.split())}")
        return result


def _stop(process: subprocess.Popen, *pipes: IO[bytes]) -> None:
    process.kill()
    process.wait()
    for pipe in pipes:
        with suppress(BrokenPipeError):
            pipe.close()


class Fairseq2S2t(Family):
    attention_policy = "streamatt"
    precisions: ClassVar[dict[str, str]] = {"cuda": "fp32", "cpu": "fp32"}
    # The StreamAtt paper's, whose own model is such a Conformer.
    defaults: ClassVar[dict[str, Any]] = {
        "text_history": "words",
        "layers": "3",
        "z_score": True,
        "cutoff_frames": 8,
        "max_new_tokens": 128,  # some of these models write characters
        "max_audio_ms": 30_000,
    }

    def __init__(self, name: str, card: str) -> None:
        self.name, self._worker = name, _Worker()
        if (facts := self._worker.call("read", card)) is None:
            raise unknown_name("speech-to-text card", card, self._worker.call("cards"))
        self._card, self._facts = card, SimpleNamespace(**facts)

    @property
    def revision(self) -> str:
        return self._facts.checkpoint

    @property
    def identity(self) -> str:
        return f"{self._card}@{self.revision}"

    @cached_property
    def vocabulary(self) -> Vocabulary:
        pieces, size = list(map(sentence_piece, self._facts.pieces)), self._facts.vocabulary_size
        return Vocabulary((pieces + [b""] * size)[:size], frozenset(self.end_tokens()))

    @cached_property
    def _banned(self) -> torch.Tensor:
        return torch.zeros(len(self.vocabulary.pieces)).index_fill(0, torch.tensor(self.banned_tokens()), -math.inf)

    def end_tokens(self) -> Collection[int]:
        return [self._facts.end_token]

    def attention_shape(self) -> tuple[int, int]:
        return self._facts.layers, self._facts.heads

    def check_task(self, source: str | None, target: str | None) -> None:
        self.require_language(target, self._facts.prompts, "write")
        if not self._facts.translates and source not in (None, target):
            raise InputError(f"{self.name} only transcribes {language_name(str(target))}")
        if self._facts.translates and source == target:
            raise InputError(f"{self.name} only translates")

    def resolve(self, options: Options) -> Options:
        options = super().resolve(options)
        if options.precision == "int8":
            raise InputError(f"{self.name} has no precision int8; leave it out")
        most = self._facts.audio_positions * _SAMPLES_PER_POSITION // SAMPLES_PER_MS
        if (options.max_audio_ms or 0) > most:
            raise InputError(f"max_audio_ms can't exceed {most} for {self.name}")
        return options

    def load_weights(self, options: Options) -> None:
        self._worker.call("load", options.device, options.precision)

    def open(self, audio: Samples, context: Sequence[int], options: Options, last: Decoder | None = None) -> Decoder:
        key, heads = next(self._worker.keys), self.chosen_heads(options)
        positions = self._worker.call("open", key, self.long_enough(audio), options.device, options.precision, heads)
        starts, prompt = np.arange(positions) * _SAMPLES_PER_POSITION, self._facts.prompts[options.target_lang]
        capacity = self._facts.text_positions - len(prompt) - 1
        return _RemoteDecoder(self._worker, key, prompt, starts[starts < len(audio)], capacity, self._banned)


class _RemoteDecoder:
    def __init__(
        self, worker: _Worker, key: int, prompt: list[int], starts: np.ndarray, capacity: int, banned: torch.Tensor
    ) -> None:
        self.prompt, self.starts, self.capacity = prompt, starts, capacity
        self._worker, self._key, self._banned = worker, key, banned
        self._without_rows = len(prompt) - 1
        weakref.finalize(self, worker.closed.append, key)

    def feed(self, tokens: torch.Tensor, predictions: int) -> tuple[torch.Tensor, torch.Tensor]:
        queries, self._without_rows = tokens.shape[1] - self._without_rows, 0
        logits, rows = self._worker.call("feed", tokens.tolist(), predictions, queries, decoder=self._key)
        return torch.tensor(logits) + self._banned, torch.tensor(rows[..., : len(self.starts)])

    def rewind(self, count: int) -> None:
        if count:
            self._worker.call("rewind", count, decoder=self._key)

    def select(self, beams: Sequence[int]) -> None:
        self._worker.call("select", list(beams), decoder=self._key)
