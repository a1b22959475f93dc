"""The arithmetic of random numbers. All but `nonce` are pure: a generator's state is an array.

Each formula is written once, for NumPy arrays and kernel values alike, with only the operations
that IEEE 754 defines exactly and no fused multiply-add. So every target gives the same bits.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sorus import kernel as kl
from sorus.ir.dtypes import Array, DType, f32, f64
from sorus.ir.primitive import Checks, Effect, Fusion, Primitive, Sample
from sorus.ir.types import TensorType
from sorus.primitives.shapes import implicit_broadcast

U32, U64 = np.dtype(np.uint32), np.dtype(np.uint64)
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA
#: The references make about a hundred passes, so they take pieces that stay in the cache.
_PIECE = 1 << 14


def _in_pieces(function: Callable[..., Array], inputs: Sequence[Array], dtype: DType) -> Array:
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    dtypes = [*(x.dtype for x in inputs), dtype]
    with np.nditer([*inputs, None], flags, None, dtypes, buffersize=_PIECE) as pieces:
        for *arguments, result in pieces:
            result[...] = function(*arguments)
        return pieces.operands[-1]


def threefry_word(key0: Any, key1: Any, x0: Any, x1: Any, *, word: int) -> Any:
    keys = key0, key1, key0 ^ key1 ^ _KEY_PARITY
    x0, x1 = x0 + key0, x1 + key1
    for group in range(1, 6):
        for count in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = ((x1 << count) | (x1 >> (32 - count))) ^ x0
        x0, x1 = x0 + keys[group % 3], x1 + (keys[(group + 1) % 3] + group)
    return x1 if word else x0


def _threefry_type(checks: Checks, *inputs: TensorType, word: int) -> TensorType:
    checks.that(word in (0, 1), "the word must be 0 or 1")
    return TensorType(U32, implicit_broadcast(checks, *(x.shape for x in inputs)))


#: One of the two words of the Threefry-2x32 block function, with 20 rounds.
threefry = Primitive(
    "threefry",
    ("key0", "key1", "counter0", "counter1"),
    _threefry_type,
    lambda *inputs, word: _in_pieces(lambda *x: threefry_word(*x, word=word), inputs, U32),
    attrs=("word",),
    dtypes=frozenset({U32}),
    fusion=Fusion.ELEMENTWISE,
    scalar=threefry_word,
    costly=True,
    samples=[Sample([(), (), (3, 37), (3, 1)], {"word": word}) for word in (0, 1)],
)


class Numbers(NamedTuple):
    """What NumPy and the kernel languages spell differently."""

    cast: Callable[[Any, DType], Any]
    bitcast: Callable[[Any, DType], Any]
    sqrt: Callable[[Any], Any]


_NUMPY = Numbers(np.ndarray.astype, np.ndarray.view, np.sqrt)
_KERNEL = Numbers(kl.cast, kl.bitcast, kl.sqrt)
_FLOAT_OF: dict[DType, DType] = {U32: f32, U64: f64}


def _odd_series(x: Any, coefficients: Sequence[float]) -> Any:
    square, total = x * x, coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = square * total + coefficient
    return x * total


def normal_from(numbers: Numbers, radial: Any, angular: Any) -> Any:
    dtype, width = _FLOAT_OF[radial.dtype], 8 * radial.dtype.itemsize
    signed, fraction = np.dtype(f"i{dtype.itemsize}"), np.finfo(dtype).nmant
    u = (numbers.cast(numbers.bitcast(radial >> 1, signed), dtype) + 0.5) * 2.0 ** (1 - width)
    # u is m * 2**exponent with m near 1, and log(m) is 2 * atanh((m - 1) / (m + 1)).
    bits = numbers.bitcast(u, signed)
    exponent = (bits - int(np.array(math.sqrt(0.5), dtype).view(signed))) >> fraction
    m = numbers.bitcast(bits - (exponent << fraction), dtype)
    terms = range(1, 14 if dtype == f32 else 24, 2)
    log_m = _odd_series((m - 1.0) / (m + 1.0), [2 / n for n in terms])
    log_u = numbers.cast(exponent, dtype) * 0.6931471805599453 + log_m
    # Half a turn gives the sine the same distribution as a whole one.
    angle = (numbers.cast(numbers.bitcast(angular, signed), dtype) + 0.5) * (math.pi / 2**width)
    sine = _odd_series(angle, [(-1) ** (n // 2) / math.factorial(n) for n in terms])
    return numbers.sqrt(log_u * -2.0) * sine


#: A standard normal number from two uniform integers, as a float of the same width.
box_muller = Primitive(
    "box_muller",
    ("radial", "angular"),
    lambda checks, a, b: TensorType(
        _FLOAT_OF[a.dtype], implicit_broadcast(checks, a.shape, b.shape)
    ),
    lambda a, b: _in_pieces(lambda *x: normal_from(_NUMPY, *x), (a, b), _FLOAT_OF[a.dtype]),
    dtypes=frozenset(_FLOAT_OF),
    fusion=Fusion.ELEMENTWISE,
    scalar=lambda a, b: normal_from(_KERNEL, a, b),
    costly=True,
    samples=[Sample([(3, 37), (3, 37)])],
)


def _nonce(*, counted: bool, counter: Iterator[int]) -> Array:
    return np.array(next(counter) if counted else int.from_bytes(os.urandom(8)), U64)


#: A new number each time that it runs. If `counted`, it is the next from 0 on, by one counter that
#: all calls of a loaded program share. Otherwise it comes from the system's entropy. `counter` is
#: not an attribute: whoever runs the module supplies it.
nonce = Primitive(
    "nonce",
    (),
    lambda checks, *, counted: TensorType(U64),
    _nonce,
    ("counted",),
    effect=Effect.ORDERED,
)
