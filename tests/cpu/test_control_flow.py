"""Loops, branches and calls in native code."""

import signal
import threading
import time

import numpy as np
import pytest
from support import flow
from support.ir import random_array, tensor

from sorus import errors, loading
from sorus import primitives as P
from sorus.backends import reference
from sorus.executable import limits
from sorus.ir import dims
from sorus.ir.dtypes import boolean, f32, f64, i64
from sorus.ir.parser import parse
from sorus.ir.printer import to_text
from sorus.primitives.control import MAX_CALL_DEPTH

N = dims.symbol("n")
INT = tensor(dtype=i64)


def collatz(ops, x):
    def body(ops, x, turns):
        is_even = ops.apply(P.equal, ops.apply(P.remainder, x, 2), 0)
        (x,) = flow.if_(
            ops,
            is_even,
            lambda ops: ops.apply(P.floor_div, x, 2),
            lambda ops: ops.apply(P.add, ops.apply(P.mul, x, 3), 1),
        )
        return ops.apply(P.less, 1, x), x, ops.apply(P.add, turns, 1)

    return flow.while_(ops, ops.apply(P.less, 1, x), body, x, ops.scalar(0, i64))[1]


def test_a_scalar_loop_launches_no_kernel():
    module = flow.module_of(collatz, INT)
    assert flow.agrees(module, [1], [-4], [27])[0] == 111
    assert all(launch.is_inline for launch in flow.launches(module, in_loops=True))


@pytest.mark.parametrize("divisor", [1, 2, 8, 3, -2])
def test_scalar_division_by_a_constant_floors(divisor):
    def main(ops, x):
        return [ops.apply(op, x, divisor) for op in (P.floor_div, P.remainder)]

    flow.agrees(flow.module_of(main, INT), *([x] for x in (-9, -8, -1, 0, 7, -(2**63))))


@pytest.mark.parametrize("size", [1, 3, 40])
def test_state_changes_all_at_once(size):
    def main(ops, a, b, c, _):
        return flow.for_(ops, N, lambda ops, i, a, b, c: (b, c, ops.apply(P.add, a, b)), a, b, c)

    vectors = [random_array([size], i64, seed) for seed in range(3)]
    module = flow.module_of(main, *[tensor(size, dtype=i64)] * 3, tensor("n"))
    flow.agrees(module, *([*vectors, np.zeros(n, f32)] for n in (0, 1, 2, 7)))


def recurrence(ops, xs, w):
    def body(ops, i, h):
        mixed = ops.matmul(h, ops.transpose(w, [1, 0]))
        return ops.emit(P.tanh, ops.apply(P.add, mixed, flow.row(ops, xs, i)))

    return flow.for_(ops, xs.shape[0], body, flow.filled(ops, 0, xs.shape[1:], f32))


def test_a_matrix_that_a_loop_does_not_change_is_packed_once():
    module = flow.module_of(recurrence, tensor("n", 8, 48), tensor(48, 48))
    entry = flow.native(module)
    assert "pack" in [launch.name for launch in flow.launches(module)]
    assert "pack" not in [launch.name for launch in flow.launches(module, in_loops=True)]
    for turns in 0, 1, 5:
        xs, w, h = random_array([turns, 8, 48]), random_array([48, 48]) / 7, np.zeros((8, 48), f32)
        for x in xs:
            h = np.tanh(h @ w.T + x)
        np.testing.assert_allclose(entry(xs, w)[0], h, atol=1e-5)


def test_both_backends_recurse_exactly_as_deep_as_they_claim():
    module, deepest = flow.countdown(), np.array(MAX_CALL_DEPTH - 1)
    for run in lambda n: reference.run(module, [n]), flow.native(flow.countdown()):
        with pytest.raises(errors.ExecutionError, match="nested more than 2000 deep"):
            run(np.array(MAX_CALL_DEPTH))
        assert run(deepest)[0] == deepest * (deepest + 1) // 2


def test_runaway_recursion_on_a_small_stack_is_an_error():
    entry, seen = flow.native(flow.countdown()), []

    def recurse():
        seen.append(entry(np.array(10))[0])
        try:
            entry(np.array(-1))
        except errors.ExecutionError as error:
            seen.append(str(error))

    usual = threading.stack_size(128 << 10)
    try:
        thread = threading.Thread(target=recurse)
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert seen == [55, "calls are nested too deep for the stack of this thread"]


def endless_loop():
    def main(ops, x):
        def body(ops, x):
            x = ops.apply(P.add, x, 2)
            return ops.emit(P.not_, ops.apply(P.equal, x, 1)), x

        return flow.while_(ops, ops.constant(True), body, x)

    return flow.module_of(main, INT), np.array(0)


def long_loop_of_kernels():
    def main(ops, x):
        return flow.for_(ops, 1 << 40, lambda ops, i, x: ops.emit(P.sin, x), x)

    return flow.module_of(main, tensor("n")), np.ones(1 << 20, f32)


