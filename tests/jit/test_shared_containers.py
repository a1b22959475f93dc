"""A join copies containers. A change that would show the difference is refused."""

import numpy as np
import pytest
from support.jit import assert_same_calls, on_reference

import sorus

CALLS = [(np.array([a, b, 5.0]),) for a in (1.0, -1.0) for b in (2.0, -2.0)]
SAME = "may or may not be the same object"
REFUSED = []


def refused(words):
    def register(fn):
        REFUSED.append(pytest.param(fn, words, id=fn.__name__))
        return fn

    return register


@refused(SAME)
def copy_of_a_copy(x):
    a, b = [x + 1], [x * 3]
    if x[0] > 0:
        b = a if x[1] > 0 else [x * 2]
    b[0] = x * 9
    return a


@refused(SAME)
def copy_of_the_original(x):
    a = [x + 1]
    b = a if x[1] > 0 else [x * 2]
    if x[0] < 0:
        a = [x * 3]
    a[0] = x * 9
    return b


@refused(SAME)
def shared_by_the_previous_iteration(x):
    a, b, total = [x + 1], [x * 2], x * 0
    for _ in range(10):
        a[0] = a[0] + 1
        total = total + b[0]
        b = a if x[1] > 0 else [x * 2]
    return total


@refused(SAME)
def held_only_by_an_iterator(x):
    items, total = [x[0], x[1]], x[0] * 0
    for _, item in enumerate(items):
        total = total + item
        if x[0] > 0:
            items = [x[2], x[2]]
        items[1] = total
    return total


@refused(SAME)
def appended_and_kept(x):
    history = []
    for i in range(10):
        state = {"x": x * i}
        history.append(state)
    state["x"] = x
    return history[-1]


@refused(SAME)
def passed_through_a_recursion(x):
    def descend(n, items):
        return items if n <= 0 else descend(n - 1, items if x[0] > 0 else [items[0] + 1])

    a = [x[0]]
    descend(int(x[2]), a)[0] = x[1]
    return a


@refused("differs between its recursive calls")
def changed_by_a_recursive_call(x):
    def descend(n, items):
        if n <= 0:
            return items[0]
        inner = [items[0] + 1]
        total = descend(n - 1, inner)
        items[0] = items[0] * 2
        return total + inner[0]

    return descend(int(x[2]), [x[0]])


@refused("place among the keys")
def keys_change_order(x):
    table = {"a": x, "b": -x}
    if x[0] > 0:
        table["a"] = table.pop("a")
    return next(iter(table.values()))


@pytest.mark.parametrize(("fn", "words"), REFUSED)
def test_refused(fn, words):
    with on_reference(), pytest.raises(sorus.SorusError, match=words):
        sorus.jit(fn)(*CALLS[0])


def appended_and_changed_by_the_next_iteration(x):
    history, state = [], {"x": x}
    for i in range(10):
        state["x"] = state["x"] + 1
        state = {"x": x * i}
        history.append(state)
    return history


def a_new_set_for_each_item(x):
    sets = [set() for _ in range(10)]
    sets[0].add(1)
    return x * len(sets[1])


def state_of_a_picked_function(x):
    def counter(count):
        def step():
            nonlocal count
            count += 1
            return count

        return step

    step = counter(1) if x[0] > 0 else counter(5)
    if x[1] > 0:
        step()
    return step()


@pytest.mark.parametrize(
    "fn",
    [
        appended_and_changed_by_the_next_iteration,
        a_new_set_for_each_item,
        state_of_a_picked_function,
    ],
)
def test_equals_python(fn):
    assert_same_calls(fn, CALLS, native=False)
