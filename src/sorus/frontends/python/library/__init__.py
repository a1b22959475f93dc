"""NumPy, `math` and Python's numeric built-ins, for tracers. Importing a family registers it."""

from sorus.frontends.python.library import operators, statistics  # noqa: F401
from sorus.frontends.python.library.registry import stand_in

__all__ = ["stand_in"]
