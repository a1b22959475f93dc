"""Getting at compile time what a tracer stands for: its value, or a size."""

import contextlib
import operator
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionError, TypingError
from sorus.executable.interface import Form
from sorus.frontends.python.choices import Retrace
from sorus.frontends.python.trace import blamed, current, ops, unsupported
from sorus.frontends.python.tracer import Tracer
from sorus.ir import core, dims
from sorus.ir.dims import Dim, Sym
from sorus.ir.dtypes import Array, i64
from sorus.ir.graph import Node, Value, sizes_in

#: A search for a constant gives up after this many nodes, so that it stays cheap where it fails.
_QUICK_SEARCH = 32


class _Sources:
    """What some values and sizes are computed from."""

    def __init__(self, roots: Iterable[Value | str], most_nodes: float = np.inf) -> None:
        self.paths: set[str] = set()
        self.sites: set[Hashable] = set()
        self.has_data = False
        trace = current()
        bound = {
            min(dim.symbols): value
            for region in trace.region.lineage()
            for value, dim in region.sizes.items()
            if isinstance(dim, Sym) and dims.symbol_name(dim)
        }
        seen: set[Value | Node | str] = set()
        work: list[Value | Node | str] = list(roots)
        while work and not self.has_data:
            item = work.pop()
            if item in seen:
                continue
            seen.add(item)
            if item in trace.sites:
                self.sites.add(trace.sites[item])
            elif isinstance(item, Node):
                self.has_data = bool(item.regions or item.op.effect) or len(seen) > 2 * most_nodes
                work += [*item.inputs, *dims.symbols_of(sizes_in(tuple(item.attrs.values())))]
            elif isinstance(item, str) and item in trace.size_paths:
                self.paths.update(trace.size_paths[item])
            elif isinstance(item, str) and item in bound:
                work.append(bound[item])
            elif isinstance(item, Value) and item in trace.number_paths:
                self.paths.add(trace.number_paths[item])
            elif isinstance(item, Value) and item.node:
                work.append(item.node)
            else:
                self.has_data = True

    @property
    def is_constant(self) -> bool:
        return not (self.has_data or self.paths or self.sites)

    def retrace_if_that_helps(self, failure: BaseException) -> None:
        choices = current().choices
        if not self.has_data and (self.paths - choices.fixed or self.sites - choices.unrolled):
            choices.failures = dict.fromkeys(self.sites | self.paths, failure) | choices.failures
            choices.fixed |= self.paths
            choices.unrolled |= self.sites
            raise Retrace


def _evaluate(root: Value) -> Array:
    arrays: dict[Value, Array] = {}
    work = [root]
    while work:
        node = work[-1].node
        assert node is not None
        missing = [value for value in node.inputs if value not in arrays]
        work += missing
        if not missing and work.pop() not in arrays:
            with np.errstate(all="ignore"):
                result = node.op.reference(*(arrays[x] for x in node.inputs), **node.attrs)
            results = result if isinstance(result, tuple) else (result,)
            for value, computed in zip(node.outputs, results, strict=True):
                arrays[value] = np.asarray(computed, value.dtype)
    return arrays[root]


def _as_plain(x: Tracer, value: Value) -> Any:
    data = np.array(_evaluate(value))
    return data if x.form is Form.ARRAY else data[()] if x.form is Form.SCALAR else data.item()


def if_known(x: Any) -> Any:
    """The plain array or number that `x` stands for if it is plainly a constant, or else `x`."""
    if isinstance(x, Tracer):
        value = x.value
        if _Sources([value], _QUICK_SEARCH).is_constant:
            with contextlib.suppress(ExecutionError):
                return _as_plain(x, value)
    return x


def concrete(x: Any, purpose: str, way_out: str = "") -> Any:
    """The plain array or number that `x` stands for. If it comes from Python numbers, sizes or
    the counter of a loop, the program is traced again with those fixed. `purpose` finishes the
    sentence "a value that is known at compile time is needed ..."."""
    if not isinstance(x, Tracer):
        return x
    value = x.value
    sources = _Sources([value])
    if sources.is_constant:
        return _as_plain(x, value)
    refusal = _refusal(f"this {x.describe()}", purpose, way_out)
    sources.retrace_if_that_helps(refusal)
    raise refusal


def concrete_dim(dim: Dim, purpose: str, way_out: str = "") -> int:
    if isinstance(dim, int):
        return dim
    refusal = _refusal("this size", purpose, way_out)
    fix_sizes([dim], refusal)
    raise refusal


def fix_sizes(sizes: Iterable[Dim], failure: BaseException) -> None:
    """Trace again with these sizes as numbers, if they can be had and any is symbolic."""
    _Sources(dims.symbols_of(sizes)).retrace_if_that_helps(failure)


def fix_conditions(failure: BaseException) -> None:
    """Trace again with a condition known, if one that may be behind a failure needs no data."""
    trace = current()
    enclosing = [region.condition for region in trace.region.lineage() if region.condition]
    for condition in [*enclosing, *reversed(trace.suspects)]:
        _Sources([condition]).retrace_if_that_helps(failure)


def _refusal(what: str, purpose: str, way_out: str) -> Exception:
    return unsupported(
        f"a value that is known at compile time is needed {purpose}, but {what} depends on the "
        f"data. {way_out or 'Compute it outside jit, and pass it as a Python number'}"
    )


def known_dim(x: Any) -> Dim | None:
    """An integer as a size, if it is a constant or a formula of sizes and loop counters."""
    if not isinstance(x, Tracer):
        return operator.index(x)
    if x.dims or x.dtype.kind not in "iu":
        raise blamed(TypingError, f"an integer is needed here, not {x.describe()}")
    elements = core.sizes_of(ops().cast(x.value, i64))
    dim: Dim | None = None if elements is None else elements.item()
    return dim


def as_dim(x: Any, *, decides_shape: bool = True) -> Dim:
    """Any integer as a size, which may be negative. If it is computed from data, it becomes a
    symbol. An integer argument that `decides_shape` is treated as the size of an input is."""
    dim = known_dim(x)
    if dim is not None:
        return dim
    trace, value = current(), ops().cast(x.value, i64)
    if decides_shape:
        sources = _Sources([value])
        if not (sources.has_data or sources.sites):
            integers = {path for number, path in trace.number_paths.items() if number.dtype == i64}
            if sources.paths & integers:
                trace.choices.sizing |= sources.paths & integers
                raise Retrace
            # A formula that sizes can't express, such as int(0.8 * n).
            if sources.is_constant:
                return int(_evaluate(value))
    for region in trace.region.lineage():
        if value in region.sizes:
            return region.sizes[value]
    builder = ops()
    positive = builder.apply(P.maximum, value, 0)
    negative = builder.apply(P.sub, positive, value)
    dim = trace.region.sizes[value] = bind(positive) - bind(negative)
    return dim


def bind(value: Value) -> Sym:
    """A new symbol for an i64 scalar that is never negative."""
    trace = current()
    symbol = trace.region.sizes[value] = trace.module.fresh_symbol("size")
    trace.region.symbols |= symbol.symbols
    ops().emit_all(P.bind_size, [value], {"symbol": symbol})
    return symbol
