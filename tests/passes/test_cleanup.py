"""Repeated and unused work goes, and effects stay."""

import itertools

import numpy as np
import pytest
from support.ir import body_text, build, op_counts, op_names, program, run_passes, tensor

from sorus import primitives as P
from sorus.backends.reference import run
from sorus.errors import ExecutionError
from sorus.ir.parser import parse
from sorus.ir.primitive import PRIMITIVES, Effect, Primitive
from sorus.passes.cleanup import eliminate_common, eliminate_dead
from sorus.passes.simplify import simplify
from sorus.rewrite import Budget


def common(module, budget):
    eliminate_common(module)


def dead(module, budget):
    eliminate_dead(module)


@pytest.fixture
def define():
    """Defines primitives that last for one test."""
    names = []

    def primitive(name, *arguments, **fields):
        names.append(name)
        return Primitive(name, *arguments, **fields)

    yield primitive
    for name in names:
        del PRIMITIVES[name]


def test_repeats_merge_along_a_chain_and_in_either_order_of_commuting_operands():
    module = program(
        "%x: f32[5], %y: f32[5]",
        "%a: f32[5] = add(%x, %y)",
        "%b: f32[5] = add(%y, %x)",
        "%c: f32[5] = sub(%a, %x)",
        "%d: f32[5] = sub(%b, %x)",
        "%e: f32[5] = sub(%x, %b)",
        "return(%c, %d, %e)",
    )
    run_passes(module, common)
    assert body_text(module) == [
        "%2: f32[5] = add(%0, %1)",
        "%3: f32[5] = sub(%2, %0)",
        "%4: f32[5] = sub(%0, %2)",
        "return(%3, %3, %4)",
    ]


@pytest.mark.parametrize(
    ("a", "b", "count"),
    [
        (0.0, -0.0, 2),
        (1, 1.0, 2),
        (1, True, 2),
        ((0, (0.0,)), (0, (-0.0,)), 2),
        (np.float32(0.0), np.float32(-0.0), 2),
        ((1, 2.5), (1, 2.5), 1),
        (float("nan"), float("nan"), 1),
    ],
)
def test_attributes_merge_only_if_they_are_the_same(define, a, b, count):
    tag = define("tag", ("x",), lambda checks, x, *, n: x, lambda x, *, n: x, attrs=("n",))
    module = build(lambda ops, x: [ops.emit(tag, x, n=a), ops.emit(tag, x, n=b)], tensor(2))
    run_passes(module, common)
    assert op_counts(module) == {"tag": count}


def test_constants_merge_only_if_their_types_and_bits_agree():
    arrays = [np.float32(0), np.float32(-0.0), np.int32(0), np.zeros(1, np.float32), np.float32(0)]
    module = build(lambda ops: [ops.constant(array) for array in arrays])
    run_passes(module, common)
    assert body_text(module)[-1] == "return(%0, %1, %2, %3, %0)"


def test_results_in_different_layouts_stay_apart():
    module = program(
        "%x: f32[1, 16, 2]",
        "%a: f32[1, 16, 2]@blocked = copy(%x)",
        "%b: f32[1, 16, 2]@channels_last = copy(%x)",
        "%c: f32[1, 16, 2]@blocked = copy(%x)",
        "return(%a, %b, %c)",
    )
    run_passes(module, common)
    assert body_text(module)[-1] == "return(%1, %2, %1)"


def test_a_branch_reuses_what_came_before_but_lends_nothing():
    module = program(
        "%c: bool[], %x: f32[5]",
        "%a: f32[5] = neg(%x)",
        "%r: f32[5], %s: f32[5] = if(%c) then() {",
        "%b: f32[5] = neg(%x)  %d: f32[5] = exp(%x)  return(%b, %d)",
        "} otherwise() { %e: f32[5] = exp(%x)  return(%e, %e) }",
        "%f: f32[5] = exp(%x)",
        "return(%a, %r, %s, %f)",
    )
    run_passes(module, common)
    assert op_names(module) == ["neg", "if", "exp", "exp", "exp"]


