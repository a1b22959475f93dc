"""A user's operator. Each way to call it, by its attributes and inputs, is one primitive."""

from __future__ import annotations

import inspect
import itertools
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from sorus import kernel as kl
from sorus.compiled.dispatch import check_callable
from sorus.compiled.eager import operation
from sorus.errors import InputError, SorusError, TypingError, UnsupportedError
from sorus.executable.interface import Form
from sorus.frontends.blame import place
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library.operands import as_dtype, as_shape, operand
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Tracer, array, array_or_scalar
from sorus.frontends.python.transforming.gradients import as_cotangent
from sorus.frontends.python.transforming.splicing import spliced
from sorus.frontends.python.transforming.subgraph import call
from sorus.ir.dtypes import FLOATS, Array, DType
from sorus.ir.graph import Value
from sorus.ir.primitive import PRIMITIVES, Fusion, Primitive
from sorus.ir.types import TensorType
from sorus.primitives import Ops
from sorus.primitives.rules import zeros
from sorus.primitives.shapes import implicit_broadcast

Function = Callable[..., Any]

#: What each primitive of a user's stands for.
USES: weakref.WeakKeyDictionary[Primitive, _Use] = weakref.WeakKeyDictionary()


class Type(NamedTuple):
    """The type of a result."""

    shape: Any
    dtype: DTypeLike


class Operator:
    """An operation of your own, to be called on arrays inside or outside `jit`.

    `reference` is the operation in NumPy, and gives its signature: the inputs are positional, and
    attributes, which are known at compile time, are keyword-only. Give either `elementwise`, or
    both `type_rule` and `kernel`.
    """

    def __init__(
        self,
        name: str,
        reference: Function,
        *,
        elementwise: Function | None = None,
        type_rule: Function | None = None,
        kernel: Function | None = None,
        gradient: Function | None = None,
        dtypes: Iterable[DTypeLike] | None = None,
    ) -> None:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise InputError(f"an operator's name must be an ASCII identifier, not {name!r}")
        if [kernel, type_rule].count(None) != (0 if elementwise is None else 2):
            raise InputError(f"{name} needs either elementwise, or both type_rule and kernel")
        for part in (elementwise, type_rule, kernel, gradient):
            check_callable(reference if part is None else part, name)
        check_callable(reference, name)
        self.name, self._signature = name, inspect.signature(reference)
        self._reference, self._elementwise, self._kernel = reference, elementwise, kernel
        self._type_rule, self._gradient = type_rule, gradient
        self._dtypes = None if dtypes is None else [np.dtype(dtype) for dtype in dtypes]
        self._uses: dict[str, _Use] = {}

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        return _apply(self, *inputs, **attributes)

    def _use(self, present: Sequence[bool], attributes: dict[str, Any]) -> _Use:
        key = repr((present, attributes))
        if key not in self._uses:
            self._uses[key] = _Use(self, present, attributes)
        return self._uses[key]


