"""Every change that we make to SimulEval 1.1.4. The functions mend it, and the last lines put them in place."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import yaml
from simuleval.agents import AgentPipeline
from simuleval.data.dataloader import register_dataloader
from simuleval.evaluator import evaluator
from simuleval.evaluator.instance import INSTANCE_TYPE_DICT, TextToTextInstance
from simuleval.evaluator.scorers.latency_scorer import ATDScorer, LatencyScorer, register_latency_scorer
from simuleval.evaluator.scorers.quality_scorer import register_quality_scorer

from simulagents.agents import loader, scorers, text_loader
from simulagents.agents.configured import ConfiguredAgent
from simulagents.errors import exit_on_input_error
from simulagents.evaluation.logs import LoggedTalk, missing_indices
from simulagents.evaluation.tidying import tidied, untidiness
from simulagents.experiments.timed_simuleval import TimedInstance
from simulagents.files import sole_writer, unused_name
from simulagents.files.jsonl import finished_lines

logger = logging.getLogger("simulagents")

_Evaluator = evaluator.SentenceLevelEvaluator
_stock_init, _stock_call, _stock_results = _Evaluator.__init__, _Evaluator.__call__, _Evaluator.results.fget
_stock_metric_name = LatencyScorer.metric_name.fget
_output_lock = ExitStack()  # held from `protect_log` until the scores are written


def protect_log(log: Path, continuing: bool) -> None:
    """SimulEval empties an old log, and lets two commands write one. Call this before it builds its evaluator."""
    _output_lock.close()
    _output_lock.enter_context(sole_writer(log))
    vars(evaluator)["open"] = _open  # hides the built-in in that module alone
    if not continuing and log.exists() and log.stat().st_size:
        logger.warning("the earlier log is now %s", aside := log.rename(unused_name(log)))
        for scores in filter(Path.exists, map(log.with_name, ("scores.tsv", "metrics.tsv", "run.json", "scores.json"))):
            numbered = scores.with_stem(aside.stem.replace(log.stem, scores.stem))
            scores.rename(unused_name(numbered) if numbered.exists() else numbered)
    finished_lines(log)  # removes a last line that was cut short, on which SimulEval would fail


def _pipeline_to(self: AgentPipeline, *args: Any, **kwargs: Any) -> None:
    """SimulEval tells no agent in a pipeline its device. Ours also load then, and not on the first chunk's clock."""
    for module in self.module_list:
        if isinstance(module, ConfiguredAgent | AgentPipeline):
            module.in_pipeline = True
            module.to(*args, **kwargs)


def _open(path: Path, mode: str = "r") -> Any:
    """SimulEval buffers its log, so a kill would lose finished recordings."""
    return _appending(path) if mode == "a" else path.open(mode)


@contextmanager
def _appending(path: Path) -> Iterator[IO[str]]:
    # All inference happens while the log is open, so this also explains a full disk or GPU in one line.
    with exit_on_input_error(), path.open("a", buffering=1) as file:
        yield file


def _init(self: Any, dataloader: Any, quality: Any, latency: Any, args: Namespace) -> None:
    if getattr(args, "remote_eval", False):
        raise SystemExit("simulagents: error: --remote-eval is broken in SimulEval 1.1.4, and would empty the log")
    # SimulEval chooses the class of its instances by the media alone, and our loader needs its own.
    is_ours = isinstance(dataloader, loader.RecordingLoader)
    INSTANCE_TYPE_DICT["speech-text"] = loader.RecordingInstance if is_ours else TimedInstance
    is_ours = isinstance(dataloader, text_loader.LineLoader)
    INSTANCE_TYPE_DICT["text-text"] = text_loader.LineInstance if is_ours else TextToTextInstance
    _stock_init(self, dataloader, quality, latency, args)
    if self.output:  # SimulEval saves the source's type as the target's too, and --score-only reads it back
        types = {"source_type": self.source_type, "target_type": self.target_type}
        (self.output / "config.yaml").write_text(yaml.safe_dump(types))


def _call(self: Any, system: Any) -> None:
    """Releases the lock that `protect_log` took."""
    with _output_lock:
        _stock_call(self, system)


def _results(self: Any) -> Any:
    """SimulEval scores untidy references as they are, and an unfinished log without a warning."""
    instances = list(self.instances.values())
    steps = untidiness(one.reference or "" for one in instances)
    if not getattr(self.args, "references", None):  # with --references, our scorers give both warnings
        logged = [LoggedTalk.from_line(one.info) for one in instances if hasattr(one, "info")]
        if missing := missing_indices(logged)[0]:
            logger.warning("the scores leave out %d recordings of the test set", missing)
        if steps:
            official = _stock_results(self).to_string(index=False)
            logger.warning("the references are tidied (%s). Without that:\n%s", "+".join(steps), official)
    for one in instances if steps else ():
        one.reference = tidied(one.reference or "")
    return _stock_results(self)


def _unaware_scorer(cls: type[LatencyScorer], args: Namespace) -> LatencyScorer:
    """With --computation-aware, SimulEval adds an aware copy of each scorer, but makes the original aware too."""
    return cls(computation_aware=False, use_ref_len=not args.no_use_ref_len)


def _metric_name(scorer: LatencyScorer) -> str:
    """SimulEval gives a scorer and its aware copy the same column in metrics.tsv."""
    return _stock_metric_name(scorer) + ("_CA" if scorer.computation_aware else "")


class _AtdScorer(ATDScorer):
    """SimulEval's looks at instance 0, which a shard or a resumed run lacks."""

    def __call__(self, instances: dict[int, Any]) -> float:
        return super().__call__(dict(enumerate(instances.values())))


_Evaluator.__init__, _Evaluator.__call__, _Evaluator.results = _init, _call, property(_results)
AgentPipeline.to = _pipeline_to
LatencyScorer.from_args, LatencyScorer.metric_name = classmethod(_unaware_scorer), property(_metric_name)

# SimulEval logs at INFO, which would list every request to the Hub.
logging.getLogger("httpx2").setLevel(logging.WARNING)

# SimulEval has no long-form loader or metrics. A scorer of ours replaces one of the same name, such as BLEU.
register_dataloader(loader.NAME)(loader.RecordingLoader)
register_dataloader(text_loader.NAME)(text_loader.LineLoader)
for _name, _scorer in scorers.QUALITY_SCORERS.items():
    register_quality_scorer(_name)(_scorer)
for _name, _scorer in (scorers.LATENCY_SCORERS | {"ATD": _AtdScorer}).items():
    register_latency_scorer(_name)(_scorer)
