"""The views that indexing and the shape functions are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sorus import primitives as P
from sorus.executable.interface import Form
from sorus.frontends.python.trace import origin
from sorus.frontends.python.tracer import Cell, Order, Step, Tracer, array
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Value
from sorus.primitives import Ops


class Span(NamedTuple):
    """Evenly spaced places along one axis."""

    start: Dim
    size: Dim
    step: int = 1

    def part(self, inner: "Span") -> "Span":
        step = 1 if inner.size == 1 else self.step * inner.step
        return Span(self.start + inner.start * self.step, inner.size, step)


@dataclass(frozen=True)
class Cut:
    """A span of each axis, and then a reshape that only adds or drops axes of size 1."""

    spans: tuple[Span, ...]
    shape: Shape

    def _is_all_of(self, whole: Value) -> bool:
        return self.spans == tuple(Span(0, size) for size in whole.shape)

    def read(self, builder: Ops, whole: Value) -> Value:
        if not self._is_all_of(whole):
            starts, sizes, steps = zip(*self.spans, strict=True)
            whole = builder.emit(P.slice_, whole, starts=starts, shape=sizes, steps=steps)
        return builder.reshape(whole, self.shape)

    def write(self, builder: Ops, whole: Value, part: Value) -> Value:
        part = builder.reshape(part, [span.size for span in self.spans])
        if self._is_all_of(whole):
            return part
        starts, _, steps = zip(*self.spans, strict=True)
        return builder.emit(P.update_slice, whole, part, starts=starts, steps=steps)

    def order_in(self, x: Tracer) -> Order:
        if x.order is Order.UNKNOWN:
            return Order.SLICED if has_one_long_axis(self.shape) else x.order
        pairs = list(zip(self.spans, x.dims, strict=True))
        while pairs and pairs[0][0].size == 1:
            del pairs[0]
        is_one_run = all(span.step == 1 or span.size == 1 for span, _ in pairs) and all(
            span.size == size for span, size in pairs[1:]
        )
        return x.order if is_one_run else Order.SLICED

    def of(self, x: Tracer) -> Tracer:
        # As one cut, `x[i][j] = 0` writes one element and not a whole row.
        outer = _last_step(x)
        merged = self._within(outer) if isinstance(outer, Cut) and x.region.is_visible else None
        if merged is None:
            return x.viewed(Step(self.read, self.write), self.order_in(x), self.shape)
        steps = (*x.steps[:-1], Step(merged.read, merged.write))
        return Tracer(x.cell, Form.ARRAY, self.order_in(x), steps, self.shape)

    def _within(self, outer: "Cut") -> "Cut | None":
        pairs = list(zip(self.spans, outer.shape, strict=True))
        if any(size == 1 and span.size != 1 for span, size in pairs):
            return None
        inner = (span for span, size in pairs if size != 1)
        spans = (span if span.size == 1 else span.part(next(inner)) for span in outer.spans)
        return Cut(tuple(spans), self.shape)


def _last_step(x: Tracer) -> object:
    """The object whose methods are the last step to a view, if there is one."""
    return getattr(x.steps[-1].read, "__self__", None) if x.steps else None


def has_one_long_axis(shape: Shape) -> bool:
    """Whether the order of the axes can't matter."""
    return sum(size != 1 for size in shape) <= 1


def fresh(value: Value, order: Order = Order.DENSE) -> Tracer:
    """A new array that NumPy lays out like an array of this order."""
    is_dense = order is not Order.UNKNOWN or has_one_long_axis(value.shape)
    return array(value, Order.DENSE if is_dense else Order.UNKNOWN)


def sliced(x: Tracer, spans: dict[int, Span]) -> Tracer:
    every = tuple(spans.get(axis, Span(0, size)) for axis, size in enumerate(x.dims))
    return Cut(every, tuple(span.size for span in every)).of(x)


def transposed(x: Tracer, perm: Sequence[int]) -> Tracer:
    inverse = [perm.index(axis) for axis in range(x.ndim)]
    step = Step(lambda b, x: b.transpose(x, perm), lambda b, whole, x: b.transpose(x, inverse))
    long_axes = [axis for axis in perm if x.dims[axis] != 1]
    order = x.order if long_axes == sorted(long_axes) else Order.UNKNOWN
    return x.viewed(step, order, tuple(x.dims[axis] for axis in perm))


