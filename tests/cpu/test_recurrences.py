"""Counted loops that read one row of an array in each turn, or write one."""

import pytest
from support import flow
from support.cpu import check, inputs_for
from support.ir import only_node, tensor

from sorus import compiler
from sorus import primitives as P
from sorus.errors import ExecutionError
from sorus.ir import dims

N = dims.symbol("n")
COUNTS = [{"n": count} for count in (0, 1, 5)]


def recurrence(rows=lambda ops, xs, i: flow.row(ops, xs, i), count=N, matrix=lambda ops, w, h: w):
    def main(ops, xs, w, first):
        def body(ops, i, h):
            product = ops.matmul(rows(ops, xs, i), matrix(ops, w, h))
            return ops.apply(P.tanh, ops.apply(P.add, product, h))

        return flow.for_(ops, count, body, first)

    return main


def products_in_loop(module):
    return sum(node.op is P.matmul for node in only_node(module, P.for_).regions[0].walk())


def column(ops, xs, i):
    return ops.reshape(ops.slice_axis(xs, 1, i, 1), (3, 7))


@pytest.mark.parametrize(
    ("main", "xs"),
    [
        (recurrence(), tensor("n", 3, 7)),
        (recurrence(lambda ops, xs, i: flow.row(ops, xs, N - 1 - i)), tensor("n", 3, 7)),
        (recurrence(column), tensor(3, "n", 7)),
    ],
)
def test_inputs_are_multiplied_before_the_loop(main, xs):
    module = flow.module_of(main, xs, tensor(7, 20), tensor(3, 20))
    check(module, *COUNTS, threads=[2])
    assert products_in_loop(module) == 0


def regrouped(ops, xs, i):
    return ops.reshape(flow.row(ops, xs, i), (7, 3))


@pytest.mark.parametrize(
    ("main", "shapes"),
    [
        (recurrence(count=2), [(900, 3, 7), (7, 20), (3, 20)]),
        (recurrence(), [("n", 3, 7), (7, 29), (3, 29)]),
        (recurrence(), [("n", 33, 7), (7, 20), (33, 20)]),
        (recurrence(regrouped), [("n", 3, 7), (3, 5), (7, 5)]),
        (recurrence(matrix=lambda ops, w, h: h), [("n", 7, 7), (7, 7), (7, 7)]),
        (recurrence(), [("n", 3, "k"), (7, 20), (3, 20)]),
    ],
    ids=["part", "too wide", "many rows", "other rows", "changing matrix", "unproved depth"],
)
def test_other_products_stay_in_the_loop(main, shapes):
    module = flow.module_of(main, *(tensor(*shape) for shape in shapes))
    compiler.optimize(module)
    assert products_in_loop(module) == 1


def recording(place=lambda i: i, count=N, reads=False):
    def main(ops, xs):
        def body(ops, i, h, tape):
            h = ops.apply(P.sin, ops.apply(P.add, h, flow.row(ops, xs, i)))
            h = ops.apply(P.add, h, flow.row(ops, tape, N - 1 - i)) if reads else h
            return h, flow.set_row(ops, tape, place(i), h)

        state = (flow.filled(ops, 3, shape, xs.dtype) for shape in (xs.shape[1:], xs.shape))
        return flow.for_(ops, count, body, *state)

    return flow.module_of(main, tensor("n", 5, 9))


@pytest.mark.parametrize("place", [lambda i: i, lambda i: N - 1 - i])
def test_a_tape_is_written_once(place):
    module = recording(place)
    check(module, *COUNTS, threads=[1])
    launches = flow.launches(module)
    assert [step.name for step in launches if step.writes[0].rank == 3] == []


@pytest.mark.parametrize(
    "options", [{"count": N // 2}, {"place": lambda i: i // 2}, {"reads": True}]
)
def test_a_first_value_that_shows_is_kept(options):
    check(recording(**options), *COUNTS, threads=[1])


def test_a_row_past_the_end_is_refused():
    module = recording(lambda i: i + 1)
    with pytest.raises(ExecutionError):
        flow.native(module)(inputs_for(module, n=4)[0])
