"""Arrays of which each rank holds a part."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sorus.compiled import trees
from sorus.errors import InputError, InternalError
from sorus.executable.resident import Resident
from sorus.frontends.python import containers
from sorus.frontends.python.trace import active_trace, unsupported
from sorus.ir.dtypes import ALL, FLOATS, Array, DType
from sorus.mpi import agreement, world
from sorus.native.llvm import trim_heap
from sorus.nn.initialization import Initializer
from sorus.optim.optimizer import Optimizer
from sorus.parallel import moving
from sorus.random import Generator
from sorus.sharding import boxes
from sorus.sharding.boxes import Sharded
from sorus.sharding.regions import Region, shape_of, whole

_T = TypeVar("_T")

_IS_PLANNING = contextvars.ContextVar("is_planning", default=False)
_MISUSE = (
    "a DistributedArray can be computed with only inside parallel.jit. Outside, x.numpy() on all "
    "ranks gathers it, x.local is this rank's part, and x[...] = values sets it"
)


class _NoAttributeError(InputError, AttributeError):
    pass


@contextlib.contextmanager
def without_elements() -> Iterator[None]:
    """Distributed arrays that are made inside have only shapes, dtypes and regions: no `local`.
    Layers draw no weights."""
    token, draws = _IS_PLANNING.set(True), Initializer.draws
    Initializer.draws = False
    try:
        yield
    finally:
        _IS_PLANNING.reset(token)
        Initializer.draws = draws


class DistributedArray(Sharded):
    """An array that is spread over the ranks. `distribute` and `from_local` make them.

    `local` is this rank's part, and `regions[rank]` has the `(start, stop)` ranges that a rank
    holds of each axis. Both change when a step from `parallel.jit` needs another split.
    """

    _advice = "only parallel.jit takes those. parallel.gather(tree) gives NumPy arrays"

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        regions: Sequence[Region],
        local: Array | None = None,
    ) -> None:
        """With no `local`, the elements are zeros."""
        self.shape, self.dtype, self.regions = tuple(shape), np.dtype(dtype), tuple(regions)
        if not _IS_PLANNING.get():
            own = shape_of(self.regions[world.rank()])
            self.local = moving.zeros(own, self.dtype) if local is None else local

    def numpy(self) -> Array:
        """A copy of all the elements. This is collective: every rank must call it."""
        return moving.moved(self.local, self.regions, [whole(self.shape)] * world.size())

    def __setitem__(self, index: Any, values: Any) -> None:
        """`x[...] = values` keeps this rank's part of `values`, which all ranks must agree on."""
        if index is not Ellipsis:
            raise InputError(_MISUSE)
        if isinstance(values, DistributedArray) and values.shape == self.shape:
            if self._has_elements and values.regions == self.regions:
                self.local[...] = values.local
            elif self._has_elements:
                self.local[...] = moving.moved(values.local, values.regions, self.regions)
            return
        try:
            given = values.numpy() if isinstance(values, Resident) else np.asarray(values)
            if given.dtype.newbyteorder("=") not in ALL:
                raise ValueError(f"they have the dtype {given.dtype}")
            given = np.broadcast_to(given, self.shape)
        except ValueError as error:
            raise InputError(f"these values don't fit a {_described(self)}: {error}") from None
        if self._has_elements:
            boxes.copy_shared(given, whole(self.shape), self.local, self.regions[world.rank()])

    def _zeros(self, dtype: DTypeLike) -> Self:
        with contextlib.nullcontext() if self._has_elements else without_elements():
            return type(self)(self.shape, dtype, self.regions)

    def _redistribute(self, regions: Sequence[Region]) -> None:
        """Split the array in another way. This is collective, and replaces `local`."""
        if (regions := tuple(regions)) == self.regions:
            return
        if self._has_elements:
            if len(regions) != world.size():
                raise InternalError(f"{len(regions)} regions are given for {world.size()} ranks")
            self.local = moving.moved(self.local, self.regions, regions)
        self.regions = regions

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DistributedArray can't become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in (np.shape, np.ndim, np.size) or not args:
            raise InputError(_MISUSE)
        return function(np.broadcast_to(False, self.shape), *args[1:], **kwargs)

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    __copy__ = Sharded.copy

    def __reduce__(self) -> NoReturn:
        raise InputError("a DistributedArray can't be pickled: use sorus.save_checkpoint")

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape))

    def __repr__(self) -> str:
        return f"DistributedArray({_described(self)})"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name == "local":
                raise _NoAttributeError("while a plan is made, distributed arrays have no elements")
            raise _NoAttributeError(f"there is no attribute {name!r}: {_MISUSE}")


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise InputError(_MISUSE)


_BINARY = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
_OTHER = "array_ufunc getitem iter neg pos abs invert bool int float eq ne lt le gt ge".split()  # noqa: SIM905
for _name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHER):
    setattr(DistributedArray, f"__{_name}__", _refuse)


def distribute(tree: _T) -> _T:
    """Replace the arrays in a dict, list, module or optimizer by distributed ones, and return it.

    Every rank passes the same values, and keeps only its part. Tied weights stay tied. Single
    numbers, counters and a generator's state remain NumPy arrays, which each rank holds whole.
    """
    _check_not_traced("distribute")
    _check_same(agreement.from_each(lambda: _summary(tree)))
    leaves = trees.named_leaves(tree).values()
    kept = {id(x) for x, _, owner in leaves if trees.is_array(x) and _stays(x, owner)}
    del leaves
    tree = trees.replace_arrays(tree, lambda x: x if id(x) in kept else _split(x))
    trim_heap()
    return tree


