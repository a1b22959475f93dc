"""The collectives that users call, on tracers.

MPI trusts its callers to agree, and a mismatch is a hang or garbage. So each of these opens with a
header of one size for all: a hash of what the members must share, and a number that may differ.
"""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.compose import terms
from sorus.frontends.python import containers, known
from sorus.frontends.python.library.operands import as_axis, as_dtype, as_shape, operand
from sorus.frontends.python.library.terms import term
from sorus.frontends.python.networks.arguments import Tensor, choice, expect, integer, setting
from sorus.frontends.python.trace import ops
from sorus.frontends.python.tracer import Tracer, array, form_of, in_form
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import DType, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Message, describe
from sorus.mpi import world
from sorus.mpi.peers import fingerprint
from sorus.passes.buckets import reduced_together
from sorus.primitives.collectives import COMBINERS, COTANGENT_TAG, Group
from sorus.primitives.shapes import with_size

_U64 = np.dtype(np.uint64)
#: A message shows this many parts of a large tree.
_MOST_PARTS = 48

#: Text, and sizes that must be the same on all members.
_Facts = Sequence[str | Dim]


class Members(NamedTuple):
    group: Group
    member: int

    @staticmethod
    def of(group: Sequence[int] | None) -> "Members":
        rank, size = world.rank(), world.size()
        if group is None:
            return Members(tuple(range(size)), rank)
        expect(isinstance(group, Sequence), f"group must be a sequence of ranks, not {group!r}")
        ranks = tuple(_rank(each, "each rank of a group") for each in group)
        expect(len(set(ranks)) == len(ranks), f"the group {list(ranks)} names a rank twice")
        expect(rank in ranks, f"rank {rank} is not in the group {list(ranks)}")
        return Members(ranks, ranks.index(rank))

    def open(self, facts: _Facts, number: Dim = 0) -> Value:
        """Fail on all members unless their facts are the same. Gives each member's `number`."""
        builder, count = ops(), len(self.group)
        own = builder.cast(builder.sizes([number]), _U64)
        header = builder.emit(P.concat, _hash_of(facts), own, axis=0)
        both = builder.emit(P.all_gather, header, axis=0, sizes=(2,) * count, **self._asdict())
        hashes, numbers = (builder.slice_axis(both, 0, start, count, 2) for start in (0, 1))
        problem = f"the ranks {list(self.group)} disagree about a collective: "
        _expect_same(hashes, facts, problem, f"rank {world.rank()} calls ", *facts)
        return builder.cast(numbers, i64)

    def sizes(self, facts: _Facts, own: Dim) -> Shape:
        """As `open`, for a size."""
        builder, numbers = ops(), self.open(facts, own)
        each = (builder.slice_axis(numbers, 0, i, 1) for i in range(len(self.group)))
        return tuple(
            own if i == self.member else known.bind(builder.reshape(number, ()))
            for i, number in enumerate(each)
        )

    def shares(self, size: Dim) -> Shape:
        """The sizes that `np.array_split` gives."""
        count = len(self.group)
        return tuple(dims.floordiv(size + count - 1 - i, count) for i in range(count))


def _rank(x: Any, name: str) -> int:
    rank = integer(x, name, least=0)
    expect(
        rank < world.size(), f"{name} must be below the job's size of {world.size()}, not {rank}"
    )
    return rank


def _hash_of(facts: _Facts) -> Value:
    """Sizes are hashed when the program runs, since one rank's may be fixed and another's not."""
    builder, sizes = ops(), [1, *(x for x in facts if not isinstance(x, str))]
    text = "".join(x if isinstance(x, str) else "?" for x in facts)
    factors = np.array([fingerprint(text, str(i)) | 1 for i in range(len(sizes))], _U64)
    products = builder.emit(
        P.mul, builder.cast(builder.sizes(sizes), _U64), builder.constant(factors)
    )
    return builder.emit(P.reduce_sum, products, axes=(0,))


def _expect_same(hashes: Value, facts: _Facts, *message: str | Dim) -> None:
    shown = message if len(message) <= _MOST_PARTS else (*message[:_MOST_PARTS], "...")
    terms.check(term(hashes).equals(term(_hash_of(facts))), ExecutionValueError, *shown)


def facts_of(dtype: DType, shape: Sequence[Dim], free_axis: int | None = None) -> list[Any]:
    """A type, in which one size may differ between the members."""
    shown: list[Any] = ["any" if axis == free_axis else size for axis, size in enumerate(shape)]
    parts: Message = describe(shown)
    return [dtype.name, *parts]


def _numbers_in(tree: Any) -> tuple[dict[str, Tracer], list[Any]]:
    """The arrays and numbers of a tree by path, and their facts."""
    leaves = {path: x for path, x in containers.leaves(tree).items() if x is not None}
    for path, x in leaves.items():
        problem = f"a collective takes arrays and numbers, but x{path} is a {type(x).__name__}"
        expect(form_of(x) is not None or isinstance(x, np.ndarray), problem)
    tracers = {path: operand(x) for path, x in leaves.items()}
    facts: list[Any] = []
    for path, x in tracers.items():
        facts += [", " * bool(facts), f"{path}: " * bool(path), *facts_of(x.dtype, x.dims)]
    return tracers, facts


