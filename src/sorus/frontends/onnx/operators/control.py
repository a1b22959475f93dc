"""Operators that run subgraphs."""

import functools
from collections.abc import Sequence

from sorus import primitives as P
from sorus.errors import ModelError, TypingError, UnsupportedError
from sorus.frontends.compose.indexing import flipped
from sorus.frontends.onnx.flow.branches import branch
from sorus.frontends.onnx.flow.loops import Turn, repeat
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operands import Operand
from sorus.frontends.onnx.registry import Subgraph, converts
from sorus.ir import dims
from sorus.ir.dims import Dim, Sym
from sorus.ir.dtypes import boolean
from sorus.ir.graph import Value
from sorus.ir.primitive import describe
from sorus.ir.types import TensorType
from sorus.primitives.rules import move_axis, zeros


@converts("If")
def if_(
    ops: NodeOps, cond: Value, *, then_branch: Subgraph, else_branch: Subgraph
) -> Sequence[Operand]:
    then, otherwise = (
        functools.partial(arm, inputs=(), output_count=ops.output_count)
        for arm in (then_branch, else_branch)
    )
    return branch(ops, ops.as_scalar(cond, "the condition"), then, otherwise)


@converts("Loop")
def loop(
    ops: NodeOps,
    most: Value | None = None,
    cond: Value | None = None,
    *initial: Operand,
    body: Subgraph,
) -> Sequence[Operand]:
    if most is None and cond is None:
        raise UnsupportedError("it has neither a trip count nor a condition, so it never ends")
    if ops.output_count < len(initial):
        raise ModelError(f"it carries {len(initial)} values, and has {ops.output_count} outputs")

    def run(inner: NodeOps, index: Sym, state: Sequence[Operand]) -> Turn:
        # Exporters declare these as scalars, or as vectors of one element.
        number, flag = ((1,) * min(rank, 1) for rank in [*body.declared_ranks, 0, 0][:2])
        holds = inner.reshape(inner.scalar(True, boolean), flag)
        given = [inner.sizes([index], number), holds, *state]
        goes_on, *results = body(inner, given, 1 + ops.output_count)
        (goes_on,) = _tensors([goes_on], "the body's condition")
        if goes_on.dtype != boolean:
            raise TypingError(f"the body's condition must be bool, not {goes_on.type}")
        goes_on = inner.as_scalar(goes_on, "the body's condition")
        emitted = _tensors(results[len(state) :], "a scan output")
        return Turn(results[: len(state)], emitted, cond and goes_on)

    state, stacks = repeat(ops, _trip_count(ops, most, cond), initial, run)
    return [*state, *stacks]


def _trip_count(ops: NodeOps, most: Value | None, cond: Value | None) -> Dim:
    """Exporters write "no limit" as the largest int64, and no loop gets to the largest size."""
    count = ops.sizes([dims.MAX_SIZE], ())
    if most:
        count = ops.apply(P.minimum, ops.as_scalar(most, "the trip count"), count)
        count = ops.apply(P.maximum, count, 0)
    if cond:
        count = ops.apply(P.where, ops.as_scalar(cond, "the condition"), count, 0)
    return ops.size_from(count)


def _tensors(operands: Sequence[Operand], name: str) -> list[Value]:
    tensors = [x for x in operands if isinstance(x, Value)]
    if len(tensors) < len(operands):
        raise TypingError(f"{name} must be a tensor")
    return tensors


