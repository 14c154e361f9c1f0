"""Interleaves tasks, so that what they ask for at the same point can be answered at once.

Each task runs in a greenlet, and so keeps its plain loops. Only one runs at a time, and there are no locks. Lanes
share their thread's state, so torch's inference mode has to be on around them all.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from greenlet import getcurrent, greenlet

Answerer = Callable[[list[Any]], list[Any]]


class _Lane(greenlet):
    pass


def in_lane() -> bool:
    return isinstance(getcurrent(), _Lane)


def ask(questions: list[Any], answer: Answerer) -> list[Any]:
    """`answer(questions)`. In a lane, it waits until the other lanes have asked too. Equal answers are joined."""
    lane = getcurrent()
    return lane.parent.switch((questions, answer)) if isinstance(lane, _Lane) and lane.parent else answer(questions)


def interleave(tasks: Iterable[Callable[[], object]], width: int) -> None:
    """Run all tasks, `width` at a time. A task may interleave tasks of its own. An error in one ends them all."""
    if width == 1:
        for task in tasks:
            task()
        return
    waiting: dict[_Lane, tuple[list[Any], Answerer]] = {}

    def advance(lane: _Lane, how: Callable[..., Any], *given: Any) -> None:
        waiting.pop(lane, None)
        asked = how(*given)
        if not lane.dead:
            waiting[lane] = asked

    def answer_the_most() -> None:
        """The others wait, so that more lanes can join them."""
        ((answer, _),) = Counter(answer for _, answer in waiting.values()).most_common(1)
        asked = [(lane, questions) for lane, (questions, own) in waiting.items() if own == answer]
        try:
            answers = iter(ask([one for _, questions in asked for one in questions], answer))
        except Exception as error:  # each task deals with it as if it were alone
            for lane, _ in asked:
                advance(lane, lane.throw, error)
        else:
            for lane, questions in asked:
                advance(lane, lane.switch, [next(answers) for _ in questions])

    try:
        for task in tasks:
            advance(lane := _Lane(task), lane.switch)
            while len(waiting) == width:
                answer_the_most()
        while waiting:
            answer_the_most()
    finally:
        for lane in waiting:
            lane.throw()  # unwinds it, which closes its files
