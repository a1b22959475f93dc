"""Find the loop state that gets one row in each turn, such as a backward pass's tape.

Its first value never shows, so it needs none. And since each row is known to be in bounds, a
kernel may compute it in its place, before the update's turn and checks.
"""

from sorus import primitives as P
from sorus.ir.graph import Node, Value
from sorus.ir.types import Layout


def tapes_of(loop: Node) -> dict[int, Node]:
    """For the place of each such state, the update that writes its rows."""
    (body,) = loop.regions
    states = zip(body.params, body.results, strict=True) if loop.op is P.for_ else ()
    return {
        place: result.node
        for place, (param, result) in enumerate(states)
        if result.node and _replaces_each_row(result.node, param, loop)
    }


def _replaces_each_row(update: Node, param: Value, loop: Node) -> bool:
    if update.op is not P.update_slice or update.inputs[0] is not param:
        return False
    count, index, row = loop.attrs["count"], loop.attrs["index"], update.inputs[1]
    is_private = all(list(x.users.values()) == [1] for x in (param, update.output))
    is_row = row.shape[:1] == (1,) and param.shape == (count, *row.shape[1:])
    if not (is_private and is_row and set(update.attrs["steps"]) == {1}):
        return False
    first, *others = update.attrs["starts"]
    return first in (index, count - 1 - index) and all(start == 0 for start in others)


def source_of_row(update: Node) -> Value | None:
    """The result in the loop's body that becomes the row, perhaps with another shape."""
    row = update.inputs[1]
    value = row.node.inputs[0] if row.node and row.node.op is P.reshape else row
    is_local = value.node is not None and value.node.graph is update.graph
    is_plain = value.type.layout is update.output.type.layout is Layout.PLAIN
    return value if is_local and is_plain and value.type.size == row.type.size else None
