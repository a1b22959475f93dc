"""The verifier catches each kind of fault, and shows where it is."""

import pytest
from support.ir import program, tensor

from sorus.errors import InternalError, ModelError
from sorus.ir.graph import Graph, Value
from sorus.ir.parser import parse
from sorus.ir.verifier import verify

EMPTY = "otherwise() { return() }"


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ("%y: f32[3] = neg(%x)", r"should have the types \(f32\[n\]\)"),
        ("%y: f64[n] = neg(%x)", "should have the types"),
        ("%y: f32[n], %z: f32[n] = neg(%x)", "should have the types"),
        ("%y: f32[n] = add(%x)", r"the inputs are \(x, y\)"),
        ("%y: f32[n] = add(%x, %i)", "the same dtype"),
        ("%y: i64[] = exp(%i)", "the dtype must be one of"),
        ("%y: f32[n] = softmax(%x)", r"the attributes are \(axes\)"),
        ("%y: f32[n]@blocked = neg(%x)", "can't have its layout"),
        ("%y: i64[m] = iota(size=<m>)", "the size m is not bound"),
        ("bind_size(%i, symbol=<n>)", "the size n is bound twice"),
        ("bind_size(%i, symbol=<m + 1>)", "only a bare symbol"),
        ("call(callee=@missing)", "@missing is not defined"),
        (f"if(%i) then() {{ return() }} {EMPTY}", "must be a bool scalar"),
        (f"%y: f32[n] = if(%c) then() {{ return(%x) }} {EMPTY}", "the second branch"),
        ("while(%c) body() { return(%i) }", "the results of the body"),
        (
            f"if(%c) then() {{ %y: f32[n] = neg(%x) return() }} {EMPTY} %z: f32[n] = neg(%y)",
            "used where it is not defined",
        ),
        (
            f"if(%c) then() {{ bind_size(%i, symbol=<m>) return() }} {EMPTY} "
            "%y: i64[m] = iota(size=<m>)",
            "the size m is not bound",
        ),
        ("%y: f32[n] = fused() body() { return(%x) }", "used where it is not defined"),
    ],
)
def test_faults_in_text(lines, problem):
    with pytest.raises(ModelError, match=problem):
        program("%x: f32[n], %i: i64[], %c: bool[]", lines, "return(%x)")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('main("x" %x: f32[2*n]) -> () { return() }', "neither a number nor a symbol"),
        ('main("x" %x: f32[2]) -> () { return(%x) }', "each output needs one name"),
        ("func @f() -> (f32[]) { return() } main() -> () { return() }", "should have the types"),
        ('func @f(%x: f32[]) -> () { return() } main() -> ("y") { return(%x) }', "not defined"),
    ],
)
def test_faults_in_signatures(text, problem):
    with pytest.raises(ModelError, match=problem):
        parse(text)


def swap_order(module, first, second, branch):
    module.main.unlink(first)
    module.main.insert(first, branch)


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (swap_order, "used where it is not defined"),
        (lambda m, first, second, branch: first.erase(), "used where it is not defined"),
        (lambda m, first, second, branch: first.output.users.clear(), "does not list"),
        (lambda m, first, second, branch: first.output.users.update({branch: 1}), "stale user"),
        (lambda m, first, second, branch: setattr(first.output, "node", None), "to its node"),
        (lambda m, first, second, branch: setattr(branch.regions[0], "owner", None), "its owner"),
        (lambda m, first, second, branch: setattr(first, "regions", (Graph(),)), "its owner"),
        (lambda m, first, second, branch: m.main.params.append(Value(tensor())), "each input"),
        (lambda m, first, second, branch: setattr(second, "outputs", first.outputs), "twice"),
    ],
)
def test_faults_in_links(damage, problem):
    module = program(
        "%x: f32[2], %c: bool[]",
        "%a: f32[2] = neg(%x)  %b: f32[2] = exp(%a)",
        f"if(%c) then() {{ return() }} {EMPTY}",
        "return(%b)",
    )
    damage(module, *module.main)
    with pytest.raises(InternalError, match=problem):
        verify(module)


def test_the_node_at_fault_is_marked():
    with pytest.raises(ModelError) as caught:
        program("%x: f32[2]", "%a: f32[2] = neg(%x)  %b: f32[3] = exp(%a)", "return(%a)")
    assert "\n    %1: f32[2] = neg(%0)\n>   %2: f32[3] = exp(%1)\n" in str(caught.value)
