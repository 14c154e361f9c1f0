"""Quality and latency of whole talks. The command and SimulEval's scorers both ask `Scores`."""

import importlib.util
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from omnisteval import scoring
from omnisteval.data import Instance
from sacrebleu.metrics import BLEU, CHRF

from simulagents.errors import InputError
from simulagents.evaluation.bootstrap import Measure
from simulagents.evaluation.clip_latency import CLIP_LATENCY, clip_latency
from simulagents.evaluation.columns import LATENCY, QUALITY
from simulagents.evaluation.logs import LoggedTalk, aware_delays, each_once, missing_indices
from simulagents.evaluation.resegment import mwer_segments, soft_segments
from simulagents.evaluation.testsets import TO_THE_END, MissingTalksError, Segment, Segmentation, check_fit, match_talks
from simulagents.evaluation.tidying import tidied, untidiness
from simulagents.evaluation.wer import error_statistics
from simulagents.files import without_folders
from simulagents.text.languages import UNSPACED, language_code

_FORMULAS = {
    "long_laal": scoring.LAALScorer(),
    "stream_laal": scoring.LAALScorer(),
    "long_yaal": scoring.YAALScorer(is_longform=True),
    "long_al": scoring.ALScorer(),
    "long_dal": scoring.DALScorer(),
    "long_ap": scoring.APScorer(),
}
_SUSPICIOUS_SHARE = 0.2


def has_mweralign() -> bool:
    return importlib.util.find_spec("mweralign") is not None


def bleu_tokenizer_for(language: str) -> str:
    return {"zh": "zh", "yue": "zh", "ja": "ja-mecab"}.get(language, "char" if language in UNSPACED else "13a")


def scored_language(given: str | None, talks: Sequence[LoggedTalk], references: Iterable[str]) -> str:
    """Unless it is given, the one that the whole log is in, or else that of the references."""
    logged = {talk.target_lang for talk in talks} - {None}
    if language := given or (logged.pop() if len(logged) == 1 else None):
        return language_code(language)
    import py3langid

    return language_code(py3langid.classify(" ".join(references)[:20_000].lower())[0])


def _numbers(values: dict[str, float]) -> dict[str, float | None]:
    return {key: None if math.isnan(value) else float(value) for key, value in values.items()}


