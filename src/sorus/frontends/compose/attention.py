"""Scaled dot-product attention with masks and grouped heads, on the `attention` primitive.

Queries are [..., L, E], keys [..., S, E] and values [..., S, V]. The leading axes broadcast.
"""

import math

from sorus import primitives as P
from sorus.errors import ExecutionValueError, TypingError
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import DType, accumulator, boolean
from sorus.ir.graph import Value
from sorus.ir.primitive import describe
from sorus.primitives.attention import scoring, weights_of
from sorus.primitives.shapes import aligned


def split_heads(ops: P.Ops, x: Value, heads: int) -> Value:
    """[B, L, heads * E] as [B, heads, L, E]."""
    batch, length, width = x.shape
    message = ExecutionValueError, *describe(x.shape), f" doesn't split into {heads} heads"
    ops.require_zero(width % heads, message)
    return ops.transpose(ops.reshape(x, (batch, length, heads, width // heads)), (0, 2, 1, 3))


def merge_heads(ops: P.Ops, x: Value) -> Value:
    """The inverse of `split_heads`."""
    batch, heads, length, width = x.shape
    return ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (batch, length, heads * width))


def additive(ops: P.Ops, mask: Value, dtype: DType) -> Value:
    """A mask as a term of the scores. One of bools is true where a query sees a key."""
    if mask.dtype == boolean:
        return ops.apply(P.where, mask, ops.scalar(0, dtype), -math.inf)
    return ops.cast(mask, dtype)


def _with_batch(ops: P.Ops, x: Value, batch: Shape) -> Value:
    """`x` with the broadcasting of its leading axes that depends on run-time sizes spelled out."""
    own = aligned(x.shape, len(batch) + 2)
    leading = [1 if have == 1 else want for have, want in zip(own, batch, strict=False)]
    return ops.broadcast(ops.reshape(x, own), (*leading, *own[-2:]))


class Scores:
    """`queries @ keys.T * scale + mask`, in parts. The scale defaults to 1 / sqrt(E).

    If `causal`, query i sees keys 0 to i. If `grouped`, the last leading axis counts heads, and
    each head of the keys and values serves a run of the queries' heads. With a mask, a query that
    sees no key gives zeros.
    """

    def __init__(
        self,
        ops: P.Ops,
        queries: Value,
        keys: Value,
        mask: Value | None = None,
        *,
        scale: float | Value | None = None,
        causal: bool = False,
        grouped: bool = False,
    ) -> None:
        self.ops, self.dtype = ops, queries.dtype
        queries, number = self._scaled(queries, scale)
        #: The keys' heads, and how many of the queries' heads each serves, if that is not 1.
        self._groups: tuple[Dim, Dim] | None = None
        key_batch = keys.shape[:-2]
        if grouped and keys.shape[-3] not in (1, queries.shape[-3]):
            heads, shared = queries.shape[-3], keys.shape[-3]
            message = heads, " heads of queries don't split among ", shared, " heads of keys"
            ops.require_zero(heads % shared, (ExecutionValueError, *message))
            self._groups, key_batch = (shared, heads // shared), (*key_batch[:-1], 1)
        batch = ops.common_shape(queries.shape[:-2], key_batch)
        self.shape = (*batch, queries.shape[-2], keys.shape[-2])
        self._queries, self._keys = self._split(queries), self._shared(keys)
        self._batch = ops.common_shape(self._queries.shape[:-2], self._keys.shape[:-2])
        self._bias = [] if mask is None else [self._split(self._fitted(mask))]
        self._attrs = scoring(number, causal, mask is not None)

    def _scaled(self, queries: Value, scale: float | Value | None) -> tuple[Value, float]:
        """A scale that is not known yet goes into the queries."""
        ops, depth, wide = self.ops, queries.shape[-1], accumulator(queries.dtype)
        if scale is None and isinstance(depth, int):
            return queries, max(depth, 1) ** -0.5
        if scale is None:
            scale = ops.apply(P.div, 1, ops.apply(P.sqrt, ops.cast(ops.sizes([depth], ()), wide)))
        if not isinstance(scale, Value):
            return queries, float(scale)
        scaled = ops.apply(P.mul, ops.cast(queries, wide), ops.cast(scale, wide))
        return ops.cast(scaled, self.dtype), 1.0

    def _fitted(self, mask: Value) -> Value:
        ops = self.ops
        if mask.rank > len(self.shape):
            problem = f"the mask {mask.type} doesn't broadcast to {list(self.shape)}"
            raise ops.blamed(TypingError(problem))
        own = aligned(mask.shape, len(self.shape))
        wanted = [1 if have == 1 else want for have, want in zip(own, self.shape, strict=True)]
        return additive(ops, ops.broadcast(ops.reshape(mask, own), wanted), self.dtype)

    def _split(self, x: Value) -> Value:
        """With an axis of the queries' heads, or of size 1, split into groups."""
        if self._groups is None:
            return x
        heads = (1, 1) if x.shape[-3] == 1 else self._groups
        return self.ops.reshape(x, (*x.shape[:-3], *heads, *x.shape[-2:]))

    def _shared(self, x: Value) -> Value:
        return x if self._groups is None else self.ops.unsqueeze(x, [x.rank - 2])

    def _merged(self, x: Value) -> Value:
        if self._groups is None:
            return x
        return self.ops.reshape(x, (*x.shape[:-4], self.shape[-3], *x.shape[-2:]))

    def _widened(self) -> list[Value]:
        ops = self.ops
        matrices = [_with_batch(ops, x, self._batch) for x in (self._queries, self._keys)]
        return [ops.cast(x, accumulator(self.dtype)) for x in (*matrices, *self._bias)]

    def attend(self, values: Value) -> Value:
        """`softmax(scores) @ values`, by a kernel that never holds all the scores."""
        ops, values = self.ops, self._shared(values)
        batch = ops.common_shape(self._batch, values.shape[:-2])
        inputs = [_with_batch(ops, x, batch) for x in (self._queries, self._keys, values)]
        return self._merged(ops.emit(P.attention, *inputs, *self._bias, **self._attrs))

    def weights(self) -> Value:
        """The matrix that `attend` multiplies the values by."""
        weights = weights_of(self.ops, *self._widened(), **self._attrs)
        return self.ops.cast(self._merged(weights), self.dtype)

    def products(self) -> Value:
        """The scores without any mask, in at least float32."""
        ops, (queries, keys, *_) = self.ops, self._widened()
        products = ops.emit(P.matmul, queries, ops.swap_last_axes(keys))
        return self._merged(ops.apply(P.mul, products, self._attrs["scale"]))

    def mix(self, weights: Value, values: Value) -> Value:
        """`weights @ values`, for weights that have the shape of the scores."""
        return self._merged(self.ops.matmul(self._split(weights), self._shared(values)))
