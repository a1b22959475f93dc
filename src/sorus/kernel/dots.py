"""Sums of products of bytes, by the best instruction of the target that won't saturate."""

from typing import NamedTuple

import numpy as np

from sorus.kernel.convert import cast
from sorus.kernel.emitter import body, target
from sorus.kernel.memory import Ptr
from sorus.kernel.values import DType, Val, const, i32, llvm_type, splat, u8
from sorus.kernel.vectors import shuffle
from sorus.native.target import Target

i8: DType = np.dtype(np.int8)
i16: DType = np.dtype(np.int16)

_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PMADDUBSW = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}

#: Two i8 whose sum is at most this far from 0 are a *small pair*: times any two u8, i16 holds them.
SMALL_PAIR = 128


class DotForm(NamedTuple):
    """What `dot` takes on a target."""

    left: DType
    #: How many products go into each lane.
    depth: int


def dot_form(machine: Target, *, small_pairs: bool = False) -> DotForm:
    """`small_pairs` promises that each even lane of `right` makes one with the next."""
    if _has_vnni(machine) or (small_pairs and "avx2" in machine.features):
        return DotForm(u8, 4)
    if machine.architecture == "aarch64":
        return DotForm(i8, 4) if "dotprod" in machine.features else DotForm(i16, 1)
    return DotForm(i16, 2)


def _has_vnni(machine: Target) -> bool:
    features = machine.features
    return "avx512vnni" in features or ("avxvnni" in features and machine.vector_bytes == 32)


def dot_factors(left: Ptr) -> Val:
    """The `left` of `dot`: the `depth` elements at a pointer, repeated for each lane."""
    form, lanes = dot_form(target(), small_pairs=left.dtype == u8), target().lanes(i32)
    if left.dtype != form.left:
        raise TypeError(f"on this target, `dot` takes {form.left}")
    if form.depth == 1:
        return splat(left[0], lanes)
    # As one word, which a load can spread by itself.
    word = Val(body().assign(f"load i32, ptr {left.ref}, align {left.dtype.itemsize}"), i32)
    spread = f"bitcast {splat(word, lanes)} to {llvm_type(form.left, lanes * form.depth)}"
    return Val(body().assign(spread), form.left, lanes * form.depth)


def dot(total: Val, left: Val, right: Val) -> Val:
    """A register of i32, with the products of `depth` neighbours of `left` and `right` added to
    each lane. `left` has the dtype of a target's form. `right` is i8, or i16 if `left` is."""
    form, lanes = dot_form(target(), small_pairs=left.dtype == u8), target().lanes(i32)
    dtypes = form.left, i16 if right.dtype == form.left == i16 else i8
    wanted = [(i32, lanes), *((dtype, lanes * form.depth) for dtype in dtypes)]
    if [(x.dtype, x.lanes) for x in (total, left, right)] != wanted:
        raise TypeError(f"on this target, `dot` takes the dtypes and lanes {wanted}")
    if form.depth == 1:
        return total + cast(left, i32) * cast(right, i32)
    if form.left == i16:
        is_wasm = target().architecture == "wasm32"
        name = "wasm.dot" if is_wasm else f"x86.{_PMADDWD[lanes]}"
        return _in_order(total + _sums(name, lanes, left, cast(right, i16)))
    if form.left == u8 and not _has_vnni(target()):
        name, kind = f"llvm.x86.{_PMADDUBSW[lanes]}", llvm_type(i16, 2 * lanes)
        pairs = Val(body().call(name, kind, left.operand, right.operand), i16, 2 * lanes)
        ones = const(1, i16, 2 * lanes)
        return _in_order(total + _sums(f"x86.{_PMADDWD[lanes]}", lanes, pairs, ones))
    name = (
        f"x86.avx512.vpdpbusd.{32 * lanes}" if form.left == u8 else "aarch64.neon.sdot.v4i32.v16i8"
    )
    return _sums(name, lanes, total, left, right)


def _in_order(total: Val) -> Val:
    """For x86, LLVM would regroup a chain of additions into a tree, and run out of registers. It
    can't see through empty assembly."""
    if target().architecture != "x86_64":
        return total
    return total._like(f'call {total.type} asm "", "=v,0"({total})')


def _sums(intrinsic: str, lanes: int, *operands: Val) -> Val:
    ref = body().call(f"llvm.{intrinsic}", llvm_type(i32, lanes), *(x.operand for x in operands))
    return Val(ref, i32, lanes)


def interleave(vectors: list[Val]) -> Val:
    """The first lane of each vector, then the second of each, and so on. Their number is a power
    of two. For the rows of a matrix, this is the `right` of `dot`."""
    if len(vectors) == 1:
        return vectors[0]
    even, odd = interleave(vectors[::2]), interleave(vectors[1::2])
    return shuffle(even, odd, [i // 2 + i % 2 * even.lanes for i in range(2 * even.lanes)])
