"""Telling whether a call rounds. If it doesn't, every order of evaluation gives the same bits, so
branches can't differ and results are compared with no tolerance."""

import ast
import copy
import types

import numpy as np
from jit.programs import templates

#: The bits after and before the point that a value may have. A product of two still fits.
_BITS = {"float64": (16, 20), "float32": (6, 12), "float16": (2, 7), "bfloat16": (1, 6)}
_MOST_STEPS = 20_000
_ROUNDED = {template.partition("(")[0] for template in templates.ROUNDED}


class Unfit(BaseException):
    """The call rounds, or takes too long."""


class _Watched(ast.NodeTransformer):
    def _watch(self, node):
        return ast.Call(ast.Name("watch", ast.Load()), [node], [])

    def _fresh(self, node):
        """The value shares no memory, so a slightly different one can take its place."""
        return ast.Call(ast.Name("nudge", ast.Load()), [node], [])

    def visit_BinOp(self, node):
        return self._watch(self._fresh(self.generic_visit(node)))

    def visit_Call(self, node):
        name = ast.unparse(node.func)
        is_rounded = name in _ROUNDED
        self.generic_visit(node)
        if isinstance(getattr(np, name.removeprefix("np."), None), np.ufunc) and not node.keywords:
            node = self._fresh(node)
        return node if is_rounded else self._watch(node)

    def visit_While(self, node):
        self.generic_visit(node)
        node.test = self._watch(node.test)
        return node

    def visit_AugAssign(self, node):
        """Its target may have effects, so the variables in it are watched instead."""
        names = [x.id for x in ast.walk(node.target) if isinstance(x, ast.Name)]
        after = [ast.Expr(self._watch(ast.Name(name, ast.Load()))) for name in names]
        return [self.generic_visit(node), *after]


class Watcher:
    def __init__(self, source, name, is_smooth):
        self.is_smooth = is_smooth
        namespace = {"watch": self._watch, "nudge": self._nudge}
        tree = ast.fix_missing_locations(_Watched().visit(ast.parse(source)))
        exec(compile(tree, "<watched>", "exec"), namespace)
        self.function = namespace[name]

    def __call__(self, *arguments):
        nudged = self._run(copy.deepcopy(arguments), 1 + 1e-14) if self.is_smooth else None
        result = self._run(arguments, 1)
        if self.is_smooth and not np.allclose(nudged, result, rtol=1e-9, atol=1e-9):
            raise Unfit  # It is chaotic: rounding alone decides its result.
        return result

    def _run(self, arguments, factor):
        self.steps, self.factor = 0, factor
        return self.function(*arguments)

    def _nudge(self, x):
        return x * self.factor if self.factor != 1 and getattr(x, "dtype", None) == "f8" else x

    def _watch(self, x):
        self.steps += 1
        if self.steps > _MOST_STEPS or not self._is_short(x):
            raise Unfit
        return x

    def _is_short(self, x):
        if type(x) is int:
            return abs(x) < 1 << 31
        x = vars(x) if isinstance(x, types.SimpleNamespace) else x
        if isinstance(x, dict | list | tuple):
            return all(map(self._is_short, x.values() if isinstance(x, dict) else x))
        if not isinstance(x, np.ndarray | np.generic | float):
            return True
        x = np.asarray(x)
        if x.dtype.kind in "biu":
            return True
        if self.is_smooth:
            return bool((np.abs(x) < 1e3).all())
        fraction, whole = _BITS[x.dtype.name]
        x = x.astype(np.float64)
        x = x[np.isfinite(x)]
        return not ((x * 2**fraction % 1 != 0) | (np.abs(x) >= 2**whole)).any()
