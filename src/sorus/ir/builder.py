"""Making nodes: each is typed as it is made, and folded if its inputs are known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sorus.errors import ExecutionError, SorusError
from sorus.ir import core, dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType, i32, i64
from sorus.ir.graph import Graph, Node, Origin, Value, sizes_in
from sorus.ir.literal import SMALL, Literal, roots_of
from sorus.ir.primitive import Checks, Effect, Message, Primitive
from sorus.ir.types import TensorType

#: Over the constants that a program holds. Folds that each double one would else have no end.
_MOST_GROWTH = 16


class Builder:
    """Adds nodes to `graph`, before the node `before` or else at the end."""

    def __init__(self, graph: Graph, before: Node | None = None, origin: Origin = ()) -> None:
        self.graph = graph
        self.before = before
        self.origin = origin

    def emit(self, op: Primitive, /, *inputs: Value, **attrs: Any) -> Value:
        (result,) = self.emit_all(op, inputs, attrs)
        return result

    def emit_all(
        self,
        op: Primitive,
        inputs: Sequence[Value],
        attrs: Mapping[str, Any],
        regions: Sequence[Graph] = (),
    ) -> tuple[Value, ...]:
        checks = Checks()
        try:
            types = op.result_types(checks, [value.type for value in inputs], attrs, regions)
        except SorusError as error:
            raise self.blamed(error) from None
        self.enforce(checks)
        folded = self.fold(op, inputs, attrs, types)
        return (folded,) if folded else self.append(op, inputs, attrs, types, regions).outputs

    def append(
        self,
        op: Primitive,
        inputs: Sequence[Value],
        attrs: Mapping[str, Any],
        types: Sequence[TensorType],
        regions: Sequence[Graph] = (),
    ) -> Node:
        """Add a node whose types are already known."""
        return self.graph.insert(Node(op, inputs, attrs, types, self.origin, regions), self.before)

    def blamed(self, error: SorusError) -> SorusError:
        return _blamed(self.origin, error)

    def enforce(self, checks: Checks) -> None:
        for zero, message in checks.pending:
            self.append(core.require, (), {"zero": zero, "message": message}, ())

    def require_zero(self, dim: Dim, message: Message) -> None:
        """Refuse now if `dim` can't be zero, and check at run time if it might not be."""
        checks = Checks()
        try:
            checks.zero(dim, *message)
        except SorusError as error:
            raise self.blamed(error) from None
        self.enforce(checks)

    def constant(self, data: Literal | ArrayLike, dtype: DType | None = None) -> Value:
        literal = data if isinstance(data, Literal) else Literal.of(data, dtype)
        return self.append(core.constant, (), {"value": literal}, [literal.type]).output

    def sizes(
        self, values: Sequence[Dim], shape: tuple[int, ...] | None = None, dtype: DType = i64
    ) -> Value:
        """A tensor that holds sizes: a vector, unless `shape` says otherwise."""
        shape = (len(values),) if shape is None else shape
        if all(isinstance(dim, int) for dim in values):
            wrapped = [dim % (1 << 64) for dim in values]
            return self.constant(np.array(wrapped, np.uint64).astype(dtype).reshape(shape))
        if dtype == i32:
            for dim in values:
                excess = dims.maximum(dim - (1 << 31) + 1, -dim - (1 << 31), 0)
                self.require_zero(excess, ("the size ", dim, " overflows int32"))
        attrs = {"values": tuple(values), "shape": shape, "dtype": dtype}
        return self.append(core.sizes, (), attrs, [TensorType(dtype, shape)]).output

    def fold(
        self,
        op: Primitive,
        inputs: Sequence[Value],
        attrs: Mapping[str, Any],
        types: Sequence[TensorType],
    ) -> Value | None:
        """The result as a constant or as symbolic sizes, if it can be had without running."""
        if op is core.constant or op is core.sizes or op.effect is not Effect.NONE or op.regions:
            return None
        if (
            not op.folds
            or len(types) != 1
            or not types[0].is_static
            or any(True for _ in sizes_in(tuple(attrs.values())))
        ):
            return None
        literals = [core.literal_of(value) for value in inputs]
        known = [literal for literal in literals if literal]
        if len(known) == len(inputs):
            return self.fold_constants(op, known, attrs, types[0])
        return self._fold_sizes(op, inputs, attrs, types[0])

    def fold_constants(
        self, op: Primitive, inputs: list[Literal], attrs: Mapping[str, Any], type_: TensorType
    ) -> Value | None:
        size = dims.evaluate(type_.size, {})
        if size > max(SMALL, sum(literal.size for literal in inputs)):
            return None  # Computing it costs less than storing it.
        if size > max(SMALL, _MOST_GROWTH * sum(roots_of(inputs).values())):
            return None
        if size == 0 and not op.may_fail:
            # The reference might still fill an array as large as the other axes.
            return self.constant(np.empty([dims.evaluate(x, {}) for x in type_.shape], type_.dtype))
        origin = self.origin

        def compute() -> ArrayLike:
            try:
                with np.errstate(all="ignore"):
                    result: ArrayLike = op.reference(*(x.read() for x in inputs), **attrs)
            except ExecutionError as error:
                raise _blamed(origin, error) from None
            return result

        shape = [dims.evaluate(dim, {}) for dim in type_.shape]
        try:
            literal = Literal(type_.dtype, shape, compute, inputs)
            if op.may_fail:
                literal.read()  # Indices may be out of range.
        except ExecutionError:
            return None  # It may lie in a branch that is never taken, so let it fail when run.
        return self.constant(literal)

    def _fold_sizes(
        self, op: Primitive, inputs: Sequence[Value], attrs: Mapping[str, Any], type_: TensorType
    ) -> Value | None:
        if op.symbolic is None or type_.dtype not in core.SIZE_DTYPES:
            return None
        if dims.evaluate(type_.size, {}) > core.MAX_SYMBOLIC_ELEMENTS:
            return None
        arrays = [core.sizes_of(value) for value in inputs]
        if any(array is None for array in arrays):
            return None
        result = op.symbolic(*arrays, **attrs)
        if result is None:
            return None
        elements = np.asarray(result, object)
        return self.sizes(list(elements.flat), elements.shape, type_.dtype)


def _blamed(origin: Origin, error: SorusError) -> SorusError:
    return type(error)(f"{origin[0]}: {error}") if origin else error
