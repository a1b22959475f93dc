"""Put a result where its readers want it, so that their reshapes and joins copy nothing."""

from collections.abc import Callable

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.graph import Node, Value
from sorus.ir.types import Layout, TensorType
from sorus.schedule.views import View


class Placement:
    """For kernels that write equally well at any strides, as long as rows are contiguous."""

    def __init__(self, fresh: Callable[[TensorType], View]) -> None:
        self._fresh = fresh
        self._joined: dict[Node, View] = {}

    def of(self, value: Value) -> View:
        """New memory for `value`, or its part of the memory of a later `concat`."""
        wanted = self._wanted(value)
        has_rows = wanted and wanted.strides[-1:] in ((), (0,), (1,))
        return wanted if wanted and has_rows else self._fresh(value.type)

    def of_join(self, concat: Node) -> View:
        """The memory of a `concat`, where some parts may already be."""
        return self._joined.get(concat) or self._fresh(concat.output.type)

    def _anywhere(self, value: Value) -> View:
        return self._wanted(value) or self._fresh(value.type)

    def _wanted(self, value: Value) -> View | None:
        user = _only_user(value)
        if user is None:
            return None
        if user.op is P.transpose:
            perm = user.attrs["perm"]
            return self._anywhere(user.output).transposed([*map(perm.index, range(value.rank))])
        if user.op is P.reshape and user.output.type.size == value.type.size:
            wanted = self._wanted(user.output)
            return wanted.reshaped(value.shape) if wanted else None
        if user.op is P.concat and all(_is_sound(part, value) for part in user.inputs):
            axis, before = user.attrs["axis"], user.inputs[: user.inputs.index(value)]
            start = dims.total(part.shape[axis] for part in before)
            if user not in self._joined:
                self._joined[user] = self._anywhere(user.output)
            place = self._joined[user].sliced(axis, start, value.shape[axis])
            return place if place.shape == value.shape else None
        return None


def _is_sound(later: Value, value: Value) -> bool:
    """Whether the sizes of `later` can be used when `value` is computed, before their checks."""
    is_known = dims.symbols_of(later.shape) <= dims.symbols_of(value.shape)
    return is_known and all(
        size in value.shape or dims.bounds(size)[0] >= 0 for size in later.shape
    )


def _only_user(value: Value) -> Node | None:
    """Unless its result is in another graph or layout, or has a size that is not yet known."""
    if list(value.users.values()) != [1] or value.node is None:
        return None
    (user,) = value.users
    if not isinstance(user, Node) or user.graph is not value.node.graph or len(user.outputs) != 1:
        return None
    is_plain = value.type.layout is user.output.type.layout is Layout.PLAIN
    return user if is_plain and _is_sound(user.output, value) else None
