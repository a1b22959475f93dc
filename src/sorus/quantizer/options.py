"""What the user asks for, and what is reported back. Neither needs the onnx package."""

import fnmatch
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sorus.errors import InputError

MODES = ("dynamic", "weights", "static")
#: ONNX Runtime has 4-bit kernels for these.
_BLOCK_SIZES = (16, 32, 64, 128, 256)
_MOST_LISTED = 4


@dataclass(frozen=True)
class Options:
    mode: str
    bits: int
    per_channel: bool
    block_size: int
    #: "minmax", "mse" or a percentile.
    ranges: str | float
    keep: Sequence[str]
    keep_worst: int
    max_error: float | None

    def __post_init__(self) -> None:
        self._expect("mode", self.mode in MODES, "dynamic, weights or static")
        self._expect("bits", _is_count(self.bits) and self.bits in (8, 7, 4), "8, 7 or 4")
        is_block = _is_count(self.block_size) and self.block_size in _BLOCK_SIZES
        self._expect("block_size", is_block, "16, 32, 64, 128 or 256")
        is_percentile = isinstance(self.ranges, numbers.Real) and 50 < float(self.ranges) <= 100
        is_method = is_percentile or self.ranges in ("minmax", "mse")
        self._expect("ranges", is_method, "minmax, mse, or a percentile above 50 and up to 100")
        self._expect("keep_worst", _is_count(self.keep_worst), "a whole number, 0 or more")
        limit = 0 if self.max_error is None else self.max_error
        self._expect("max_error", isinstance(limit, numbers.Real) and limit >= 0, "0 or more")
        if self.bits == 4 and self.mode != "weights":
            raise InputError(f"4 bits are only for the mode weights, not {self.mode}")
        if self.bits == 4 and not self.per_channel:
            raise InputError("4-bit weights have a scale for each block, not for each tensor")

    def _expect(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(f"{name} must be {wanted}, not {getattr(self, name)!r}")


def _is_count(x: object) -> bool:
    return isinstance(x, numbers.Integral) and not isinstance(x, bool) and int(x) >= 0


def default_mode(bits: int, has_data: bool) -> str:
    return "weights" if bits == 4 else "static" if has_data else "dynamic"


def matching(names: Sequence[str], keep: Sequence[str]) -> set[str]:
    """The layers that `keep` names, exactly or with wildcards."""
    is_list = isinstance(keep, Sequence) and not isinstance(keep, str)
    if not (is_list and all(isinstance(pattern, str) for pattern in keep)):
        raise InputError(f"keep must be a list of names, not {keep!r}")
    chosen: set[str] = set()
    for pattern in keep:
        matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
        if not matches:
            some = ", ".join(map(repr, names[:_MOST_LISTED])) + ", ..." * (
                len(names) > _MOST_LISTED
            )
            raise InputError(f"no layer to keep is named {pattern!r}. The layers are {some}")
        chosen.update(matches)
    return chosen


class LayerReport(NamedTuple):
    name: str
    operator: str
    #: The norm of the difference over the norm of the float value, or None if not measured.
    error: float | None
    #: Why the layer is left in float, or None if it is quantized.
    kept: str | None


class Report(NamedTuple):
    mode: str
    layers: list[LayerReport]
    #: The error of each float output. Empty without calibration data.
    outputs: dict[str, float]
