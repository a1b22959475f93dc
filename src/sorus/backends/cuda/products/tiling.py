"""Choosing the tiles of a product, from a rough model of the time that each would take.

The model is of a data-center GPU. It doesn't depend on the device at hand, so neither do the sums.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sorus.backends.cuda.kernels.spans import power_of_two
from sorus.backends.cuda.products.kernel import Tiling, dot_side
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import INTEGERS, DType

MULTIPROCESSORS = 128
#: What one multiprocessor gets from the second-level cache in a cycle.
_BYTES_PER_CYCLE = 32
#: To fill a pipeline and store a tile; and to launch the kernel that adds parts up.
_TILE_CYCLES, _LAUNCH_CYCLES = 1000, 4000
#: A part of a split sum has at least so many steps.
_LEAST_STEPS = 4
#: The sums that a program keeps if it uses no `tl.dot`.
_LANES = 2048
#: More than the taps of a window.
_MANY_ROWS = 128


class Sizes(NamedTuple):
    batch: Dim
    rows: Dim
    columns: Dim
    depth: Dim


class Unit(NamedTuple):
    """What multiplies: its tiles, which fit the registers and 99 KB of shared memory."""

    itemsize: int
    products_per_cycle: int
    tilings: list[Tiling]


def _unit(itemsize: int, speed: int, *tilings: tuple[int, int, int, int, int]) -> Unit:
    return Unit(itemsize, speed, [Tiling(*each) for each in tilings])


_HALF = _unit(2, 2048, (128, 128, 64, 8, 3), (128, 64, 64, 4, 4), (64, 128, 64, 4, 4),
             (64, 64, 64, 4, 4), (64, 32, 64, 4, 4), (32, 32, 128, 4, 4))  # fmt: skip
_TF32 = _unit(4, 1024, (128, 128, 32, 8, 3), (64, 64, 32, 4, 4), (32, 32, 64, 4, 4))
_SINGLE = _unit(4, 128, (128, 64, 16, 8, 3), (64, 64, 16, 4, 3), (32, 32, 32, 4, 3))
_BYTES = _unit(1, 1024, (128, 64, 64, 8, 3), (64, 64, 64, 4, 3), (32, 32, 64, 4, 3))
_DOUBLE = _unit(8, 64, (64, 64, 16, 4, 2), (32, 32, 16, 4, 2))


def unit_for(dtype: DType, tf32: bool, has_codes: bool) -> Unit:
    if dtype in INTEGERS:
        return _BYTES
    unit = _TF32 if tf32 else {2: _HALF, 4: _SINGLE, 8: _DOUBLE}[dtype.itemsize]
    # Codes are widened in registers, which the largest tile has none to spare for.
    return unit._replace(tilings=unit.tilings[1:]) if has_codes else unit


def expected(size: Dim) -> int:
    """A symbolic size is taken to be large, which costs a small call less than the reverse."""
    return size if isinstance(size, int) else max(dims.typical(size), 1) * 16


def for_dot(unit: Unit, sizes: Sizes) -> tuple[Tiling, Dim]:
    """The tiling, and the number of parts that the depth is split into."""

    def choices() -> Iterator[tuple[Tiling, int]]:
        for whole in unit.tilings:
            tiling = _trimmed(whole, sizes)
            if tiling.rows * tiling.columns < whole.rows * whole.columns:
                tiling = tiling._replace(warps=4)
            most = _most_parts(tiling, sizes, MULTIPROCESSORS)
            yield from ((tiling, parts) for parts in sorted({1, max(most // 2, 1), most}))

    tiling, parts = min(choices(), key=lambda choice: _cycles(unit, sizes, *choice))
    return tiling, _parts(tiling, sizes, parts)


def for_lanes(sizes: Sizes, is_depth_contiguous: bool) -> tuple[Tiling, Dim]:
    """As `for_dot`, for a product that is bound by memory, or that `tl.dot` can't take."""
    if is_depth_contiguous:
        depth = power_of_two(sizes.depth, 256)
        columns = power_of_two(sizes.columns, _LANES // depth)
    else:
        columns = power_of_two(sizes.columns, 64)
        is_deep = expected(sizes.rows) < min(expected(sizes.depth), _MANY_ROWS)
        depth = power_of_two(sizes.depth, _LANES // columns) if is_deep else 1
    rows = power_of_two(sizes.rows, _LANES // columns // depth)
    tiling = Tiling(rows, columns, depth, 4, 1, uses_dot=False)
    # With no pipeline, it takes several programs on a multiprocessor to hide the loads.
    return tiling, _parts(tiling, sizes, _most_parts(tiling, sizes, 4 * MULTIPROCESSORS, 16))


def _trimmed(tiling: Tiling, sizes: Sizes) -> Tiling:
    rows, columns, depth = map(dot_side, sizes[1:], tiling[:3])
    return tiling._replace(rows=rows, columns=columns, depth=depth)


def _counts(tiling: Tiling, sizes: Sizes) -> tuple[int, int]:
    """The tiles of the result, and the steps of each."""
    batch, rows, columns, depth = map(expected, sizes)
    if not isinstance(sizes.depth, int):
        # It is most likely all the examples of a batch, in the gradient of a weight.
        depth *= 16
    tiles = batch * -(-rows // tiling.rows) * -(-columns // tiling.columns)
    return max(tiles, 1), -(-depth // tiling.depth)


def _most_parts(tiling: Tiling, sizes: Sizes, programs: int, least: int = _LEAST_STEPS) -> int:
    """A result of symbolic size is never split: its parts might take too much memory."""
    tiles, steps = _counts(tiling, sizes)
    if dims.symbols_of(sizes[:3]):
        return 1
    return max(min(programs // tiles, steps // least), 1)


def _parts(tiling: Tiling, sizes: Sizes, most: int) -> Dim:
    steps = dims.ceildiv(sizes.depth, tiling.depth)
    return dims.maximum(dims.minimum(most, steps // _LEAST_STEPS), 1)


def _cycles(unit: Unit, sizes: Sizes, tiling: Tiling, parts: int) -> float:
    tiles, steps = _counts(tiling, sizes)
    area, loaded = tiling.rows * tiling.columns, (tiling.rows + tiling.columns) * unit.itemsize
    step = tiling.depth * (area / unit.products_per_cycle + loaded / _BYTES_PER_CYCLE)
    waves = -(-tiles * parts // MULTIPROCESSORS)
    cycles = waves * (-(-steps // parts) * step + _TILE_CYCLES)
    # Each part is written in 4 bytes, and read again.
    return cycles + (parts > 1) * (_LAUNCH_CYCLES + waves * area * 8 / _BYTES_PER_CYCLE)
