"""What a step saw and did, as a line of JSON."""

from collections.abc import Callable
from typing import Any

from simulagents.audio import SAMPLES_PER_MS
from simulagents.engine.decision import Decision
from simulagents.engine.history import History
from simulagents.text import Vocabulary


def traced(step: Decision, ms: Callable[[int], float] = lambda samples: samples / SAMPLES_PER_MS) -> dict[str, Any]:
    """Before the decision is carried out. Times are in ms since the start of the recording."""
    history, text = step.history, step.vocabulary.text
    return {
        "window_ms": [ms(history.start), ms(history.end)],
        "prefix": text(history.tokens),
        "proposed": [
            {"id": token, "text": text([token]), "peak_ms": ms(peak), "due_ms": ms(due)}
            for (token, peak), due in zip(step.proposed, step.due, strict=True)
        ],
        "cutoff_ms": ms(step.horizon),
        "allowed": step.count,
        "written_tokens": step.written - step.known,
        "final": step.flush,
        "written": text(step.tokens[step.known : step.written]),
        "withheld": text(step.tokens[step.written :]),
        "kept_from_ms": ms(step.until),
        "rules": list(step.fired),
    }


def traced_release(history: History, vocabulary: Vocabulary) -> dict[str, Any]:
    """The same fields for the end of a stream at which the withheld text is written without another step."""
    start, end = history.start / SAMPLES_PER_MS, history.end / SAMPLES_PER_MS
    return {
        "window_ms": [start, end],
        "prefix": vocabulary.text(history.tokens),
        "proposed": [],
        "cutoff_ms": end,
        "allowed": 0,
        "written_tokens": 0,
        "final": True,
        "written": vocabulary.text(history.draft),
        "withheld": "",
        "kept_from_ms": start,
        "rules": [],
    }
