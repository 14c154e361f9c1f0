"""The long-form metrics under SimulEval's names and interfaces."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, ClassVar

from simuleval.evaluator.scorers.latency_scorer import LatencyScorer
from simuleval.evaluator.scorers.quality_scorer import QualityScorer, SacreBLEUScorer, add_sacrebleu_args

from simulagents.errors import InputError, exit_on_input_error
from simulagents.evaluation import comet
from simulagents.evaluation.columns import LATENCY, QUALITY
from simulagents.evaluation.logs import LoggedTalk
from simulagents.evaluation.scoring import Scores, bleu_tokenizer_for, has_mweralign, scored_language
from simulagents.evaluation.testsets import read_segmentation
from simulagents.flags import add_comet_flags, add_segmentation_flags

logger = logging.getLogger("simulagents")


def add_flags(parser: ArgumentParser) -> None:
    add_segmentation_flags(parser)
    add_comet_flags(parser)
    add_sacrebleu_args(parser)
    if "--target-lang" not in parser._option_string_actions:
        parser.add_argument("--target-lang", help="written language (default: the spoken one)")


def default_metrics(with_comet: bool) -> dict[str, list[str]]:
    latency = ["LongYAAL", "LongLAAL", *(["StreamLAAL"] if has_mweralign() else [])]
    return {"quality_metrics": [*QUALITY.values(), *["COMET"] * with_comet], "latency_metrics": latency}


def _talks(instances: dict[int, Any]) -> list[LoggedTalk]:
    return [LoggedTalk.from_line(getattr(one, "info", None) or one.summarize()) for one in instances.values()]


def _segments(args: Namespace) -> Path | None:
    """The segments to score against. In a run without --references, they serve only the offline policy."""
    return getattr(args, "segments", None) if getattr(args, "references", None) or args.score_only else None


class _Evaluation:
    """Shared by the scorers of one run, so that its talks are resegmented once."""

    # SimulEval builds each computation-aware scorer without `args`, right after the unaware one. It finds them here.
    latest: ClassVar[_Evaluation | None] = None

    def __init__(self, args: Namespace) -> None:
        self._args = args
        with exit_on_input_error():
            self._segmentation = read_segmentation(_segments(args), args.references, args.transcripts)
        self._scored: tuple[list[LoggedTalk], Scores] | None = None

    @classmethod
    def of(cls, args: Namespace) -> _Evaluation:
        if cls.latest is None or cls.latest._args is not args:
            cls.latest = cls(args)
        return cls.latest

    def scores(self, instances: dict[int, Any]) -> Scores:
        talks = _talks(instances)
        if self._scored is None or self._scored[0] != talks:
            args = self._args
            tokenizer = None if args.sacrebleu_tokenizer == "13a" else args.sacrebleu_tokenizer
            complete = args.start_index == 0 and args.end_index < 0
            with exit_on_input_error():
                self._scored = talks, Scores(talks, self._segmentation, args.target_lang, tokenizer, complete)
                for warning in self._scored[1].warnings():
                    logger.warning(warning)
        return self._scored[1]


class _ShortBleu(SacreBLEUScorer):
    """SimulEval's own, with the tokeniser for the language."""

    def __init__(self, args: Namespace) -> None:
        super().__init__(args.sacrebleu_tokenizer)
        self._language = args.target_lang or getattr(args, "source_lang", None)

    def __call__(self, instances: dict[int, Any]) -> float:
        if self.tokenizer != "13a":
            return super().__call__(instances)
        talks = _talks(instances)
        language = scored_language(self._language, talks, [talk.reference for talk in talks])
        return SacreBLEUScorer(bleu_tokenizer_for(language))(instances)


class _LongQuality(QualityScorer):
    key: ClassVar[str]
    add_args = staticmethod(add_flags)

    def __init__(self, evaluation: _Evaluation) -> None:
        self._evaluation = evaluation

    @classmethod
    def from_args(cls, args: Namespace) -> QualityScorer:
        # On clips, BLEU is SimulEval's own. WER is always ours, since SimulEval's needs an undeclared package.
        if cls.key == "bleu" and _segments(args) is None:
            return _ShortBleu(args)
        return cls(_Evaluation.of(args))

    def __call__(self, instances: dict[int, Any]) -> float:
        return self._evaluation.scores(instances).quality(self.key)


class _CometScorer(QualityScorer):
    add_args = staticmethod(add_flags)

    def __init__(self, args: Namespace) -> None:
        with exit_on_input_error():  # now, not after hours of inference
            comet.require(args.comet or comet.DEFAULT_MODEL)
            comet.require_transcripts(
                (read_segmentation(args.segments, args.references, args.transcripts) or {}).values()
            )
        self._evaluation, self._model = _Evaluation.of(args), args.comet or comet.DEFAULT_MODEL

    @classmethod
    def from_args(cls, args: Namespace) -> QualityScorer:
        return cls(args)

    def __call__(self, instances: dict[int, Any]) -> float:
        scores = self._evaluation.scores(instances)
        with exit_on_input_error():
            comet.add_to([scores], self._model)
        return scores.quality("comet")


class _LongLatency(LatencyScorer):
    key: ClassVar[str]
    add_args = staticmethod(add_flags)

    def __init__(self, computation_aware: bool = False, use_ref_len: bool = True) -> None:
        super().__init__(computation_aware, use_ref_len)
        assert _Evaluation.latest is not None
        self._evaluation = _Evaluation.latest

    @classmethod
    def from_args(cls, args: Namespace) -> LatencyScorer:
        with exit_on_input_error():
            if args.no_use_ref_len:
                raise InputError(f"{LATENCY[cls.key]} always uses the reference length; drop --no-use-ref-len")
        _Evaluation.of(args)
        return super().from_args(args)

    def __call__(self, instances: dict[int, Any]) -> float:
        return self._evaluation.scores(instances).latency(self.key, self.computation_aware)


QUALITY_SCORERS = {name: type(f"Long{name}Scorer", (_LongQuality,), {"key": key}) for key, name in QUALITY.items()}
QUALITY_SCORERS["COMET"] = _CometScorer
LATENCY_SCORERS = {name: type(f"{name}Scorer", (_LongLatency,), {"key": key}) for key, name in LATENCY.items()}
