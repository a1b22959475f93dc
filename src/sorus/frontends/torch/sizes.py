"""PyTorch's symbolic sizes as Sorus's.

PyTorch has guarded on much that Sorus can't prove, so its formula for a size is the shorter one,
and is used wherever it can be translated. Any other stands for the size that Sorus found there.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import torch

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.ir import core, dims
from sorus.ir.dims import Dim, Shape, Sym
from sorus.ir.dtypes import i64
from sorus.ir.graph import Module, Value

Size: TypeAlias = int | torch.SymInt

#: By the name of the class of a SymPy expression.
_FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "Add": lambda *terms: dims.total(terms),
    "Mul": lambda *factors: dims.product(factors),
    "FloorDiv": dims.floordiv,
    "CleanDiv": dims.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": dims.maximum,
    "Min": dims.minimum,
}


def formula_of(size: Size) -> Any:
    """An int, or a SymPy expression that is not a number."""
    if isinstance(size, int):
        return size
    formula = size.node.expr
    return int(formula) if formula.is_Integer else formula


class Sizes:
    """The sizes that one graph sees."""

    def __init__(self, module: Module, outer: Sizes | None = None) -> None:
        self.module = module
        self._known: dict[Any, Dim] = dict(outer._known) if outer else {}
        self._bound: dict[Value, Dim] = dict(outer._bound) if outer else {}

    def find(self, size: Size) -> Dim | None:
        formula = formula_of(size)
        return formula if isinstance(formula, int) else self.translated(formula)

    def find_all(self, sizes: Iterable[Size]) -> Shape | None:
        found = [self.find(size) for size in sizes]
        known = tuple(dim for dim in found if dim is not None)
        return known if len(known) == len(found) else None

    def need(self, sizes: Iterable[Size]) -> Shape:
        sizes = list(sizes)
        found = self.find_all(sizes)
        if found is None:
            raise UnsupportedError(f"the sizes {sizes} don't follow from those of the inputs")
        return found

    def translated(self, formula: Any) -> Dim | None:
        if formula.is_Integer:
            return int(formula)
        if formula not in self._known:
            name, operands = type(formula).__name__, formula.args
            if name in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] > 0:
                name, operands = "Mul", operands[:1] * int(operands[1])
            arguments = [self.translated(operand) for operand in operands]
            if name not in _FUNCTIONS or None in arguments:
                return None
            self._known[formula] = _FUNCTIONS[name](*arguments)
        return self._known[formula]

    def learn(self, size: Size, dim: Dim) -> Dim:
        """The size, which is taken to be `dim` unless it follows from what is known."""
        found = self.find(size)
        if found is not None:
            return found
        formula = formula_of(size)
        unknown = [symbol for symbol in formula.free_symbols if symbol not in self._known]
        if len(unknown) == 1:
            factor = formula.coeff(unknown[0])
            rest = self.translated(formula - factor * unknown[0])
            if factor.is_Integer and factor != 0 and rest is not None:
                self._known[unknown[0]] = (dim - rest) // int(factor)
                return self.learn(size, dim)
        self._known[formula] = dim
        return dim

    def of_input(self, size: Size, symbol: Sym) -> Dim:
        """An input's sizes are numbers and bare symbols. So for a formula this gives `symbol`, and
        the caller compares the two once all inputs are known."""
        formula = formula_of(size)
        return self.learn(size, symbol) if isinstance(formula, int) or formula.is_Symbol else symbol

    def fresh(self) -> Sym:
        return self.module.fresh_symbol("size")

    def of_scalar(self, ops: P.Ops, scalar: Value, *, signed: bool = True) -> Dim:
        """An integer as a size, even if only the run can tell its value."""
        known = core.sizes_of(scalar)
        if known is not None:
            dim: Dim = known.item()
            return dim
        if scalar not in self._bound:
            number = ops.reshape(ops.cast(scalar, i64), ())
            if signed:
                # Symbols are never negative, so it is the difference of two.
                above = ops.apply(P.maximum, number, 0)
                below = ops.apply(P.sub, above, number)
                self._bound[scalar] = self._bind(ops, above) - self._bind(ops, below)
            else:
                self._bound[scalar] = self._bind(ops, number)
        return self._bound[scalar]

    def _bind(self, ops: P.Ops, number: Value) -> Sym:
        symbol = self.fresh()
        ops.emit_all(P.bind_size, [number], {"symbol": symbol})
        return symbol
