"""NumPy, `math` and Python's numeric built-ins, for tracers. Importing a family registers it."""

from sorus.frontends.python.library import (  # noqa: F401
    attributes,
    creation,
    einsum,
    indexing,
    joining,
    linear_algebra,
    math_module,
    operators,
    ordering,
    picking,
    products,
    rearranging,
    reshaping,
    special,
    statistics,
    ufunc_at,
)
from sorus.frontends.python.library.registry import stand_in
from sorus.frontends.python.library.views import rows

__all__ = ["rows", "stand_in"]
