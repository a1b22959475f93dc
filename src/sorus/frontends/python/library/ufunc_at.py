"""`ufunc.at`, which applies every update, even to a place that is named twice."""

import functools
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.frontends.compose.indexing import scatter
from sorus.frontends.python.library import views
from sorus.frontends.python.library.indexing import Picks, picks_of
from sorus.frontends.python.library.operands import assigned, destination, viewable
from sorus.frontends.python.library.registry import implements
from sorus.frontends.python.trace import ops, unsupported
from sorus.frontends.python.tracer import array
from sorus.ir.dtypes import FLOATS, boolean
from sorus.ir.graph import Value


def _prepared(name: str, a: Any, indices: Any, b: Any) -> tuple[Picks, Value]:
    """Where the updates go, and the updates in the shape that a scatter takes."""
    x, amounts = destination(a), viewable(b)
    common, is_sum = np.result_type(x.dtype, amounts.dtype), name in ("add", "subtract")
    # A sum of integers wraps to the same result whether it is narrowed first or last.
    wraps_alike = is_sum and common not in FLOATS
    if x.dtype == boolean or not (x.dtype in FLOATS or x.dtype == common or wraps_alike):
        raise unsupported(
            f"np.{name}.at on {x.dtype} with {amounts.dtype} can't be compiled: convert both to "
            "one dtype of numbers first"
        )
    picks = picks_of(x, indices)
    updates = array(
        assigned(0, x.dtype, views.gathered(picks.table, picks.places, picks.axis).dims)
    )
    # Writing through the arrangement undoes it.
    target = picks.arranged(updates)
    target.write(assigned(amounts, x.dtype, target.dims))
    return picks, updates.value


def _sum_at(name: str, a: Any, indices: Any, b: Any, /) -> None:
    builder = ops()
    (table, axis, places, _), updates = _prepared(name, a, indices, b)
    updates = updates if name == "add" else builder.emit(P.neg, updates)
    table.write(builder.emit(P.scatter, table.value, places, updates, axis=axis, add=True))


def _extreme_at(name: str, a: Any, indices: Any, b: Any, /) -> None:
    (table, axis, places, _), updates = _prepared(name, a, indices, b)
    table.write(scatter(ops(), table.value, places, updates, axis, name.removesuffix("imum")))


for _name in ("add", "subtract"):
    implements(f"numpy.{_name}.at")(functools.partial(_sum_at, _name))
for _name in ("maximum", "minimum"):
    implements(f"numpy.{_name}.at")(functools.partial(_extreme_at, _name))
