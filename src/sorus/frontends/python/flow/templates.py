"""What is common to the values that a variable has on several paths."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from sorus.executable.interface import Form
from sorus.frontends.python import containers
from sorus.frontends.python.containers import UNBOUND
from sorus.frontends.python.flow.state import Selected, Slot, Way
from sorus.frontends.python.trace import current
from sorus.frontends.python.tracer import (
    Order,
    Tracer,
    form_of,
    python_number,
    retrace_with_sharing_flags,
    supported_dtype,
)
from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.dtypes import DType, i64
from sorus.primitives import Ops, gather

_BY_VALUE = (bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
_KIND_RANK = {"b": 0, "i": 1, "u": 1}


def same_constant(a: Any, b: Any) -> bool:
    """Comparing text tells 0.0 from -0.0, and finds NaN equal to itself."""
    return a is b or (type(a) is type(b) and isinstance(a, _BY_VALUE) and repr(a) == repr(b))


@dataclass(frozen=True, eq=False)
class Same:
    """The very same object on all paths."""

    value: Any
    #: The path on which to read its entries.
    way: Way

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and same_constant(self.value, other.value)


@dataclass(frozen=True)
class Leaf:
    """An array or a number of one type."""

    form: Form
    dtype: DType
    dims: Shape
    order: Order
    #: Whether some path leaves it unassigned.
    is_partial: bool = False

    def __str__(self) -> str:
        if self.form is Form.PYTHON:
            return f"a Python {type(self.dtype.type().item()).__name__}"
        if self.form is Form.SCALAR:
            return f"a NumPy {self.dtype}"
        return f"{self.dtype}[{', '.join(map(str, self.dims))}]"


@dataclass(frozen=True)
class Tree:
    """Containers of one kind, with the same keys."""

    kind: type
    children: dict[Any, Template]
    sources: tuple[Any, ...] = field(compare=False)

    def fits(self, other: Tree) -> bool:
        return self.kind is other.kind and list(self.children) == list(other.children)


@dataclass(frozen=True)
class Options:
    """One of several functions, which passes as its position."""

    options: tuple[Any, ...]
    leaf = Leaf(Form.PYTHON, i64, (), Order.DENSE)

    def position_of(self, x: Any, builder: Ops) -> Any:
        if not isinstance(x, Selected):
            return 0 if x is UNBOUND else self.options.index(x)
        table = builder.constant(np.array([self.options.index(f) for f in x.options], i64))
        return python_number(builder.emit(gather, table, x.position.value, axis=0))


@dataclass(frozen=True)
class Conflict:
    """Finishes a sentence that starts with the variable's name."""

    reason: str = field(compare=False)
    way_out: str = field(
        default="Give it one type and shape on every path, or use np.where", compare=False
    )


ADDED_OR_REMOVED = Conflict(
    "exists on some paths only",
    "Make each entry beforehand. In place of appends, make an array that is large enough, and "
    "write to out[i]",
)

_REORDERED = Conflict(
    "has a place among the keys that depends on the path", "Keep them in one order"
)


Template: TypeAlias = Same | Leaf | Tree | Options | Conflict


def widened(template: Template, x: Any, way: Way) -> Template:
    """A template that also covers `x`, which is what one more path gave."""
    if isinstance(template, Conflict):
        return template
    if isinstance(template, Same):
        if same_constant(template.value, x):
            return template
        if template.value is UNBOUND:
            return _partial(detached(x, way))
        if x is UNBOUND:
            return _partial(detached(template.value, template.way))
        template = _opened(template)
    return _partial(template) if x is UNBOUND else _joined(template, x, way)


def widened_at(slot: Slot, template: Template | None, first: Way, second: Way) -> Template:
    """`widened` for what two paths leave in a slot. A `template` must cover the first."""
    start, x, lost = first.get(slot), second.get(slot), current().lost.get(slot.holder)
    if start is UNBOUND or x is UNBOUND:
        if not first.base.is_variable(slot):
            return ADDED_OR_REMOVED
        if lost:
            return lost[1]
    if first.reorders(slot.holder, second):
        return _REORDERED
    return widened(template or Same(start, first), x, second)