def _with_values(tree: Any, tracers: dict[str, Tracer], values: dict[str, Value]) -> Any:
    return containers.map_leaves(
        lambda x, path: in_form(values[path], tracers[path].form) if path in values else x, tree
    )


def all_reduce(x: Any, op: str, group: Sequence[int] | None) -> Any:
    members, op, (tracers, facts) = Members.of(group), choice(op, "op", COMBINERS), _numbers_in(x)
    members.open([f"all_reduce with {op} on ", *facts])
    # Not by size, which a member may not know yet. Vectors are mostly small, and matrices large.
    buckets: dict[object, list[str]] = collections.defaultdict(list)
    for path, leaf in tracers.items():
        buckets[leaf.dtype if leaf.ndim < 2 else (path,)].append(path)
    results: dict[str, Value] = {}
    for paths in buckets.values():
        values = [tracers[path].value for path in paths]
        reduced = reduced_together(ops(), values, op=op, group=members.group)
        results.update(zip(paths, reduced, strict=True))
    return _with_values(x, tracers, results)


def broadcast(x: Any, root: int, group: Sequence[int] | None) -> Any:
    members, root, (tracers, facts) = Members.of(group), _rank(root, "root"), _numbers_in(x)
    expect(root in members.group, f"the root {root} is not in the group {list(members.group)}")
    members.open([f"broadcast from {root} on ", *facts])
    attrs = {"root": members.group.index(root), **members._asdict()}
    results = {path: ops().emit(P.broadcast_from, y.value, **attrs) for path, y in tracers.items()}
    return _with_values(x, tracers, results)


def _axis(axis: Any, x: Tracer) -> int:
    return as_axis(setting(axis, "axis"), x.ndim)


def reduce_scatter(x: Tensor, op: str, axis: int, group: Sequence[int] | None) -> Tensor:
    members, op, x = Members.of(group), choice(op, "op", COMBINERS), operand(x)
    axis = _axis(axis, x)
    members.open([f"reduce_scatter with {op} along {axis} on ", *facts_of(x.dtype, x.dims)])
    blocks = {"axis": axis, "sizes": members.shares(x.dims[axis]), **members._asdict()}
    return array(ops().emit(P.reduce_scatter, x.value, op=op, **blocks))


def all_gather(x: Tensor, axis: int, group: Sequence[int] | None) -> Tensor:
    members, x = Members.of(group), operand(x)
    axis = _axis(axis, x)
    sizes = members.sizes(["all_gather on ", *facts_of(x.dtype, x.dims, axis)], x.dims[axis])
    return array(ops().emit(P.all_gather, x.value, axis=axis, sizes=sizes, **members._asdict()))


def all_to_all(x: Tensor, split_axis: int, concat_axis: int, group: Sequence[int] | None) -> Tensor:
    members, x = Members.of(group), operand(x)
    axis, join_axis = _axis(split_axis, x), _axis(concat_axis, x)
    facts = [f"all_to_all splitting axis {axis} on ", *facts_of(x.dtype, x.dims, join_axis)]
    sizes, builder = members.shares(x.dims[axis]), ops()
    if axis != join_axis:
        joining = {"join_axis": join_axis, "join_sizes": members.sizes(facts, x.dims[join_axis])}
        attrs = {"axis": axis, "sizes": sizes, **joining, **members._asdict()}
        return array(builder.emit(P.all_to_all, x.value, **attrs))
    # Each member's blocks are then stacked on a new axis, so they must have one shape.
    members.open([*facts, " of the size ", x.dims[axis]])
    count = len(members.group)
    attrs = {"axis": axis + 1, "sizes": sizes, "join_axis": axis, "join_sizes": (1,) * count}
    own = builder.unsqueeze(x.value, [axis])
    stack = builder.emit(P.all_to_all, own, **attrs, **members._asdict())
    return array(builder.reshape(stack, with_size(x.dims, axis, count * sizes[members.member])))


def _ends(peer: int, name: str, tag: int) -> dict[str, int]:
    tag = integer(tag, "tag", least=0)
    expect(tag < COTANGENT_TAG, f"tag must be below {COTANGENT_TAG}, not {tag}")
    return {"peer": _rank(peer, name), "tag": tag}


def send(x: Tensor, destination: int, tag: int) -> None:
    x, ends = operand(x), _ends(destination, "destination", tag)
    for part in _hash_of(facts_of(x.dtype, x.dims)), x.value:
        ops().emit_all(P.send, [part], ends)


def receive(source: int, shape: Any, dtype: Any, tag: int) -> Tensor:
    ends, shape, dtype = _ends(source, "source", tag), as_shape(shape), as_dtype(dtype)
    facts, header = facts_of(dtype, shape), ops().emit(P.receive, dtype=_U64, shape=(1,), **ends)
    problem = (
        f"rank {world.rank()} expects ",
        *facts,
        f", but rank {ends['peer']} sent another type",
    )
    _expect_same(header, facts, *problem)
    return array(ops().emit(P.receive, dtype=dtype, shape=shape, **ends))
