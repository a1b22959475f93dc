"""One tile of rows times several panels at once.

So few rows wait for the panels to arrive from memory. A core fetches several streams half again as
fast as one, and prefetch instructions only get in the way. Each sum keeps the plain tile's order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sorus import kernel as kl
from sorus.backends.cpu.kernels.tiles import ROWS, Rows, Sums, Tile

STREAMS = 4
#: A tile moves on to the next panel after this many steps for each of its rows.
_STEPS_PER_ROW = 4


def multiply_panels(
    a: Rows,
    row_count: kl.Index,
    panel: kl.Ptr,
    next_panel: kl.Index,
    panels: kl.Index,
    width: int,
    result: kl.Ptr,
) -> None:
    """For packed panels, and rows of one contiguous segment. Each panel gets `ROWS` rows of `width`
    sums in `result`."""
    arguments = a.base, a.rows, a.length, panel, next_panel, panels, result
    _StreamsTile(panel.dtype, width).call(row_count, *arguments)


@dataclass(frozen=True)
class _StreamsTile(Tile):
    @property
    def signature(self) -> kl.Signature:
        data, n = kl.PointerTo(self.dtype), kl.i64
        return kl.Signature([data, kl.PointerTo(kl.i64), n, data, n, n, data])

    def write(self, rows: int, parameters: Sequence[Any]) -> None:
        base, row_offsets, depth, first_panel, next_panel, panels, result = parameters
        starts = [base + row_offsets[row] for row in range(rows)]
        sums, slab = Sums(self.dtype, self.width, rows), rows * _STEPS_PER_ROW
        for row in kl.loop(panels * ROWS):
            (result + row * self.width).store(kl.const(0, self.dtype, self.width))
        for begin in kl.loop(0, depth, slab):
            end = kl.lesser(begin + slab, depth)
            for panel in kl.loop(panels):
                rights = first_panel + panel * next_panel
                places = list(sums.places(result + panel * (ROWS * self.width), self.width))
                for place, total in places:
                    total.value = place.load(sums.lanes)
                for k in kl.loop(begin, end):
                    sums.add_product([start + k for start in starts], rights + k * self.width)
                for place, total in places:
                    place.store(total.value)
