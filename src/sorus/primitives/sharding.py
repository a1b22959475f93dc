"""What sharding rules are written with. A rule lists the loops of an operation that devices can
share out. It is only asked about fixed shapes with no size 0."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Sized
from itertools import accumulate, pairwise, product
from operator import mul
from typing import Any, NamedTuple, TypeAlias

from sorus.ir.primitive import Fusion, Primitive, Sharding

#: The shape of each input, and then of each result.
Shapes: TypeAlias = tuple[tuple[int, ...], ...]
#: The name of the loop that runs along each axis of a tensor. None is one that can't be shared.
Labels: TypeAlias = Sequence[Hashable]


class Along(NamedTuple):
    """The axis is `outer` runs of the loop, and each turn of it may cover several elements."""

    axis: int
    outer: int = 1


class Loop(NamedTuple):
    turns: int
    #: For each input and result: where the loop runs, None if each turn needs all of it, or the
    #: name of the reduction that combines the turns' contributions.
    places: tuple[Along | str | None, ...]


def labelled(
    shapes: Shapes, labels: Sequence[Labels], results: int = 1, reduction: str = "sum"
) -> Iterator[Loop]:
    """The loops of an einsum. Labels are aligned with the last axes, and size 1 broadcasts."""
    axes = [
        {label: len(shape) - 1 - i for i, label in enumerate(names[::-1][: len(shape)])}
        for shape, names in zip(shapes, labels, strict=True)
    ]
    missing = [*[None] * (len(shapes) - results), *[reduction] * results]
    for label in dict.fromkeys(label for names in labels for label in names if label is not None):
        sizes = [s[own[label]] if label in own else 1 for s, own in zip(shapes, axes, strict=True)]
        rows = zip(axes, sizes, missing, strict=True)
        yield Loop(max(sizes), tuple(Along(own[label]) if n > 1 else x for own, n, x in rows))


def each_axis(shapes: Shapes, **_: Any) -> Iterator[Loop]:
    """For operations that broadcast."""
    return labelled(shapes, [range(len(shapes[-1]))] * len(shapes))


def except_axes(shapes: Shapes, axes: Iterable[int]) -> Iterator[Loop]:
    labels = [None if axis in axes else axis for axis in range(len(shapes[-1]))]
    return labelled(shapes, [labels] * len(shapes))


def _in_runs(shapes: Shapes, axis: int, *starts: Any) -> Iterator[Loop]:
    """For tensors that are pieces of each other: all are runs of the longest common length."""
    if all(isinstance(start, int) for start in starts):
        sizes = [shape[axis] for shape in shapes]
        turns = math.gcd(*sizes, *starts)
        yield Loop(turns, tuple(Along(axis, size // turns) for size in sizes))


def reshape_loops(shapes: Shapes, **_: Any) -> Iterator[Loop]:
    """A loop is a factor of the elements' count that lies within one axis on both sides."""
    spans = (enumerate(pairwise(accumulate(shape, mul, initial=1))) for shape in shapes)
    for (a, (a_start, a_end)), (b, (b_start, b_end)) in product(*spans):
        start, end = math.lcm(a_start, b_start), math.gcd(a_end, b_end)
        if end % start == 0:
            yield Loop(end // start, (Along(a, start // a_start), Along(b, start // b_start)))


def slice_loops(shapes: Shapes, *, starts: Any, steps: Any, **_: Any) -> Iterator[Loop]:
    for axis, (start, step) in enumerate(zip(starts, steps, strict=True)):
        if step == 1:
            yield from _in_runs(shapes, axis, start)


def slice_attrs(whole: Shapes, part: Shapes, *, starts: Any, **attrs: Any) -> dict[str, Any]:
    sizes = zip(starts, whole[0], part[0], strict=True)
    starts = tuple(start if size == own else start * own // size for start, size, own in sizes)
    return {"starts": starts} | ({"shape": part[-1]} if "shape" in attrs else {})


def concat_loops(shapes: Shapes, **_: Any) -> Iterator[Loop]:
    for axis in range(len(shapes[0])):
        yield from _in_runs(shapes, axis)


def pad_loops(shapes: Shapes, **_: Any) -> Iterator[Loop]:
    x, result = shapes[0], shapes[-1]
    return except_axes(shapes, [axis for axis, size in enumerate(x) if size != result[axis]])


def _indexing(x: Sized, indices: Sized, axis: int, shares: bool) -> tuple[Labels, Labels, Labels]:
    """The labels of an array, of indices into its `axis`, and of what those pick."""
    before, after = range(axis), range(axis + 1, len(x))
    places = [("index", i) if shares else None for i in range(len(indices))]
    return (*before, None, *after), places, (*before, *places, *after)


def gather_loops(shapes: Shapes, *, axis: int) -> Iterator[Loop]:
    return labelled(shapes, _indexing(shapes[0], shapes[1], axis, True))


def scatter_loops(shapes: Shapes, *, axis: int, add: bool) -> Iterator[Loop]:
    """Devices may add some of the updates each, to their shares of the array."""
    x, indices, updates = _indexing(shapes[0], shapes[1], axis, add)
    for turns, places in labelled(shapes, [x, indices, updates, x]):
        yield Loop(turns, (places[-1], *places[1:]))


def result_shape(whole: Shapes, part: Shapes, **_: Any) -> dict[str, Any]:
    return {"shape": part[-1]}


def reducing(reduction: str) -> Sharding:
    def loops(shapes: Shapes, **_: Any) -> Iterator[Loop]:
        return labelled(shapes, [range(len(shapes[0]))] * 2, reduction=reduction)

    return Sharding(loops, passes=(reduction,))


def viewing(
    loops: Callable[..., Iterable[Loop]], resized: Callable[..., dict[str, Any]] | None = None
) -> Sharding:
    return Sharding(loops, resized, ("sum", "prod", "max", "min"))


ELEMENTWISE = Sharding(each_axis)
ACROSS_AXIS = Sharding(lambda shapes, *, axis, **_: except_axes(shapes, [axis]))
#: For windows that slide over each channel of each image.
PLANES = Sharding(lambda shapes, **_: except_axes(shapes, range(2, len(shapes[-1]))))


def rule_of(op: Primitive) -> Sharding | None:
    return op.sharding or (ELEMENTWISE if op.fusion is Fusion.ELEMENTWISE else None)
