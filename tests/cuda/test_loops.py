"""Fused loops in each way that they are tiled, and the code that Triton makes of them."""

import itertools
import re

import numpy as np
import pytest
from support.cpu import Case, reversed_in_memory
from support.cuda import check, check_cases, check_compiles, launches_of, plan_of
from support.ir import build, summing_with_the_index, tensor

import sorus
from sorus import extend
from sorus import primitives as P
from sorus.backends.cuda.kernels.loops import Loops
from sorus.backends.cuda.source import source_of
from sorus.executable.cuda import interpreting, plan
from sorus.ir import dims
from sorus.ir.dtypes import bf16, f16, f32, f64, i32, u8
from sorus.primitives.windows import sliding
from sorus.schedule.buffers import Buffer, Home
from sorus.schedule.formula import Formula, Term
from sorus.schedule.views import View


def subtract(ops, x, y):
    return ops.apply(P.sub, x, y)


def reduction(op, *axes, **attrs):
    return lambda ops, x: ops.emit(op, x, axes=axes, **attrs)


def normalized(*axes):
    def function(ops, x, scale):
        return ops.apply(P.mul, ops.emit(P.layer_norm, x, axes=axes, epsilon=1e-5), scale)

    return function


def pooled_whole(ops, x, y):
    pooled = ops.emit(P.pool, x, reduction="sum", window=x.shape[2:], **sliding(1, 1, 1, 0, 0))
    return subtract(ops, pooled, y)


def test_broadcasting_that_the_run_decides():
    def summed(ops, x, y):
        return ops.emit(P.reduce_sum, subtract(ops, x, y), axes=(1,))

    cases = [Case(f.__name__, f, [tensor(3, "a"), tensor("b")]) for f in (subtract, summed)]
    cases.append(Case("ragged", subtract, [tensor("a"), tensor("b")]))
    sizes = (1100, 1100), (37, 1), (1, 37), (0, 1), (1, 0), (1, 1)
    check_cases(cases, *(dict(zip("ab", each, strict=True)) for each in sizes))


def test_every_transposition():
    def case(perm, shape):
        def function(ops, x, y):
            return subtract(ops, reversed_in_memory(ops, ops.transpose(x, perm)), y)

        return Case(f"{perm}", function, [tensor(*shape), tensor(*(shape[i] for i in perm))])

    shapes = (2, 67, 96), ("a", "b", "c")
    cases = [case(perm, shape) for perm in itertools.permutations(range(3)) for shape in shapes]
    check_cases(cases, {"a": 2, "b": 3, "c": 70})


def test_a_row_that_may_be_empty_but_always_fits_a_tile():
    def function(ops, x):
        rows = dims.minimum(x.shape[0], 1)
        return ops.emit(P.reduce_max, ops.slice_axis(x, 0, 0, rows), axes=(0, 2))

    check(build(function, tensor("n", "m", 8)), {"n": 0, "m": 3}, {"n": 2, "m": 3})


@pytest.mark.parametrize(
    ("shape", "axis", "sizes"),
    [
        ((5, 768), 1, {}),
        (("n", 48), 1, {"n": 35}),
        (("n", "m"), 1, {"n": 5, "m": 300}),
        (("n", "k", 9000), 2, {"n": 2, "k": 1}),
        ((2, 5, 700), 1, {}),
        ((2, 70, 40), 1, {}),
    ],
    ids=str,
)
def test_a_softmax_or_a_norm_is_one_kernel(shape, axis, sizes):
    x = tensor(*shape, dtype=f16)
    softmax = build(reduction(P.softmax, axis), x)
    check(softmax, sizes)
    assert len(launches_of(softmax)) == 1
    norm = build(normalized(axis), x, tensor(*shape[axis:], dtype=f16))
    check(norm, sizes)
    # A symbolic length is first made a float, by one thread.
    assert len([name for name in launches_of(norm) if name != "cast"]) == 1


def test_a_gradient_of_layer_norm_with_several_results_in_place():
    def function(ops, x, g):
        y = ops.emit(P.layer_norm, ops.apply(P.neg, x), axes=(1,), epsilon=1e-5)
        (by_x,) = P.layer_norm.gradient(ops, g, y, x, axes=(1,), epsilon=1e-5)
        return [y, by_x, ops.emit(P.reduce_sum, by_x, axes=(1,))]

    module = build(function, tensor("n", 200, dtype=f64), tensor("n", 200, dtype=f64))
    check(module, {"n": 7})
    (kernel,) = plan_of(module).kernels
    assert kernel.text.count("tl.load") == 2
    assert kernel.text.index("debug_barrier") < kernel.text.index("tl.store")


