"""Remove and merge operations that only move elements."""

from sorus import primitives as P
from sorus.errors import TypingError
from sorus.ir import dims
from sorus.ir.core import scalar_of
from sorus.ir.graph import Node, Value
from sorus.ir.primitive import Checks
from sorus.passes.rules.common import filled_with, is_elementwise, producer, unchecked
from sorus.primitives.movement import bad_index
from sorus.primitives.rules import MOST_PARTS, is_zero
from sorus.primitives.shapes import aligned, implicit_broadcast, with_size
from sorus.rewrite import any_of, node, rule, scalar, var


@rule(any_of(node(P.reshape, "x"), node(P.broadcast, "x"), node(P.pad, "x", var())))
def drop_resize_to_same_shape(ops: P.Ops, root: Node, x: Value) -> Value | None:
    return x if x.shape == root.output.shape else None


@rule(node(P.slice_, "x"))
def drop_whole_slice(ops: P.Ops, root: Node, x: Value) -> Value | None:
    axes = zip(x.shape, root.attrs["starts"], root.attrs["steps"], strict=True)
    in_order = all(size in (0, 1) or (start, step) == (0, 1) for size, start, step in axes)
    return x if in_order and x.shape == root.output.shape else None


@rule(node(P.copy, "x"))
def drop_copy(ops: P.Ops, root: Node, x: Value) -> Value | None:
    return x if x.type == root.output.type else None


@rule(node(P.concat, "x"))
def drop_concat_of_one(ops: P.Ops, root: Node, x: Value) -> Value:
    return x


@rule(node(P.concat))
def drop_empty_concat_parts(ops: P.Ops, root: Node) -> Value | None:
    axis = root.attrs["axis"]
    parts = [part for part in root.inputs if part.shape[axis] != 0] or root.inputs[:1]
    if len(parts) == len(root.inputs):
        return None
    joined = unchecked(ops, P.concat, parts, axis=axis)
    # The first part names the other sizes, and the rest may equal them only at run time.
    return joined and unchecked(ops, P.reshape, [joined], shape=root.output.shape)


@rule(node(P.update_slice))
def join_slices_that_fill_zeros(ops: P.Ops, root: Node) -> Value | None:
    """The gradient of a split. As a `concat` it clears nothing, and parts can be made in place."""
    whole = root.output.shape
    axes = [axis for axis, size in enumerate(root.inputs[1].shape) if size != whole[axis]]
    if len(axes) != 1:
        return None
    (axis,), parts, node = axes, {}, root
    for _ in range(MOST_PARTS):
        base, part = node.inputs
        start = node.attrs["starts"][axis]
        is_slab = with_size(part.shape, axis, whole[axis]) == whole
        if not is_slab or set(node.attrs["steps"]) != {1} or start in parts:
            return None
        parts[start] = part
        if base.node is None or base.node.op is not P.update_slice or len(base.users) > 1:
            break
        node = base.node
    ordered: list[Value] = []
    end: dims.Dim = 0
    while end in parts:
        ordered.append(parts.pop(end))
        end += ordered[-1].shape[axis]
    if parts or end != whole[axis] or not is_zero(base):
        return None
    return unchecked(ops, P.concat, ordered, axis=axis)


@rule(node(P.reshape, node(P.reshape, "x")))
def merge_reshapes(ops: P.Ops, root: Node, x: Value) -> Value | None:
    return unchecked(ops, P.reshape, [x], **root.attrs)


@rule(node(P.broadcast, node(P.broadcast, "x")))
def merge_broadcasts(ops: P.Ops, root: Node, x: Value) -> Value | None:
    return unchecked(ops, P.broadcast, [x], **root.attrs)


@rule(node(P.transpose, node(P.transpose, "x").named("inner")))
def merge_transposes(ops: P.Ops, root: Node, x: Value, inner: Value) -> Value:
    return ops.transpose(x, [producer(inner).attrs["perm"][axis] for axis in root.attrs["perm"]])


