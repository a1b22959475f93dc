"""The builder that a converter gets for one node."""

from collections.abc import Collection, Sequence

from onnx import TensorProto

from sorus import primitives as P
from sorus.errors import ExecutionError, TypingError, UnsupportedError
from sorus.frontends.onnx import tensors
from sorus.frontends.onnx.symbols import Symbols
from sorus.frontends.source import ModelSource
from sorus.ir import core, dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import i64
from sorus.ir.graph import Graph, Origin, Value
from sorus.ir.primitive import describe
from sorus.ir.types import MAX_RANK


class NodeOps(P.Ops):
    """Shapes, indices and axes all reach a converter as `Dim`s, whether they are constants,
    functions of the input sizes or run-time data. So one converter serves all three."""

    def __init__(
        self,
        graph: Graph,
        origin: Origin,
        source: ModelSource,
        symbols: Symbols,
        opset: int,
        output_count: int,
    ) -> None:
        super().__init__(graph, origin=origin)
        self.source = source
        self.symbols = symbols
        self.opset = opset
        self.output_count = output_count

    def inside(self, graph: Graph) -> "NodeOps":
        """A builder for a subgraph of the same node."""
        return NodeOps(graph, self.origin, self.source, self.symbols, self.opset, self.output_count)

    def tensor(self, tensor: TensorProto) -> Value:
        return self.constant(tensors.literal_of(tensor, self.source))

    def integers(
        self, operand: Value, name: str, *, saturate: bool = False, most: int = 2 * MAX_RANK
    ) -> list[Dim]:
        """The elements of a vector. At run time, one beyond ±2**48 is an error, unless
        `saturate` is set."""
        count = operand.type.size
        if operand.rank > 1:
            raise TypingError(f"{name} must be a vector, not {operand.type}")
        if not isinstance(count, int):
            raise UnsupportedError(f"{name} needs a fixed length, not {count}")
        if count > most:
            raise TypingError(f"{name} has {count} entries, and the limit is {most}")
        literal, known = core.literal_of(operand), core.sizes_of(operand)
        if literal:
            return [int(number) for number in literal.read().flat]
        if known is not None:
            return list(known.flat)
        vector = self.reshape(self.cast(operand, i64), [count])
        if saturate:
            vector = self.apply(P.maximum, vector, -dims.MAX_SIZE)
            vector = self.apply(P.minimum, vector, dims.MAX_SIZE)
        # Symbols are never negative, so each element is the difference of two.
        positive = self.apply(P.maximum, vector, 0)
        negative = self.apply(P.sub, positive, vector)
        entries = (core.sizes_of(self.element(operand, index)) for index in range(count))
        return [
            self._bind_element(positive, index) - self._bind_element(negative, index)
            if entry is None
            else entry.item()
            for index, entry in enumerate(entries)
        ]

    def element(self, vector: Value, index: int) -> Value:
        """As a scalar. What was known before it was joined with run-time data stays known."""
        node = vector.node
        if node and node.op is P.concat and all(part.type.is_static for part in node.inputs):
            for vector in node.inputs:
                if index < (count := dims.bounds(vector.type.size)[0]):
                    break
                index -= count
        return self.reshape(self.slice_axis(vector, 0, index, 1) if vector.rank else vector, ())

    def _bind_element(self, vector: Value, index: int) -> Dim:
        element = self.reshape(self.slice_axis(vector, 0, index, 1), ())
        return self._bind(element, self.symbols.fresh_operand())

    def _bind(self, scalar: Value, symbol: Dim) -> Dim:
        self.emit_all(P.bind_size, [scalar], {"symbol": symbol})
        return symbol

    def size_from(self, scalar: Value) -> Dim:
        """An i64 scalar as a size."""
        known = core.sizes_of(scalar)
        return self._bind(scalar, self.symbols.fresh()) if known is None else known.item()

    def settled(self, size: Dim) -> Dim:
        """A size as one symbol, if it comes from run-time data. That keeps later sizes short."""
        if not self.symbols.holds_operand(size):
            return size
        return self._bind(self.sizes([size], ()), self.symbols.fresh())

    def shortened(self, number: Dim) -> Dim:
        """As `settled`, for a step on the way to a size, which must not be negative either."""
        if not self.symbols.holds_operand(number):
            return number
        return self._bind(self.sizes([number], ()), self.symbols.fresh_operand())

    def shape_from(self, operand: Value) -> Shape:
        return tuple(map(self.settled, self.integers(operand, "the shape")))

    def axes(self, operand: Value, rank: int) -> list[Dim]:
        """Distinct axes, counted from the start."""
        axes: list[Dim] = []
        for axis in self.integers(operand, "axes"):
            if not rank:
                raise TypingError("a scalar has no axes")
            outside = dims.maximum(-rank - axis, axis - rank + 1, 0)
            self.require_zero(outside, ("axis ", axis, f" is out of range for {rank} axes"))
            axis = self.shortened(if_negative(axis, axis + rank, axis))
            for other in axes:
                self.require_nonzero(axis - other, "axis ", axis, " is given twice")
            axes.append(axis)
        return axes

    def require_nonzero(self, dim: Dim, *message: type[ExecutionError] | str | Dim) -> None:
        self.require_zero(dims.ifzero(dim, 1, 0), message)

    def require_true(self, condition: Value, message: str) -> None:
        known = core.sizes_of(condition)
        if known is None:
            self.emit_all(P.assert_, [condition], {"message": (message,)})
        else:
            self.require_nonzero(known.item(), message)

    def as_scalar(self, x: Value, name: str) -> Value:
        """Exporters often write a scalar as a vector of one element."""
        self.require_zero(x.type.size - 1, (f"{name} must be a scalar, not ", *describe(x.shape)))
        return self.reshape(x, ())

    def fitted(self, x: Value, shape: Shape) -> Value:
        """`x`, ready to combine with a tensor of `shape` that must not stretch."""
        if x.rank > len(shape):
            raise TypingError(f"{x.type} has too many axes to broadcast to {list(shape)}")
        pairs = zip(x.shape, shape[len(shape) - x.rank :], strict=True)
        return self.broadcast(x, [1 if have == 1 else want for have, want in pairs])


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise UnsupportedError(f"{name}={value!r} is not supported: use {', '.join(choices)}")
    return value


def if_negative(test: Dim, negative: Dim, otherwise: Dim) -> Dim:
    return dims.ifzero(dims.minimum(test, 0), otherwise, negative)


def lookup(key: Dim, keys: Sequence[Dim], values: Sequence[Dim], default: Dim) -> Dim:
    """The value whose key equals `key`. Any of them may be known only at run time."""
    for candidate, value in zip(keys, values, strict=True):
        default = dims.ifzero(candidate - key, value, default)
    return default


def flags(axes: Sequence[Dim], rank: int) -> list[Dim]:
    """For each axis, 1 if it is among `axes` and otherwise 0."""
    return [lookup(axis, axes, [1] * len(axes), 0) for axis in range(rank)]
