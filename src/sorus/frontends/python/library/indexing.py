"""`x[index]`, to read and to write."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sorus import primitives as P
from sorus.errors import ExecutionIndexError, TypingError
from sorus.executable.interface import Form
from sorus.frontends.compose.indexing import checked_places, flat_places
from sorus.frontends.python.library import views
from sorus.frontends.python.library.bounds import expect_zero
from sorus.frontends.python.library.indices import (
    Entry,
    Index,
    Places,
    Position,
    checked_place,
    parse,
    span_of,
    true_places,
)
from sorus.frontends.python.library.operands import assigned, stored, viewable
from sorus.frontends.python.library.registry import operator_method
from sorus.frontends.python.library.views import Cut, Span
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Order, Tracer, array_or_scalar
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import i64
from sorus.ir.graph import Value
from sorus.ir.primitive import describe


class Picks(NamedTuple):
    """A selection as a gather: the `places` along one axis of `table`, a view of the array."""

    table: Tracer
    axis: int
    places: Value
    #: Whether NumPy puts the axes of `places` first in the result.
    leads: bool = False

    def arranged(self, picked: Tracer) -> Tracer:
        """A view of what the gather reads, with the axes in NumPy's order."""
        if not self.leads:
            return picked
        rank = self.places.rank
        return views.moved(picked, range(self.axis, self.axis + rank), range(rank))

    @property
    def view(self) -> Tracer:
        return self.arranged(views.gathered(self.table, self.places, self.axis))


def _is_element(entries: Sequence[Entry]) -> bool:
    return all(isinstance(entry.item, Position) for entry in entries)


def _has_arrays(entries: Sequence[Entry]) -> bool:
    return any(isinstance(entry.item, Places) for entry in entries)


def _basic(x: Tracer, entries: Sequence[Entry]) -> tuple[Tracer, Cut]:
    """All of an index but its arrays, whose axes stay whole, as a cut of a view of `x`."""
    spans: list[Span] = []
    shape: list[Dim] = []
    for axis, sizes, item in entries:
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            spans.append(span_of(item, sizes[0]))
            shape.append(spans[-1].size)
        elif isinstance(item, Places):
            spans += [Span(0, size) for size in sizes]
            shape += sizes
        elif isinstance(item, Position) and isinstance(item.place, Value):
            x = views.gathered(x, ops().reshape(item.place, (1,)), axis)
            spans.append(Span(0, 1))
        elif isinstance(item, Position) and not isinstance(item.place, Value):
            spans.append(Span(checked_place(item.place, axis, sizes[0]), 1))
    return x, Cut(tuple(spans), tuple(shape))


def _element(x: Tracer, entries: Sequence[Entry]) -> Picks:
    """One element, found without reading or writing back a whole row."""
    places = [
        checked_places(ops(), item.place, axis, size)
        if isinstance(item.place, Value)
        else ops().sizes([checked_place(item.place, axis, size)], ())
        for axis, (size,), item in entries
        if isinstance(item, Position)
    ]
    return Picks(views.regrouped(x, [dims.product(x.dims)]), 0, flat_places(ops(), places, x.dims))


def _index_shape(shapes: Sequence[Shape]) -> Shape:
    """`common_shape`, with the error that NumPy raises for indices."""
    common = shapes[0]
    for shape in shapes[1:]:
        message = "indices of shapes ", *describe(common), " and ", *describe(shape)
        for a, b in zip(common[::-1], shape[::-1], strict=False):
            clash = dims.ifzero(a - 1, 0, dims.ifzero(b - 1, 0, a - b))
            expect_zero(clash, ExecutionIndexError, *message, " don't broadcast")
        common = ops().common_shape(common, shape)
    return common


