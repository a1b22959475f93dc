"""The stand-in for an array or a number whose value is only known when the program runs.

As in NumPy, an array is a view of some memory. The memory is a `Cell`, which holds its current
value in the graph: a write replaces that value, and every view of the cell then reads the new one.
The operators and methods of `Tracer` are in `library`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sorus import primitives as P
from sorus.errors import TypingError
from sorus.executable.interface import Form
from sorus.executable.resident import Resident
from sorus.frontends.python.choices import Retrace
from sorus.frontends.python.trace import Region, blamed, current, ops, origin, unsupported
from sorus.ir import core
from sorus.ir.dims import Dim, Shape, Sym
from sorus.ir.dtypes import DType, i64
from sorus.ir.graph import Graph, Value
from sorus.ir.types import TensorType
from sorus.primitives import Ops


class Order(enum.IntEnum):
    """What is known of the order in which NumPy would hold an array's elements. It decides
    whether a reshape gives a view or a copy."""

    #: Row-major, with no gaps.
    DENSE = 0
    #: Row-major, but perhaps with gaps.
    SLICED = 1
    UNKNOWN = 2


class Step(NamedTuple):
    """One step from an array to a view of it."""

    read: Callable[[Ops, Value], Value]
    #: `(ops, whole, part)` to the whole with the view replaced. None if the view is read-only.
    write: Callable[[Ops, Value, Value], Value] | None = None


class Contents(NamedTuple):
    value: Value
    #: Where `value` is defined.
    region: Region
    #: Why the value can't be trusted, if it can't.
    problem: str = ""


class Cell:
    __slots__ = ("assumes_order", "born", "contents", "is_same", "is_set", "partners")

    def __init__(self, value: Value, region: Region | None = None) -> None:
        self.born = region or current().region
        self.contents = Contents(value, self.born)
        #: Cells that may or may not be this same memory, each with the reason. A write to one
        #: spoils the others, but for those in `is_same`.
        self.partners: dict[Cell, str] = {}
        #: For a partner that is either this very array or apart from it, a flag that says which.
        self.is_same: dict[Cell, Value] = {}
        #: For a variable that only some paths assign: a flag, and the message if it is false.
        self.is_set: tuple[Value, str] | None = None
        self.assumes_order = False

    def replace(self, contents: Contents) -> None:
        current().region.overwritten.setdefault(self, self.contents)
        self.contents = contents

    def entangle(self, other: Cell, reason: str, is_same: Value | None = None) -> None:
        if other is not self:
            self.partners.setdefault(other, reason)
            other.partners.setdefault(self, reason)
            if is_same:
                self.is_same[other] = other.is_same[self] = is_same

    def spoil(self, reason: str) -> None:
        """A write has just been made that may or may not have changed this memory."""
        if self.born.is_visible and not self.contents.problem:
            problem = (
                f"this array may or may not share memory with one that was written to at "
                f"{''.join(origin())}, since {reason}. Use .copy() to keep them apart"
            )
            self.replace(self.contents._replace(problem=problem))

    def read(self) -> Value:
        value, region, problem = self.contents
        _check_visible(region)
        if problem:
            retrace_with_sharing_flags()
            raise unsupported(problem)
        return value


def retrace_with_sharing_flags() -> None:
    """A spoiled array is needed. With flags, the write might have been followed instead."""
    choices = current().choices
    if not choices.flags_sharing:
        choices.flags_sharing = True
        raise Retrace


def _check_visible(region: Region) -> None:
    if not region.is_visible:
        current()
        raise unsupported(
            "this value was computed in a branch, loop or transformed function that has ended, and "
            "left it in a way that can't be followed. Return it, or assign it to a variable"
        )


class Tracer:
    __slots__ = ("cell", "dims", "dtype", "form", "order", "region", "steps")

    def __init__(
        self,
        cell: Cell,
        form: Form = Form.ARRAY,
        order: Order = Order.DENSE,
        steps: tuple[Step, ...] = (),
        dims: Shape | None = None,
    ) -> None:
        self.cell, self.form, self.steps = cell, form, steps
        self.dtype: DType = cell.contents.value.dtype
        #: The shape as the IR has it. The user's `shape` has Python integers, traced or not.
        self.dims = cell.contents.value.shape if dims is None else dims
        self.order = Order.DENSE if not self.dims else order
        #: Where the values that `steps` refer to are defined.
        self.region = current().region if steps else cell.born

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.dims)

    @property
    def value(self) -> Value:
        """The elements as they are now."""
        builder = ops()
        if self.cell.is_set:
            flag, message = self.cell.is_set
            builder.emit_all(P.assert_, [flag], {"message": (message,)})
        return self.read(builder)

    def read(self, builder: Ops) -> Value:
        """`value`, without the check that the variable was assigned."""
        value = self._whole()
        for step in self.steps:
            value = step.read(builder, value)
        return value

    def _whole(self) -> Value:
        _check_visible(self.region)
        return self.cell.read()

    @property
    def is_writable(self) -> bool:
        return self.form is Form.ARRAY and all(step.write for step in self.steps)

    def write(self, new: Value) -> None:
        """Replace the elements. `new` has this array's dtype and shape."""
        assert (new.dtype, new.shape) == (self.dtype, self.dims)
        if not self.is_writable:
            raise blamed(TypingError, "assignment destination is read-only: write to a .copy()")
        builder, trace, cell = ops(), current(), self.cell
        cell.replace(Contents(self._written(builder, self._whole(), new), trace.region))
        trace.relies_on_order.update(c for c in (cell, *cell.is_same) if c.assumes_order)
        for partner, reason in cell.partners.items():
            if partner not in cell.is_same:
                partner.spoil(reason)
            elif partner.born.is_visible and not partner.contents.problem:
                # A branch, unlike a `where`, takes no longer than the write itself.
                old, then, otherwise = partner.read(), Graph(), Graph()
                then.results = [self._written(Ops(then, None, builder.origin), old, new)]
                otherwise.results = [old]
                (value,) = builder.emit_all(P.if_, [cell.is_same[partner]], {}, [then, otherwise])
                partner.replace(Contents(value, trace.region))

    def _written(self, builder: Ops, whole: Value, new: Value) -> Value:
        wholes = [whole]
        for step in self.steps[:-1]:
            wholes.append(step.read(builder, wholes[-1]))
        for step, outer in reversed(list(zip(self.steps, wholes, strict=False))):
            assert step.write is not None
            new = step.write(builder, outer, new)
        return new

    def viewed(self, step: Step, order: Order, dims: Shape | None = None) -> Tracer:
        """An array that shares this one's memory. Reading it once runs the step's checks now,
        as NumPy would; a caller that knows `dims` can skip that."""
        if self.form is not Form.ARRAY:
            return Tracer(Cell(step.read(ops(), self.value)))
        _check_visible(self.region)
        dims = step.read(ops(), self.value).shape if dims is None else dims
        return Tracer(self.cell, Form.ARRAY, order, (*self.steps, step), dims)

    def reshaped(self, shape: Shape) -> Tracer:
        """NumPy's reshape, which gives a view where it can and a copy elsewhere."""
        before = self.dims
        step = Step(lambda b, x: b.reshape(x, shape), lambda b, whole, x: b.reshape(x, before))
        long_axes = [dim for dim in before if dim != 1]
        if len(long_axes) <= 1 or long_axes == [dim for dim in shape if dim != 1]:
            return self.viewed(step, self.order)
        if self.order is Order.DENSE:
            self.cell.assumes_order = True
            return self.viewed(step, Order.DENSE)
        result = Tracer(Cell(step.read(ops(), self.value)), order=Order.UNKNOWN)
        reason = f"the reshape at {''.join(origin())} may give a view or a copy"
        for cell in (self.cell, *self.cell.partners):
            result.cell.entangle(cell, reason)
        return result

    def describe(self) -> str:
        if self.form is Form.PYTHON:
            return {"b": "bool", "i": "int", "f": "float"}[self.dtype.kind]
        if self.form is Form.SCALAR:
            return f"{self.dtype} scalar"
        return f"{self.dtype}[{', '.join(map(str, self.dims))}]"


