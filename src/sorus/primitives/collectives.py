"""What passes between ranks. Each rank runs a program of its own, which knows its place.

A `group` lists ranks of the job, and `member` is this rank's position in it. All members state a
group's collectives in the same order. Blocks may differ in size: `sizes` has one for each member.

What is differentiated is the sum of all ranks' losses. A rank can't know whether another needs its
part of a cotangent, so a collective of floats always has a backward pass.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.dtypes import Array, DType, accumulator
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks, Effect, Primitive
from sorus.ir.types import TensorType
from sorus.mpi.peers import OverMpi
from sorus.primitives.reduction import extreme_cotangent, product_cotangent
from sorus.primitives.rules import Term, formula
from sorus.primitives.shapes import check_axes, with_size

Group = tuple[int, ...]

COMBINERS = {"sum": np.add, "max": np.maximum, "min": np.minimum, "prod": np.multiply}
#: A cotangent travels back with this bit of the tag flipped, apart from any reply. Every MPI has
#: the tags below twice this.
COTANGENT_TAG = 1 << 14


class Peers(Protocol):
    """What the references are written with."""

    def exchange(self, x: Array, group: Group) -> list[Array]:
        """What each member gave."""

    def send(self, x: Array, peer: int, tag: int) -> None: ...

    def receive(self, peer: int, tag: int) -> Array: ...


PEERS: ContextVar[Peers] = ContextVar("peers", default=OverMpi())  # noqa: B039


def _collective(
    name: str, type_rule: Any, reference: Any, *attrs: str, gradient: Any = None
) -> Primitive:
    traits: dict[str, Any] = {"effect": Effect.ORDERED, "communicates": True, "gradient": gradient}
    return Primitive(name, ("x",), type_rule, reference, attrs=attrs, **traits)


def _same_type(checks: Checks, x: TensorType, **_: Any) -> TensorType:
    return TensorType(x.dtype, x.shape)


def _joined_type(
    checks: Checks, x: TensorType, *, axis: int, sizes: Shape, member: int, **_: Any
) -> TensorType:
    check_axes(checks, [axis], x.rank)
    checks.equal(x.shape[axis], sizes[member], "this rank's block must have size ", sizes[member])
    return TensorType(x.dtype, with_size(x.shape, axis, dims.total(sizes)))


def _block_type(
    checks: Checks, x: TensorType, *, axis: int, sizes: Shape, member: int, **_: Any
) -> TensorType:
    check_axes(checks, [axis], x.rank)
    checks.equal(x.shape[axis], dims.total(sizes), "the blocks must add up to ", x.shape[axis])
    return TensorType(x.dtype, with_size(x.shape, axis, sizes[member]))


def _block(x: Array, axis: int, sizes: tuple[int, ...], member: int) -> Array:
    return np.split(x, np.cumsum(sizes), axis)[member]


def _all_reduce(x: Array, *, op: str, group: Group) -> Array:
    parts = (part.astype(accumulator(x.dtype)) for part in PEERS.get().exchange(x, group))
    return np.asarray(functools.reduce(COMBINERS[op], parts), x.dtype)


def _share(g: Term, result: Term, x: Term, op: str, group: Group) -> Term:
    """This member's part of `g`, which is the sum of all members' cotangents for `result`."""

    def across(op: str) -> Callable[[Term], Term]:
        return lambda y: y.emit(all_reduce, op=op, group=group)

    if op == "prod":
        return product_cotangent(g, x, across("sum"), across("prod"))
    return g if op == "sum" else extreme_cotangent(g, result, x, across("sum"))


@formula
def _all_reduce_gradient(g: Term, result: Term, x: Term, *, op: str, group: Group) -> Term:
    return _share(g.emit(all_reduce, op="sum", group=group), result, x, op, group)


@formula
def _reduce_scatter_gradient(g: Term, result: Term, x: Term, *, op: str, **blocks: Any) -> Term:
    whole = result.emit(all_gather, **blocks) if op in ("max", "min") else result
    return _share(g.emit(all_gather, **blocks), whole, x, op, blocks["group"])


#: The elements of all members, combined by one of `COMBINERS`. Each gets the same bits.
all_reduce = _collective(
    "all_reduce", _same_type, _all_reduce, "op", "group", gradient=_all_reduce_gradient
)

#: This member's block of `all_reduce`.
reduce_scatter = _collective(
    "reduce_scatter",
    _block_type,
    lambda x, *, op, group, **block: _block(_all_reduce(x, op=op, group=group), **block),
    *("op", "axis", "sizes", "group", "member"),
    gradient=_reduce_scatter_gradient,
)

#: The blocks of all members, joined along `axis`.
all_gather = _collective(
    "all_gather",
    _joined_type,
    lambda x, *, axis, group, **_: np.concatenate(PEERS.get().exchange(x, group), axis),
    *("axis", "sizes", "group", "member"),
    gradient=lambda ops, g, result, x, **blocks: [ops.emit(reduce_scatter, g, op="sum", **blocks)],
)


def _all_to_all_type(
    checks: Checks, x: TensorType, *, join_axis: int, join_sizes: Shape, **block: Any
) -> TensorType:
    checks.that(join_axis != block["axis"], "the two axes must differ")
    part = _block_type(checks, x, **block)
    return _joined_type(checks, part, axis=join_axis, sizes=join_sizes, member=block["member"])


def _all_to_all(
    x: Array, *, join_axis: int, join_sizes: Shape, group: Group, **block: Any
) -> Array:
    return _block(np.concatenate(PEERS.get().exchange(x, group), join_axis), **block)


@formula
def _all_to_all_gradient(g: Term, result: Term, x: Term, **attrs: Any) -> Term:
    for name in "axis", "sizes":
        attrs[name], attrs[f"join_{name}"] = attrs[f"join_{name}"], attrs[name]
    return g.emit(all_to_all, **attrs)


#: This member's block along `axis`, of the blocks of all members joined along `join_axis`.
all_to_all = _collective(
    "all_to_all",
    _all_to_all_type,
    _all_to_all,
    *("axis", "sizes", "join_axis", "join_sizes", "group", "member"),
    gradient=_all_to_all_gradient,
)


@formula
def _broadcast_gradient(
    g: Term, result: Term, x: Term, *, root: int, group: Group, member: int
) -> Term | None:
    total = g.emit(all_reduce, op="sum", group=group)
    return total if member == root else None


#: What the member `root` gave.
broadcast_from = _collective(
    "broadcast_from",
    _same_type,
    lambda x, *, root, group, member: PEERS.get().exchange(x, group)[root],
    *("root", "group", "member"),
    gradient=_broadcast_gradient,
)


def _send(x: Array, *, peer: int, tag: int) -> tuple[()]:
    PEERS.get().send(x, peer, tag)
    return ()


def _send_gradient(ops: Any, g: Any, result: Any, x: Value, *, peer: int, tag: int) -> list[Value]:
    return [ops.emit(receive, peer=peer, tag=tag ^ COTANGENT_TAG, dtype=x.dtype, shape=x.shape)]


def _receive_gradient(ops: Any, g: Value, result: Value, *, peer: int, tag: int, **_: Any) -> Any:
    return ops.emit_all(send, [g], {"peer": peer, "tag": tag ^ COTANGENT_TAG})


#: It never waits for the rank `peer`, so two ranks may each send before they receive.
send = _collective("send", lambda checks, x, **_: (), _send, "peer", "tag", gradient=_send_gradient)


def _receive_type(checks: Checks, *, dtype: DType, shape: Shape, **_: Any) -> TensorType:
    checks.shape(shape)
    return TensorType(dtype, shape)


#: The earliest of what the rank `peer` has sent with this tag.
receive = Primitive(
    "receive",
    (),
    _receive_type,
    lambda *, peer, tag, **_: PEERS.get().receive(peer, tag),
    attrs=("peer", "tag", "dtype", "shape"),
    effect=Effect.ORDERED,
    communicates=True,
    gradient=_receive_gradient,
)


def _swap_type(
    checks: Checks, x: TensorType, *, sent: Shape, received: Shape, **_: Any
) -> TensorType:
    checks.that(x.rank == 1, "the operand must be a vector")
    checks.equal(x.shape[0], dims.total(sent), "the blocks must add up to ", x.shape[0])
    return TensorType(x.dtype, (dims.total(received),))


def _swap(x: Array, *, sent: tuple[int, ...], group: Group, member: int, **_: Any) -> Array:
    peers = PEERS.get()
    theirs = zip(peers.exchange(x, group), peers.exchange(np.array(sent), group), strict=True)
    return np.concatenate([_block(y, 0, tuple(sizes), member) for y, sizes in theirs])


#: Member `i` gets the `i`th block of each member's vector. Only passes make this.
swap_blocks = _collective("swap_blocks", _swap_type, _swap, "sent", "received", "group", "member")

#: The only reader of a collective that merely starts where it stands. Only passes make this.
wait = _collective("wait", _same_type, lambda x: x)
