"""The machine code of products at real sizes: tensor cores, pipelined loads, and no spills.

With `SORUS_TEST_CUBINS=1`, every tiling is compiled too.
"""

import re
import subprocess

import pytest
from support import cuda
from support.cpu import Case, module_of
from support.ir import tensor
from support.products import FORMS, product
from support.windows import conv_case, gradients

from sorus import primitives as P
from sorus.backends.cuda.products import tiling
from sorus.ir.dtypes import bf16, f16, f32, f64, i8, u8
from sorus.primitives.attention import scoring

triton = pytest.importorskip("triton")
every_tiling = pytest.mark.skipif(not cuda.ALL_CUBINS, reason="set SORUS_TEST_CUBINS=1")
_TENSOR_CORES = {80: "mma.sync", 90: "wgmma.mma_async"}
_CONVOLUTION = ("n", 64, 28, 28), (128, 64, 3, 3), {"low": 1}


def attention(op, dtype, features=64, bias=(), length=1024):
    def function(ops, *inputs):
        return ops.emit_all(op, inputs, scoring(0.125, causal=True))[0]

    inputs = [tensor(8, 12, length, features, dtype=dtype)] * (len(op.inputs) - 1)
    return Case(op.name, function, inputs + [tensor(*bias, dtype=dtype)] * bool(bias))


def compiled_products(case, architecture, tf32=False):
    kernels = [x for x in cuda.plan_of(module_of([case]), tf32).kernels if "tl.dot" in x.text]
    assert kernels
    return [cuda.check_cubin(kernel, architecture) for kernel in kernels]


def spilled_bytes(compiled, folder):
    path = folder / "kernel.cubin"
    path.write_bytes(compiled.kernel)
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path])
    return int(re.search(rb"STACK:(\d+)", usage)[1])


HALF = {
    "matmul": product("aB", "m", 768, 3072, bf16),
    "split": product("Ab", 768, 8192, 768, f16),
    "conv": conv_case(*_CONVOLUTION, bf16),
    "attention": attention(P.attention, bf16),
    "attention_gradient": attention(P.attention_gradient, f16),
}


@pytest.mark.parametrize("architecture", cuda.ARCHITECTURES)
@pytest.mark.parametrize("name", HALF)
def test_16_bit_floats_stream_into_tensor_cores(name, architecture, tmp_path):
    for compiled in compiled_products(HALF[name], architecture):
        assert _TENSOR_CORES[architecture] in compiled.asm["ptx"]
        # Only a copy of 16 bytes can bypass the first-level cache.
        assert "cp.async.cg" in compiled.asm["ptx"]
        # Some versions of ptxas spill a word or two, to fit one more block on a multiprocessor.
        assert spilled_bytes(compiled, tmp_path) <= 16


@pytest.mark.parametrize("tf32", [False, True])
def test_float32_is_exact_unless_tf32_is_asked_for(tf32):
    cases = {80: product("aB", 64, 64, 64), 90: attention(P.attention, f32, 16, length=16)}
    for architecture, case in cases.items():
        (compiled,) = compiled_products(case, architecture, tf32)
        assert (".tf32" in compiled.asm["ptx"]) == ("mma." in compiled.asm["ptx"]) == tf32


@every_tiling
@pytest.mark.parametrize("architecture", cuda.ARCHITECTURES)
@pytest.mark.parametrize(("dtype", "tf32"), [(bf16, 0), (f32, 1), (f32, 0), (f64, 0), (i8, 0)])
def test_every_tiling_of_a_product_fits(dtype, tf32, architecture, monkeypatch):
    def of_codes(ops, *inputs):
        return ops.emit(P.integer_matmul, *inputs)

    def of_weights(ops, *inputs):
        return ops.emit(P.weight_only_matmul, *inputs, block=32)

    side = 1024
    matrix, codes = tensor(side, side, dtype=dtype), tensor(side, side, dtype=u8)
    for has_codes in [True] if dtype == i8 else [False, True][: dtype.itemsize // 2]:
        cases = [product(form, side, side, side, dtype) for form in FORMS[1:3]]
        if has_codes and dtype == i8:
            cases = [Case("", of_codes, [matrix, codes, tensor(dtype=i8), tensor(side, dtype=u8)])]
        elif has_codes:
            cases = [Case("", of_weights, [matrix, codes, *[tensor(32, side, dtype=dtype)] * 2])]
        for each in tiling.unit_for(dtype, tf32, has_codes).tilings:
            monkeypatch.setattr(tiling, "for_dot", lambda unit, sizes, each=each: (each, 1))
            for case in cases:
                compiled_products(case, architecture, bool(tf32))


@every_tiling
@pytest.mark.parametrize("architecture", cuda.ARCHITECTURES)
@pytest.mark.parametrize("features", [64, 128, 256, "d"])
@pytest.mark.parametrize(("dtype", "tf32"), [(bf16, 0), (f32, 1), (f32, 0), (f64, 0)])
def test_every_blocking_of_attention_fits(dtype, tf32, features, architecture):
    for op in P.attention, P.attention_gradient:
        for bias in [(1024, 1024), (1024,)][: 2 if dtype == bf16 else 1]:
            compiled_products(attention(op, dtype, features, bias), architecture, bool(tf32))


@every_tiling
@pytest.mark.parametrize("architecture", cuda.ARCHITECTURES)
def test_the_gradients_of_a_convolution_use_tensor_cores(architecture):
    for case in gradients([_CONVOLUTION], bf16):
        (compiled,) = compiled_products(case, architecture)
        assert _TENSOR_CORES[architecture] in compiled.asm["ptx"]
