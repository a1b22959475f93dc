"""Winograd's kernel for bytes. At the points they are i16, and filters interleave the channels
that one `dot` takes."""

from dataclasses import dataclass, replace

from sorus import kernel as kl
from sorus.backends.cpu.kernels.integer_contraction import multiply_integers
from sorus.backends.cpu.kernels.tiles import ROWS, evenly_spaced
from sorus.backends.cpu.kernels.winograd import AtPoints, RawFilters, Winograd
from sorus.backends.cpu.kernels.winograd_transforms import POINTS, TAPS


@dataclass(frozen=True)
class IntegerWinograd(Winograd):
    """Filters that are not yet transformed lie in dense panels."""

    def multiply(self, points: AtPoints, raw: RawFilters | None) -> None:
        spacing, width = evenly_spaced(self.channels), self.width
        if raw is None:
            for _, left, rows, right, sums, upcoming in points.tiles():
                multiply_integers(left, spacing, self.channels, rows, right, width, sums, upcoming)
            return
        # Each slab of channels counts as a panel of its own.
        slabs, length = self.channels // self.slab, self.slab * width * TAPS
        panels, lanes, groups, taps = raw.view.shape
        shape, strides = (panels * slabs, lanes, groups // slabs, taps), raw.view.strides[1:]
        raw = raw._replace(view=replace(raw.view, shape=shape, strides=(length, *strides)))
        calls = POINTS * kl.ceil_div(points.rows, ROWS)
        growth = POINTS * points.filters.dtype.itemsize // (TAPS * raw.view.dtype.itemsize)
        for slab in kl.loop(slabs):
            number = raw.panel * slabs + slab
            raw._replace(panel=number).transform(self.flipped, points.filters)
            following = raw.start + (number + 1) * length
            for call, left, rows, right, sums, (_, passes) in points.tiles():
                # What is not in the cache is the next slab, before it has grown.
                upcoming = following + call * (length // calls), passes * growth
                left += slab * self.slab
                multiply_integers(
                    left, spacing, self.slab, rows, right, width, sums, upcoming, slab > 0
                )