def moved(x: Tracer, sources: Sequence[int], destinations: Sequence[int]) -> Tracer:
    perm = [axis for axis in range(x.ndim) if axis not in sources]
    for destination, source in sorted(zip(destinations, sources, strict=True)):
        perm.insert(destination, source)
    return transposed(x, perm)


def regrouped(x: Tracer, shape: Sequence[Dim]) -> Tracer:
    """A reshape that is a view whatever the order in memory, unlike NumPy's."""
    before, after = x.dims, tuple(shape)
    step = Step(lambda b, x: b.reshape(x, after), lambda b, whole, x: b.reshape(x, before))
    return x.viewed(step, x.order, after)


def gathered(x: Tracer, indices: Value, axis: int) -> Tracer:
    """What `take` reads, as a view."""
    step = Step(
        lambda b, whole: b.emit(P.gather, whole, indices, axis=axis),
        lambda b, whole, part: b.emit(P.scatter, whole, indices, part, axis=axis, add=False),
    )
    is_one_run = indices.type.size == 1 and all(size == 1 for size in x.dims[:axis])
    order = x.order if is_one_run else max(x.order, Order.SLICED)
    return x.viewed(step, order, (*x.dims[:axis], *indices.shape, *x.dims[axis + 1 :]))


def read_only(x: Tracer, order: Order) -> Tracer:
    return x.viewed(Step(lambda b, x: x), order, x.dims)


def contiguous(x: Tracer, order: Order = Order.DENSE) -> Tracer:
    """`x` if it has no gaps and is in this order, or else a copy. Where that can't be told, a
    write to either spoils the other."""
    if x.order is Order.DENSE and (order is Order.DENSE or has_one_long_axis(x.dims)):
        x.cell.assumes_order = True
        return x
    result = fresh(x.value, order)
    for cell in (x.cell, *x.cell.partners):
        result.cell.entangle(cell, f"the call at {''.join(origin())} may give a view or a copy")
    return result


def is_same_cut(x: Any, target: Tracer) -> bool:
    if not (isinstance(x, Tracer) and x.cell is target.cell and x.steps[:-1] == target.steps[:-1]):
        return False
    return isinstance(_last_step(x), Cut) and _last_step(x) == _last_step(target)


@dataclass(frozen=True, eq=False)
class _Row:
    parent: Tracer
    index: int

    @property
    def cut(self) -> Cut:
        rest = self.parent.dims[1:]
        return Cut((Span(self.index, 1), *(Span(0, size) for size in rest)), rest)

    def read(self, builder: Ops, whole: Value) -> Value:
        return self.cut.read(builder, whole)

    def write(self, builder: Ops, whole: Value, part: Value) -> Value:
        return self.cut.write(builder, whole, part)


def rows(stacked: Tracer, form: Form) -> list[Tracer]:
    """The rows of an array of static length, which emit no nodes until they are read. Arrays are
    views of `stacked`, and scalars keep the values that it has now."""
    count = stacked.dims[0]
    assert isinstance(count, int)
    parent = stacked if form is Form.ARRAY else Tracer(Cell(stacked.value))
    steps = [Step(row.read, row.write) for row in (_Row(parent, i) for i in range(count))]
    return [
        Tracer(parent.cell, form, parent.order, (*parent.steps, step), parent.dims[1:])
        for step in steps
    ]


def _row_of(x: Tracer) -> _Row | None:
    row = _last_step(x)
    return row if isinstance(row, _Row) and row.parent.cell is x.cell else None


def runs(items: Sequence[Tracer]) -> list[tuple[Tracer, bool]]:
    """`items`, with evenly spaced rows of one array replaced by one view that has them along its
    first axis. Such a view is marked True."""
    found = [_row_of(item) for item in items]
    result, position = [], 0
    while position < len(items):
        first, count, step = found[position], 1, 0
        while first and position + count < len(items):
            row = found[position + count]
            if row is None or row.parent is not first.parent:
                break
            step = step or row.index - first.index
            if not step or row.index != first.index + count * step:
                break
            count += 1
        if first and count > 1:
            result.append((sliced(first.parent, {0: Span(first.index, count, step)}), True))
        else:
            result.append((items[position], False))
        position += count
    return result
