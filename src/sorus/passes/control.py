"""Remove control flow that is decided, and branches that cost more than both of their arms."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sorus import primitives as P
from sorus.errors import TypingError
from sorus.ir import dims
from sorus.ir.core import scalar_of
from sorus.ir.dims import Dim, Sym
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.ir.primitive import Checks, Fusion
from sorus.passes.claims import claims_of, holds_at_every_index
from sorus.rewrite import Budget

#: The most operations in the two arms of a branch that become a `where`.
_MAX_SPECULATED = 12


def simplify_control(module: Module, budget: Budget) -> None:
    bindings = Counter(name for node in module.walk() for name in _bound_by(node))
    # Inner nodes come first, since what they leave decides whether an arm is cheap.
    for node in reversed(list(module.walk())):
        if node.op is P.if_:
            _simplify_branch(node, bindings, budget)
        elif node.op is P.for_:
            _drop_proved_checks(node, budget)
            _simplify_counted_loop(node, bindings, budget)
        elif node.op is P.while_:
            _simplify_open_loop(node, bindings, budget)
        elif _always_passes(node) and budget.spend("drop_passing_check"):
            node.erase()


def _bound_by(node: Node) -> frozenset[str]:
    return dims.symbols_of(node.attrs[x] for x in (node.op.binds, node.op.binds_inside) if x)


def _always_passes(node: Node) -> bool:
    if node.op is P.require:
        return bool(node.attrs["zero"] == 0)
    return node.op is P.assert_ and bool(scalar_of(node.inputs[0]))


def _simplify_branch(node: Node, bindings: Counter[str], budget: Budget) -> None:
    (condition,), (then, otherwise) = node.inputs, node.regions
    known = scalar_of(condition)
    if known is not None:
        if budget.spend("inline_known_branch"):
            _replace(node, _inline(then if known else otherwise, node, (), bindings))
    elif _is_cheap(node) and budget.spend("branch_as_where"):
        assert node.graph is not None
        ops = P.Ops(node.graph, node, node.origin)
        arms = [_inline(region, node, (), bindings) for region in node.regions]
        _replace(node, [ops.emit(P.where, condition, a, b) for a, b in zip(*arms, strict=True)])


def _is_cheap(branch: Node) -> bool:
    """Whether both arms are a little scalar arithmetic, which is harmless when not wanted."""
    work = [node for region in branch.regions for node in region if node.op is not P.constant]
    return (
        len(work) <= _MAX_SPECULATED
        and all(value.type.size == 1 for value in branch.outputs)
        and all(
            (node.op is P.sizes or node.op.fusion in (Fusion.ELEMENTWISE, Fusion.VIEW))
            and not node.op.costly
            and node.output.type.size == 1
            and claims_of(node) == set()
            for node in work
        )
    )


def _simplify_counted_loop(node: Node, bindings: Counter[str], budget: Budget) -> None:
    count, (body,) = node.attrs["count"], node.regions
    first = dict.fromkeys(_bound_by(node), 0)
    if count == 0 and budget.spend("drop_empty_loop"):
        _replace(node, node.inputs)
    elif count == 1 and survives(body, first) and budget.spend("inline_single_turn"):
        _substitute(body, first)
        _replace(node, _inline(body, node, node.inputs, bindings))


def _simplify_open_loop(node: Node, bindings: Counter[str], budget: Budget) -> None:
    (condition, *state), (body,) = node.inputs, node.regions
    starts, continues = scalar_of(condition), scalar_of(body.results[0])
    if starts == 0 and budget.spend("drop_empty_loop"):
        _replace(node, state)
    elif starts and continues == 0 and budget.spend("inline_single_turn"):
        _replace(node, _inline(body, node, state, bindings)[1:])


def _drop_proved_checks(loop: Node, budget: Budget) -> None:
    index, count = loop.attrs["index"], loop.attrs["count"]
    for node in loop.regions[0].walk():
        is_proved = node.op is P.require and holds_at_every_index(node.attrs["zero"], index, count)
        if is_proved and budget.spend("drop_check_of_index"):
            node.erase()


def _replace(node: Node, results: Sequence[Value]) -> None:
    for old, new in zip(node.outputs, results, strict=True):
        old.replace_with(new)
    node.erase()


def _inline(
    region: Graph, owner: Node, arguments: Sequence[Value], bindings: Counter[str]
) -> tuple[Value, ...]:
    """Move the nodes of a subgraph to before its owner, and return its results."""
    assert owner.graph is not None
    # A symbol now lasts to the end of the outer graph, where another node may bind its name.
    for name in [name for node in region if node.op.binds for name in _bound_by(node)]:
        if bindings[name] > 1:
            fresh = name
            while fresh in bindings:
                fresh += "_"
            bindings.update({name: -1, fresh: 1})
            _substitute(region, {name: dims.symbol(fresh)})
    for param, argument in zip(region.params, arguments, strict=True):
        param.replace_with(argument)
    for node in region:
        region.unlink(node)
        owner.graph.insert(node, owner)
    return region.results


def _substituted(attr: Any, sizes: Mapping[str, Dim]) -> Any:
    if isinstance(attr, tuple):
        return tuple(_substituted(item, sizes) for item in attr)
    return dims.substitute(attr, sizes) if isinstance(attr, Sym) else attr


def survives(graph: Graph, sizes: Mapping[str, Dim]) -> bool:
    """Whether the nodes stay well typed. If not, a check among them fails when it is reached."""
    for node in graph.walk():
        types = [replace(x.type, shape=_substituted(x.shape, sizes)) for x in node.inputs]
        attrs = {name: _substituted(attr, sizes) for name, attr in node.attrs.items()}
        try:
            if not node.regions and node.op is not P.call:
                node.op.result_types(Checks(), types, attrs)
            elif "count" in attrs:
                Checks().shape([attrs["count"]])
        except TypingError:
            return False
    return True


def _substitute(graph: Graph, sizes: Mapping[str, Dim]) -> None:
    for node in graph.walk():
        node.attrs = {name: _substituted(attr, sizes) for name, attr in node.attrs.items()}
        for value in (*node.outputs, *(x for region in node.regions for x in region.params)):
            value.type = replace(value.type, shape=_substituted(value.shape, sizes))
