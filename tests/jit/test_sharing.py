"""Writes to arrays that are the same memory on some paths only are followed, or else refused."""

import numpy as np
import pytest
from support.jit import assert_same_calls, on_reference

import sorus
from sorus import primitives as P

CALLS = [(np.array([a, b, 3.0, -4.0]),) for a in (1.0, -1.0) for b in (2.0, -2.0)]
FOLLOWED, REFUSED = [], []


def followed(fn):
    FOLLOWED.append(fn)
    return fn


def refused(fn):
    REFUSED.append(fn)
    return fn


@followed
def write_to_the_chosen_array(x):
    a, b = x + 1, x + 2
    chosen = a if x[0] > 0 else b
    chosen[1:] += 1
    b[0] = 7
    return a, b, chosen


@followed
def argument_that_may_have_been_replaced(x):
    if x[0] > 0:
        x = x * 2
    x += 1
    return x.sum()


@followed
def double_buffering_of_an_argument(u):
    new = u.copy()
    for _ in range(10 + int(u[0] > 0)):
        for i in range(1, len(u) - 1):
            new[i] = (u[i - 1] + u[i + 1]) / 2
        u, new = new, u
    return u + new


@followed
def alias_that_a_loop_may_keep(x):
    point = x.copy()
    best = point
    while point[2] < 9:
        if point[2] == 5 and x[0] > 0:
            best = point.copy()
        point += 1
    return best, point


@followed
def nested_swaps(x):
    a, b, c = x + 1, x + 2, x + 3
    if x[0] > 0:
        a, b = b, a
        if x[1] > 0:
            a, c = c, a
    b += 10
    return a, b, c


@followed
def write_in_the_other_arm(x):
    a = x + 1
    if x[0] > 0:
        y = a[::-1] if x[1] > 0 else -a
    else:
        a += 1
        y = -a
    return y


@refused
def array_with_no_axes_on_one_path(x):
    total = first = np.zeros(())
    if x[0] > 0:
        total = total + 1
    total += 1
    return first


@refused
def source_of_a_scalar_is_written(x):
    total = first = np.zeros(())
    if x[0] > 0:
        total = total + 1
    first += 5
    return total


@refused
def recursive_call_writes_under_its_callers_view(x):
    def descend(n, view):
        if n <= 0:
            return x[0] * 0
        total = descend(n - 1, x[1:3]) + view[0]
        x[1] += 1
        return total

    return descend(int(x[2]), x[2:])


@refused
def one_array_is_appended_twice(x):
    h, items = x + 1, []
    for i in range(10):
        if x[0] * i > 5:
            h = h + 1
        items.append(h)
    items[0] += 1
    return items[1]


@refused
def an_item_is_also_a_variable(x):
    h, previous, items = x + 1, x + 2, []
    for _ in range(10):
        previous, h = h, h + 1
        items.append(h)
    previous += 1
    return items[-2]


@refused
def recursion_returns_one_array_twice(x):
    def pair(n):
        if n <= 0:
            return (x + 1,) * 2
        return pair(n - 1)

    a, b = pair(int(x[2]))
    a += 1
    return b


@refused
def differentiated_function_writes_to_what_it_may_capture(x):
    a = x + 1
    chosen = a if x[0] > 0 else x * 2

    def loss(p):
        p += 1
        return (p * chosen).sum()

    return sorus.grad(loss)(a)


@pytest.mark.parametrize("native", [False, True], ids=["reference", "native"])
@pytest.mark.parametrize("fn", FOLLOWED)
def test_followed(fn, native):
    assert len(assert_same_calls(fn, CALLS, native=native)) == 1


@pytest.mark.parametrize("fn", REFUSED)
def test_refused(fn):
    with on_reference(), pytest.raises(sorus.SorusError, match="may or may not share memory"):
        sorus.jit(fn)(CALLS[0][0].copy())


def test_only_the_order_of_the_reshaped_argument_matters():
    def step(w, x):
        w -= w.reshape(-1)[0] * x

    assert_same_calls(step, [(np.ones((2, 3)), np.arange(6.0).reshape(3, 2).T)], native=False)
    with on_reference(), pytest.raises(sorus.SorusError, match="w is not row-major"):
        sorus.jit(step)(np.ones((3, 2)).T, np.ones((2, 3)))


def test_sharing_that_no_write_shows_costs_nothing():
    def fn(x):
        h = x + 1
        for _ in range(20):
            h = np.tanh(h)
        h += 1
        return h

    (module,) = assert_same_calls(fn, CALLS, native=False)
    assert not any(node.op is P.if_ for node in module.walk())
