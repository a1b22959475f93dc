"""`ufunc.reduce`, and the functions and methods that are one call of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionValueError, TypingError
from sorus.frontends.compose import terms
from sorus.frontends.compose.reductions import Axes, along, log_sum_exp
from sorus.frontends.compose.terms import cast, is_nan
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library.bounds import expect_at_least
from sorus.frontends.python.library.operands import as_axes, as_dtype, delivered, operand
from sorus.frontends.python.library.promotion import as_term, numpy_rules, order_of, weak_operand
from sorus.frontends.python.library.registry import implements, method
from sorus.frontends.python.library.terms import term
from sorus.frontends.python.library.ufuncs import call_ufunc, mask_of, result_of, target_of
from sorus.frontends.python.trace import blamed
from sorus.frontends.python.tracer import Tracer, array, supported_dtype
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import BY_SHORT_NAME, DType, boolean, i64
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import Term

#: The default of an option for which None has a meaning of its own.
ABSENT: Any = np._NoValue

#: For numbers and for bools: the reduction that each ufunc makes.
COMBINERS: dict[np.ufunc, tuple[Primitive, Primitive]] = {
    np.add: (P.reduce_sum, P.reduce_max),
    np.multiply: (P.reduce_prod, P.reduce_min),
    np.maximum: (P.reduce_max, P.reduce_max),
    np.minimum: (P.reduce_min, P.reduce_min),
    np.logical_or: (P.reduce_max, P.reduce_max),
    np.logical_and: (P.reduce_min, P.reduce_min),
}


def reduction_axes(axis: Any, rank: int) -> Axes:
    """Sorted. NumPy lets a scalar be reduced along axis 0 or -1."""
    if rank == 0 and not isinstance(axis, tuple) and concrete(axis, "for an axis") in (0, -1):
        return ()
    return tuple(sorted(as_axes(axis, rank)))


def count_along(x: Term, axes: Axes) -> Dim:
    return dims.product(x.value.shape[axis] for axis in axes)


def require_elements(x: Term, axes: Axes, text: str) -> None:
    for axis in axes:
        expect_at_least(x.value.shape[axis], 1, ExecutionValueError, text)


def squeezed(x: Term, axes: Axes, keepdims: Any = False) -> Term:
    is_kept = keepdims is not ABSENT and concrete(keepdims, "for keepdims")
    return x if is_kept else Term(x.ops, x.ops.squeeze(x.value, axes))


def stretched(mask: Term, like: Term) -> Term:
    return Term(mask.ops, mask.ops.broadcast(mask.value, like.value.shape))


def _plainly(ufunc: np.ufunc, x: Term, axes: Axes, mask: Term | None) -> Term:
    op = COMBINERS[ufunc][x.value.dtype == boolean]
    assert op.identity is not None
    return along(op, terms.where(mask, x, op.identity(x.value.dtype)) if mask else x, axes)


def _ignoring_nan(ufunc: np.ufunc, x: Term, axes: Axes, mask: Term | None) -> Term:
    extreme = np.maximum if ufunc is np.fmax else np.minimum
    if not terms.is_float(x):
        return _plainly(extreme, x, axes, mask)
    counts = mask & x.equals(x) if mask else x.equals(x)
    return terms.where(
        along(P.reduce_max, counts, axes), _plainly(extreme, x, axes, counts), np.nan
    )


def _log_sum_exp(ufunc: np.ufunc, x: Term, axes: Axes, mask: Term | None) -> Term:
    return log_sum_exp(terms.where(mask, x, -np.inf) if mask else x, axes=axes)


def _parity(ufunc: np.ufunc, x: Term, axes: Axes, mask: Term | None) -> Term:
    return cast(_plainly(np.add, cast(x, BY_SHORT_NAME["u8"]), axes, mask) & 1, boolean)


_METHODS: dict[np.ufunc, Callable[[np.ufunc, Term, Axes, Term | None], Term]] = {
    **dict.fromkeys(COMBINERS, _plainly),
    np.fmax: _ignoring_nan,
    np.fmin: _ignoring_nan,
    np.logaddexp: _log_sum_exp,
    np.logical_xor: _parity,
}


def reduced_dtype(ufunc: np.ufunc, x: Tracer, dtype: Any, out: Any = None) -> DType:
    """The dtype that a reduction computes in. Small integers are summed in 64 bits."""
    target = target_of(out)
    kinds: Any = (None if target is None else target.dtype, x.dtype, None)
    options: dict[str, Any] = {} if dtype is None else {"signature": (as_dtype(dtype), None, None)}
    with numpy_rules():
        chosen = ufunc.resolve_dtypes(kinds, reduction=True, casting="unsafe", **options)
    return supported_dtype(chosen[0])


def reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> Any:
    x = operand(a)
    axes, dtype = reduction_axes(axis, x.ndim), reduced_dtype(ufunc, x, dtype, out)
    values, mask = cast(term(x.value), dtype), mask_of(True if where is ABSENT else where)
    has_initial = initial is not ABSENT and initial is not None
    if not has_initial and (ufunc.identity is None or initial is None):
        if mask:
            raise blamed(TypingError, f"a reduction by {ufunc.__name__} with where= needs initial=")
        text = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        require_elements(values, axes, text)
    result = _METHODS[ufunc](ufunc, values, axes, mask and stretched(mask, values))
    if has_initial:
        start = as_term(weak_operand(initial), dtype)
        if start.value.rank:
            raise blamed(TypingError, "initial must be a scalar")
        result = result_of(ufunc, array(start.value), array(result.value))
    return delivered(squeezed(result, axes, keepdims).value, out, order_of(x), "unsafe")


def _define_reduce(ufunc: np.ufunc) -> None:
    @implements(f"numpy.{ufunc.__name__}.reduce")
    def _reduce(
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, array, axis, dtype, out, keepdims, initial, where)


def _define_total(name: str, ufunc: np.ufunc) -> None:
    @implements(f"numpy.{name}")
    @method(name)
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    @implements(f"numpy.nan{name}")
    def _total_of_numbers(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> Any:
        return total(without_nan(a, ufunc.identity), axis, dtype, out, keepdims, initial, where)


def without_nan(a: Any, filler: float) -> Tracer:
    x = operand(a)
    values = term(x.value)
    return array(terms.where(is_nan(values), filler, values).value, order_of(x))


def _define_extreme(ufunc: np.ufunc, *names: str) -> Callable[..., Any]:
    @implements(*(f"numpy.{name}" for name in names))
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return extreme


def _define_test(name: str, ufunc: np.ufunc) -> None:
    @implements(f"numpy.{name}")
    @method(name)
    def _test(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Any:
        return reduce(ufunc, a, axis, boolean, out, keepdims, ABSENT, where)


for _ufunc in _METHODS:
    _define_reduce(_ufunc)
_define_total("sum", np.add)
_define_total("prod", np.multiply)
method("max")(_define_extreme(np.maximum, "max", "amax"))
method("min")(_define_extreme(np.minimum, "min", "amin"))
_define_extreme(np.fmax, "nanmax")
_define_extreme(np.fmin, "nanmin")
_define_test("any", np.logical_or)
_define_test("all", np.logical_and)


@implements("numpy.ptp")
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    high, low = (reduce(ufunc, a, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum))
    return call_ufunc(np.subtract, high, low, out=out)


@implements("numpy.count_nonzero")
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    flags = cast(term(operand(a).value), boolean)
    return reduce(np.add, array(flags.value), axis, i64, keepdims=keepdims)
