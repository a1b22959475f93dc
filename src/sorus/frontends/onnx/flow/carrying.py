"""How each tensor gets from one turn of a loop to the next, and out of the loop."""

from collections.abc import Callable, Set
from typing import TypeAlias

from sorus import primitives as P
from sorus.frontends.onnx.flow.outlines import visible
from sorus.frontends.onnx.flow.parcels import Parcel
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operands import Sizes
from sorus.ir import dims
from sorus.ir.dims import Dim, Sym
from sorus.ir.dtypes import i64
from sorus.ir.graph import Graph, Node, Value
from sorus.ir.types import TensorType
from sorus.primitives.rules import Term, move_axis, zeros
from sorus.primitives.shapes import with_size
from sorus.primitives.stash import TOKEN
from sorus.transforms.cloning import splice

#: Gives a tensor's last value, once the loop is closed.
Receiver: TypeAlias = Callable[[], Value]


class Carrier:
    """Finishes a loop around a body that has been built. `hidden` are the symbols of the body."""

    def __init__(
        self,
        outer: NodeOps,
        inner: NodeOps,
        index: Sym,
        count: Dim,
        hidden: Set[str],
        *,
        is_counted: bool,
    ) -> None:
        self.outer, self.inner, self.index, self.count = outer, inner, index, count
        self.hidden, self.is_counted = hidden, is_counted
        #: Builds what comes before the body.
        self.opening = inner.inside(Graph())
        #: By the parameter of the body: its first value, its next one, and its last.
        self._first: dict[Value, Value] = {}
        self._next: dict[Value, Value] = {}
        self._last: dict[Value, Value] = {}
        #: What takes the place of each parameter that comes in a parcel.
        self._received: dict[Value, Value] = {}
        self._turns = None if is_counted else self._param(outer.scalar(0, i64))
        if self._turns:
            self.opening.emit_all(P.bind_size, [self._turns], {"symbol": index})

    def state(self, first: Value, param: Value, following: Value, sizes: Sizes) -> Receiver:
        if None not in sizes:
            self._first[param], self._next[param] = first, following
            return lambda: self._last[param]
        if sizes.count(None) == 1 and (joins := _appends(param, following, sizes.index(None))):
            return self._appended(first, param, joins)
        parcel = Parcel(self.outer, param.dtype, sizes)
        params = [self._param(value) for value in parcel.sent(self.outer, first)]
        self._next.update(zip(params, parcel.sent(self.inner, following), strict=True))
        self._received[param] = parcel.received(self.opening, iter(params), param.shape)
        return lambda: parcel.received(self.outer, (self._last[x] for x in params))

    def collected(self, piece: Value) -> tuple[Receiver, Value]:
        """The pieces of all turns, joined on the first axis; and the rows of the earlier turns."""
        if self.is_counted and None not in visible(piece.shape, self.hidden):
            return self._filled_in(piece)
        return self._stashed(piece)

    def close(self, goes_on: Value | None) -> None:
        outer, inner, body = self.outer, self.inner, self.inner.graph
        body.params = list(self._first)
        if self._turns and goes_on:
            turns = self._next[self._turns] = inner.sizes([self.index + 1], ())
            has_more = inner.apply(P.less, turns, inner.sizes([self.count], ()))
            conditions = [inner.apply(P.and_, goes_on, has_more)]
            starts = [outer.apply(P.less, 0, outer.sizes([self.count], ()))]
            op, attrs = P.while_, dict[str, Dim]()
        else:
            conditions, starts = [], []
            op, attrs = P.for_, {"count": self.count, "index": self.index}
        body.results = [*conditions, *(self._next[param] for param in body.params)]
        for param, value in self._received.items():
            param.replace_with(value)
        splice(P.Ops(body, body.first), self.opening.graph)
        outputs = outer.emit_all(op, [*starts, *self._first.values()], attrs, [body])
        self._last = dict(zip(body.params, outputs, strict=True))

    def _param(self, first: Value) -> Value:
        param = Value(first.type)
        self._first[param] = first
        return param

    def _filled_in(self, piece: Value) -> tuple[Receiver, Value]:
        rows, *rest = piece.shape
        shape = (self.count * rows, *rest)
        whole = self._param(zeros(self.outer, TensorType(piece.dtype, shape)))
        place = {"starts": (self.index * rows, *[0] * len(rest)), "steps": (1,) * piece.rank}
        is_empty = self.count == 0
        self._next[whole] = (
            whole if is_empty else self.inner.emit(P.update_slice, whole, piece, **place)
        )
        return lambda: self._last[whole], self.opening.sizes([self.index * rows], ())

    def _stashed(self, piece: Value) -> tuple[Receiver, Value]:
        outer, inner = self.outer, self.inner
        parcel = Parcel(outer, piece.dtype, (None, *visible(piece.shape[1:], self.hidden)))
        token = self._param(zeros(outer, TOKEN))
        rows, *others = sizes = [self._param(outer.scalar(0, i64)) for _ in parcel.open_axes]
        is_first = Term(inner, rows).equals(0)
        for earlier, axis in zip(others, parcel.open_axes[1:], strict=True):
            size = self._next[earlier] = inner.sizes([piece.shape[axis]], ())
            agrees = is_first | Term(inner, earlier).equals(Term(inner, size))
            inner.require_true(agrees.value, "a scan output changes its shape from turn to turn")
        start = inner.apply(P.mul, rows, inner.sizes([dims.product(piece.shape[1:])], ()))
        self._next[token] = inner.emit(P.stash, token, piece, start, number=parcel.number)
        self._next[rows] = inner.apply(P.add, rows, inner.sizes([piece.shape[0]], ()))
        return lambda: parcel.received(outer, (self._last[x] for x in (token, *sizes))), rows

    def _appended(self, first: Value, param: Value, joins: list[Node]) -> Receiver:
        """State that is only added to needn't be copied at each turn."""
        outer, inner, opening, axis = self.outer, self.inner, self.opening, joins[0].attrs["axis"]
        pieces = [
            inner.reshape(x, with_size(param.shape, axis, x.shape[axis]))
            for node in joins
            for x in node.inputs[1:]
        ]
        piece = inner.emit(P.concat, *pieces, axis=axis) if len(pieces) > 1 else pieces[0]
        receive, rows = self.collected(move_axis(inner, piece, axis, 0))
        size = opening.apply(P.add, rows, opening.sizes([first.shape[axis]], ()))
        opening.emit_all(P.bind_size, [size], {"symbol": param.shape[axis]})
        inner.graph.results = [x for x in inner.graph.results if x is not joins[-1].output]
        for node in reversed(joins):
            node.erase()
        return lambda: outer.emit(P.concat, first, move_axis(outer, receive(), 0, axis), axis=axis)


def _appends(param: Value, result: Value, axis: int) -> list[Node]:
    """The joins that lead from `param` to `result`, if nothing else reads what they extend."""
    joins: list[Node] = []
    value = result
    while sum(value.users.values()) == 1:
        node = value.node
        if value is param:
            return joins[::-1]
        if (
            not node
            or node.op is not P.concat
            or node.attrs["axis"] != axis
            or len(node.inputs) < 2
        ):
            break
        joins.append(node)
        value = node.inputs[0]
    return []