def _advanced(x: Tracer, entries: Sequence[Entry]) -> Picks:
    x, cut = _basic(x, entries)
    x, builder = cut.of(x), ops()
    arrays = [(axis, sizes, item) for axis, sizes, item in entries if isinstance(item, Places)]
    lengths = [dims.product(sizes) for _, sizes, _ in arrays]
    places = [true_places(item.value) if item.is_mask else item.value for *_, item in arrays]
    if len(places) > 1:
        shape = _index_shape([value.shape for value in places])
        for i, (axis, _, item) in enumerate(arrays):
            places[i] = builder.broadcast(places[i], shape)
            if not item.is_mask:
                places[i] = checked_places(ops(), places[i], axis, lengths[i])
    # The indexed axes become one, where the first of them is.
    is_indexed: list[bool] = []
    first = None
    for entry in entries:
        if isinstance(entry.item, Places):
            first = len(is_indexed) if first is None else first
            is_indexed += [True] * len(entry.sizes)
        elif entry.item is None or isinstance(entry.item, slice):
            is_indexed.append(False)
    assert first is not None
    indexed = [axis for axis, flag in enumerate(is_indexed) if flag]
    x = views.moved(x, indexed, range(first, first + len(indexed)))
    shape = (*x.dims[:first], dims.product(lengths), *x.dims[first + len(indexed) :])
    # Beside an array, an integer counts as one too.
    marked = [i for i, entry in enumerate(entries) if isinstance(entry.item, Places | Position)]
    leads = marked[-1] - marked[0] >= len(marked)
    return Picks(views.regrouped(x, shape), first, flat_places(ops(), places, lengths), leads)


def _picks(x: Tracer, entries: Sequence[Entry]) -> Picks | None:
    if _has_arrays(entries):
        return _advanced(x, entries)
    if len(entries) < 2 or not _is_element(entries):
        return None
    places = [item.place for *_, item in entries if isinstance(item, Position)]
    return _element(x, entries) if any(isinstance(place, Value) for place in places) else None


def _parsed(x: Tracer, index: Any) -> Index:
    if x.form is Form.PYTHON:
        raise blamed(TypingError, f"a Python {x.describe()} can't be indexed")
    return parse(index, x.dims)


@operator_method("__getitem__")
def getitem(x: Tracer, index: Any) -> Any:
    entries, has_scalar_array = _parsed(x, index)
    x = viewable(x)
    picks = _picks(x, entries)
    if picks is None:
        whole, cut = _basic(x, entries)
        view = cut.of(whole)
        if _is_element(entries):
            return array_or_scalar(view.value)
        return views.fresh(view.value, view.order) if has_scalar_array else view
    if _is_element(entries):
        return array_or_scalar(picks.view.value)
    # In memory, NumPy always puts the axes of the index arrays first.
    is_first = picks.leads or all(size == 1 for size in picks.table.dims[: picks.axis])
    orders = [item.order for *_, item in entries if isinstance(item, Places) and not item.is_mask]
    return views.fresh(picks.view.value, max([x.order, *orders]) if is_first else Order.UNKNOWN)


@operator_method("__setitem__")
def setitem(x: Tracer, index: Any, new: Any) -> None:
    if x.form is not Form.ARRAY:
        raise blamed(TypingError, f"a {x.describe()} can't be changed: use an array")
    entries = _parsed(x, index).entries
    if _fill_under_mask(x, entries, new):
        return
    picks = _picks(x, entries)
    if picks:
        target = picks.view
    else:
        whole, cut = _basic(x, entries)
        target = cut.of(whole)
        # `x[i] += 1` ends by assigning the view that it has just changed.
        if views.is_same_cut(new, target) and target.is_writable:
            return
    target.write(assigned(new, target.dtype, target.dims))


def _fill_under_mask(x: Tracer, entries: Sequence[Entry], new: Any) -> bool:
    """Assign one number under one mask, which needs no size that depends on the data."""
    arrays = [(i, item) for i, (*_, item) in enumerate(entries) if isinstance(item, Places)]
    if len(arrays) != 1 or not arrays[0][1].is_mask:
        return False
    builder, number = ops(), stored(new, x.dtype)
    if number.type.size != 1:
        return False
    ((position, mask),) = arrays
    x, cut = _basic(x, entries)
    target = cut.of(x)
    after = sum(item is None or isinstance(item, slice) for *_, item in entries[position:])
    flags = builder.reshape(mask.value, (*entries[position].sizes, *(1,) * after))
    target.write(builder.apply(P.where, flags, builder.reshape(number, ()), target.value))
    return True


def picks_of(x: Tracer, index: Any) -> Picks:
    """Any index as a gather."""
    entries = _parsed(x, index).entries
    picks = _picks(x, entries)
    if picks:
        return picks
    whole, cut = _basic(x, entries)
    return Picks(views.regrouped(cut.of(whole), (1, *cut.shape)), 0, ops().scalar(0, i64))
