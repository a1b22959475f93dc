"""The ufuncs for exponentials, logarithms, and circular and hyperbolic functions."""

import math

from sorus import primitives as P
from sorus.frontends.compose import elementary
from sorus.frontends.compose.terms import widened
from sorus.frontends.python.library.ufuncs import Loop, define, loop_of

_PRIMITIVES = P.sqrt, P.cbrt, P.exp, P.exp2, P.expm1, P.log, P.log2, P.log10, P.log1p, P.sin, P.cos

#: By ufunc name.
LOOPS: dict[str, Loop] = {
    **{op.name: loop_of(op) for op in (*_PRIMITIVES, P.tanh)},
    "arctan2": loop_of(P.atan2),
    "tan": elementary.tan,
    "arcsin": elementary.asin,
    "arccos": elementary.acos,
    "arctan": elementary.atan,
    "sinh": elementary.sinh,
    "cosh": elementary.cosh,
    "arcsinh": elementary.asinh,
    "arccosh": elementary.acosh,
    "arctanh": elementary.atanh,
    "hypot": elementary.hypot,
    "logaddexp": elementary.logaddexp,
    "logaddexp2": elementary.logaddexp2,
    **dict.fromkeys(["deg2rad", "radians"], widened(lambda x: x * (math.pi / 180))),
    **dict.fromkeys(["rad2deg", "degrees"], widened(lambda x: x * (180 / math.pi))),
}
for _name, _loop in LOOPS.items():
    define(_name, _loop)
