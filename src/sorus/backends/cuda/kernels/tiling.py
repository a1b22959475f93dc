"""How fused loops are cut into tiles. The choices here affect only speed."""

from collections.abc import Sequence
from typing import NamedTuple

from sorus.backends.cuda.kernels.spans import power_of_two
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.schedule.views import View, axes_of, merged_axes

WARP = 32
#: The elements of an elementwise tile: 16 bytes of a 16-bit float for each of 128 threads.
TILE = 1024
#: So many programs keep every multiprocessor of a large GPU busy.
BUSY = 256
#: The longest row that stays in registers, at 16 elements of each operand for each thread.
_LONGEST_HELD = 8192
#: What puts a vector on each axis of a tile.
SIDES = "[:, None]", "[None, :]"
_SHORT_ROW = 32
#: A program that loops no more often is done before two more launches would be.
_MOST_TRIPS = 8
_SECTOR_BYTES, _LINE_BYTES = 32, 128


def warps_for(elements: int) -> int:
    return max(elements // (8 * WARP), min(elements // (2 * WARP), 4), 1) if elements < 4096 else 16


def moving_axes(view: View) -> list[int]:
    """The axes along which a view changes, from the outermost in memory to the innermost."""
    return [axis for axis in view.order() if view.strides[axis] != 0]


def fullest(views: Sequence[View]) -> View:
    return max(views, key=lambda view: dims.typical(view.distinct_size))


def size_along(view: View, axes: Sequence[int]) -> Dim:
    return dims.product(view.shape[axis] for axis in axes)


def crossing(reads: Sequence[View], writes: Sequence[View]) -> int | None:
    """The axis along which a large operand is contiguous, if the first result is not."""
    order = moving_axes(writes[0])
    for view in (*reads, *writes[1:]):
        own = moving_axes(view)
        if len(own) < 2 or own[-1] not in order[:-1] or order[-1] not in own:
            continue
        plane = size_along(view, order[order.index(own[-1]) :])
        # A smaller plane lies within one flat tile, which then uses all that it fetches.
        if abs(dims.typical(view.strides[own[-1]])) <= 2 and dims.bounds(plane)[1] > TILE // 4:
            return own[-1]
    return None


def crossed_blocks(across: Dim, along: Dim) -> tuple[int, int]:
    """The sides of a tile that is read in one direction and written in the other."""
    side = 64
    across_block = power_of_two(across, max(side, TILE // power_of_two(along, side)))
    return across_block, power_of_two(along, max(side, TILE // across_block))


class Rows(NamedTuple):
    """A tile of a reduction holds `width` elements of each of `height` rows."""

    kept: tuple[int, ...]
    reduced: tuple[int, ...]
    #: How many rows there are, and how long each is.
    number: Dim
    length: Dim
    height: int
    width: int
    #: Whether the elements of a row are neighbours in memory. If not, the rows are.
    is_along: bool

    @property
    def programs(self) -> Dim:
        return dims.ceildiv(self.number, self.height)

    @property
    def trips(self) -> Dim:
        return dims.ceildiv(self.length, self.width)

    @property
    def axis(self) -> int:
        """Of the tile, along which a row runs. In doubt, Triton takes the last as contiguous."""
        return int(self.is_along)

    @property
    def side(self) -> str:
        return SIDES[self.axis]

    @property
    def kept_side(self) -> str:
        return SIDES[1 - self.axis]

    def shape(self, width: int | None = None) -> str:
        sides = [self.height, width or self.width]
        return str(sides if self.is_along else sides[::-1])


def rows_of(views: Sequence[View], axes: Sequence[int], *, in_parts: bool = False) -> Rows:
    view = fullest(views)
    order = [axis for axis in view.order() if view.shape[axis] != 1]
    kept, reduced = (tuple(x for x in order if (x in axes) == want) for want in (False, True))
    count, length = size_along(view, kept), size_along(view, reduced)
    is_short = dims.bounds(length)[1] <= _SHORT_ROW
    innermost = moving_axes(view)[-1:]
    # The window of a pooling is contiguous for too few elements to gain.
    is_window = is_short and len(merged_axes(axes_of([view], reduced))) > 1
    is_along = not kept or (set(innermost) <= set(axes) and not is_window)
    if is_along:
        width = _row_width(count, length, in_parts)
        height = power_of_two(count, max((TILE if isinstance(length, int) else 512) // width, 1))
    elif is_short:
        height, width = power_of_two(count, TILE // 2), 1
    else:
        least = (_LINE_BYTES if in_parts else _SECTOR_BYTES) // view.dtype.itemsize
        shared = power_of_two(dims.typical(count) // (2 * BUSY), TILE // 4)
        height = power_of_two(count, max(shared, least, 1 if isinstance(count, int) else WARP))
        width = power_of_two(length, 2 * TILE // height)
    return Rows(kept, reduced, count, length, height, width, is_along)


def _row_width(count: Dim, length: Dim, in_parts: bool) -> int:
    if dims.bounds(length)[1] <= _LONGEST_HELD and not in_parts:
        return power_of_two(length, _LONGEST_HELD)
    if dims.typical(length) >= 4 * TILE or (in_parts and isinstance(length, int)):
        return 2 * TILE if in_parts else 4 * TILE
    # Of a length that may be anything, a narrow tile wastes the least. Few rows need more threads.
    return TILE if dims.bounds(count)[1] < BUSY else 4 * WARP


def gains_by_parts(rows: Rows, *, is_cheap: bool) -> bool:
    """Whether rows are so few and long that programs should share each. If that `is_cheap`, it is
    enough that they may be long."""
    if dims.typical(rows.programs) >= BUSY or rows.width == 1:
        return False
    may_be_long = dims.bounds(rows.trips)[1] > _MOST_TRIPS
    return dims.typical(rows.trips) > _MOST_TRIPS or (is_cheap and may_be_long)
