"""Exported programs on Arm and WebAssembly: numbers, control flow, limits and CMake."""

import subprocess

import numpy as np
import pytest
from onnx import helper, parser
from support import flow
from support.control_programs import PROGRAMS
from support.cpu import Case, check, check_cases
from support.foreign import ExportedProgram
from support.ir import tensor
from support.toolchains import require
from support.transforms import build, grad

from sorus import primitives as P
from sorus.errors import ExecutionError
from sorus.ir.dtypes import bf16, f16, f32, f64, i64, u8
from sorus.native.target import target_for
from sorus.primitives.control import MAX_CALL_DEPTH

WASM = target_for("wasm32")
foreign = pytest.mark.parametrize("target", [target_for("aarch64"), WASM], ids=["neon", "wasm"])

SPECIAL = [0.0, -0.0, 0.5, -1.5, 2.5, 1e-40, 3e-6, 65520, -3e7, np.inf, -np.inf, np.nan, 7]


def assert_each_close(actual, expected, label):
    assert actual.dtype == expected.dtype, label
    tolerance = {f32: 1e-6, f64: 1e-14}.get(expected.dtype, 0)
    actual, expected = actual.astype(f64), expected.astype(f64)
    np.testing.assert_allclose(actual, expected, tolerance, 1e-37, err_msg=label)


def applied(op, *arrays, **attrs):
    """The arrays' length is only known at run time, so the last vector is partial."""
    inputs = [(tensor(f"n{len(x)}", dtype=x.dtype), x) for x in arrays]
    label = f"{op} of {arrays[0].dtype} {attrs}"
    return Case(label, lambda ops, *xs: ops.emit(op, *xs, **attrs), inputs, assert_each_close)


@foreign
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_special_values(target):
    cases = []
    for dtype in f32, f64:
        x = np.array(SPECIAL, dtype)
        pairs = np.repeat(x, len(x)), np.tile(x, len(x))
        cases += [applied(op, x) for op in (P.exp, P.log, P.tanh, P.erf, P.sin, P.floor, P.sqrt)]
        cases += [applied(op, *pairs) for op in (P.maximum, P.minimum, P.div, P.remainder)]
        cases += [applied(P.cast, x, dtype=half) for half in (f16, bf16)]
    cases.append(applied(P.cast, np.array(SPECIAL, f16), dtype=f32))
    for dtype in i64, u8:
        x = np.array([np.iinfo(dtype).min, -1, 0, 1, 7]).astype(dtype)
        cases += [applied(op, np.repeat(x, 5), np.tile(x, 5)) for op in (P.floor_div, P.mul)]
    check_cases(cases, threads=[1], target=target)


@foreign
@pytest.mark.parametrize("name", ["sizes_from_data", "vector_recursion"])
def test_gradient_through_control_flow(name, target):
    function, arrays = PROGRAMS[name]
    check(build(grad(function), *arrays), arrays, threads=[2], target=target)


def test_recursion_stops_within_the_default_stack_of_webassembly():
    program = ExportedProgram(flow.countdown(), WASM)
    assert program.run([np.array(100)]) == [5050]
    with pytest.raises(ExecutionError, match="too deep for the stack"):
        program.run([np.array(-1)])


def test_cmake_gives_webassembly_the_stack_for_the_deepest_recursion():
    require("cmake")
    program = ExportedProgram(flow.countdown(), WASM)
    options = "SYSTEM_NAME=Generic", "C_COMPILER=clang", "C_COMPILER_TARGET=wasm32-wasi"
    (program.folder / "demo").unlink()
    for arguments in [".", *(f"-DCMAKE_{option}" for option in options)], ["--build", "."]:
        subprocess.run(["cmake", *arguments], cwd=program.folder, check=True)
    assert program.run([np.array(MAX_CALL_DEPTH - 1)]) == [sum(range(MAX_CALL_DEPTH))]
    with pytest.raises(ExecutionError, match="nested more than"):
        program.run([np.array(-1)])


def test_webassembly_refuses_memory_that_it_cannot_address():
    def main(ops, count):
        ones = flow.filled(ops, 1, [flow.bind(ops, count)], i64)
        return flow.total(ops, ops.emit(P.cumulative, ones, axis=0, reduction="sum"))

    program = ExportedProgram(flow.module_of(main, tensor(dtype=i64)), WASM)
    assert program.run([np.array(1000)]) == [500500]
    for count in (1 << 29) - 1000, (1 << 29) + 4, (1 << 32) + 4:
        with pytest.raises(ExecutionError, match="memory"):
            program.run([np.array(count)])


def test_a_model_for_a_newer_arm_cpu_is_refused_by_an_older_one():
    graph = parser.parse_graph("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    program = ExportedProgram.of_onnx(helper.make_model(graph), target_for(None, "cortex-a76"))
    assert program.run([np.float32([3])], cpu="cortex-a76") == [-3]
    with pytest.raises(ExecutionError, match="CPU"):
        program.run([np.float32([3])], cpu="cortex-a53")
