"""Launching reads and writes at indices."""

import numpy as np

from sorus.backends.cuda.kernels.lookups import (
    Blend,
    CheckIndices,
    Claim,
    CopyPlaces,
    Gather,
    Scatter,
)
from sorus.backends.lowering import KernelLowering, reader_of
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, Array, f32, i32, i64
from sorus.ir.graph import Node
from sorus.ir.literal import Literal
from sorus.ir.types import TensorType
from sorus.schedule.views import View


def _known(indices: View) -> Array | None:
    read = reader_of(indices)
    return read() if read else None


def _check(lowering: KernelLowering, node: Node, indices: View, extent: Dim) -> None:
    known, least = _known(indices), dims.bounds(extent)[0]
    is_valid = known is not None and ((known >= -least) & (known < least)).all()
    if indices.size != 0 and not is_valid:
        lowering.launch(node.op.name, CheckIndices(node.attrs["axis"], extent), [indices], [])


def _may_repeat(indices: View) -> bool:
    known = _known(indices)
    if known is not None and ((known >= 0).all() or (known < 0).all()):
        return bool(np.unique(known).size < known.size)
    return dims.bounds(indices.size)[1] > 1


def launch_gather(lowering: KernelLowering, node: Node, x: View, indices: View) -> View:
    axis, result = node.attrs["axis"], lowering.place_for(node.output)
    _check(lowering, node, indices, x.shape[axis])
    lowering.launch("gather", Gather(axis), [indices, x], [result])
    return result


def launch_blend(lowering: KernelLowering, node: Node, *inputs: View) -> View:
    result = lowering.place_for(node.output)
    lowering.launch("blend", Blend(node.attrs["axis"]), inputs, [result])
    return result


def launch_scatter(
    lowering: KernelLowering, node: Node, x: View, indices: View, updates: View
) -> View:
    axis, add, name = node.attrs["axis"], node.attrs["add"], node.op.name
    result = lowering.copied(x)
    _check(lowering, node, indices, x.shape[axis])
    if updates.size == 0:
        return result
    if add and x.dtype.itemsize < 4:
        # Atomics on these are missing or slow, so the places that change go through wider ones.
        wide = lowering.fresh(TensorType(f32 if x.dtype in FLOATS else i32, x.shape))
        lowering.launch(name, CopyPlaces(axis), [indices, result, wide], [wide])
        lowering.launch(name, Scatter(axis, add), [indices, updates, wide], [wide])
        lowering.launch(name, CopyPlaces(axis), [indices, wide, result], [result])
        return result
    reads = [indices, updates, result]
    if not add and _may_repeat(indices):
        reads.append(_last_claims(lowering, indices, x.shape[axis]).extended(x.shape[axis + 1 :]))
        reads[-1] = reads[-1].broadcast(x.shape)
    lowering.launch(name, Scatter(axis, add), reads, [result])
    return result


def _last_claims(lowering: KernelLowering, indices: View, extent: Dim) -> View:
    """Only the places that are named get a value, so a small update of a long axis stays cheap."""
    claims = lowering.fresh(TensorType(i64, (extent,)))
    zeros = lowering.weight(Literal.of(0, i64)).broadcast(indices.shape)
    lowering.launch("scatter", Scatter(0, add=False), [indices, zeros, claims], [claims])
    lowering.launch("scatter", Claim(), [indices, claims], [claims])
    return claims
