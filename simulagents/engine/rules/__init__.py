"""What we add to the published procedure. A rule is a pure function that looks at a `Decision` after one of the
step's stages, and returns the fields to change. It has fired if one of them does change."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, Literal

from simulagents.engine.decision import Decision
from simulagents.engine.rules import cuts, endings, text, timing

type Stage = Literal["open", "propose", "align", "count", "words", "select", "cut", "prune"]
type Rule = Callable[[Decision], dict[str, Any] | None]

# In the order in which they act. `loop` and `early-stop` also watch the search, and `pause` acts between steps.
RULES: list[tuple[str, Stage, Rule]] = [
    ("crowded", "open", endings.notice_crowding),
    ("contrast", "propose", endings.leave_the_spoken_language),
    ("phantom", "propose", endings.drop_phantom),
    ("mark-time", "align", timing.time_marks_by_their_words),
    ("silent-peak", "align", timing.wait_out_silence),
    ("sentence-wait", "align", timing.hold_first_words),
    ("wait-anchor", "align", timing.count_from_the_last_word),
    ("doubt", "align", text.wait_in_doubt),
    ("agreed", "align", text.hasten_what_is_agreed),
    ("crowded", "count", timing.write_the_older_half),
    ("rereading", "count", endings.end_before_rereading),
    ("early-stop", "count", timing.ignore_later_tokens),
    ("loop", "count", endings.close_loop),
    ("stall", "count", endings.restart_after_stall),
    ("stall", "count", endings.restart_when_lost),
    ("last-word", "count", endings.close_at_a_pause),
    ("early-word", "words", timing.trust_the_next_token),
    ("number", "words", timing.hold_number),
    ("sentence-cut", "select", cuts.cut_at_sentences),
    ("clause-cut", "select", cuts.cut_transcripts_at_clauses),
    ("slack", "select", cuts.keep_short_windows),
    ("quiet-cut", "cut", cuts.cut_where_it_is_quiet),
    ("loop", "prune", endings.skip_past_loop),
    ("opener", "prune", cuts.drop_leading_space),
]


class Rules:
    def __init__(self, names: Collection[str]) -> None:
        self._names = frozenset(names)
        self._at: dict[Stage, list[tuple[str, Rule]]] = defaultdict(list)
        for name, stage, rule in RULES:
            if name in names:
                self._at[stage].append((name, rule))

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __bool__(self) -> bool:
        return bool(self._names)

    def after(self, stage: Stage, decision: Decision) -> Decision:
        for name, rule in self._at[stage]:
            if changes := rule(decision):
                fires = name not in decision.fired and any(
                    new != getattr(decision, key) for key, new in changes.items()
                )
                decision = replace(decision, **changes, fired=decision.fired + (name,) * fires)
        return decision