def test_a_fused_body_reads_only_its_own_values():
    module = program(
        "%x: f32[5]",
        "%two: f32[] = constant(value=f32[]{2})",
        "%r: f32[5] = fused(%x) body(%p: f32[5]) {",
        "%a: f32[] = constant(value=f32[]{2})  %b: f32[] = constant(value=f32[]{2})",
        "%c: f32[5] = mul(%p, %a)  %d: f32[5] = add(%c, %b)  return(%d) }",
        "return(%r, %two)",
    )
    run_passes(module, common)
    assert body_text(module)[2:5] == [
        "%4: f32[] = constant(value=f32[]{2.0})",
        "%5: f32[5] = mul(%3, %4)",
        "%6: f32[5] = add(%5, %4)",
    ]


def test_a_repeated_check_goes_and_the_first_message_stays():
    module = program(
        "%c: bool[], %x: f32[n]",
        'if(%c) then() { require(zero=<n - 3>, message=["inside"]) return() }',
        "otherwise() { return() }",
        'require(zero=<n - 3>, message=["first"])',
        'require(zero=<n - 3>, message=["second"])',
        'assert(%c, message=["holds"])  assert(%c, message=["holds"])',
        "return(%x)",
    )
    run_passes(module, common, dead, inputs=[np.array(True), np.ones(3, np.float32)])
    assert op_names(module) == ["if", "require", "require", "assert"]
    with pytest.raises(ExecutionError, match="first"):
        run(module, [np.array(False), np.ones(2, np.float32)])


def test_bound_sizes_stay():
    module = program(
        "%n: i64[]",
        "bind_size(%n, symbol=<a>)  bind_size(%n, symbol=<b>)  bind_size(%n, symbol=<unused>)",
        "%p: i64[a] = iota(size=<a>)  %q: i64[b] = iota(size=<b>)",
        "return(%p, %q)",
    )
    run_passes(module, common, dead, inputs=[np.array(4)])
    assert op_counts(module) == {"bind_size": 3, "iota": 2}


@pytest.fixture
def draw(define):
    """Each draw gives the next of 0, 1, 2..., in every element."""
    counter = itertools.count()
    return define(
        "draw",
        (),
        lambda checks, *, size: tensor(size),
        lambda *, size: np.full(size, next(counter)),
        attrs=("size",),
        effect=Effect.ORDERED,
    )


def test_an_unused_draw_still_advances_the_generator(draw):
    module = build(lambda ops: [ops.emit(draw, size=8), ops.emit(draw, size=8)][1])
    simplify(module, Budget())
    assert run(module, [])[0].tolist() == [1] * 8


def test_two_draws_differ(draw):
    module = build(lambda ops: ops.apply(P.sub, ops.emit(draw, size=8), ops.emit(draw, size=8)))
    simplify(module, Budget())
    assert run(module, [])[0].tolist() == [-1] * 8


def test_a_draw_keeps_its_branch_alive(draw):
    branch = "if(%c) then() { %d: f32[1] = draw(size=1) return() } otherwise() { return() }"
    module = program("%c: bool[]", branch, branch, "%e: f32[1] = draw(size=1)", "return(%e)")
    simplify(module, Budget())
    assert run(module, [np.array(True)])[0].tolist() == [2]


def test_dead_nodes_go_at_every_depth():
    module = program(
        "%c: bool[], %x: f32[5]",
        "%a: f32[5] = exp(%x)  %b: f32[5] = log(%x)",
        "%unused: f32[5] = if(%c) then() { return(%a) } otherwise() { return(%x) }",
        "%r: f32[5] = if(%c) then() { %d: f32[5] = sin(%b)  %e: f32[5] = neg(%x)  return(%e) }",
        "otherwise() { return(%x) }",
        "return(%r)",
    )
    run_passes(module, dead)
    assert op_names(module) == ["if", "neg"]


def test_functions_that_main_never_reaches_go():
    module = parse("""
        func @leaf() -> () { return() }
        func @used() -> () { call(callee=@leaf) return() }
        func @only_by_itself() -> () { call(callee=@only_by_itself) call(callee=@other) return() }
        func @other() -> () { return() }
        main() -> () { call(callee=@used) call(callee=@used) return() }
    """)
    run_passes(module, common, dead)
    assert [function.name for function in module.functions] == ["leaf", "used"]
    assert op_counts(module) == {"call": 3}
