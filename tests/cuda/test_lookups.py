"""Kernels that read or write at indices, and those that depend on the order of elements."""

import numpy as np
import pytest
from support import primitive_cases
from support.cpu import Case, assert_identical, module_of
from support.cuda import check, check_cases, check_compiles, compiled, launches_of
from support.ir import build, random_array, tensor
from support.primitive_cases import apply, assert_equal_numbers, special_values

from sorus import primitives as P
from sorus.backends import reference
from sorus.errors import ExecutionError, ExecutionIndexError
from sorus.ir.dtypes import BY_SHORT_NAME, bf16, boolean, f16, f32, f64, i8, i32, i64

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def programs_run_backwards(monkeypatch):
    """In the interpreter's own order, the right program would win each race."""

    def set_grid_idx(builder, x, y, z):
        builder.grid_idx = builder.grid_dim[0] - 1 - x, y, z

    monkeypatch.setattr("triton.runtime.interpreter.InterpreterBuilder.set_grid_idx", set_grid_idx)


def scatter(add, axis=0):
    return apply(P.scatter, {"axis": axis, "add": add})


def failure_of(run, *arguments):
    with pytest.raises(ExecutionError) as caught:
        run(*arguments)
    return type(caught.value), str(caught.value)


@pytest.mark.parametrize("columns", [3, 0])
@pytest.mark.parametrize("op", ["gather", "set", "add"])
def test_the_first_bad_index_is_reported(op, columns):
    function = apply(P.gather, {"axis": 1}) if op == "gather" else scatter(op == "add", 1)
    types = [tensor(columns, "n"), tensor("m", dtype=i32), tensor(columns, "m")]
    types = types[: 2 if op == "gather" else 3]
    program, module = compiled(build(function, *types)), build(function, *types)
    for extent, bad in (5, {1500: -6, 1700: 2**31 - 1, 2100: 5}), (5, {2199: 5}), (0, {}):
        indices = np.zeros(2200, i32)
        indices[list(bad)] = list(bad.values())
        inputs = [np.ones((columns, extent), f32), indices, np.ones((columns, 2200), f32)]
        expected = failure_of(reference.run, module, inputs[: len(types)])
        assert expected[0] is ExecutionIndexError
        assert failure_of(program.run, inputs[: len(types)]) == expected


def test_constant_indices_are_checked_while_compiling():
    def function(ops, x, updates):
        places = ops.constant(np.array([4, 0, 2]))
        return ops.emit(P.scatter, x, places, updates, axis=0, add=False)

    module = build(function, tensor(5, 7), tensor(3, 7))
    check(module)
    assert launches_of(module) == ["copy", "scatter"]
    short = compiled(build(function, tensor("n", 7), tensor(3, 7)))
    with pytest.raises(IndexError, match="index 4 is out of range for axis 0, which has size 3"):
        short.run([np.ones((3, 7), f32)] * 2)


def test_a_failed_assertion():
    def function(ops, x):
        ops.emit_all(P.assert_, [x], {"message": ("{not} ", "so")})
        return x

    program = compiled(build(function, tensor(dtype=boolean)))
    assert program.run([np.array(True)]) == [True]
    assert failure_of(program.run, [np.array(False)]) == (ExecutionError, "{not} so")


def repeated(add, dtype):
    """Small whole numbers, whose sums are the same in any order."""
    indices = RANDOM.integers(-40, 40, (5, 9))
    x, updates = (RANDOM.integers(0, 3, (2, *shape, 32)) for shape in ([40], indices.shape))
    inputs = [x.astype(dtype), indices, updates.astype(dtype)]
    return Case(f"{add} {dtype}", scatter(add, 1), inputs, assert_equal_numbers)


def test_repeated_indices():
    cases = [repeated(True, dtype) for dtype in BY_SHORT_NAME.values()]
    check_cases([*cases, repeated(False, bf16), repeated(False, boolean)])


def test_the_last_of_equal_indices_stays():
    module = build(scatter(False), tensor(7), tensor("n", dtype=i64), tensor("n"))
    check(module, [np.zeros(7, f32), RANDOM.integers(-7, 6, 3000), np.arange(3000, dtype=f32)])


def running(reduction, axis, x):
    function = apply(P.cumulative, {"axis": axis, "reduction": reduction})
    return Case(f"{reduction} {x.dtype} {x.shape}", function, [x], assert_equal_numbers)


def test_long_running_totals():
    whole = RANDOM.integers(-3, 4, 19000)
    with_nan = whole.astype(f16)
    with_nan[9000] = np.nan
    check_cases(
        [
            running("sum", 0, whole.astype(f32)),
            running("sum", 0, whole.astype(i8).reshape(950, 20)),
            running("max", 1, with_nan.reshape(1, -1)),
            running("min", 1, whole[:9000].reshape(1, -1) > -3),
            # NumPy's sum stops growing at 256.
            running("sum", 1, np.full((2, 40), 1, bf16) * np.array([[1], [15]], bf16)),
        ]
    )


def test_nonzero_of_any_length():
    def function(ops, mask, like):
        return ops.emit(P.nonzero, mask, count=like.shape[0])

    module = build(function, tensor("n", dtype=boolean), tensor("count"))
    sizes = (5000, 2000), (5000, 3000), (0, 2), (1, 0)
    check(module, *({"n": n, "count": count} for n, count in sizes))


def with_ties(dtype, *shape):
    return RANDOM.choice(special_values(dtype), shape)


def test_sorting_is_stable_and_puts_nan_last():
    sort = apply(P.argsort, {"axis": 0})
    cases = [Case(name, sort, [with_ties(BY_SHORT_NAME[name], 40)]) for name in ("bf16", "u64")]
    check_cases([*cases, Case("bool", sort, [with_ties(boolean, 9, 2)])])
    check(build(sort, tensor("n", dtype=f64)), *([with_ties(f64, n)] for n in (0, 33, 520)))


@pytest.mark.parametrize("right", [False, True])
def test_searching_among_ties(right):
    table, keys = np.sort(with_ties(f32, 2, 70)), with_ties(f32, 2, 50)
    search = apply(P.searchsorted, {"right": right})
    module = build(search, tensor(2, "n"), tensor(2, "m"))
    check(module, [table, keys], [table[:, :1].copy(), keys], [table[:, :0], keys])


def test_a_gather_keeps_the_bits_of_a_nan():
    x = np.array([0x7F81, 0xFFC5, 0x8000], np.uint16).view(bf16)
    program = compiled(
        build(apply(P.gather, {"axis": 0}), tensor(3, dtype=bf16), tensor(2, dtype=i8))
    )
    assert_identical(program.run([x, np.array([-2, 0], i8)]), [x[[1, 0]]])


def test_one_kernel_of_each_kind_compiles():
    """`SORUS_TEST_CUBINS=1` compiles every kernel that any test runs."""
    kinds = P.gather, P.blend, P.pool, P.unpool, P.nonzero, P.searchsorted, P.argsort, P.iota
    cases = [
        primitive_cases.sample_case(op, op.samples[0], f32 if f32 in op.dtypes else boolean, False)
        for op in (*kinds, P.quantize)
    ]
    cases += [repeated(True, bf16), repeated(False, i8), running("max", 0, random_array([20000]))]
    words = np.ones((2, 9), np.uint32)
    cases.append(Case("normal", apply(P.box_muller, {}), list(words)))
    for kernel in check_compiles(module_of(cases), [80]):
        # A fused multiply-add would change the bits of a draw.
        assert "fma." not in kernel.asm["ptx"]
