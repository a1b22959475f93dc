"""Patterns match what they say, in every way that they can."""

import pytest
from support.ir import program

from sorus import primitives as P
from sorus.rewrite import any_of, const, node, scalar, var
from sorus.rewrite.patterns import Match

LINES = [
    "%two: f32[] = constant(value=f32[]{2})",
    "%row: f32[2] = constant(value=f32[2]{2, 2})",
    "%product: f32[2] = mul(%x, %y)",
    "%sum: f32[2] = add(%y, %product)",
    "%difference: f32[2] = sub(%x, %two)",
    "%square: f32[2] = mul(%difference, %difference)",
    "%shifted: f32[2] = add(%row, %x)",
    "%softmax: f32[2] = softmax(%shifted, axes=[0])",
]


def bindings(pattern, root):
    """For each way in which `pattern` matches the value `root` of LINES, what its names bind."""
    module = program("%x: f32[2], %y: f32[2]", *LINES, "return(%shifted)")
    names = ["x", "y", *(line[1 : line.index(":")] for line in LINES)]
    values = [*module.main.params, *(node.output for node in module.main)]
    return [
        {key: names[values.index(value)] for key, value in match.values.items()}
        for match in pattern.matches(values[names.index(root)], Match({}, ()))
    ]


def test_only_commutative_operands_match_in_both_orders():
    assert bindings(node(P.mul, "a", "b"), "product") == [
        {"a": "x", "b": "y"},
        {"a": "y", "b": "x"},
    ]
    assert bindings(node(P.sub, "a", "b"), "difference") == [{"a": "x", "b": "two"}]
    assert bindings(node(P.sub, const(), "b"), "difference") == []


def test_a_later_operand_makes_an_earlier_one_backtrack():
    assert bindings(node(P.add, node(P.mul, "a", "b"), "a"), "sum") == [{"a": "y", "b": "x"}]


def test_a_repeated_name_is_one_value():
    assert bindings(node(P.mul, "a", "a"), "square")[0] == {"a": "difference"}
    assert bindings(node(P.mul, "a", "a"), "product") == []


def test_a_name_on_a_node_must_agree_with_the_same_name_inside_it():
    assert bindings(node(P.sub, "a", "b").named("a"), "difference") == []


def test_a_failed_alternative_binds_nothing():
    pattern = any_of(node(P.sub, "a", scalar(3)), node(P.sub, "b", scalar(2, "c")).named("d"))
    assert bindings(pattern, "difference") == [{"b": "x", "c": "two", "d": "difference"}]


@pytest.mark.parametrize(
    ("pattern", "root", "matches"),
    [
        (const(), "row", True),
        (const(), "x", False),
        (scalar(), "two", True),
        (scalar(), "row", False),
        (node(P.softmax), "softmax", True),
        (node(P.softmax, "a", "b"), "softmax", False),
        (node(P.softmax, axes=(0,)), "softmax", True),
        (node(P.softmax, axes=(1,)), "softmax", False),
        (node(lambda op: op.commutative), "sum", True),
        (node(lambda op: op.commutative), "difference", False),
        (node(lambda op: True), "x", False),
        (var().where(lambda v: v.rank == 1).where(lambda v: v.node is None), "x", True),
        (var().where(lambda v: v.rank == 1).where(lambda v: v.node is None), "row", False),
        (var().used_once(), "difference", True),
        (var().used_once(), "shifted", False),
    ],
)
def test_guards(pattern, root, matches):
    assert bool(bindings(pattern, root)) == matches
