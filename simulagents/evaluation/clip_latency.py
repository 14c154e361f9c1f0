"""SimulEval's latencies for recordings of one sentence each, by SimulEval's own code."""

import json
from collections.abc import Sequence

import numpy as np

from simulagents.evaluation.bootstrap import Measure
from simulagents.evaluation.logs import LoggedTalk

CLIP_LATENCY = {"al": "AL", "laal": "LAAL", "dal": "DAL", "ap": "AP", "atd": "ATD"}


def clip_latency(key: str, aware: bool, clips: Sequence[tuple[LoggedTalk, str]], by_character: bool) -> Measure:
    """Of clips with their references. As in SimulEval, one without words is left out."""
    from simuleval.evaluator.instance import LogInstance
    from simuleval.evaluator.scorers import latency_scorer

    scorer = getattr(latency_scorer, f"{CLIP_LATENCY[key]}Scorer")(computation_aware=aware)
    statistics = np.zeros((len(clips), 2))
    for index, (clip, reference) in enumerate(clips):
        if clip.delays and clip.source_length and (clip.elapsed or not aware) and (reference or not by_character):
            times = {"delays": clip.delays, "elapsed": clip.elapsed, "source_length": clip.source_length}
            line = json.dumps({"index": 0, "reference": reference, **times})
            statistics[index] = scorer({0: LogInstance(line, "char" if by_character else "word")}), 1
    return Measure(statistics)
