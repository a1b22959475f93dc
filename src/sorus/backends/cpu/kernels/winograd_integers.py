"""Winograd's F(4x4, 3x3) in integers, along one axis: at the points 0, 1, -1, 2, -2 and infinity.

Over both axes, an image's difference of two bytes grows at most 100 times and a filter's 49 times,
so both fit i16. The transforms never divide, which leaves each result 576 times too large, modulo
2**32. That factor is 64 * 9, and 9 has an inverse, so only the result's top 6 bits are lost.
"""

from collections.abc import Sequence

from sorus import kernel as kl

#: Results are exact from minus this up to just below it.
LIMIT = 1 << 25


def image_to_points(d: Sequence[kl.Val]) -> list[kl.Val]:
    even_1, odd_1 = d[4] - (d[2] << 2), d[3] - (d[1] << 2)
    even_2, half_odd_2 = d[4] - d[2], d[3] - d[1]
    odd_2 = half_odd_2 + half_odd_2
    zero = ((d[0] - d[2]) << 2) + even_2
    infinity = (d[5] - d[3]) - (half_odd_2 << 2)
    return [zero, even_1 + odd_1, even_1 - odd_1, even_2 + odd_2, even_2 - odd_2, infinity]


def filter_to_points(w: Sequence[kl.Val]) -> list[kl.Val]:
    even_1, even_2, odd_2 = w[0] + w[2], w[0] + (w[2] << 2), w[1] + w[1]
    return [w[0], even_1 + w[1], even_1 - w[1], even_2 + odd_2, even_2 - odd_2, w[2]]


def points_to_tile(m: Sequence[kl.Val]) -> list[kl.Val]:
    """24 times the tile."""
    sum_1, odd_1, sum_2, odd_2 = m[1] + m[2], (m[1] - m[2]) << 2, m[3] + m[4], m[3] - m[4]
    return [
        m[0] * 6 + sum_2 - (sum_1 << 2),
        odd_2 + odd_2 - odd_1,
        (sum_2 - sum_1) << 2,
        ((m[5] * 3 + odd_2) << 3) - odd_1,
    ]


def unscaled(results: Sequence[kl.Val]) -> list[kl.Val]:
    """What has been through `points_to_tile` along both axes."""
    return [result * pow(9, -1, 1 << 32) >> 6 for result in results]