class Scores:
    """Without a segmentation, each recording is one segment with the reference that its log line holds.

    With `verbatim`, the texts are taken as they are, as the official tools take them.
    """

    def __init__(
        self,
        talks: Sequence[LoggedTalk],
        segmentation: Segmentation | None = None,
        target_lang: str | None = None,
        bleu_tokenizer: str | None = None,
        complete: bool = True,
        verbatim: bool = False,
    ) -> None:
        if not talks:
            raise InputError("the log is empty")
        self._given = talks, segmentation, target_lang, bleu_tokenizer, complete
        self.has_segmentation = segmentation is not None
        if segmentation is None:
            self._missing, first = missing_indices(talks)
            self._first_missing = f"the one with index {first}"
            if self._missing and complete:
                raise MissingTalksError(f"the log lacks {self._missing} of its recordings, first {self._first_missing}")
            self.talks = talks = each_once(talks)
            self.segments = [[Segment(0, TO_THE_END, talk.reference)] for talk in talks]
        else:
            names = match_talks([talk.source for talk in talks], segmentation, "the log", complete)
            # In the segmentation's order, so that the segments of any two logs pair up.
            by_name = dict(zip(names, talks, strict=True))
            self.talks = talks = [by_name[name] for name in segmentation if name in by_name]
            missing = [name for name in segmentation if name not in by_name]
            self._missing, self._first_missing = len(missing), "".join(missing[:1])
            self.segments = [segments for name, segments in segmentation.items() if name in by_name]
        self.segments = [
            [
                replace(part, duration_ms=talk.source_length or 0) if part.duration_ms == TO_THE_END else part
                for part in parts
            ]
            for talk, parts in zip(talks, self.segments, strict=True)
        ]
        for talk, parts in zip(talks, self.segments, strict=True):
            if talk.source_length:
                check_fit(talk.source, parts, talk.source_length)
        self.verbatim_segments = self.segments
        self._references = [[segment.reference for segment in segments] for segments in self.segments]
        if not any(map(any, self._references)):
            raise InputError("there is no reference text; give --segments and --references")
        self.language = scored_language(target_lang, talks, map(" ".join, self._references))
        self.by_character = self.language in UNSPACED
        # After a wrong language detection, a recording has delays by word instead of by character, or the reverse.
        # It is converted, unless all are like that: then the language given here is wrong, and `units` says so.
        if any(talk.is_timed(self.by_character) and not talk.is_timed(not self.by_character) for talk in talks):
            self.talks = talks = [talk.retimed(self.by_character) for talk in talks]
        self.words = [talk.units(self.by_character) for talk in talks]
        self._tidied = [] if verbatim else self._tidy()
        self._bleu = BLEU(tokenize=bleu_tokenizer or bleu_tokenizer_for(self.language))
        self._chrf = CHRF()
        self._measures: dict[str, Measure] = {}
        self.comet_by_segment: tuple[str, Sequence[float]] | None = None  # the model, and its scores

    def _tidy(self) -> list[str]:
        """Returns what had to be done."""
        references = [reference for talk in self._references for reference in talk]
        if steps := untidiness([*references, *{word for words in self.words for word in words}]):
            self.segments = [
                [replace(part, reference=tidied(part.reference)) for part in parts] for parts in self.segments
            ]
            self._references = [[part.reference for part in parts] for parts in self.segments]
            # No word may vanish, since each has a delay.
            self.words = [[tidied(word) or word for word in words] for words in self.words]
        return steps

    @cached_property
    def _official(self) -> dict[str, float | None]:
        scores = Scores(*self._given, verbatim=True)
        return _numbers({key: scores.measure(key).value for key in ("bleu", "chrf", *LATENCY)})

    def quality(self, key: str) -> float:
        return self.measure(key).value

    def latency(self, key: str, aware: bool = False) -> float:
        """NaN where it is undefined, or where the log or the installation lacks what it takes."""
        return self.measure(f"{key}_ca" if aware else key).value

    def measure(self, key: str) -> Measure:
        """For any key of `summary` that is a quality or a latency."""
        if key not in self._measures:
            name = key.removesuffix("_ca")
            self._measures[key] = self._quality(key) if name in QUALITY else self._latency(name, aware=name != key)
        return self._measures[key]

    def _quality(self, key: str) -> Measure:
        if key == "wer":
            pairs = zip(self.talks, self._references, strict=True)
            return Measure(
                np.concatenate([error_statistics(tidied(t.prediction), lines, self.language) for t, lines in pairs])
            )
        metric = {"bleu": self._bleu, "chrf": self._chrf}[key]
        predictions = [instance.prediction for instance in self.instances]
        statistics = metric._extract_corpus_statistics(predictions, [[line.reference for line in self.instances]])
        return Measure(np.array(statistics, float), lambda totals: metric._compute_score_from_stats(list(totals)).score)

    def _latency(self, key: str, aware: bool) -> Measure:
        if key in CLIP_LATENCY:
            clips = [(talk, reference) for talk, (reference,) in zip(self.talks, self._references, strict=True)]
            return clip_latency(key, aware, clips, self.by_character)
        statistics = np.zeros((len(self.instances), 2))
        if (aware and not all(talk.chunk_times for talk in self.talks)) or (
            key == "stream_laal" and not has_mweralign()
        ):
            return Measure(statistics)
        assignment = self._mwer_assignment if key == "stream_laal" else self.assignment
        references = [reference for talk in self._references for reference in talk]
        for index, instance in enumerate(self._instances(assignment, aware)):
            if key == "stream_laal":
                # Count the reference as simulstream does: a space is a character, and a double space adds no word.
                units = references[index] if self.by_character else filter(None, references[index].split(" "))
                instance.reference = " ".join(unit.replace(" ", "_") for unit in units)
                instance.latency_unit = "word"
            if instance.source_length and not math.isnan(value := _FORMULAS[key]([instance])):
                statistics[index] = value, 1
        return Measure(statistics)

    def add_comet(self, model: str, by_segment: Sequence[float]) -> None:
        self.comet_by_segment = without_folders(model), by_segment
        self._measures["comet"] = Measure(np.stack([by_segment, np.ones(len(by_segment))], axis=1))

    @property
    def are_clips(self) -> bool:
        return all(len(segments) == 1 for segments in self.segments)

    @property
    def real_time_factor(self) -> float:
        audio_ms = sum(talk.source_length or math.nan for talk in self.talks)
        return sum(talk.compute_ms or math.nan for talk in self.talks) / audio_ms

    @cached_property
    def transcript_wer(self) -> float | None:
        """That of a cascade's recogniser, if the test set says what was spoken."""
        if any(talk.transcript is None for talk in self.talks):
            return None
        spoken = [[tidied(segment.transcript) for segment in segments] for segments in self.segments]
        if not any(map(any, spoken)):
            return None
        statistics = [
            error_statistics(tidied(talk.transcript or ""), lines, (talk.settings or {})["options"]["source_lang"])
            for talk, lines in zip(self.talks, spoken, strict=True)
        ]
        return Measure(np.concatenate(statistics)).value

    def summary(self) -> dict[str, Any]:
        latencies = [*LATENCY, *(CLIP_LATENCY if self.are_clips else ())]
        numbers = {
            **{key: self.quality(key) for key in QUALITY},
            **{key: self.latency(key) for key in latencies},
            **{f"{key}_ca": self.latency(key, aware=True) for key in latencies},
            "real_time_factor": self.real_time_factor,
            **({"comet": self.quality("comet")} if self.comet_by_segment else {}),
            **({} if self.transcript_wer is None else {"transcript_wer": self.transcript_wer}),
        }
        signature = (
            f"lang:{self.language}|unit:{'char' if self.by_character else 'word'}"
            f"|omnisteval:{version('omnisteval')}{f'|tidied:{"+".join(self._tidied)}' if self._tidied else ''}"
            f" BLEU {self._bleu.get_signature()} chrF {self._chrf.get_signature()}"
            + (f" COMET {self.comet_by_segment[0]}" if self.comet_by_segment else "")
        )
        return {
            **_numbers(numbers),
            **({"official": self._official} if self._tidied else {}),
            "recordings": len(self.talks),
            "empty_recordings": sum(not words for words in self.words),
            "segments": len(self.instances),
            "empty_segments": sum(not instance.prediction for instance in self.instances),
            "warnings": self.warnings(),
            "method": " ".join(dict.fromkeys(talk.method for talk in self.talks if talk.method)) or None,
            "signature": signature,
        }

    def warnings(self) -> list[str]:
        """What makes the latency look better than it is, or is missing from it."""
        found = []
        if self._missing:
            found.append(f"the scores leave out {self._missing} of the talks, first {self._first_missing}")
        found += [
            f"{PureWindowsPath(talk.source).name} is damaged at {talk.damaged_at[0]:.1f} s, and was not heard whole"
            for talk in self.talks
            if talk.damaged_at
        ]
        spoken = [instance for instance in self.instances if instance.reference]
        if empty := sum(not instance.prediction for instance in spoken):
            found.append(f"{empty} of {len(spoken)} segments got no words, and latency leaves them out")
        late = sum(
            delay >= instance.time_to_recording_end for instance in self.instances for delay in instance.emission_cu
        )
        if late > _SUSPICIOUS_SHARE * (total := sum(map(len, self.words))):
            found.append(f"{late} of {total} words came only at the end, and LongYAAL leaves them out")
        for talk, segments in zip(self.talks, self.segments, strict=True):
            last_start = segments[-1].offset_ms
            if talk.delays and talk.delays[-1] < (1 - _SUSPICIOUS_SHARE) * last_start:
                name = PureWindowsPath(talk.source).name
                found.append(f"{name} has no words after {talk.delays[-1] / 1000:.0f} s, but speech goes on")
        if not has_mweralign():
            found.append("StreamLAAL needs mweralign (GPL), which the streamlaal extra installs")
        return found

    @cached_property
    def assignment(self) -> list[list[int]]:
        return soft_segments(list(zip(self.words, self._references, strict=True)), self.language)

    @cached_property
    def _mwer_assignment(self) -> list[list[int]]:
        pairs = zip(self.words, self._references, strict=True)
        return [mwer_segments(words, references, self.by_character) for words, references in pairs]

    @cached_property
    def instances(self) -> list[Instance]:
        return self._instances(self.assignment, aware=False)

    def _instances(self, assignment: list[list[int]], aware: bool) -> list[Instance]:
        """OmniSTEval's view of each segment, with times counted from the segment's start."""
        separator = "" if self.by_character else " "
        instances = []
        for talk, words, segments, indices in zip(self.talks, self.words, self.segments, assignment, strict=True):
            delays = aware_delays(talk.delays, talk.chunk_times or []) if aware else talk.delays
            members: list[list[tuple[str, float]]] = [[] for _ in segments]
            for index, word, delay in zip(indices, words, delays, strict=True):
                members[index].append((word, delay))
            end = max(segment.offset_ms + segment.duration_ms for segment in segments)
            instances += [
                Instance(
                    prediction=separator.join(word for word, _ in written),
                    reference=segment.reference.replace(" ", separator),
                    latency_unit="char" if self.by_character else "word",
                    source_length=segment.duration_ms,
                    emission_cu=[delay - segment.offset_ms for _, delay in written],
                    time_to_recording_end=end - segment.offset_ms,
                )
                for segment, written in zip(segments, members, strict=True)
            ]
        return instances