def detached(x: Any, way: Way) -> Template:
    """The template that brings one path's value out of its region."""
    if isinstance(x, Tracer):
        return _opened(Same(x, way)) if way.owns(x) else Same(x, way)
    if isinstance(x, Selected):
        return Options(x.options)
    children = None if way.base.holds(x) else way.parts(x)
    if children is None:
        return Same(x, way)
    return _tree(x, {key: detached(child, way) for key, child in children.items()}, (x,))


def _opened(same: Same) -> Template:
    """One level less exact than the object itself."""
    x, way = same.value, same.way
    form = form_of(x)
    if isinstance(x, Tracer):
        if problem := way.contents(x.cell).problem:
            retrace_with_sharing_flags()
            return Conflict(f"can't be used: {problem}")
        if way.region and dims.symbols_of(x.dims) & way.region.symbols:
            return Conflict(f"is {x.describe()}, whose size is only known inside")
        return Leaf(x.form, x.dtype, x.dims, x.order, x.cell.is_set is not None)
    if form is not None:
        data = np.asarray(x)
        order = Order.DENSE if data.flags.c_contiguous else Order.UNKNOWN
        return Leaf(form, supported_dtype(data.dtype), data.shape, order)
    if isinstance(x, Selected):
        return Options(x.options)
    children = way.parts(x)
    if children is None:
        return Options((x,)) if callable(x) and not isinstance(x, type) else same
    return Tree(type(x), {key: Same(child, way) for key, child in children.items()}, (x,))


def _joined(template: Template, x: Any, way: Way) -> Template:
    other = _opened(Same(x, way))
    if isinstance(template, Conflict) or isinstance(other, Conflict):
        return template if isinstance(template, Conflict) else other
    if isinstance(template, Leaf) and isinstance(other, Leaf):
        if joined := _common_leaf(template, other):
            return joined
    elif isinstance(template, Options) and isinstance(other, Options):
        return Options(tuple(dict.fromkeys((*template.options, *other.options))))
    elif isinstance(template, Tree) and isinstance(other, Tree) and template.fits(other):
        parts = way.parts(x) or {}
        children = {k: widened(t, parts[k], way) for k, t in template.children.items()}
        return _tree(x, children, (*template.sources, x))
    return Conflict(f"is {describe(template)} on one path and {describe(other)} on another")


def _tree(x: Any, children: dict[Any, Template], sources: tuple[Any, ...]) -> Template:
    for key, child in children.items():
        if isinstance(child, Conflict):
            return Conflict(f"has a part {containers.step_text(x, key)} that {child.reason}")
    return Tree(type(x), children, sources)


def _common_leaf(a: Leaf, b: Leaf) -> Leaf | None:
    """A Python number takes the type that it would take in arithmetic with the other."""
    if a.dims != b.dims:
        return None

    def rank(leaf: Leaf) -> tuple[int, bool]:
        return _KIND_RANK.get(leaf.dtype.kind, 2), leaf.form is not Form.PYTHON

    weak, strong = sorted((a, b), key=rank)
    if weak.dtype != strong.dtype and weak.form is not Form.PYTHON:
        return None
    form = a.form if a.form is b.form else Form.SCALAR
    return Leaf(form, strong.dtype, a.dims, max(a.order, b.order), a.is_partial or b.is_partial)


def _partial(template: Template) -> Template:
    if isinstance(template, Tree):
        return replace(template, children={k: _partial(t) for k, t in template.children.items()})
    return replace(template, is_partial=True) if isinstance(template, Leaf) else template


def is_all_leaves(template: Template) -> bool:
    if isinstance(template, Tree):
        return bool(template.children) and all(map(is_all_leaves, template.children.values()))
    return isinstance(template, Leaf)


def describe(template: Template) -> str:
    if isinstance(template, Tree):
        keys = list(template.children)
        is_sequence = issubclass(template.kind, (tuple, *containers.SEQUENCES))
        detail = f"of length {len(keys)}" if is_sequence else f"with {keys}"
        return f"a {template.kind.__name__} {detail}"
    if isinstance(template, Same):
        is_short = isinstance(template.value, _BY_VALUE) or template.value is None
        return repr(template.value) if is_short else f"one {type(template.value).__name__}"
    return "a function" if isinstance(template, Options) else str(template)
