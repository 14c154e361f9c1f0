"""Keeps SimulEval from losing results. By itself it empties an old log, and buffers the lines of the new one."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import yaml
from simuleval.evaluator import evaluator

from simulagents.errors import exit_on_input_error
from simulagents.evaluation.logs import LoggedTalk, missing_indices
from simulagents.evaluation.tidying import tidied, untidiness
from simulagents.files import sole_writer, unused_name
from simulagents.files.jsonl import finished_lines

logger = logging.getLogger("simulagents")

_Evaluator = evaluator.SentenceLevelEvaluator
_build, _evaluate, _results = _Evaluator.__init__, _Evaluator.__call__, _Evaluator.results.fget
_claimed = ExitStack()  # the output folder, from the agent's checks until the scores are written


def protect_log(log: Path, continuing: bool) -> None:
    """To be called before SimulEval builds its evaluator."""
    _claimed.close()
    _claimed.enter_context(sole_writer(log))
    vars(evaluator)["open"] = _open  # in that module alone
    if not continuing and log.exists() and log.stat().st_size:
        logger.warning("the earlier log is now %s", aside := log.rename(unused_name(log)))
        for scores in filter(Path.exists, (log.with_name("scores.tsv"), log.with_name("metrics.tsv"))):
            numbered = scores.with_stem(aside.stem.replace(log.stem, scores.stem))
            scores.rename(unused_name(numbered) if numbered.exists() else numbered)
    finished_lines(log)  # takes off a line that was cut short, on which SimulEval would fail


def _open(path: Path, mode: str = "r") -> Any:
    return _appending(path) if mode == "a" else path.open(mode)


@contextmanager
def _appending(path: Path) -> Iterator[IO[str]]:
    """SimulEval does all its inference within this, so a full disk or a full GPU is explained here."""
    with exit_on_input_error(), path.open("a", buffering=1) as file:
        yield file


def _build_evaluator(self: Any, dataloader: Any, quality: Any, latency: Any, args: Namespace) -> None:
    if getattr(args, "remote_eval", False):
        raise SystemExit("simulagents: error: --remote-eval is broken in SimulEval 1.1.4, and would empty the log")
    _build(self, dataloader, quality, latency, args)
    if self.output:  # it writes the source's type for both
        types = {"source_type": self.source_type, "target_type": self.target_type}
        (self.output / "config.yaml").write_text(yaml.safe_dump(types))


def _evaluate_and_release(self: Any, system: Any) -> None:
    with _claimed:
        _evaluate(self, system)


def _tidy_results(self: Any) -> Any:
    """SimulEval's own scorers get the references as ours do."""
    instances = list(self.instances.values())
    steps = untidiness(one.reference or "" for one in instances)
    if not getattr(self.args, "references", None):  # else our own scorers say both
        logged = [LoggedTalk.from_line(one.info) for one in instances if hasattr(one, "info")]
        if missing := missing_indices(logged)[0]:
            logger.warning("the scores leave out %d recordings of the test set", missing)
        if steps:
            official = _results(self).to_string(index=False)
            logger.warning("the references are tidied (%s). Without that:\n%s", "+".join(steps), official)
    for one in instances if steps else ():
        one.reference = tidied(one.reference or "")
    return _results(self)


_Evaluator.results = property(_tidy_results)
_Evaluator.__init__, _Evaluator.__call__ = _build_evaluator, _evaluate_and_release
