"""The launch plan: control flow, errors, overwritten inputs, hints and dependences."""

import itertools
import os
import random

import numpy as np
import pytest
from support import cuda, flow
from support.flow_fuzzing import check_random_program
from support.ir import program, tensor

from sorus import primitives as P
from sorus.backends.cuda.dependences import Dependences
from sorus.backends.cuda.frames import Frame, divisor_of
from sorus.errors import ExecutionError
from sorus.executable.cuda import plan
from sorus.ir import dims
from sorus.ir.dtypes import boolean, f32, i64
from sorus.schedule.steps import Routine

N = dims.symbol("n")
VECTOR, INT = tensor("n", dtype=i64), tensor(dtype=i64)


@pytest.fixture(autouse=True)
def _as_graphs():
    with cuda.as_graphs():
        yield


@pytest.mark.parametrize("seed", range(int(os.environ.get("SORUS_FUZZ_SEEDS", "6"))))
def test_random_program(seed):
    check_random_program(seed, cuda.entry_of, sizes=(3, 4))


def failure_of(entry, *arguments):
    arrays = [np.array(x) for x in arguments]
    with pytest.raises(ExecutionError) as caught:
        entry(*arrays)
    return type(caught.value), str(caught.value), [x.tolist() for x in arrays]


def updates_after_lookups():
    def main(ops, w, first, second, flag):
        ops.origin = ("the {first}",)
        a = ops.emit(P.gather, w, first, axis=0)
        ops.origin = ("the second",)
        b = ops.emit(P.gather, ops.slice_axis(w, 0, 0, 2), second, axis=0)
        new = ops.apply(P.add, ops.apply(P.add, w, a), b)
        flow.assert_(ops, flag, "no flag for ", N)
        ops.require_zero(N - 4, ("the size is ", N))
        return new

    return flow.module_of(main, VECTOR, INT, INT, tensor(dtype=boolean), overwrites={0: 0})


def scatters_in_a_loop():
    def main(ops, x, places):
        def body(ops, i, x):
            place = flow.row(ops, places, i)
            value = ops.emit(P.gather, ops.slice_axis(places, 0, 0, i + 1), place, axis=0)
            return ops.emit(P.scatter, x, ops.apply(P.mul, place, 2), value, axis=0, add=True)

        return flow.for_(ops, 4, body, x)

    return flow.module_of(main, VECTOR, tensor(4, dtype=i64), overwrites={0: 0})


def fails_in_a_callee():
    def body(ops, _, x, i):
        return ops.emit(P.gather, x, i, axis=0)

    callee = flow.function("pick", [VECTOR, INT], [INT], body)

    def main(ops, x, i):
        (size,) = flow.call(ops, callee, x, i)
        return ops.emit(P.iota, size=flow.bind(ops, size))

    return flow.module_of(main, VECTOR, INT, functions=[callee])


@pytest.mark.parametrize(
    ("make", "calls"),
    [
        (
            updates_after_lookups,
            [
                ([1, 2, 3], *rest)
                for rest in [(3, 5, False), (0, -3, False), (0, 0, False), (0, 0, True)]
            ],
        ),
        (scatters_in_a_loop, [([1] * 9, [0, 1, 3, 0]), ([1] * 3, [0, 1, 2, 0])]),
        (fails_in_a_callee, [([1], 1), ([-5], 0), ([2**48 + 1], 0)]),
    ],
)
def test_a_failure_is_as_on_the_cpu(make, calls):
    """The class, the message, which of several comes first, and what the inputs then hold."""
    ours, theirs = cuda.entry_of(make()), flow.native(make())
    for arguments in calls:
        assert failure_of(ours, *arguments) == failure_of(theirs, *arguments)


def test_calls_nest_as_deep_as_on_the_cpu(monkeypatch):
    monkeypatch.setattr("sorus.backends.cuda.planning.MAX_CALL_DEPTH", 12)
    entry = cuda.entry_of(flow.countdown())
    with pytest.raises(ExecutionError, match="calls are nested more than"):
        entry(np.array(12))
    assert entry(np.array(11))[0] == 66


