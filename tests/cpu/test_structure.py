"""What makes programs fast and small, checked without a clock."""

import re

import pytest
from support.cpu import constant, launches_of
from support.ir import build, op_counts, tensor

from sorus import compiler
from sorus import primitives as P
from sorus.backends.cpu import codegen
from sorus.native.target import NAMED_TARGETS
from sorus.schedule import arena

AVX2 = NAMED_TARGETS["avx2"]


def launches(function, *shapes):
    return launches_of(build(function, *(tensor(*shape) for shape in shapes)), AVX2)


def llvm_ir(function, *shapes):
    module = build(function, *(tensor(*shape) for shape in shapes))
    compiler.optimize(module)
    return codegen.generate(module, AVX2).llvm_ir


def layers(count):
    def function(ops, x):
        for _ in range(count):
            product = ops.matmul(x, constant(ops, 64, 64))
            x = ops.apply(P.tanh, ops.apply(P.add, product, constant(ops, 64)))
        return x

    return function


def convolve(ops, x, filters, size=1):
    pads = {"low": (size // 2,) * 2, "high": (size // 2,) * 2}
    w = constant(ops, filters, x.shape[1], size, size)
    return ops.emit(P.conv, x, w, groups=1, strides=(1, 1), dilations=(1, 1), **pads)


def test_bias_and_activation_are_an_epilogue():
    assert launches(layers(2), ("n", 64)) == ["matmul+add+tanh"] * 2


def test_a_small_gradient_step_is_one_kernel():
    def function(ops, w, x, g):
        gradient = ops.matmul(ops.swap_last_axes(x), g)
        return ops.apply(P.sub, w, ops.apply(P.mul, gradient, 0.01))

    assert launches(function, (32, 64), ("n", 32), ("n", 64)) == ["matmul+mul+sub"]


def test_large_transposed_operands_are_packed():
    def function(ops, x, g):
        return ops.matmul(ops.swap_last_axes(x), g)

    assert launches(function, (200, 700), (200, 1500)) == ["pack", "pack", "matmul"]


@pytest.mark.parametrize("shapes", [[(500, 300), (300,)], [(300,), (300, 500)], [(9, 1), (1, 9)]])
def test_products_with_a_vector_pack_nothing(shapes):
    assert launches(P.Ops.matmul, *shapes) == ["matmul"]


def test_small_kernels_never_wake_a_thread():
    assert "pool_share" not in llvm_ir(P.Ops.matmul, (32, 32), (32, 64))
    assert "pool_share" in llvm_ir(P.Ops.matmul, (128, 128), (128, 128))


@pytest.mark.parametrize(("op", "attrs"), [(P.softmax, {}), (P.layer_norm, {"epsilon": 1e-5})])
def test_normalization_is_one_kernel(op, attrs):
    def function(ops, x, scale):
        return ops.apply(P.mul, ops.emit(op, ops.apply(P.neg, x), axes=(1,), **attrs), scale)

    assert len(launches(function, ("n", 48), (48,))) == 1


def test_views_cost_no_kernel():
    def function(ops, x):
        heads = ops.transpose(ops.reshape(x, (x.shape[0], 4, 8)), (1, 0, 2))
        return ops.apply(P.exp, ops.slice_axis(heads, 2, 1, 3, 2))

    assert launches(function, ("n", 32)) == ["exp"]


def test_equal_kernels_compile_once():
    few, many = (llvm_ir(layers(count), ("n", 64)) for count in (2, 20))
    assert len(re.findall(r"define .*@contraction", many)) == 1
    assert many.count("\ndefine ") == few.count("\ndefine ")


def test_kernels_that_differ_only_in_symbols_compile_once():
    def function(ops, *inputs):
        return [ops.apply(P.exp, x) for x in inputs]

    code = llvm_ir(function, ("a", "b"), ("c", "b"), ("d", "a"))
    assert len(re.findall(r"define .*@loops", code)) == 1


def test_a_chain_takes_turns_in_two_slots():
    module = build(layers(20), tensor("n", 64))
    compiler.optimize(module)
    (stage,) = arena.plan(codegen.schedule_for(module, AVX2).main.body)
    assert len(stage.slots) == 2


def test_layout_conversions_cancel():
    def function(ops, x):
        h = ops.apply(P.maximum, convolve(ops, x, 32, 3), 0)
        h = ops.apply(P.add, convolve(ops, convolve(ops, h, 16), 32, 3), h)
        return convolve(ops, ops.apply(P.tanh, h), 16)

    module = build(function, tensor(1, 16, 8, 8))
    compiler.optimize(module, "layout")
    assert op_counts(module)["copy"] == 2  # Of the input and of the output.
    kernels = [name for name in launches(function, (1, 16, 8, 8)) if name != "pad"]
    assert kernels == ["copy", "conv+maximum", "conv", "conv+add+tanh", "conv+copy"]
