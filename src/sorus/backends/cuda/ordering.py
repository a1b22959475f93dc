"""Launching running totals, sorts and searches."""

from sorus import primitives as P
from sorus.backends.cuda.kernels import tiling
from sorus.backends.cuda.kernels.scans import Compact, Scan, ScanTiles
from sorus.backends.cuda.kernels.sorting import Merge, SearchSorted
from sorus.backends.cuda.kernels.spans import power_of_two
from sorus.backends.lowering import KernelLowering
from sorus.ir import dims
from sorus.ir.dtypes import accumulator, i64
from sorus.ir.graph import Node
from sorus.ir.literal import Literal
from sorus.ir.primitive import Primitive
from sorus.ir.types import TensorType
from sorus.primitives.ordering import RUNNING
from sorus.primitives.shapes import with_size
from sorus.schedule.views import View

#: The first pass of a sort makes runs of this length, and each later one joins four.
_FIRST_RUN, _WAYS = 32, 4
#: A sort takes at least 18 bytes for each element, so no GPU could hold a longer one.
_LONGEST_SORT = 1 << 37


def launch_cumulative(lowering: KernelLowering, node: Node, x: View) -> View:
    op, result = RUNNING[node.attrs["reduction"]][0], lowering.place_for(node.output)
    _scan(lowering, node.op.name, op, node.attrs["axis"], x, result)
    return result


def _scan(lowering: KernelLowering, name: str, op: Primitive, axis: int, x: View, to: View) -> None:
    rows = tiling.rows_of([x, to], [axis])._replace(reduced=(axis,))
    tiles = tiling.rows_of([x, to], [axis], in_parts=True)._replace(reduced=(axis,))
    if accumulator(to.dtype) != to.dtype and op in (P.reduce_sum, P.reduce_prod):
        # NumPy rounds at each step, which changes a long sum by far more than one rounding.
        height = power_of_two(rows.number, 4 * tiling.WARP)
        rows = rows._replace(height=height, width=1, is_along=False)
    elif tiling.gains_by_parts(tiles, is_cheap=isinstance(tiles.number, int)):
        shape = with_size(x.shape, axis, tiles.trips)
        totals, running = (lowering.fresh(TensorType(to.dtype, shape)) for _ in range(2))
        lowering.launch(name, ScanTiles(op, tiles), [x], [totals])
        few = tiling.rows_of([totals], [axis])._replace(reduced=(axis,))
        lowering.launch(name, Scan(op, few), [totals], [running])
        lowering.launch(name, ScanTiles(op, tiles), [x, running], [to])
        return
    lowering.launch(name, Scan(op, rows), [x], [to])


def launch_nonzero(lowering: KernelLowering, node: Node, mask: View) -> View:
    result = lowering.copy(lowering.weight(Literal.of(0, i64)), lowering.fresh(node.output.type))
    counts = lowering.fresh(TensorType(i64, mask.shape))
    _scan(lowering, "nonzero", P.reduce_sum, 0, mask, counts)
    lowering.launch("nonzero", Compact(), [mask, counts, result], [result])
    return result


def launch_searchsorted(lowering: KernelLowering, node: Node, table: View, x: View) -> View:
    result = lowering.place_for(node.output)
    lowering.launch("searchsorted", SearchSorted(node.attrs["right"]), [table, x], [result])
    return result


def launch_argsort(lowering: KernelLowering, node: Node, x: View) -> View:
    axis = node.attrs["axis"]
    length = x.shape[axis]

    def elements_and_places() -> list[View]:
        return [lowering.fresh(x.type), lowering.fresh(node.output.type)]

    here, run = elements_and_places(), _FIRST_RUN
    lowering.launch("argsort", Merge(axis, 1, power_of_two(length, run)), [x], here)
    there = elements_and_places() if dims.bounds(length)[1] > run else []
    # Passes come in pairs, which end where they began, so a short row can skip the later ones.
    while run < min(dims.bounds(length)[1], _LONGEST_SORT):
        needed = dims.ifzero(dims.maximum(length - run, 0), 0, length)
        for pair in (here, there), (there, here):
            reads, writes = ([view.sliced(axis, 0, needed) for view in each] for each in pair)
            lowering.launch("argsort", Merge(axis, dims.minimum(run, length), _WAYS), reads, writes)
            run *= _WAYS
    return here[1]
