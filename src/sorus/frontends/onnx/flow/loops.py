"""A loop whose state may change in size, and that stacks what each turn emits.

The body is first imported for the sizes of the initial state. If it gives other sizes, those become
symbols and it is imported again.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from sorus.frontends.onnx.flow.carrying import Carrier
from sorus.frontends.onnx.flow.outlines import Outline, bound_in
from sorus.frontends.onnx.flow.parcels import opened
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operands import Operand
from sorus.ir import core, dims
from sorus.ir.dims import Dim, Sym
from sorus.ir.graph import Graph, Value
from sorus.ir.types import TensorType
from sorus.transforms.cloning import discard


class Turn(NamedTuple):
    state: Sequence[Operand]
    emitted: Sequence[Value]
    #: None if only the count ends the loop.
    goes_on: Value | None = None


#: From a builder inside the loop, the number of the turn, and the state.
Body: TypeAlias = Callable[[NodeOps, Sym, Sequence[Operand]], Turn]


def repeat(
    ops: NodeOps, count: Dim, initial: Sequence[Operand], body: Body
) -> tuple[list[Operand], list[Value]]:
    """Run `body` at most `count` times. Gives the last state, and the stacks of what it emits."""
    outlines = [Outline.of(x) for x in initial]
    while True:
        inner, index = ops.inside(Graph()), ops.symbols.fresh("turn")
        parts = [part for outline in outlines for part in outline.parts()]
        params = [Value(TensorType(dtype, opened(ops, sizes))) for dtype, sizes in parts]
        turn = body(inner, index, _rebuilt(outlines, params))
        hidden = bound_in(inner.graph) | index.symbols
        for param, (_, sizes) in zip(params, parts, strict=True):
            hidden |= dims.symbols_of(
                n for n, m in zip(param.shape, sizes, strict=True) if m is None
            )
        pairs = zip(outlines, turn.state, strict=True)
        widened = [outline.joined(Outline.of(x, hidden)) for outline, x in pairs]
        if widened == outlines:
            break
        discard(inner.graph)
        outlines = widened

    starts = _taken_apart(ops, outlines, initial)
    following = _taken_apart(inner, outlines, turn.state)
    goes_on = None if turn.goes_on is None or core.scalar_of(turn.goes_on) else turn.goes_on
    # As results, they count among the users of what they are made from.
    inner.graph.results = [*following, *turn.emitted, *([goes_on] if goes_on else [])]
    carrier = Carrier(ops, inner, index, count, hidden, is_counted=goes_on is None)
    receivers = list(map(carrier.state, starts, params, following, (sizes for _, sizes in parts)))
    stacks = [carrier.collected(inner.unsqueeze(x, [0]))[0] for x in turn.emitted]
    carrier.close(goes_on)
    return _rebuilt(outlines, [receive() for receive in receivers]), [stack() for stack in stacks]


def _taken_apart(
    ops: NodeOps, outlines: Sequence[Outline], operands: Sequence[Operand]
) -> list[Value]:
    pairs = zip(outlines, operands, strict=True)
    return list(itertools.chain(*(outline.taken_apart(ops, x) for outline, x in pairs)))


def _rebuilt(outlines: Sequence[Outline], parts: Sequence[Value]) -> list[Operand]:
    remaining = iter(parts)
    return [outline.rebuilt(remaining) for outline in outlines]
