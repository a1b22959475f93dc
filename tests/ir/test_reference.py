"""The reference backend runs control flow and checks."""

import math

import numpy as np
import pytest
from support.ir import program

from sorus.backends.reference import run
from sorus.errors import ExecutionError, InputError
from sorus.ir.dtypes import f32
from sorus.ir.parser import parse

FACTORIAL = """
    func @factorial(%n: i64[]) -> (i64[]) {
      %one: i64[] = constant(value=i64[]{1})
      %done: bool[] = equal(%n, %one)
      %r: i64[] = if(%done) then() { return(%one) } otherwise() {
        %m: i64[] = sub(%n, %one)
        %f: i64[] = call(%m, callee=@factorial)
        %p: i64[] = mul(%n, %f)
        return(%p)
      }
      return(%r)
    }
    main("n" %n: i64[]) -> ("y") { %y: i64[] = call(%n, callee=@factorial) return(%y) }
"""


def test_only_the_branch_taken_runs():
    module = program(
        "%c: bool[], %x: f32[2]",
        "%r: f32[2] = if(%c) then() { %y: f32[2] = neg(%x)  return(%y) }",
        'otherwise() { assert(%c, message=["no {0}"]) from ["f.py:2"]  return(%x) } ',
        "return(%r)",
    )
    x = np.array([1, 2], f32)
    assert run(module, [np.array(True), x])[0].tolist() == [-1, -2]
    with pytest.raises(ExecutionError, match=r"^f.py:2: no \{0\}$"):
        run(module, [np.array(False), x])


@pytest.mark.parametrize(("limit", "expected"), [(0, [1, 1]), (2, [1, 2]), (50, [34, 55])])
def test_a_loop_carries_its_state_and_sees_outer_values(limit, expected):
    module = program(
        "%limit: i64[]",
        "%one: i64[] = constant(value=i64[]{1})  %go: bool[] = less(%one, %limit)",
        "%p: i64[], %q: i64[] = while(%go, %one, %one) body(%a: i64[], %b: i64[]) {",
        "%c: i64[] = add(%a, %b)  %more: bool[] = less(%c, %limit)  return(%more, %b, %c) }",
        "return(%p, %q)",
    )
    assert run(module, [np.array(limit)]) == expected


def test_recursion():
    assert run(parse(FACTORIAL), [np.array(15)]) == [math.factorial(15)]


def test_endless_recursion_is_an_error():
    with pytest.raises(ExecutionError, match="nested"):
        run(parse(FACTORIAL), [np.array(0)])


def test_a_size_is_bound_anew_in_each_iteration():
    module = program(
        "%n: i64[], %go: bool[]",
        "%one: i64[] = constant(value=i64[]{1})  %zero: i64[1] = constant(value=i64[1]{0})",
        "%r: i64[], %s: i64[1] = while(%go, %n, %zero) body(%i: i64[], %sum: i64[1]) {",
        "bind_size(%i, symbol=<k>)  %range: i64[k] = iota(size=<k>)",
        "%part: i64[1] = reduce_sum(%range, axes=[0])  %more: i64[1] = add(%sum, %part)",
        "%j: i64[] = sub(%i, %one)  %again: bool[] = less(%one, %j)  return(%again, %j, %more) }",
        "return(%s)",
    )
    assert run(module, [np.array(4), np.array(True)])[0].tolist() == [6 + 3 + 1]
    for bad in (-1, 2**48 + 1):
        with pytest.raises(ExecutionError, match=f"{bad} is not a size"):
            run(module, [np.array(bad), np.array(True)])


@pytest.mark.parametrize("y", [np.ones(3, f32), np.ones(2), np.ones((2, 1), f32), np.ones((), f32)])
def test_inputs_must_fit_their_types(y):
    with pytest.raises(InputError, match=r"input 'y' is .*, not f32\[n\]"):
        run(program("%x: f32[n], %y: f32[n]", "return(%x)"), [np.ones(2, f32), y])


def test_results_share_no_memory():
    x = np.zeros(2, f32)
    first, second = run(program("%x: f32[2]", "return(%x, %x)"), [x])
    first += 1
    assert x.tolist() == second.tolist() == [0, 0]


def test_an_observer_sees_each_value_of_main():
    module = program("%x: f32[]", "%a: f32[] = neg(%x)  %b: f32[] = mul(%a, %a)", "return(%b)")
    seen = []
    run(module, [np.array(3, f32)], lambda value, array: seen.append((value.node.op.name, array)))
    assert seen == [("neg", -3), ("mul", 9)]
