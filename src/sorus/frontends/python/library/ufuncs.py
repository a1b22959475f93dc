"""How a ufunc is called: promotion, broadcasting, `out`, `where` and `outer`. What each one
computes is in `arithmetic`, `comparisons` and `elementary`."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from sorus.errors import TypingError
from sorus.executable.interface import Form
from sorus.frontends.compose import terms
from sorus.frontends.compose.terms import cast
from sorus.frontends.python.library.operands import as_dtype, delivered, destination, operand
from sorus.frontends.python.library.promotion import (
    Operand,
    as_term,
    kind_of,
    numpy_rules,
    order_of,
    weak_operand,
)
from sorus.frontends.python.library.registry import dispatch, full_name, implements, operator_method
from sorus.frontends.python.library.terms import term
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Order, Tracer, array, supported_dtype
from sorus.ir.dims import Shape
from sorus.ir.dtypes import DType, boolean
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import Term, apply

#: What a ufunc computes, from terms that have the dtypes of one of NumPy's loops.
Loop: TypeAlias = Callable[..., Any]
#: Brings operands to the dtypes that NumPy has chosen.
Converter: TypeAlias = Callable[[Sequence[Operand], Sequence[DType]], list[Term]]


def convert_each(operands: Sequence[Operand], dtypes: Sequence[DType]) -> list[Term]:
    return [as_term(x, supported_dtype(dtype)) for x, dtype in zip(operands, dtypes, strict=True)]


def define(name: str, loop: Loop, convert: Converter = convert_each) -> None:
    """Register a ufunc. A name with no dot in it is NumPy's."""
    module, _, short = name.rpartition(".")
    module = module or "numpy"

    def call(
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
    ) -> Any:
        # Whoever calls a ufunc has imported its module.
        ufunc: np.ufunc = getattr(sys.modules[module], short)
        operands = [weak_operand(x) for x in args[: ufunc.nin]]
        outs = _outputs(ufunc, args, out)
        kinds = (*map(kind_of, operands), *(None if x is None else x.dtype for x in outs))
        options: dict[str, Any] = {"casting": casting}
        if dtype is not None:
            options["signature"] = (None,) * ufunc.nin + (as_dtype(dtype),) * ufunc.nout
        with numpy_rules():
            dtypes = ufunc.resolve_dtypes(kinds, **options)
        inputs = convert(operands, dtypes[: ufunc.nin])
        results = _run(loop, inputs, outs, mask_of(where), order_of(*operands))
        return results[0] if ufunc.nout == 1 else tuple(results)

    def outer(a: Any, b: Any, /, **options: Any) -> Any:
        a, b = operand(a), operand(b)
        column = array(ops().reshape(a.value, a.dims + (1,) * b.ndim), a.order)
        return dispatch(None, f"numpy.{short}", (column, array(b.value, b.order)), options)

    implements(f"{module}.{short}")(call)
    if module == "numpy" and getattr(np, short).nin == 2:
        implements(f"numpy.{short}.outer")(outer)


def _outputs(ufunc: np.ufunc, args: Sequence[Any], out: Any) -> list[Tracer | None]:
    given = list(args[ufunc.nin :])
    if not ufunc.nin <= len(args) <= ufunc.nargs or (given and out is not None):
        text = f"{ufunc.__name__} takes {ufunc.nin} inputs and {ufunc.nout} outputs, each once"
        raise blamed(TypingError, text)
    if out is not None:
        given = list(out) if isinstance(out, tuple) else [out]
        if len(given) != ufunc.nout:
            raise blamed(TypingError, f"out must be a tuple of {ufunc.nout} arrays")
    return [target_of(x) for x in given] + [None] * (ufunc.nout - len(given))


def target_of(out: Any) -> Tracer | None:
    """The array that was given as `out`, if one was."""
    (out,) = out if isinstance(out, tuple) else (out,)
    return None if out is None else destination(out)


def mask_of(where: Any) -> Term | None:
    """What was given as `where`, or None if it leaves nothing out."""
    if where is True:
        return None
    mask = operand(where)
    if mask.dtype != boolean and mask.form is not Form.PYTHON:
        raise blamed(TypingError, f"where must be bool, not {mask.describe()}")
    return cast(term(mask.value), boolean)


def _run(
    loop: Loop, inputs: list[Term], outs: list[Tracer | None], mask: Term | None, order: Order
) -> list[Any]:
    for shape in [out.dims for out in outs if out is not None]:
        inputs = [fitted(x, shape) for x in inputs]
        mask = mask and fitted(mask, shape)
    if mask:
        # What is left out must neither fail a check nor put NaN into a gradient.
        inputs = [terms.where(mask, x, 1) for x in inputs]
    computed = loop(*inputs)
    results = []
    for result, out in zip(computed if len(outs) > 1 else [computed], outs, strict=True):
        if out is None:
            results.append(delivered(result.value, None, order))
            continue
        new = cast(result, out.dtype)
        new = terms.where(mask, new, term(out.value)) if mask else new
        out.write(ops().broadcast(new.value, out.dims))
        results.append(out)
    return results


def fitted(x: Term, shape: Shape) -> Term:
    """`x`, checked to broadcast to `shape`. Its axes of size 1 stay as they are."""
    own = x.value.shape
    if len(own) <= len(shape):
        pairs = zip(own, shape[len(shape) - len(own) :], strict=True)
        shape = tuple(1 if have == 1 else want for have, want in pairs)
    return Term(x.ops, x.ops.broadcast(x.value, shape))


def call_ufunc(ufunc: np.ufunc, *args: Any, **options: Any) -> Any:
    return dispatch(ufunc, full_name(ufunc), args, options)


def result_of(ufunc: np.ufunc, *args: Any) -> Term:
    return term(operand(call_ufunc(ufunc, *args)).value)


def by_kind(usual: Loop, *, bools: Loop | None = None, integers: Loop | None = None) -> Loop:
    """One loop from several. The one for integers also serves bools, if they have none."""

    def choose(x: Term, *rest: Term) -> Any:
        if bools and x.value.dtype == boolean:
            return bools(x, *rest)
        return (integers if integers and not terms.is_float(x) else usual)(x, *rest)

    return choose


def loop_of(op: Primitive) -> Loop:
    return functools.partial(apply, op)


@operator_method("__array_ufunc__")
def _array_ufunc(x: Tracer, ufunc: np.ufunc, method: str, /, *args: Any, **options: Any) -> Any:
    if method == "__call__":
        return call_ufunc(ufunc, *args, **options)
    return dispatch(getattr(ufunc, method), f"{full_name(ufunc)}.{method}", args, options)
