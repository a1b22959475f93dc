"""What gradient and batching rules are written with. docs/transforms.md has the conventions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from sorus.ir import dims
from sorus.ir.core import literal_of
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Value
from sorus.ir.literal import SMALL
from sorus.ir.primitive import PRIMITIVES, Fusion, Primitive
from sorus.ir.types import TensorType

if TYPE_CHECKING:
    from sorus.primitives.ops import Ops

#: How far a search follows a chain of updates, which keeps it linear.
MOST_PARTS = 16


class Sparse(NamedTuple):
    """A cotangent that is zero in most places, so it is added to the total in place."""

    add_to: Callable[[Value], Value]


#: What a gradient rule gives for an input. None is zero.
Cotangent: TypeAlias = Value | Sparse | None


def zero_gradient(ops: Ops, g: Any, result: Any, *inputs: Value, **attrs: Any) -> tuple[None, ...]:
    """For steps and constants. What depends on an input only through these is not active."""
    return (None,) * len(inputs)


def zeros(ops: Ops, like: TensorType) -> Value:
    return ops.broadcast(ops.scalar(0, like.dtype), like.shape)


def is_zero(value: Value) -> bool:
    """Whether `value` is a view of the number 0, as `zeros` makes."""
    while value.node and value.node.op.fusion is Fusion.VIEW:
        (value,) = value.node.inputs
    # A few zeros are folded into a constant.
    literal = literal_of(value)
    return literal is not None and 0 < literal.size <= SMALL and not literal.read().any()


def is_untouched(total: Value, shape: Shape, *, starts: Shape, steps: Sequence[int]) -> bool:
    """Whether a slice of `total` is zero, since it is zeros with a few other slices filled in."""
    for _ in range(MOST_PARTS):
        node = total.node
        if node is None or node.op is not PRIMITIVES["update_slice"]:
            return is_zero(total)
        total, other = node.inputs
        theirs = zip(node.attrs["starts"], other.shape, node.attrs["steps"], strict=True)
        if not any(map(_are_apart, zip(starts, shape, steps, strict=True), theirs)):
            return False
    return False


def _are_apart(*ranges: tuple[Dim, Dim, int]) -> bool:
    (a, a_count, a_step), (b, b_count, b_step) = ranges
    gaps = b - a - a_count, a - b - b_count
    return a_step == b_step == 1 and any(dims.bounds(gap)[0] >= 0 for gap in gaps)


def move_axis(ops: Ops, x: Value, source: int, destination: int) -> Value:
    perm = [axis for axis in range(x.rank) if axis != source]
    perm.insert(destination, source)
    return ops.transpose(x, perm)


def _operator(name: str, swapped: bool = False) -> Callable[[Term, Term | float], Term]:
    # By name, since the records' own rules are written with these operators.
    if swapped:
        return lambda x, y: apply(PRIMITIVES[name], y, x)
    return lambda x, y: apply(PRIMITIVES[name], x, y)


class Term:
    """A value with arithmetic operators, so that a derivative reads as its formula."""

    def __init__(self, ops: Ops, value: Value) -> None:
        self.ops = ops
        self.value = value

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __and__, __or__, equals = _operator("and"), _operator("or"), _operator("equal")

    def __neg__(self) -> Term:
        return apply(PRIMITIVES["neg"], self)

    def emit(self, op: Primitive, /, **attrs: Any) -> Term:
        return Term(self.ops, self.ops.emit(op, self.value, **attrs))


def apply(op: Primitive, *operands: Term | float) -> Term:
    """An elementwise operation. Numbers take the dtype of the last term."""
    ops = next(x.ops for x in operands if isinstance(x, Term))
    return Term(ops, ops.apply(op, *(x.value if isinstance(x, Term) else x for x in operands)))


def formula(rule: Callable[..., Any]) -> Callable[..., Sequence[Cotangent]]:
    """A gradient rule from `(g, result, *inputs, **attrs)` on terms, which gives a term or None
    for each input, or just a term if there is one input."""

    def gradient(ops: Ops, *values: Value, **attrs: Any) -> list[Cotangent]:
        terms = rule(*(Term(ops, value) for value in values), **attrs)
        return [term and term.value for term in (terms if isinstance(terms, tuple) else (terms,))]

    return rule if rule is zero_gradient else gradient


class Batch(NamedTuple):
    """A use of `op` in which the inputs marked in `flags` have a new first axis of `size`."""

    op: Primitive
    size: Dim
    flags: tuple[bool, ...]

    def filled(self, ops: Ops, inputs: Sequence[Value]) -> list[Value]:
        """The leading inputs, each with the batch axis."""
        return [
            x if flag else ops.broadcast(x, (self.size, *x.shape))
            for x, flag in zip(inputs, self.flags, strict=False)
        ]

    def aligned(self, ops: Ops, inputs: Sequence[Value]) -> list[Value]:
        """Inputs that broadcast from the right, with the batch axis left of all other axes."""
        pairs = list(zip(inputs, self.flags, strict=True))
        rank = max(x.rank + (not flag) for x, flag in pairs)
        return [ops.unsqueeze(x, range(1, 1 + rank - x.rank)) if flag else x for x, flag in pairs]


def over_leading_axes(ops: Ops, batch: Batch, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
    """The batching rule of operations that broadcast, and the default of elementwise ones."""
    return ops.emit_all(batch.op, batch.aligned(ops, inputs), attrs)


def along_next_axes(ops: Ops, batch: Batch, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
    """The batching rule of operations along `axis` or `axes`, and the default of reductions."""
    if "axis" in attrs:
        attrs["axis"] += 1
    else:
        attrs["axes"] = tuple(axis + 1 for axis in attrs["axes"])
    return ops.emit_all(batch.op, batch.filled(ops, inputs), attrs)
