"""Convolutions that meet images in planes, one for each channel, as a caller's arrays are."""

from collections.abc import Iterator
from contextlib import contextmanager

from sorus.backends.cpu.anchors import Product
from sorus.backends.cpu.kernels.indexing import is_dense
from sorus.backends.cpu.kernels.tiles import panel_width
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.cpu.panels import contract_matrices
from sorus.backends.lowering import Epilogue
from sorus.ir import dims
from sorus.ir.dtypes import f32
from sorus.ir.types import CHANNEL_BLOCK, Layout
from sorus.schedule.views import View

#: Fewer elements than this stay in the cache while they are gathered or scattered.
_LEAST_ELEMENTS_TO_TRANSPOSE = 1 << 14
#: For an element, in multiply-adds.
_TRANSPOSING_COST = 32
#: A row is worth a product of its own from this length on, if it nearly fills its panels.
_LONG_ROW, _LEAST_USED_PER_IDLE = 48, 8


def has_channels_apart(images: View) -> bool:
    return not images.blocks and not is_dense(images.strides[1])


def are_planes(epilogue: Epilogue) -> bool:
    """Whether all its images have a run of memory for each channel, long enough for vectors."""
    count, channels, *sizes = epilogue.results[0].shape
    shape = count, channels, dims.product(sizes)
    planes = [view.reshaped(shape) for view in (*epilogue.operands, *epilogue.results)]
    has_runs = all(view and is_dense(view.strides[-1]) for view in planes)
    return has_runs and dims.typical(shape[-1]) >= CHANNEL_BLOCK


def wastes_lanes(lowering: CpuLowering, x: View, result: View) -> bool:
    """Whether a plane's last vector is so empty that mixing would lose more than transposing."""
    channels, filters = dims.typical(x.shape[1]), dims.typical(result.shape[1])
    places = dims.typical(dims.product(result.shape[2:]))
    idle = -places % lowering.target.lanes(x.dtype)
    return idle * channels * filters > _TRANSPOSING_COST * places * (channels + filters)


def mix(lowering: CpuLowering, epilogue: Epilogue, patches: View, w: View) -> None:
    """From planes to planes, as a matrix product with nothing to transpose. A window of several
    places is copied. Takes N, C, places..., window... and groups, filters, channels, window..."""
    (count, _, *sizes), (groups, filters, *depth) = epilogue.results[0].shape, w.shape
    places, window = range(2, 2 + len(sizes)), range(2 + len(sizes), patches.rank)
    whole = count, groups, dims.product(depth), dims.product(sizes)
    is_copied = patches.transposed([0, 1, *window, *places]).reshaped(whole) is None
    # If each row is a product of its own, the thread that copies its windows also multiplies them.
    length = dims.typical(sizes[-1])
    idle = -length % panel_width(lowering.target, w.dtype, sizes[-1])
    is_long = length >= _LONG_ROW and idle * _LEAST_USED_PER_IDLE <= length
    cut = len(sizes) - 1 if is_copied and is_long else 0
    batch, columns = (count, groups, *sizes[:cut]), dims.product(sizes[cut:])

    def arrange(view: View) -> View:
        view = lowering.reshaped(view, (count, groups, filters, *sizes[:cut], columns))
        return view.transposed([0, 1, *range(3, 3 + cut), 2, 3 + cut])

    a = lowering.reshaped(w, (groups, *(1,) * cut, filters, whole[2]))
    b = patches.split(1, groups, depth[0])
    b = b.transposed([0, 1, *(x + 1 for x in (*places[:cut], 1, *window, *places[cut:]))])
    b = lowering.reshaped(b, (*batch, whole[2], columns))
    product = Product(a.broadcast((*batch, filters, whole[2])), b, len(batch), arrange)
    contract_matrices(lowering, 2 * filters * dims.product(whole), epilogue, product)


@contextmanager
def transposing(lowering: CpuLowering, epilogue: Epilogue, layout: Layout) -> Iterator[Epilogue]:
    """The epilogue with stand-ins in `layout` for its large planes. A launch that transposes is
    faster than gathering or scattering each element."""

    def stand_in(view: View) -> View:
        is_large = dims.typical(view.size) >= _LEAST_ELEMENTS_TO_TRANSPOSE
        is_whole = view.distinct_size == view.size
        if is_large and is_whole and view.dtype == f32 and has_channels_apart(view):
            return lowering.fresh(view.type.with_layout(layout))
        return view

    operands = [stand_in(view) for view in epilogue.operands]
    results = [stand_in(view) for view in epilogue.results]
    for given, own in zip(epilogue.operands, operands, strict=True):
        if own is not given:
            lowering.copy(given, own)
    yield epilogue._replace(operands=operands, results=results)
    for own, wanted in zip(results, epilogue.results, strict=True):
        if own is not wanted:
            lowering.copy(own, wanted)
