"""Modules with collectives, compiled on real ranks. Each rank can make every rank's operands, so
NumPy alone says what must come out."""

import functools

import numpy as np
import pytest
from support.collectives import PAIR, inputs_for, random_module
from support.ir import assert_same, build, program, random_array, tensor

from sorus import loading
from sorus import primitives as P
from sorus.backends import reference
from sorus.errors import ExecutionError, UnsupportedError
from sorus.ir.dtypes import ALL, FLOATS, accumulator, f32
from sorus.mpi import job, world
from sorus.passes.buckets import merge_into_buckets

UFUNCS = {"sum": np.add, "max": np.maximum, "min": np.minimum, "prod": np.multiply}


def combined(op, parts):
    wide = [x.astype(accumulator(x.dtype)) for x in parts]
    with np.errstate(all="ignore"):
        return np.asarray(functools.reduce(UFUNCS[op], wide)).astype(parts[0].dtype)


def cut(x, axis, sizes):
    return np.split(x, np.cumsum(sizes), axis)[:-1]


class Cases:
    """Many collectives in one module."""

    def __init__(self):
        self.cases = []

    def add(self, op, x, expected, /, **attrs):
        self.cases.append((op, np.array(x, order="C"), expected, attrs))

    def check(self, *, on_reference=False):
        def function(ops, *inputs):
            return [ops.emit(c[0], x, **c[3]) for c, x in zip(self.cases, inputs, strict=True)]

        arrays = [x for _, x, _, _ in self.cases]
        before = [x.tobytes() for x in arrays]
        module = build(function, *(tensor(*x.shape, dtype=x.dtype) for x in arrays))
        runs = [reference.run(module, arrays)] if on_reference else []
        for results in *runs, loading.load_traced(module, 1).run(arrays):
            for actual, (_, _, expected, attrs) in zip(results, self.cases, strict=True):
                assert_same(actual, expected, exact=attrs.get("op") not in ("sum", "prod"))
        assert before == [x.tobytes() for x in arrays]


def every_dtype():
    rank, group, cases = world.rank(), tuple(range(world.size())), Cases()
    for dtype in sorted(ALL, key=str):
        parts = [random_array((7,), dtype, seed) for seed in group]
        for seed, x in enumerate(parts if dtype in FLOATS else ()):
            x[seed], x[-1] = np.nan if seed % 2 else -np.nan, -np.inf
        for op in UFUNCS:
            cases.add(P.all_reduce, parts[rank], combined(op, parts), op=op, group=group)
        if dtype.name in ("bool", "int8", "bfloat16", "float64"):
            blocks = {"axis": 0, "sizes": (4, 0, 3), "group": group, "member": rank}
            for op in "sum", "min":
                own = cut(combined(op, parts), 0, (4, 0, 3))[rank]
                cases.add(P.reduce_scatter, parts[rank], own, op=op, **blocks)
            cases.add(P.all_gather, cut(parts[0], 0, (4, 0, 3))[rank], parts[0], **blocks)
            cases.add(P.broadcast_from, parts[rank], parts[1], root=1, group=group, member=rank)
    cases.check()


def every_axis_and_group():
    """The ranks' modules differ, and their groups overlap in a cycle."""
    rank, cases = world.rank(), Cases()
    layouts = {(2, 0): (2, 2), (0, 1): (0, 4), (1, 2): (3, 1), (1,): (4,), (2, 1, 0): (1, 3, 0)}
    for group, sizes in (item for item in layouts.items() if rank in item[0]):
        member = group.index(rank)
        parts = [random_array((4, 4, 4), f32, seed) for seed in group]
        for axis in range(3):
            blocks = {"axis": axis, "sizes": sizes, "group": group, "member": member}
            own = cut(combined("max", parts), axis, sizes)[member]
            cases.add(P.reduce_scatter, parts[member], own, op="max", **blocks)
            own, other = cut(parts[0], axis, sizes)[member], (axis + 1) % 3
            cases.add(P.all_gather, own, parts[0], **blocks)
            given = cut(parts[0], other, sizes[::-1])[member]
            cases.add(P.all_to_all, given, own, join_axis=other, join_sizes=sizes[::-1], **blocks)
        nothing, one = np.zeros((0, 3), f32), np.ones((), f32)
        cases.add(P.all_reduce, nothing, nothing, op="sum", group=group)
        cases.add(P.all_reduce, one, one * len(group), op="sum", group=group)
    cases.check(on_reference=True)


def ring_in_control_flow():
    """Each rank sends before it receives, and far more than MPI would buffer."""
    rank, size = world.rank(), world.size()
    text = [
        f"%y: f32[n] = for(%x, count=<{size + 1}>, index=<i>) body(%s: f32[n]) {{",
        f"  send(%s, peer={(rank + 1) % size}, tag=3)",
        f"  %r: f32[n] = receive(peer={(rank - 1) % size}, tag=3, dtype=f32, shape=[<n>])",
        "  return(%r) }",
        "%z: f32[n] = if(%c) then() {",
        f'  %t: f32[n] = all_reduce(%y, op="sum", group={list(range(size))})',
        "  return(%t) } otherwise() { return(%y) }",
        "return(%z)",
    ]
    ring = loading.load_traced(program("%x: f32[n], %c: bool[]", *text), 1)
    for n in 0, 5, 300_000:
        x = np.arange(n, dtype=f32)
        assert_same(ring.run([x + rank, np.array(False)])[0], x + (rank - 1) % size, exact=True)
        assert_same(ring.run([x + rank, np.array(True)])[0], size * x + 3, exact=True)


def wrong_lengths():
    rank, peer = world.rank(), 1 - world.rank()
    if rank > 1:
        return
    text = f"receive(peer={peer}, tag=0, dtype=f32, shape=[<n>])"
    module = program(
        "%x: f32[n]", f"send(%x, peer={peer}, tag=0)", f"%y: f32[n] = {text}", "return(%y)"
    )
    swap = loading.load_traced(module, 1)
    with pytest.raises(ExecutionError, match=["more arrived", "shorter than the 3 elements"][rank]):
        swap.run([np.zeros(2 + rank, f32)])
    assert swap.run([np.float32([rank])])[0] == peer


def too_many_for_the_library():
    """As if it had no large counts. Nothing starts, so the memory is never touched."""
    text = f"%y: u8[{2**31}] = receive(peer=0, tag=0, dtype=u8, shape=[{2**31}])"
    library = job.current().library
    count_bytes, library.count_bytes = library.count_bytes, 4
    with pytest.raises(UnsupportedError, match="2,147,483,648 elements"):
        loading.load_traced(program("", text, "return(%y)"), 1).run([])
    library.count_bytes = count_bytes


def overlapped_and_merged(seed, width=96):
    """Tensors too large to be sent at once, whose memory is reused around the transfers."""
    rank = world.rank()
    if rank not in PAIR:
        merge_into_buckets(build(lambda ops: []), world.gather)
        return
    module, inputs = random_module(seed, rank, width), inputs_for(rank, width)
    module.main.results, module.output_names = module.main.results[-6:], module.output_names[-6:]
    expected = reference.run(module, inputs)
    merge_into_buckets(module, world.gather)
    for actual, wanted in zip(loading.load_traced(module, 1).run(inputs), expected, strict=True):
        assert_same(actual, wanted, exact=False)


def main():
    every_dtype()
    every_axis_and_group()
    ring_in_control_flow()
    wrong_lengths()
    too_many_for_the_library()
    overlapped_and_merged(seed=0)
    print("passed", job.current().mpi.get_vendor())