@rule(node(P.slice_, node(P.slice_, "x").named("inner")))
def merge_slices(ops: P.Ops, root: Node, x: Value, inner: Value) -> Value | None:
    first, second = producer(inner).attrs, root.attrs
    axes = range(x.rank)
    starts = tuple(first["starts"][i] + second["starts"][i] * first["steps"][i] for i in axes)
    steps = tuple(first["steps"][i] * second["steps"][i] for i in axes)
    if any(abs(step) > dims.MAX_SIZE for step in steps):
        return None
    return unchecked(ops, P.slice_, [x], starts=starts, shape=second["shape"], steps=steps)


@rule(node(P.transpose, "x"))
def transpose_as_reshape(ops: P.Ops, root: Node, x: Value) -> Value | None:
    """A transpose that moves only axes of size 1, or none, leaves the elements in order."""
    long_axes = [axis for axis in root.attrs["perm"] if x.shape[axis] != 1]
    return ops.reshape(x, root.output.shape) if long_axes == sorted(long_axes) else None


@rule(node(P.broadcast, "x"))
def broadcast_as_reshape(ops: P.Ops, root: Node, x: Value) -> Value | None:
    shape = root.output.shape
    return ops.reshape(x, shape) if aligned(x.shape, len(shape)) == shape else None


@rule(node(is_elementwise))
def broadcast_implicitly(ops: P.Ops, root: Node) -> Value | None:
    for position, value in enumerate(root.inputs):
        if value.node is None or value.node.op is not P.broadcast:
            continue
        inputs = [*root.inputs[:position], *value.node.inputs, *root.inputs[position + 1 :]]
        try:
            shape = implicit_broadcast(Checks(), *(x.shape for x in inputs))
        except TypingError:
            continue  # Only the run decides whether an axis stretches.
        if shape == root.output.shape and _stretches_only_ones(value.node):
            return ops.append(root.op, inputs, root.attrs, [root.output.type]).output
    return None


def _stretches_only_ones(broadcast: Node) -> bool:
    shape = broadcast.output.shape
    sizes = zip(aligned(broadcast.inputs[0].shape, len(shape)), shape, strict=True)
    return all(have in (1, want) for have, want in sizes)


@rule(node(P.gather, "x", scalar(name="indices")))
def gather_one_as_slice(ops: P.Ops, root: Node, x: Value, indices: Value) -> Value | None:
    axis, index = root.attrs["axis"], scalar_of(indices)
    assert isinstance(index, int)
    size = x.shape[axis]
    picked = unchecked(
        ops,
        P.slice_,
        [x],
        starts=with_size((0,) * x.rank, axis, index if index >= 0 else size + index),
        shape=with_size(x.shape, axis, 1),
        steps=(1,) * x.rank,
    )
    if picked is None:
        return None
    # The check goes before the slice, and fails in the words of the gather.
    shortfall = dims.maximum(max(index + 1, -index) - size, 0)
    P.Ops(ops.graph, picked.node, ops.origin).require_zero(shortfall, bad_index(index, axis, size))
    return ops.reshape(picked, root.output.shape)


@rule(node(P.conv, node(P.pad, "x", filled_with(0.0)).named("padded"), "w"))
def merge_pad_into_conv(ops: P.Ops, root: Node, x: Value, padded: Value, w: Value) -> Value | None:
    attrs = dict(root.attrs)
    for side in ("low", "high"):
        amounts = producer(padded).attrs[side]
        if amounts[:2] != (0, 0):
            return None
        attrs[side] = tuple(a + b for a, b in zip(amounts[2:], attrs[side], strict=True))
    return unchecked(ops, P.conv, [x, w], **attrs)


RULES = [
    drop_resize_to_same_shape,
    drop_whole_slice,
    drop_copy,
    drop_concat_of_one,
    drop_empty_concat_parts,
    join_slices_that_fill_zeros,
    merge_reshapes,
    merge_broadcasts,
    merge_transposes,
    merge_slices,
    transpose_as_reshape,
    broadcast_as_reshape,
    broadcast_implicitly,
    gather_one_as_slice,
    merge_pad_into_conv,
]
