from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulagents.models.lanes import ask, interleave


@given(st.lists(st.lists(st.integers(0, 5), max_size=4), max_size=5), st.integers(1, 3), st.integers(1, 3))
def test_nested_tasks_each_get_their_own_answers_in_batches_within_the_width(counts, outer, inner):
    sizes, got = [], {}

    def answer(questions):
        sizes.append(len(questions))
        return [("answer", *question) for question in questions]

    def task(name, count):
        got[name] = [ask([(name, step)], answer)[0] for step in range(count)]

    groups = [[partial(task, (i, j), count) for j, count in enumerate(row)] for i, row in enumerate(counts)]
    interleave([partial(interleave, group, inner) for group in groups], outer)
    names = {(i, j): count for i, row in enumerate(counts) for j, count in enumerate(row)}
    assert got == {name: [("answer", name, step) for step in range(count)] for name, count in names.items()}
    assert sum(sizes) == sum(names.values()) and max(sizes, default=0) <= outer * inner


def test_an_error_in_answering_reaches_each_task_and_one_in_a_task_unwinds_the_others():
    seen = []

    def task(answer, fails):
        try:
            ask([1], answer)
            if fails:
                raise KeyError
            ask([2], answer)
        except MemoryError:
            seen.append("no memory")
        finally:
            seen.append("closed")

    def too_large(questions):
        raise MemoryError

    interleave([partial(task, too_large, False)] * 2, 2)
    assert seen == ["no memory", "closed"] * 2
    with pytest.raises(KeyError):
        interleave([partial(task, list, False), partial(task, list, True)], 2)
    assert seen[4:] == ["closed"] * 2
