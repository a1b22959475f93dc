"""Calls into the C library, a lane at a time."""

from sorus.kernel.functions import Signature
from sorus.kernel.values import Val, f32, unify
from sorus.kernel.vectors import from_lanes, lane


def each_lane(name: str, *arguments: Val) -> Val:
    """Apply the C function `name`, or its float32 twin, to every lane."""
    values = unify(*arguments)
    dtype, lanes = values[0].dtype, values[0].lanes
    signature = Signature([dtype] * len(values), dtype)
    symbol = f"{name}f" if dtype == f32 else name
    return from_lanes([signature.call(symbol, *(lane(v, i) for v in values)) for i in range(lanes)])


def fmod(x: Val, y: Val) -> Val:
    """The exact remainder of x / y, with the sign of x."""
    return each_lane("fmod", x, y)
