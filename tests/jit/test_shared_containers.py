"""A join copies containers. A change that would show the difference is refused."""

import contextlib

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


@refused(SAME)
def held_only_by_a_conditional_expression(x):
    box = [[x + 1]]
    return box[0], x[0] > 0 or bool(box.__setitem__(0, [x * 2])), box[0].__setitem__(0, x * 9)


@refused(SAME)
def held_only_by_a_return(x):
    items = [x + 1]
    try:
        return items
    finally:
        if x[0] < 0:
            items = [x * 2]
        items[0] = x * 9


@refused(SAME)
def held_only_by_a_context_manager(x):
    @contextlib.contextmanager
    def reporting(items):
        yield
        seen.append(items[0])

    items, seen = [x + 1], []
    with reporting(items):
        if x[0] < 0:
            items = [x * 2]
        items[0] = x * 9
    return seen


@refused("exists on some paths only")
def held_only_by_a_tuple_and_grown(x):
    def grow(items):
        if x[0] > 0:
            items.append(x)
        return 0

    return [(items, grow(items)) for items in ([x] for _ in "a") if True]


@pytest.mark.parametrize(("fn", "words"), REFUSED)
def test_refused(fn, words):
    with on_reference(), pytest.raises(sorus.SorusError, match=words):
        sorus.jit(fn)(*CALLS[0])


@pytest.mark.parametrize(
    "use",
    [
        lambda get, change: (get(), change()),
        lambda get, change: get()[change()],
        lambda get, change: get().get(change()),
        lambda get, change: get() | {1: change()},
        lambda get, change: (lambda first, second: first)(get(), change()),
        lambda get, change: [step() for step in (get, change)],
        lambda get, change: list(map(lambda step: step(), (get, change))),  # noqa: C417
        lambda get, change: next((kept, change()) for kept in [get()]),
    ],
)
@pytest.mark.parametrize("rebinding", ["branch", "loop"])
def test_a_container_that_only_a_half_evaluated_expression_holds(use, rebinding):
    def fn(x):
        table = {0: x + 1}

        def change():
            nonlocal table
            if rebinding == "loop":
                for _ in range(int(x[0])):
                    table = {0: table[0] * 2}
            elif x[0] < 0:
                table = {0: x * 2}
            table[0] = x * 9
            return 0

        return use(lambda: table, change)

    test_refused(fn, SAME)


@pytest.mark.parametrize("view", [dict.values, dict.items, lambda table: iter(table.values())])
def test_a_container_that_only_a_view_holds(view):
    def fn(x):
        table = {0: x + 1}
        shown = view(table)
        if x[0] < 0:
            table = {0: x * 2}
        table[0] = x * 9
        return list(shown)

    test_refused(fn, SAME)


def made_by_the_function_that_changes_it(x):
    def helper():
        items = [x + 1]
        if x[0] < 0:
            items = [x * 2]
        items[0] = items[0] * 9
        return items

    return [x], helper()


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
        made_by_the_function_that_changes_it,
        appended_and_changed_by_the_next_iteration,
        a_new_set_for_each_item,
        state_of_a_picked_function,
    ],
)
def test_equals_python(fn):
    assert_same_calls(fn, CALLS, native=False)
