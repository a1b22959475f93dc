"""Operations across the lanes of vectors."""

from collections.abc import Callable, Sequence

from sorus.kernel.emitter import body
from sorus.kernel.values import Index, Val, as_value, boolean, const_vector, i32, llvm_type


def lane(vector: Val, index: Index) -> Val:
    if vector.lanes == 1:
        return vector
    return Val(body().assign(f"extractelement {vector}, {as_value(index)}"), vector.dtype)


def from_lanes(scalars: Sequence[Val]) -> Val:
    if len(scalars) == 1:
        return scalars[0]
    dtype = scalars[0].dtype
    ref = "poison"
    for index, scalar in enumerate(scalars):
        ref = body().assign(
            f"insertelement {llvm_type(dtype, len(scalars))} {ref}, {scalar}, i32 {index}"
        )
    return Val(ref, dtype, len(scalars))


def shuffle(a: Val, b: Val, picks: Sequence[int]) -> Val:
    """The lanes `picks` of `a` followed by `b`."""
    if len(picks) == 1 or a.lanes == 1:
        return from_lanes([lane((a, b)[pick // a.lanes], pick % a.lanes) for pick in picks])
    ref = body().assign(f"shufflevector {a}, {b}, {const_vector(picks, i32)}")
    return Val(ref, a.dtype, len(picks))


def permute(vector: Val, picks: Val) -> Val:
    """The lanes that `picks` names when the kernel runs. LLVM finds the instruction, if any."""
    taken = (f"extractelement {vector}, {lane(picks, index)}" for index in range(picks.lanes))
    return from_lanes([Val(body().assign(text), vector.dtype) for text in taken])


def first_lanes(count: Index, lanes: int) -> Val:
    """The mask of the first `count` lanes. `count` must fit in 32 bits."""
    if isinstance(count, int):
        return const_vector([index < count for index in range(lanes)], boolean)
    narrow = Val(body().assign(f"trunc {count} to i32"), i32)
    return const_vector(range(lanes), i32) < narrow


def fold_lanes(vector: Val, combine: Callable[[Val, Val], Val]) -> Val:
    """Combine all lanes into one scalar, as a balanced tree."""
    while vector.lanes > 1:
        if vector.lanes % 2:
            last = vector.lanes - 1
            rest = fold_lanes(shuffle(vector, vector, range(last)), combine)
            return combine(rest, lane(vector, last))
        half = vector.lanes // 2
        low = shuffle(vector, vector, range(half))
        vector = combine(low, shuffle(vector, vector, range(half, 2 * half)))
    return vector


def any_lane(mask: Val) -> Val:
    if mask.lanes == 1:
        return mask
    return Val(body().call(f"llvm.vector.reduce.or.v{mask.lanes}i1", "i1", mask.operand), boolean)


def transpose(rows: Sequence[Val]) -> list[Val]:
    """Transpose a square of vectors by swapping ever smaller off-diagonal blocks."""
    size = len(rows)
    if size & (size - 1) or any(row.lanes != size for row in rows):
        raise TypeError("`transpose` takes a square whose side is a power of two")
    result = list(rows)
    block = size // 2
    while block:
        low = [size + i - block if i & block else i for i in range(size)]
        high = [size + i if i & block else i + block for i in range(size)]
        for row in range(size):
            if not row & block:
                a, b = result[row], result[row + block]
                result[row], result[row + block] = shuffle(a, b, low), shuffle(a, b, high)
        block //= 2
    return result