def array(value: Value, order: Order = Order.DENSE) -> Tracer:
    """A new array."""
    return Tracer(Cell(value), Form.ARRAY, order)


def array_or_scalar(value: Value, order: Order = Order.DENSE) -> Any:
    """What a ufunc or a reduction returns: a NumPy scalar in place of an array with no axes."""
    if value.rank:
        return array(value, order)
    literal = core.literal_of(value)
    return literal.read()[()] if literal else Tracer(Cell(value), Form.SCALAR)


def python_number(value: Value) -> Any:
    """A Python bool, int or float, from a scalar of bool, i64 or f64."""
    literal = core.literal_of(value)
    return literal.read().item() if literal else Tracer(Cell(value), Form.PYTHON)


def python_size(dim: Dim) -> Any:
    return python_number(ops().sizes([dim], (), i64)) if isinstance(dim, Sym) else dim


def in_form(value: Value, form: Form, order: Order = Order.DENSE) -> Any:
    if form is Form.ARRAY:
        return array(value, order)
    return python_number(value) if form is Form.PYTHON else array_or_scalar(value)


def form_of(x: object) -> Form | None:
    """How `x` is held, or None if it is neither an array nor a number."""
    if isinstance(x, Tracer):
        return x.form
    if type(x) is np.ndarray:
        return Form.ARRAY
    if isinstance(x, np.generic):
        return Form.SCALAR if x.dtype.kind in "biuf" or x.dtype.name == "bfloat16" else None
    if type(x) in (bool, int, float):
        return Form.PYTHON
    return Form.ARRAY if isinstance(x, Resident) else None


def as_tracer(x: Any) -> Tracer:
    """A tracer for an array or a number. One that is not traced yet becomes a constant."""
    if isinstance(x, Tracer):
        return x
    form = form_of(x)
    assert form is not None
    data = np.array(x, order="C")
    if form is Form.PYTHON and type(x) is int and data.dtype != i64:
        raise unsupported(f"the integer {x} does not fit in 64 bits")
    is_dense = form is not Form.ARRAY or x.flags.c_contiguous
    value = ops().constant(data, supported_dtype(data.dtype))
    return Tracer(Cell(value), form, Order.DENSE if is_dense else Order.UNKNOWN)


def supported_dtype(dtype: DType) -> DType:
    """The IR's dtype for one of NumPy's."""
    is_plain = dtype.kind in "biuf" and dtype.itemsize <= 8
    if not is_plain and dtype.name != "bfloat16":
        raise unsupported(
            f"the dtype {dtype} is not supported: use bool, an integer, float16, bfloat16, "
            "float32 or float64"
        )
    return np.dtype(f"{dtype.kind}{dtype.itemsize}") if is_plain else dtype