@operation
def _apply(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    try:
        bound = operator._signature.bind(*args, **kwargs)
    except TypeError as error:
        raise blamed(TypingError, f"{operator.name}{operator._signature}: {error}") from None
    bound.apply_defaults()
    attributes = {key: _attribute(x, f"{operator.name}'s {key}") for key, x in bound.kwargs.items()}
    use = operator._use([x is not None for x in bound.args], attributes)
    inputs = [operand(x) for x in bound.args if x is not None]
    if not inputs:
        raise blamed(TypingError, f"{operator.name} needs at least one array")
    return use.on_elements(inputs) if operator._elementwise else use.on_arrays(inputs)


def _attribute(x: Any, what: str) -> Any:
    if isinstance(x, tuple | list):
        return tuple(_attribute(item, what) for item in x)
    x = concrete(x, f"for {what}", "Make it a positional input")
    if not isinstance(x, int | float | str | np.generic | np.dtype | type | None):
        problem = f"{what} must be a number, a string, a dtype, None or a tuple of those"
        raise blamed(TypingError, f"{problem}, not {type(x).__name__}")
    return x


class _Use:
    def __init__(
        self, operator: Operator, present: Sequence[bool], attributes: dict[str, Any]
    ) -> None:
        self.operator, self.present, self.attributes = operator, present, attributes
        names = (f"user_{operator.name}_{number}" for number in itertools.count())
        inputs = tuple(f"x{i}" for i in range(sum(present)))
        shared: dict[str, Any] = {
            "name": next(name for name in names if name not in PRIMITIVES),
            "inputs": inputs,
            "reference": self._reference,
            "gradient": self._gradient,
            "is_foreign": True,
        }
        if operator._elementwise:
            self.primitive = Primitive(
                type_rule=lambda checks, *types: TensorType(
                    types[0].dtype, implicit_broadcast(checks, *(t.shape for t in types))
                ),
                fusion=Fusion.ELEMENTWISE,
                scalar=self._scalar,
                costly=True,
                **shared,
            )
        else:
            self.primitive = Primitive(
                type_rule=lambda checks, *types, dtypes, shapes: tuple(
                    map(TensorType, dtypes, shapes)
                ),
                attrs=("dtypes", "shapes"),
                free_inputs=inputs,
                may_fail=True,
                kernel=self._kernel,
                **shared,
            )
        USES[self.primitive] = self

    def _spread(self, inputs: Iterable[Any]) -> list[Any]:
        """With None for the optional inputs that were left out."""
        given = iter(inputs)
        return [next(given) if is_present else None for is_present in self.present]

    def _check_dtype(self, dtype: DType) -> None:
        allowed = self.operator._dtypes
        if allowed is not None and dtype not in allowed:
            listed = ", ".join(map(str, allowed))
            raise blamed(TypingError, f"{self.operator.name} takes {listed}, not {dtype}")

    def on_elements(self, inputs: Sequence[Tracer]) -> Any:
        kinds = [x.dtype.type(0).item() if x.form is Form.PYTHON else x.dtype for x in inputs]
        dtype, builder = np.result_type(*kinds), ops()
        self._check_dtype(dtype)
        values = [builder.cast(x.value, dtype) for x in inputs]
        return array_or_scalar(builder.apply(self.primitive, *values))

    def on_arrays(self, inputs: Sequence[Tracer]) -> Any:
        assert self.operator._type_rule is not None
        for x in inputs:
            self._check_dtype(x.dtype)
        found = call(self.operator._type_rule, *self._spread(inputs), **self.attributes)
        types = (
            found if isinstance(found, tuple | list) and not isinstance(found, Type) else [found]
        )
        if not types or not all(isinstance(type_, Type) for type_ in types):
            problem = (
                f"the type rule of {self.operator.name} must return a Type, or a tuple of them"
            )
            raise blamed(TypingError, problem)
        shapes = tuple(as_shape(type_.shape) for type_ in types)
        builder = ops()
        for shape in shapes:
            # Making an array of the shape checks it as NumPy would.
            builder.broadcast(builder.constant(np.False_), shape)
        attrs = {"dtypes": tuple(as_dtype(type_.dtype) for type_ in types), "shapes": shapes}
        results = builder.emit_all(self.primitive, [x.value for x in inputs], attrs)
        return array(results[0]) if isinstance(found, Type) else tuple(map(array, results))

    @contextmanager
    def _blaming(self, part: str) -> Iterator[None]:
        """The compiler runs these parts far from the user's call."""
        try:
            yield
        except SorusError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            theirs = [f for f in frames if not f.filename.startswith(_PACKAGE)] or frames
            raise TypingError(
                f"{place(theirs[-1].filename, theirs[-1].lineno or 0)}: the {part} of "
                f"{self.operator.name} raised {type(error).__name__}: {error}"
            ) from error

    def _reference(self, *inputs: Array, dtypes: Any = None, shapes: Any = None) -> Any:
        if dtypes is None:
            dtypes, shapes = [inputs[0].dtype], [np.broadcast_shapes(*(x.shape for x in inputs))]
        with self._blaming("reference"):
            found = self.operator._reference(
                *self._spread(map(np.array, inputs)), **self.attributes
            )
        results = [np.asarray(y) for y in (found if isinstance(found, tuple) else [found])]
        if [y.shape for y in results] != list(shapes):
            raise TypingError(
                f"the reference of {self.operator.name} gave the shapes "
                f"{[y.shape for y in results]}, and its type rule {list(shapes)}"
            )
        results = [y.astype(dtype) for y, dtype in zip(results, dtypes, strict=True)]
        return results[0] if len(results) == 1 else tuple(results)

    def _scalar(self, *inputs: kl.Val) -> kl.Val:
        assert self.operator._elementwise is not None
        with self._blaming("elementwise function"):
            result = self.operator._elementwise(*self._spread(inputs), **self.attributes)
        if not isinstance(result, kl.Val) or result.dtype != inputs[0].dtype:
            raise TypingError(
                f"the elementwise function of {self.operator.name} must return a value of its "
                f"inputs' dtype, {inputs[0].dtype}"
            )
        return kl.splat(result, inputs[0].lanes)

    def _kernel(self, launch: Any, results: Sequence[Any], inputs: Sequence[Any]) -> None:
        assert self.operator._kernel is not None
        out = results[0] if len(results) == 1 else tuple(results)
        with self._blaming("kernel"):
            self.operator._kernel(launch, out, *self._spread(inputs), **self.attributes)

    def _gradient(self, builder: Ops, g: Any, result: Any, *inputs: Value, **attrs: Any) -> Any:
        name, rule = self.operator.name, self.operator._gradient
        if rule is None:
            problem = f"{name} has no gradient: give the Operator one, or use stop_gradient"
            raise builder.blamed(UnsupportedError(problem))
        is_single = isinstance(result, Value)
        results, given = ([result], [g]) if is_single else (list(result), list(g))
        cotangents = [g or zeros(builder, y.type) for g, y in zip(given, results, strict=True)]

        def block(tracers: list[Tracer]) -> Any:
            count = len(results)
            leading = tracers[:count], tracers[count : 2 * count]
            arguments = [part[0] if is_single else tuple(part) for part in leading]
            found = call(rule, *arguments, *self._spread(tracers[2 * count :]), **self.attributes)
            found = found if isinstance(found, tuple | list) else (found,)
            if len(found) != len(self.present):
                problem = f"the gradient of {name} must give one result, or None, for each input"
                raise blamed(TypingError, problem)
            pairs = zip(itertools.compress(found, self.present), inputs, strict=True)
            return [self._cotangent(y, x, results[0]) for y, x in pairs]

        values = [*cotangents, *results, *inputs]
        found = spliced(builder, f"the gradient of {name}", values, block)
        return [found.get(f"[{i}]") for i in range(len(inputs))]

    def _cotangent(self, y: Any, x: Value, result: Value) -> Tracer | None:
        if y is None or x.dtype not in FLOATS:
            return None
        what = f"the gradient of {self.operator.name}"
        if self.operator._elementwise:
            # Differentiation itself sums over the axes that were broadcast.
            return array(ops().broadcast(ops().cast(operand(y).value, x.dtype), result.shape))
        value = as_cotangent(y, x.type, what)
        return array(value) if value else None


_PACKAGE = __file__.rpartition("extend")[0]