@converts("Scan")
def scan(
    ops: NodeOps,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> Sequence[Operand]:
    is_batched = ops.opset < 9
    lengths, inputs = (inputs[0], inputs[1:]) if is_batched else (None, inputs)
    carried = len(inputs) - num_scan_inputs
    if num_scan_inputs < 1 or not 0 <= carried <= ops.output_count:
        raise ModelError(f"num_scan_inputs={num_scan_inputs} doesn't fit its inputs and outputs")
    backward = _one_each(scan_input_directions or directions, num_scan_inputs, "directions")
    if is_batched:
        return _batched_scan(ops, body, lengths, inputs, backward)
    axes = _one_each(scan_input_axes, num_scan_inputs, "scan_input_axes")
    scanned = [
        move_axis(ops, x, ops.axis(a, x.rank), 0)
        for x, a in zip(inputs[carried:], axes, strict=True)
    ]
    state, stacks = _scan(ops, body, inputs[:carried], scanned, backward)
    axes = _one_each(scan_output_axes, len(stacks), "scan_output_axes")
    backward = _one_each(scan_output_directions, len(stacks), "scan_output_directions")
    for x, axis, is_backward in zip(stacks, axes, backward, strict=True):
        state.append(move_axis(ops, _directed(ops, x, is_backward), 0, ops.axis(axis, x.rank)))
    return state


def _one_each(numbers: Sequence[int] | None, count: int, name: str) -> Sequence[int]:
    if numbers is not None and len(numbers) != count:
        raise ModelError(f"{name} has {len(numbers)} entries, and must have {count}")
    return numbers or [0] * count


def _directed(ops: NodeOps, x: Value, is_backward: int) -> Value:
    if is_backward not in (0, 1):
        raise ModelError(f"a direction must be 0 or 1, not {is_backward}")
    return flipped(ops, x, [0]) if is_backward else x


def _common_length(ops: NodeOps, tensors: Sequence[Value]) -> Dim:
    if any(x.rank == 0 for x in tensors):
        raise TypingError("an input lacks the axis to scan")
    first = tensors[0].shape
    for x in tensors[1:]:
        shapes = *describe(first), " and ", *describe(x.shape)
        ops.require_zero(x.shape[0] - first[0], ("the inputs ", *shapes, " differ in length"))
    return first[0]


def _row(ops: NodeOps, x: Value, index: Dim) -> Value:
    if x.shape[0] == 0:
        return zeros(ops, TensorType(x.dtype, x.shape[1:]))
    return ops.reshape(ops.slice_axis(x, 0, index, 1), x.shape[1:])


def _scan(
    ops: NodeOps,
    body: Subgraph,
    initial: Sequence[Value],
    scanned: Sequence[Value],
    backward: Sequence[int],
) -> tuple[list[Value], list[Value]]:
    count = _common_length(ops, scanned)
    scanned = [_directed(ops, x, flag) for x, flag in zip(scanned, backward, strict=True)]

    def run(inner: NodeOps, index: Sym, state: Sequence[Operand]) -> Turn:
        given = [*state, *(_row(inner, x, index) for x in scanned)]
        results = _tensors(body(inner, given, ops.output_count), "each result of the body")
        following = [_shaped_as(inner, *pair) for pair in zip(results, initial, strict=False)]
        return Turn(following, results[len(state) :])

    state, stacks = repeat(ops, count, initial, run)
    return _tensors(state, "the state"), stacks


def _shaped_as(ops: NodeOps, x: Value, like: Value) -> Value:
    problem = "the body turns state of ", *describe(like.shape), " into ", *describe(x.shape)
    ops.require_zero(x.rank - like.rank, problem)
    for size, wanted in zip(x.shape, like.shape, strict=True):
        ops.require_zero(size - wanted, problem)
    return ops.reshape(x, like.shape)


def _batched_scan(
    ops: NodeOps,
    body: Subgraph,
    lengths: Value | None,
    inputs: Sequence[Value],
    backward: Sequence[int],
) -> list[Value]:
    """Opset 8's, whose first axis is a batch. Short scan outputs are padded with zeros."""
    carried, batch = len(inputs) - len(backward), _common_length(ops, inputs)

    def run(inner: NodeOps, index: Sym, state: Sequence[Operand]) -> Turn:
        rows = [_row(inner, x, index) for x in inputs]
        length = longest = _common_length(inner, rows[carried:])
        if lengths:
            length = inner.size_from(_row(inner, inner.reshape(lengths, [batch]), index))
        scanned = [inner.slice_axis(x, 0, 0, length) for x in rows[carried:]]
        results, stacks = _scan(inner, body, rows[:carried], scanned, backward)
        for x in stacks:
            high = (longest - length, *[0] * (x.rank - 1))
            results.append(
                inner.emit(P.pad, x, inner.scalar(0, x.dtype), low=(0,) * x.rank, high=high)
            )
        return Turn([], results)

    return repeat(ops, batch, [], run)[1]
