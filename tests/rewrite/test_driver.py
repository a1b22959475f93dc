"""The driver applies rules until none fires, and names the rules that misbehave."""

import pytest
from support.ir import body_text, build, op_names, program, run_passes, tensor

from sorus import primitives as P
from sorus.errors import InternalError
from sorus.ir.dtypes import f64
from sorus.ir.parser import parse
from sorus.ir.printer import to_text
from sorus.ir.verifier import verify
from sorus.rewrite import Budget, Rule, node, rewrite, rule


@rule(node(P.neg, node(P.neg, "x")))
def cancel_negations(ops, root, x):
    return x


@rule(node(P.abs_, node(P.neg, "x").used_once()))
def absorb_negation(ops, root, x):
    return ops.emit(P.abs_, x)


def chain(*steps):
    def function(ops, x):
        for i, op in enumerate(steps):
            ops.origin = (f"step {i}",)
            x = ops.emit(op, x)
            x.name = f"value {i}"
        return x

    return build(function, tensor(5))


def applying(*rules):
    return lambda module, budget: rewrite(module, rules, budget)


def test_rules_fire_on_what_other_rules_made():
    module = chain(P.neg, P.neg, P.neg, P.abs_)
    fired = run_passes(module, applying(cancel_negations, absorb_negation))
    assert fired == ["cancel_negations", "absorb_negation"]
    assert body_text(module) == ["%1: f32[5] = abs(%0)", "return(%1)"]


def test_a_rule_is_tried_again_when_a_value_loses_its_other_user():
    module = program(
        "%x: f32[5]",
        "%n: f32[5] = neg(%x)  %a: f32[5] = abs(%n)  %b: f32[5] = neg(%n)",
        "return(%a, %b)",
    )
    run_passes(module, applying(cancel_negations, absorb_negation))
    assert op_names(module) == ["abs"]


def test_a_replacement_inherits_the_name_and_the_origins():
    module = chain(P.neg, P.abs_)
    rewrite(module, [absorb_negation])
    (result,) = module.main.results
    assert (result.name, result.node.origin) == ("value 1", ("step 1", "step 0"))


def test_rules_reach_into_branches_and_functions():
    module = parse("""
        func @f(%x: f32[]) -> (f32[]) { %a: f32[] = neg(%x)  %b: f32[] = neg(%a)  return(%b) }
        main("c" %c: bool[], "x" %x: f32[]) -> ("y") {
          %a: f32[] = neg(%x)
          %r: f32[] = if(%c) then() { %b: f32[] = neg(%a)  return(%b) }
          otherwise() { %d: f32[] = call(%x, callee=@f)  return(%d) }
          return(%r)
        }
    """)
    run_passes(module, applying(cancel_negations))
    assert op_names(module) == ["if", "call"]


def test_a_node_with_effects_is_never_a_root():
    module = parse("""
        func @f(%x: f32[]) -> (f32[]) { return(%x) }
        main("x" %x: f32[]) -> ("y") { %y: f32[] = call(%x, callee=@f)  return(%y) }
    """)
    assert run_passes(module, applying(Rule("skip", node(P.call, "x"), lambda o, r, x: x))) == []


@pytest.mark.parametrize("answer", [lambda root: None, lambda root: root.output])
def test_declining_leaves_no_trace(answer):
    @rule(node(P.neg, "x"))
    def hesitate(ops, root, x):
        ops.reshape(ops.apply(P.add, x, 1), [4])
        return answer(root)

    module = build(lambda ops, x: ops.apply(P.neg, x), tensor("n"))
    before = to_text(module)
    assert run_passes(module, applying(hesitate)) == []
    assert to_text(module) == before


def test_after_a_rule_declines_one_match_it_is_offered_the_next():
    @rule(node(P.add, "x", "y"))
    def subtract_negated(ops, root, x, y):
        return ops.emit(P.sub, x, *y.node.inputs) if y.node else None

    module = build(lambda ops, x, y: ops.emit(P.add, ops.emit(P.neg, y), x), tensor(5), tensor(5))
    run_passes(module, applying(subtract_negated))
    assert op_names(module) == ["sub"]


def test_a_rule_that_changes_the_type_is_named():
    widen = Rule("widen", node(P.neg, "x"), lambda ops, root, x: ops.cast(x, f64))
    with pytest.raises(InternalError, match=r"step 0: the rule 'widen' turned f32\[5\] into f64"):
        rewrite(chain(P.neg), [widen])


def test_a_rule_that_never_settles_is_named():
    repeat = Rule("repeat", node(P.abs_, "x"), lambda ops, root, x: ops.emit(P.abs_, x))
    with pytest.raises(InternalError, match="the rule 'repeat' never settles"):
        rewrite(chain(P.neg, P.neg, P.abs_), [cancel_negations, repeat])


@pytest.mark.parametrize("limit", range(5))
def test_a_budget_stops_after_that_many_rewrites_across_passes(limit):
    modules, budget = [chain(*[P.neg] * 4), chain(P.neg, P.neg)], Budget(limit)
    for module in modules:
        rewrite(module, [cancel_negations], budget)
        verify(module)
    assert len(budget.fired) == min(limit, 3)
    assert sum(len(op_names(module)) for module in modules) == 6 - 2 * len(budget.fired)


def test_a_rule_is_tried_only_on_its_own_root():
    budget = Budget()
    rewrite(chain(P.exp, P.neg, P.sin, P.cos), [cancel_negations, absorb_negation], budget)
    assert budget.attempts == 1