def test_a_callback_may_call_again_and_may_raise():
    def callback(x):
        if x[0] == 0:
            raise KeyError("theirs")
        if x[0] == 2:
            inner.append(entry(x * 50)[0].tolist())

    def summed(ops, x):
        doubled = ops.apply(P.mul, x, 2)
        flow.host(ops, 0, doubled)
        return flow.total(ops, doubled)

    inner, entry = [], cuda.entry_of(flow.module_of(summed, VECTOR), [callback])
    assert (entry(np.array([1, 2]))[0], inner) == (6, [600])
    with pytest.raises(KeyError, match="theirs"):
        entry(np.array([0]))


def test_a_stash_keeps_its_start_as_it_grows():
    def main(ops, x):
        def append(ops, i, token):
            shifted = ops.apply(P.add, x, flow.number(ops, i))
            return ops.emit(P.stash, token, shifted, flow.number(ops, i * N), number=0)

        (token,) = flow.for_(ops, 4, append, ops.scalar(0, f32))
        return ops.emit(P.unstash, token, number=0, shape=(4, N), dtype=i64)

    cuda.check(flow.module_of(main, VECTOR), {"n": 50}, {"n": 0})


def test_each_draw_is_new_though_the_graph_is_not():
    lines = [f"%{name}: u64[] = nonce(counted={name < 'c'})".lower() for name in "abc"]
    entry = cuda.entry_of(program("", *lines, "return(%a, %b, %c)"))
    first, second = ([int(x) for x in entry()] for _ in range(2))
    assert first[:2] + second[:2] == [0, 1, 2, 3] and first[2] != second[2]


def test_hints_hold_for_views_that_move_and_for_a_callees_arguments():
    """The device checks each hint against each address."""
    row = tensor(5)
    callee = flow.function("negate", [row], [row], lambda ops, _, x: ops.emit(P.neg, x))

    def main(ops, x, y):
        def body(ops, i, total):
            total = ops.apply(P.add, total, flow.total(ops, flow.row(ops, y, i)))
            return ops.apply(P.add, total, flow.call(ops, callee, flow.row(ops, x, i))[0])

        return flow.for_(ops, N, body, flow.filled(ops, 0, [5], f32))

    module = flow.module_of(main, tensor("n", 5), tensor("n", 8), functions=[callee])
    cuda.check(module, {"n": 3})
    firsts = {kernel.divisors[0] for kernel in cuda.plan_of(module).kernels}
    assert firsts == {4, 16}


def test_formulas_and_divisors_agree_with_evaluating_sizes():
    m = dims.symbol("m")
    frame, formulas = Frame(Routine(), ["n", "m"], None, is_main=True), plan.Formulas()
    sizes = {
        8 * N * m - 24: 8,
        dims.maximum(4 * N, 6 * m, 10): 2,
        dims.ifzero(N - 1, 0, 16 * m) * 3: 48,
        (4 * N - 7) // m * 2 - dims.minimum(N, m) * 4: 2,
        -N * N: 1,
    }
    for (size, divisor), values in itertools.product(sizes.items(), np.ndindex(4, 4)):
        value = formulas[frame.size(size)]([0] * plan.FIRST_SIZE + list(values))
        assert value == dims.evaluate(size, dict(zip("nm", values, strict=True)))
        assert divisor_of(size) == divisor and value % divisor == 0


def test_dependences_order_exactly_the_launches_that_conflict():
    numbers, dependences = random.Random(0), Dependences()
    accesses = [[set(numbers.sample(range(12), k)) for k in (2, 1)] for _ in range(60)]
    given, needed = [], []
    for reads, writes in accesses:
        after = dependences.add(reads, writes)
        earlier = enumerate(accesses[: len(given)])
        conflicts = [i for i, (r, w) in earlier if w & (reads | writes) or r & writes]
        assert not any(a in given[b] for a in after for b in after), "an edge is redundant"
        given.append(set(after).union(*(given[i] for i in after)))
        needed.append(set(conflicts).union(*(needed[i] for i in conflicts)))
    assert given == needed
