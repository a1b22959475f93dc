"""The arrays and numbers that become the program's inputs."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from sorus.executable.interface import Form
from sorus.executable.resident import Resident
from sorus.frontends.python.mirror.guard import Guard, Source
from sorus.frontends.python.mirror.history import History
from sorus.frontends.python.trace import Trace
from sorus.frontends.python.tracer import Cell, Tracer, supported_dtype
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import DType, boolean, i64
from sorus.ir.graph import Value
from sorus.ir.types import TensorType
from sorus.primitives import Ops


class Input(NamedTuple):
    source: Source
    tracer: Tracer
    parameter: Value
    #: The array that was there while tracing, if it was no NumPy array.
    resident: Resident | None = None


class Inputs:
    def __init__(self, trace: Trace, guard: Guard, history: History) -> None:
        self.trace, self.guard, self.history = trace, guard, history
        self.all: list[Input] = []
        #: If a size is symbolic: an earlier compile that had it fixed, and a test for its value.
        self.predecessor: tuple[int, str] | None = None
        self._symbols: dict[Hashable, str] = {}

    def array(self, x: Any, source: Source) -> Tracer:
        shape = [self._size(f"{source.path}.shape[{i}]", n, x.ndim) for i, n in enumerate(x.shape)]
        tracer = self._add(source, Form.ARRAY, supported_dtype(x.dtype), tuple(shape))
        if isinstance(x, Resident):
            self.all[-1] = self.all[-1]._replace(resident=x)
        self.trace.input_cells.add(tracer.cell)
        for axis, dim in enumerate(shape):
            if not isinstance(dim, int) and self.predecessor is None:
                number, size = self.history.last_fixed((f"{source.path}.shape[{axis}]", x.ndim))
                code = f"getattr({source.code}, 'shape', ())[{axis}:{axis + 1}]"
                self.predecessor = number, f"{code} == ({size},)"
        return tracer

    def number(self, x: Any, source: Source, form: Form) -> Any:
        choices, path, dtype = self.trace.choices, source.path, np.asarray(x).dtype
        has_changed = self.history.has_changed(path, x)
        varies = (has_changed or source.is_argument or form is Form.SCALAR) and not source.is_static
        fits = not choices.fixes_flags if type(x) is bool else type(x) is not int or dtype == i64
        if path in choices.sizing - choices.fixed and type(x) is int and 0 <= x <= dims.MAX_SIZE:
            return self._sizing(x, source)
        if not varies or not fits or path in choices.fixed | choices.sizing:
            self.guard.equal(source.code, x)
            return x
        tracer = self._add(source, form, supported_dtype(dtype), ())
        self.trace.number_paths[self.all[-1].parameter] = path
        return tracer

    def _sizing(self, x: int, source: Source) -> Any:
        """Once it has changed, it comes in as the size of an empty array."""
        size = self._size(source.path, x, 0)
        if isinstance(size, int):
            self.guard.equal(source.code, x)
            return x
        self.guard.miss_if(f"type({source.code}) is not int")
        code = f"{self.guard.constant(np.empty)}(({source.code}, 0), bool)"
        self._add(self.guard.fetch(source._replace(code=code)), Form.ARRAY, boolean, (size, 0))
        main = self.trace.main
        value = Ops(main.graph, main.graph.first).sizes([size], ())
        return Tracer(Cell(value, main), Form.PYTHON)

    def _size(self, path: str, size: int, rank: int) -> Dim:
        varies = self.history.has_changed((path, rank), size) and not self.history.fixes_sizes
        if not varies or path in self.trace.choices.fixed:
            return size
        name = self._symbols.setdefault(self.history.course((path, rank)), f"n{len(self._symbols)}")
        self.trace.size_paths.setdefault(name, []).append(path)
        return dims.symbol(name)

    def _add(self, source: Source, form: Form, dtype: DType, shape: Shape) -> Tracer:
        parameter = Value(TensorType(dtype, shape))
        self.trace.main.graph.params.append(parameter)
        self.trace.module.input_names.append(source.path)
        self.all.append(Input(source, Tracer(Cell(parameter, self.trace.main), form), parameter))
        return self.all[-1].tracer
