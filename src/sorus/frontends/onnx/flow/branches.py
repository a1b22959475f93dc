"""A branch whose arms may give results of different sizes."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from sorus import primitives as P
from sorus.errors import TypingError
from sorus.frontends.onnx import sequences
from sorus.frontends.onnx.flow.outlines import Outline, bound_in, visible
from sorus.frontends.onnx.flow.parcels import Parcel
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operands import Operand
from sorus.ir import core
from sorus.ir.dims import Dim
from sorus.ir.graph import Graph, Value
from sorus.transforms.cloning import discard, splice

Arm: TypeAlias = Callable[[NodeOps], Sequence[Operand]]


class _Built(NamedTuple):
    ops: NodeOps
    results: Sequence[Operand]


def branch(ops: NodeOps, condition: Value, then: Arm, otherwise: Arm) -> Sequence[Operand]:
    known = core.scalar_of(condition)
    if known is not None:
        return (then if known else otherwise)(ops)
    first, second = _built(ops, then), _built(ops, otherwise)
    if isinstance(first, _Built) and isinstance(second, _Built):
        return _joined(ops, condition, first, second)
    if isinstance(first, _Built):
        return _only(ops, condition, first, str(second))
    if isinstance(second, _Built):
        return _only(ops, ops.emit(P.not_, condition), second, str(first))
    raise first


def _built(ops: NodeOps, arm: Arm) -> _Built | TypingError:
    """An arm that doesn't suit its operands is no fault until it is taken."""
    inner = ops.inside(Graph())
    try:
        return _Built(inner, arm(inner))
    except TypingError as error:
        discard(inner.graph)
        return error


def _only(ops: NodeOps, is_taken: Value, arm: _Built, problem: str) -> Sequence[Operand]:
    ops.require_true(is_taken, problem)
    splice(ops, arm.ops.graph)
    return arm.results


def _joined(ops: NodeOps, condition: Value, *arms: _Built) -> list[Operand]:
    hidden = {name for arm in arms for name in bound_in(arm.ops.graph)}
    outlines = [
        Outline.of(a, hidden).joined(Outline.of(b, hidden))
        for a, b in zip(*(arm.results for arm in arms), strict=True)
    ]
    parts = [
        [
            part
            for outline, x in zip(outlines, arm.results, strict=True)
            for part in outline.taken_apart(arm.ops, x)
        ]
        for arm in arms
    ]
    results: list[list[Value]] = [[], []]
    receivers: list[Callable[[Iterator[Value]], Value]] = []
    for a, b in zip(*parts, strict=True):
        if None in visible((*a.shape, *b.shape), hidden):
            parcel = Parcel(ops, a.dtype, visible(sequences.common_sizes(a.shape, b.shape), hidden))
            sent = [parcel.sent(arm.ops, x) for arm, x in zip(arms, (a, b), strict=True)]
            receivers.append(functools.partial(parcel.received, ops))
        else:
            shape = [
                _chosen(ops, condition, *sizes) for sizes in zip(a.shape, b.shape, strict=True)
            ]
            sent = [[arm.ops.reshape(x, shape)] for arm, x in zip(arms, (a, b), strict=True)]
            receivers.append(next)
        for values, more in zip(results, sent, strict=True):
            values += more
    for arm, values in zip(arms, results, strict=True):
        arm.ops.graph.results = values
    outputs = iter(ops.emit_all(P.if_, [condition], {}, [arm.ops.graph for arm in arms]))
    received = iter([receive(outputs) for receive in receivers])
    return [outline.rebuilt(received) for outline in outlines]


def _chosen(ops: NodeOps, condition: Value, a: Dim, b: Dim) -> Dim:
    """A symbol of its own, since a formula could contradict what is known inside an arm."""
    if a == b:
        return a
    size, symbol = (
        ops.apply(P.where, condition, ops.sizes([a], ()), ops.sizes([b], ())),
        ops.symbols.fresh(),
    )
    ops.emit_all(P.bind_size, [size], {"symbol": symbol})
    return symbol