def wide_recursion():
    def body(ops, itself, n):
        def twice(ops):
            less = ops.apply(P.sub, n, 1)
            return ops.apply(P.add, *(flow.call(ops, itself, less)[0] for _ in range(2)))

        return flow.if_(ops, ops.apply(P.less, n, 1), lambda ops: n, twice)

    callee = flow.function("twice", [INT], [INT], body)
    main = flow.module_of(lambda ops, n: flow.call(ops, callee, n), INT, functions=[callee])
    return main, np.array(90)


@pytest.mark.parametrize("make", [endless_loop, long_loop_of_kernels, wide_recursion])
def test_ctrl_c_stops_a_long_run(make):
    module, argument = make()
    entry = flow.native(module)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    started = time.monotonic()
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            entry(argument)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, usual)
    assert time.monotonic() - started < 10


@pytest.mark.parametrize("through_call", [False, True])
def test_memory_stays_flat_when_a_body_binds_sizes(through_call, monkeypatch):
    def work(ops, size):
        numbers = ops.cast(ops.emit(P.iota, size=flow.bind(ops, size)), f64)
        return ops.cast(flow.total(ops, numbers), i64)

    callee = flow.function("work", [INT], [INT], lambda ops, _, size: work(ops, size))

    def main(ops, size):
        def body(ops, size, total):
            part = flow.call(ops, callee, size)[0] if through_call else work(ops, size)
            size = ops.apply(P.add, size, 1)
            return ops.apply(P.less, size, 6000), size, ops.apply(P.add, total, part)

        return flow.while_(ops, ops.constant(True), body, size, ops.scalar(0, i64))[1]

    monkeypatch.setattr(limits, "available_memory", lambda: 1 << 20)
    entry = flow.native(flow.module_of(main, INT, functions=[callee]))
    assert entry(np.array(0))[0] == sum(n * (n - 1) // 2 for n in range(6000))


def test_effects_happen_in_order():
    def main(ops, x, flag):
        flow.host(ops, 0, x)
        flow.assert_(ops, flag, "the assertion")
        flow.host(ops, 0, ops.slice_axis(x, 0, N - 1, N, -1))
        return ops.slice_axis(x, 0, 0, N - 3)

    shown = []
    entry = flow.native(flow.module_of(main, tensor("n"), tensor(dtype=boolean)), [shown.append])
    x = np.arange(2, dtype=f32)
    for flag, message, expected in (False, "assertion", [x]), (True, "negative size", [x, x[::-1]]):
        shown.clear()
        with pytest.raises(errors.ExecutionError, match=message):
            entry(x, np.array(flag))
        flow.assert_equal(shown, expected)


def test_an_output_whose_shape_a_later_check_refuses_is_not_overrun():
    def main(ops, x):
        flat = ops.emit(P.iota, size=(N - 90) * (N - 90))
        flow.host(ops, 0, flat)
        return ops.reshape(flat, [N - 90, N - 90])

    shown = []
    entry = flow.native(flow.module_of(main, tensor("n")), [shown.append])
    with pytest.raises(errors.ExecutionError, match="negative size"):
        entry(np.zeros(1, f32))
    flow.assert_equal(shown, [np.arange(89 * 89)])


@pytest.mark.parametrize("builtin", [ValueError, IndexError, ZeroDivisionError, OverflowError])
def test_a_check_names_its_error(builtin):
    kind = errors.EXECUTION_ERRORS[f"Execution{builtin.__name__}"]

    def main(ops, x, flag):
        ops.require_zero(N - 2, (kind, "the size is ", N))
        flow.assert_(ops, flag, kind, "the flag is false")
        return x

    module = parse(to_text(flow.module_of(main, tensor("n"), tensor(dtype=boolean))))
    entry = flow.native(parse(to_text(module)))
    for run in entry, lambda *inputs: reference.run(module, inputs):
        for size, message in (3, "^the size is 3$"), (2, "^the flag is false$"):
            with pytest.raises(builtin, match=message) as caught:
                run(np.zeros(size, f32), np.array(False))
            assert isinstance(caught.value, errors.ExecutionError)


def test_the_cache_serves_a_traced_module_and_tells_its_constants_apart(monkeypatch):
    def shifted(last):
        weights = np.append(np.zeros(4999, f32), np.float32(last))
        return flow.module_of(lambda o, x: o.apply(P.add, x, o.constant(weights)), tensor(5000))

    def last_of(module):
        return loading.load_traced(module, 1).run([np.ones(5000, f32)])[0][-1]

    assert [last_of(shifted(1)), last_of(shifted(2))] == [2, 3]
    monkeypatch.delattr("sorus.compiler.optimize")
    assert last_of(shifted(1)) == 2