def gather(tree: _T) -> _T:
    """A copy of a tree with whole NumPy arrays, on every rank. Every rank must call it."""
    _check_not_traced("gather")
    _check_same(agreement.from_each(lambda: _outline(tree)))
    copy = containers.map_leaves(lambda leaf, path: leaf, tree)
    gathered: _T = trees.replace_arrays(copy, _whole_copy)
    return gathered


def from_local(x: ArrayLike, axis: int = 0) -> DistributedArray:
    """The ranks' arrays, joined along `axis` in the order of the ranks, such as a batch of which
    each has loaded a part. Their lengths may differ. Each keeps a copy of its own part."""
    _check_not_traced("from_local")
    own: list[Array] = []

    def describe() -> tuple[DType, tuple[int, ...], int]:
        own.append(part := _checked_part(x, axis))
        return part.dtype.newbyteorder("="), part.shape, axis % part.ndim

    parts = [describe()] * world.size() if _IS_PLANNING.get() else agreement.from_each(describe)
    dtype, shape, axis = parts[0]
    for rank, (other, sizes, along) in enumerate(parts):
        if (other, along, _with(sizes, axis, 0)) != (dtype, axis, _with(shape, axis, 0)):
            raise InputError(
                f"from_local can't join {dtype}{list(shape)} along axis {axis} on rank 0 and "
                f"{other}{list(sizes)} along axis {along} on rank {rank}"
            )
    edges = [0, *itertools.accumulate(sizes[axis] for _, sizes, _ in parts)]
    shape = _with(shape, axis, edges[-1])
    result = DistributedArray(shape, dtype, _cut(shape, axis, edges))
    if result._has_elements:
        result.local[...] = own[0]
    return result


def _checked_part(x: Any, axis: int) -> Array:
    if not isinstance(x, np.ndarray) or isinstance(x, np.ma.MaskedArray):
        raise InputError(f"from_local takes a NumPy array, not a {type(x).__name__}")
    if x.dtype.newbyteorder("=") not in ALL:
        raise InputError(f"from_local takes bool, integers and floats, not {x.dtype}")
    if not isinstance(axis, int | np.integer) or not -x.ndim <= axis < x.ndim:
        raise InputError(f"from_local was given a {_described(x)}, which has no axis {axis!r}")
    return x


def check_replicated(arrays: dict[str, Any]) -> None:
    """That every rank has the same values in these arrays."""
    _check_same(world.gather({name: _summary(np.asarray(x))[""] for name, x in arrays.items()}))


def _check_not_traced(name: str) -> None:
    if active_trace():
        raise unsupported(f"parallel.{name} can't be called inside jit: call it before")


def _with(items: tuple[_T, ...], axis: int, item: _T) -> tuple[_T, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def _cut(shape: tuple[int, ...], axis: int, edges: Sequence[int]) -> list[Region]:
    pairs = itertools.pairwise(edges)
    return [_with(whole(shape), axis, ((i, j),) if i < j else ()) for i, j in pairs]


def _stays(x: Any, owner: Any) -> bool:
    if isinstance(x, DistributedArray) or x.size <= 1 or x.dtype.newbyteorder("=") not in ALL:
        return True
    is_counter = isinstance(owner, Generator | Optimizer) and x.dtype not in FLOATS
    return is_counter or isinstance(x, np.ma.MaskedArray)


def _split(x: Array | Resident) -> DistributedArray:
    """Until a plan says better, along the first axis that gives each rank a fair share."""
    count = world.size()
    fair = (i for i, size in enumerate(x.shape) if size % count == 0 or size >= 8 * count)
    axis = next(fair, x.shape.index(max(x.shape)))
    regions = _cut(x.shape, axis, [x.shape[axis] * i // count for i in range(count + 1)])
    result = DistributedArray(x.shape, x.dtype.newbyteorder("="), regions)
    result[...] = x
    return result


def _whole_copy(x: Any) -> Any:
    return x.numpy() if isinstance(x, Resident) else x.copy()


def _described(x: Any) -> str:
    return f"{x.dtype.name}{list(x.shape)}"


def _arrays(tree: Any) -> dict[str, Any]:
    return {name: x for name, (x, _, _) in trees.named_leaves(tree).items() if trees.is_array(x)}


def _outline(tree: Any) -> dict[str, str]:
    """The distributed arrays, in the order in which they will be gathered."""
    found = {name: x for name, x in _arrays(tree).items() if isinstance(x, DistributedArray)}
    return {
        name: f"{_described(found[name])} (array {i + 1})"
        for i, name in enumerate(trees.ties(found))
    }


def _summary(tree: Any) -> dict[str, str]:
    """All that the ranks must agree on, by the name of each array."""
    arrays = _arrays(tree)
    summary: dict[str, str] = {}
    if not arrays and containers.parts(tree) is None:
        raise InputError(f"distribute takes arrays or a tree of them, not a {type(tree).__name__}")
    if problems := trees.overlapping(arrays):
        raise InputError(f"{problems[0]}, and would come apart: tie them by passing one array")
    for first, names in trees.ties(arrays).items():
        x = arrays[first]
        summary |= dict.fromkeys(names, f"tied to {first}")
        summary[first] = f"{'a distributed ' * isinstance(x, DistributedArray)}{_described(x)}"
        is_numeric = isinstance(x, np.ndarray) and x.dtype.newbyteorder("=") in ALL
        if is_numeric and world.size() > 1 and not _IS_PLANNING.get():
            summary[first] += f" with the checksum {boxes.checksum(x):08x}"
    return summary


def _check_same(summaries: Sequence[dict[str, str]]) -> None:
    if problem := agreement.difference(summaries):
        raise InputError(
            f"the ranks pass different arrays: {problem}. Build them in the same way on each, from "
            "one seed. For data that each rank loads for itself, use parallel.from_local"
        )
