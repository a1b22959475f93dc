"""The layers that ONNX Runtime's optimizer fuses. They are taken apart, and the passes fuse them
again with their neighbours."""

from onnx import TensorProto

from sorus import primitives as P
from sorus.errors import ModelError, TypingError
from sorus.frontends.compose import normalization as N
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.compose.terms import cast, counting
from sorus.frontends.onnx.declarations import MICROSOFT, declare
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operators.activations import swish
from sorus.frontends.onnx.operators.attention import at_positions
from sorus.frontends.onnx.operators.normalization import layer_normalization, rms_normalization
from sorus.frontends.onnx.registry import converts
from sorus.ir.dtypes import accumulator, f32, i32
from sorus.ir.graph import Value
from sorus.ir.types import TensorType
from sorus.primitives.rules import Term, move_axis, zeros

_SAVED = "mean:float? inv_std_var:float? input_skip_bias_sum?"

declare("Gelu", "X", "Y")
declare("BiasGelu", "A B", "C")
declare("FastGelu", "X bias?", "Y")
declare("QuickGelu", "X", "Y", alpha=1.702)
declare("FusedMatMul", "A B", "Y", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
declare("SkipLayerNormalization", "input skip gamma beta? bias?", f"Y {_SAVED}", epsilon=1e-12)
declare("SkipSimplifiedLayerNormalization", "input skip gamma bias?", f"Y {_SAVED}", epsilon=1e-12)
declare(
    "EmbedLayerNormalization",
    "input_ids:int32 segment_ids:int32? word_embedding position_embedding segment_embedding? "
    "gamma beta mask:int32? position_ids:int32?",
    "output mask_index:int32? embedding_sum?",
    epsilon=1e-12,
    mask_index_type=1,
)
# ONNX Runtime puts this one in the standard's domain.
declare(
    "SimplifiedLayerNormalization",
    "X scale:V",
    "Y:V inv_std_var:float?",
    domain="",
    axis=-1,
    epsilon=1e-5,
    stash_type=int(TensorProto.FLOAT),
)

converts("QuickGelu", MICROSOFT)(swish)
converts("SimplifiedLayerNormalization")(rms_normalization)


def biased(ops: NodeOps, x: Value, bias: Value | None) -> Value:
    return ops.apply(P.add, x, with_shape(ops, bias, x.shape[-1:], "the bias")) if bias else x


@converts("Gelu", MICROSOFT)
@converts("BiasGelu", MICROSOFT)
def bias_gelu(ops: NodeOps, x: Value, bias: Value | None = None) -> Value:
    return ops.apply(P.gelu, biased(ops, x, bias))


@converts("FastGelu", MICROSOFT)
def fast_gelu(ops: NodeOps, x: Value, bias: Value | None = None) -> Value:
    return ops.apply(P.gelu_tanh, biased(ops, x, bias))


@converts("FusedMatMul", MICROSOFT)
def fused_matmul(
    ops: NodeOps,
    a: Value,
    b: Value,
    *,
    alpha: float,
    transA: int,
    transB: int,
    transBatchA: int,
    transBatchB: int,
) -> Value:
    def arranged(x: Value, across_batch: int, transposed: int) -> Value:
        x = move_axis(ops, x, 0, x.rank - 2) if across_batch and x.rank > 2 else x
        return ops.swap_last_axes(x) if transposed and x.rank > 1 else x

    product = ops.matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return product if alpha == 1 else ops.apply(P.mul, product, alpha)


def _with_skip(ops: NodeOps, x: Value, skip: Value, bias: Value | None) -> Value:
    """The bias comes first, so that it joins the product before it."""
    return ops.apply(P.add, biased(ops, x, bias), ops.fitted(skip, x.shape))


@converts("SkipLayerNormalization", MICROSOFT)
def skip_layer_normalization(
    ops: NodeOps,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float,
) -> list[Value]:
    total = _with_skip(ops, x, skip, bias)
    options = {"axis": -1, "stash_type": TensorProto.FLOAT}
    return [*layer_normalization(ops, total, gamma, beta, epsilon=epsilon, **options), total]


@converts("SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_rms_normalization(
    ops: NodeOps, x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float
) -> list[Value]:
    total = _with_skip(ops, x, skip, bias)
    options = {"axis": -1, "stash_type": TensorProto.FLOAT}
    result, factor = rms_normalization(ops, total, gamma, epsilon=epsilon, **options)
    return [result, zeros(ops, TensorType(f32, factor.shape)), factor, total]


@converts("EmbedLayerNormalization", MICROSOFT)
def embed_layer_normalization(
    ops: NodeOps,
    input_ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float,
    mask_index_type: int,
) -> list[Value]:
    if input_ids.rank != 2:
        raise TypingError(f"input_ids must be a matrix, not {input_ids.type}")
    if (segment_ids is None) != (segments is None):
        raise ModelError("segment_ids and segment_embedding must come together")
    batch, length = input_ids.shape
    embedded = at_positions(words, Term(ops, input_ids))
    total = cast(Term(ops, embedded), accumulator(words.dtype))
    for table, ids in (
        (positions, position_ids or counting(ops, length).value),
        (segments, segment_ids),
    ):
        if table and ids:
            rows = ops.fitted(at_positions(table, Term(ops, ids)), embedded.shape)
            total = total + cast(Term(ops, rows), total.value.dtype)
    scale, shift = (
        Term(ops, with_shape(ops, x, embedded.shape[2:], "a weight")) for x in (gamma, beta)
    )
    result = cast(N.standardized(total, [2], epsilon), words.dtype) * scale + shift
    lengths = zeros(ops, TensorType(i32, (batch,)))
    if mask:
        is_word = Term(ops, with_shape(ops, mask, input_ids.shape, "the mask")).equals(1)
        lengths = ops.reshape(cast(is_word, i32).emit(P.reduce_sum, axes=(1,)).value, (batch,))
    return [result.value, lengths, cast(total, words.dtype).value]
