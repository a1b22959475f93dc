"""The kernels are right on every target. Those that the host can't run are emulated."""

import dataclasses

import pytest
from support.cpu import Case, check_cases, constant, module_of
from support.ir import tensor
from support.native import HOST, can_run
from support.random_graphs import check_seed

from sorus import compiler
from sorus import primitives as P
from sorus.ir.dtypes import f16, f64, i32, i64
from sorus.native.target import NAMED_TARGETS, target_for
from sorus.primitives.attention import scoring

_WINDOW = {"strides": (1, 1), "dilations": (1, 1), "low": (1, 1), "high": (1, 1)}


def network(ops, x):
    h = ops.emit(P.conv, x, constant(ops, 32, 3, 3, 3), groups=1, **_WINDOW)
    h = ops.emit(P.conv, ops.apply(P.gelu, h), constant(ops, 80, 32, 3, 3), groups=1, **_WINDOW)
    h = ops.emit(P.conv, h, constant(ops, 80, 1, 3, 3), groups=80, **_WINDOW)
    return ops.emit(P.pool, h, reduction="max", window=(3, 3), **_WINDOW)


def convolution_gradients(ops, x, w):
    y = ops.emit(P.conv, x, w, groups=1, **_WINDOW | {"strides": (1, 1)})
    z = ops.emit(
        P.conv, y, ops.transpose(w, (1, 0, 2, 3)), groups=1, **_WINDOW | {"strides": (2, 1)}
    )
    by_y, by_w = P.conv.gradient(ops, z, z, *z.node.inputs, **z.node.attrs)
    by_x, more = P.conv.gradient(ops, by_y, y, x, w, **y.node.attrs)
    by_w = ops.apply(P.add, more, ops.transpose(by_w, (1, 0, 2, 3)))
    return ops.emit(P.conv, by_x, by_w, **y.node.attrs)


def transposed_product(ops, a, b):
    return ops.matmul(ops.swap_last_axes(a), ops.swap_last_axes(b))


def lookup(ops, x, indices):
    return ops.emit(P.gather, x, ops.apply(P.and_, indices, 3), axis=0)


def attention(ops, *inputs):
    return ops.emit(P.attention, *inputs, **scoring(0.5))


def softmax(ops, x):
    return ops.emit(P.softmax, x, axes=(1,))


CASES = [
    Case("network", network, [tensor(1, 3, 6, "n")]),
    Case("gradients", convolution_gradients, [tensor(2, 32, 7, 8), tensor(64, 32, 3, 3)]),
    Case("matmul", transposed_product, [tensor("n", 131), tensor(75, "n")]),
    Case("f64", P.Ops.matmul, [tensor(6, 5, dtype=f64), tensor(5, 3, dtype=f64)]),
    Case("i32", P.Ops.matmul, [tensor(6, 5, dtype=i32), tensor(5, dtype=i32)]),
    Case("attention", attention, [tensor(2, 6, 9), tensor(2, "n", 9), tensor(2, "n", 5)]),
    Case("softmax", softmax, [tensor(3, "n", dtype=f16)]),
    Case("gather", lookup, [tensor(4, "n"), tensor(5, dtype=i64)]),
]
SIZES = {"n": 1}, {"n": 19}, {"n": 70}


@pytest.mark.parametrize("cpu", [*NAMED_TARGETS, "simd128"])
def test_kernels(cpu):
    target = target_for(None, cpu)
    if target.vector_bytes < 64 or can_run(target):
        check_cases(CASES, *SIZES, target=target)
        return
    # qemu has no AVX-512.
    module = module_of(CASES)
    compiler.optimize(module)
    assert compiler.runtime_code(target)
    assert compiler.to_native(module, target).code


class Reshaped(type(HOST)):
    """The host's instructions under another target's description, so that the tiles of wide
    vectors and of many registers run anywhere. LLVM splits what doesn't fit."""

    vector_bytes = 64
    vector_registers = 32


def test_wide_vectors_and_many_registers():
    check_cases(CASES, *SIZES, target=Reshaped(*dataclasses.astuple(HOST)))


@pytest.mark.parametrize(("cpu", "count"), [("x86-64", 15), ("neon", 2), ("simd128", 2)])
def test_random_graphs(cpu, count):
    for seed in range(1000, 1000 + count):
        check_seed(seed, target_for(None, cpu))
