"""The scores that a table can show: their names, their digits, and which way is better."""

import math

from simulagents.evaluation.clip_latency import CLIP_LATENCY

# Each metric's key in `score --json`, and its name in SimulEval and in tables.
QUALITY = {"wer": "WER", "bleu": "BLEU", "chrf": "chrF"}
LATENCY = {
    "long_yaal": "LongYAAL",
    "long_laal": "LongLAAL",
    "stream_laal": "StreamLAAL",
    "long_al": "LongAL",
    "long_dal": "LongDAL",
    "long_ap": "LongAP",
}
UNAWARE = LATENCY | CLIP_LATENCY
AWARE = {f"{key}_ca": f"{name}, aware" for key, name in UNAWARE.items()}
QUALITIES = QUALITY | {"comet": "COMET"}
COLUMNS = QUALITIES | UNAWARE | AWARE | {"real_time_factor": "RTF", "memory_mb": "Memory, MB"}


def is_proportion(key: str) -> bool:
    """The other latencies are in ms."""
    return key.removesuffix("_ca") in ("ap", "long_ap")


def higher_is_better(key: str) -> bool:
    return key in QUALITIES and key != "wer"


def number(value: float | None, key: str) -> str:
    digits = 3 if key in ("comet", "p") else 2 if key in (*QUALITY, "real_time_factor") or is_proportion(key) else 0
    return "–" if value is None or math.isnan(value) else f"{value:.{digits}f}"