@pytest.mark.parametrize(
    ("function", "types", "stages"),
    [
        (reduction(P.reduce_sum, 0), [tensor("n", 70, dtype=bf16)], 1),
        (reduction(P.reduce_max, 0, 1), [tensor("n", 41, dtype=i32)], 1),
        (reduction(P.reduce_min, 0), [tensor("n", "m")], 1),
        (reduction(P.softmax, 1), [tensor(1, 20000)], 2),
        (pooled_whole, [tensor(1, 1, 20000), tensor(1, 1, 1)], 1),
        (normalized(0, 1), [tensor("n", 3, 20), tensor(20)], 2),
        (normalized(0, 2), [tensor("n", 2, 600), tensor(2, 1)], 2),
    ],
)
def test_few_long_rows_are_shared_among_programs(function, types, stages):
    module = build(function, *types)
    many = 21000 // dims.typical(dims.product(types[0].shape[1:]))
    check(module, *({"n": n, "m": 33} for n in ([many, 1, 0] if module.input_symbols else [0])))
    assert launches_of(module).count("parts") == stages


def test_parts_that_read_a_loops_index_stay_in_the_loop():
    check(summing_with_the_index(20000))


def test_offsets_beyond_32_bits():
    """Untouched pages take no memory."""
    apart = (1 << 31) - 4
    memory, sums = np.zeros(2 * apart + 5, u8), np.zeros(3, u8)
    for row in range(3):
        memory[row * apart :][:5] = row + 1
    rows = View(Buffer(Home.ARENA, 0), u8, (3, 5), (apart, 1))
    result = View(Buffer(Home.ARENA, 0), u8, (3, 5), (1, 0))
    formula = Formula((Term(u8), Term(u8, P.reduce_sum, (0,))), (1,))
    source = source_of(Loops(formula, (1,)), [rows], [result])
    launch = interpreting.define(plan.Kernel(source.text, ("*u8", "*u8"), (1, 1), 1, 1))
    launch([source.programs, memory.ctypes.data, sums.ctypes.data])
    assert sums.tolist() == [5, 10, 15]
    (small,) = plan_of(build(normalized(1), tensor(64, 768), tensor(768))).kernels
    assert "int64" not in small.text


def channels_last(ops, x):
    return ops.transpose(x, [0, 3, 1, 2])


def test_padding_of_a_pooling_takes_no_memory():
    def function(ops, x):
        attrs = {"window": (3, 3), **sliding(2, 2, 1, 1, 1)}
        x = channels_last(ops, x)
        choice = ops.emit(P.pool, x, reduction="argmax", **attrs)
        pooled = ops.apply(P.relu, ops.emit(P.pool, x, reduction="max", **attrs))
        return [pooled, ops.emit(P.unpool, pooled, choice, sizes=x.shape[2:], **attrs)]

    module = build(function, tensor(2, "h", "w", 8))
    check(module, {"h": 7, "w": 6}, {"h": 1, "w": 1})
    assert "pad" not in launches_of(module)


def test_an_operator_of_the_users_is_refused(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    twice = extend.Operator("twice", lambda x: x + x, elementwise=lambda x: x + x)
    with pytest.raises(sorus.SorusError, match=r'test_loops.py.*only for the CPU.*device="cpu"'):
        sorus.jit(lambda x: twice(x) + 1, device="cuda")(np.ones(3, f32))


def half(*shape):
    return tensor(*shape, dtype=bf16)


@pytest.mark.parametrize(
    ("function", "types"),
    [
        (
            lambda ops, x, b: ops.apply(P.gelu, subtract(ops, x, b)),
            [half("b", "s", 3072), half(3072)],
        ),
        (normalized(2), [half("b", "s", 768), half(768)]),
        (reduction(P.softmax, 1), [half(4096, 50304)]),
        (reduction(P.reduce_sum, 0), [half("n", 768)]),
        (channels_last, [half("n", 56, 56, 64)]),
    ],
)
def test_loads_are_of_16_bytes_and_math_is_not_approximate(function, types):
    for kernel in check_compiles(build(function, *types)):
        ptx = kernel.asm["ptx"]
        assert set(re.findall(r"ld\.global[\w.]*", ptx)) == {"ld.global.v4.b32"}
        assert not re.search(r"div\.(full|approx)|sqrt\.approx", ptx)
