"""Taking a tensor across the edge of a subgraph when some of its sizes are only known inside."""

from collections.abc import Iterator

from sorus import primitives as P
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operands import Sizes
from sorus.ir.dims import Shape
from sorus.ir.dtypes import DType, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import zeros
from sorus.primitives.stash import TOKEN


def opened(ops: NodeOps, sizes: Sizes) -> Shape:
    """With a new symbol for each size that is not known."""
    return tuple(ops.symbols.fresh() if size is None else size for size in sizes)


class Parcel:
    """The elements go through a stash. A token and the unknown sizes go the ordinary way."""

    def __init__(self, ops: NodeOps, dtype: DType, sizes: Sizes) -> None:
        self.number, self.dtype, self.sizes = ops.symbols.fresh_stash(), dtype, sizes
        self.open_axes = [axis for axis, size in enumerate(sizes) if size is None]

    def sent(self, ops: NodeOps, x: Value) -> list[Value]:
        token = ops.emit(P.stash, zeros(ops, TOKEN), x, ops.scalar(0, i64), number=self.number)
        return [token, *(ops.sizes([x.shape[axis]], ()) for axis in self.open_axes)]

    def received(self, ops: NodeOps, values: Iterator[Value], shape: Shape | None = None) -> Value:
        """This takes what `sent` gave from `values`, and binds the new symbols of `shape`."""
        token, shape = next(values), opened(ops, self.sizes) if shape is None else shape
        for axis in self.open_axes:
            ops.emit_all(P.bind_size, [next(values)], {"symbol": shape[axis]})
        return ops.emit(P.unstash, token, number=self.number, shape=shape, dtype=self.dtype)
