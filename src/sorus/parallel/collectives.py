"""Collectives on each rank's own arrays, inside `sorus.jit` or outside.

`group` lists the ranks that take part, by default all. Each of them must make the same calls in the
same order. A call whose members disagree about a shape, a dtype or an option raises on all of them.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

from numpy.typing import ArrayLike, DTypeLike

from sorus.compiled.eager import compiled_operation
from sorus.frontends.python.networks import collectives
from sorus.ir.dtypes import Array
from sorus.mpi import job
from sorus.mpi.world import rank, size

__all__ = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "broadcast",
    "rank",
    "receive",
    "reduce_scatter",
    "send",
    "size",
]

_Group: TypeAlias = Sequence[int] | None
_T = TypeVar("_T")

job.watch()


def all_reduce(x: _T, op: str = "sum", *, group: _Group = None) -> _T:
    """The members' values, combined by "sum", "max", "min" or "prod". `x` is an array, a number,
    or a tree of those such as a gradient, which takes fewer transfers than its leaves would."""
    result: _T = compiled_operation(collectives.all_reduce, "group")(x, op, group)
    return result


def broadcast(x: _T, root: int = 0, *, group: _Group = None) -> _T:
    """The array, number or tree that the rank `root` gave. The others give one of the same type."""
    result: _T = compiled_operation(collectives.broadcast, "root", "group")(x, root, group)
    return result


def reduce_scatter(x: ArrayLike, op: str = "sum", axis: int = 0, *, group: _Group = None) -> Array:
    """This member's block of `all_reduce(x, op)`, as `np.array_split` cuts it along `axis`."""
    call = compiled_operation(collectives.reduce_scatter, "axis", "group")
    result: Array = call(x, op, axis, group)
    return result


def all_gather(x: ArrayLike, axis: int = 0, *, group: _Group = None) -> Array:
    """The members' arrays, joined along `axis`. Their lengths there may differ."""
    result: Array = compiled_operation(collectives.all_gather, "axis", "group")(x, axis, group)
    return result


def all_to_all(
    x: ArrayLike, split_axis: int = 0, concat_axis: int = 0, *, group: _Group = None
) -> Array:
    """Each member cuts `x` as `np.array_split` does, and member `i` joins the `i`th blocks. Lengths
    along `concat_axis` may differ, if that is another axis."""
    call = compiled_operation(collectives.all_to_all, "split_axis", "concat_axis", "group")
    result: Array = call(x, split_axis, concat_axis, group)
    return result


def send(x: ArrayLike, destination: int, *, tag: int = 0) -> None:
    """Send a copy of `x` to a rank. It returns at once, whether or not that rank is receiving."""
    compiled_operation(collectives.send, "destination", "tag")(x, destination, tag)


def receive(source: int, shape: Any, dtype: DTypeLike, *, tag: int = 0) -> Array:
    """The earliest array that the rank `source` has sent to this one with this tag."""
    call = compiled_operation(collectives.receive, "source", "tag")
    result: Array = call(source, shape, dtype, tag)
    return result
