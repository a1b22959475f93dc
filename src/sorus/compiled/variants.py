"""One compiled program, with the generated Python that decides whether it fits a call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sorus import loading
from sorus.errors import InputError
from sorus.executable.interface import Form
from sorus.executable.resident import Resident
from sorus.frontends.python.tracing import Stopped, Traced
from sorus.ir.dtypes import Array
from sorus.ir.graph import Module
from sorus.ir.types import TensorType

#: From `(function, args, kwargs)` to the result, or to `MISS`.
Variant: TypeAlias = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
#: From the inputs to a tuple of outputs, or to None if they don't fit.
Entry: TypeAlias = Callable[..., tuple[Any, ...] | None]


def load(
    module: Module,
    inputs: Sequence[Form],
    outputs: Sequence[Form],
    callbacks: Sequence[Callable[..., Any]],
    threads: int,
) -> Entry:
    return loading.load_traced(module, threads).entry(inputs, outputs, callbacks)


class Engine(NamedTuple):
    """Where a function runs. By default that is this process's CPUs."""

    #: In place of the function `load`.
    loader: Callable[..., Entry] | None = None
    #: The arrays that its entries take besides NumPy's. An entry declines one that it was not
    #: compiled for, and one that is written and also passed in another place.
    residents: tuple[type[Resident], ...] = ()
    #: Whether each shape gets a compile of its own.
    fixes_sizes: bool = False


CPU = Engine()


def on_gpu(gpu: loading.Gpu) -> Engine:
    from sorus.executable.cuda.arrays import DeviceArray

    def load_there(
        module: Module,
        inputs: Sequence[Form],
        outputs: Sequence[Form],
        callbacks: Sequence[Callable[..., Any]],
        threads: int | None = None,
    ) -> Entry:
        return loading.load_traced_on(gpu, module).entry(inputs, outputs, callbacks)

    return Engine(load_there, (DeviceArray,))


def build(
    traced: Traced, threads: int, engine: Engine = CPU, earlier: Mapping[int, Variant] | None = None
) -> Variant:
    """`earlier` has the function's other variants, by the number of their compile."""
    guard, inputs, module = traced.mirror.guard, traced.mirror.inputs.all, traced.module
    for source, _, _, x in inputs:
        if x is not None and not isinstance(x, engine.residents):
            raise InputError(f"{source.path} is a {type(x).__name__}, and {x._advice}")
    forms, loader = [entry.tracer.form for entry in inputs], engine.loader or load
    adapter = _Adapter(module, traced.must_be_row_major())
    adapter.entry = loader(module, forms, traced.output_forms, traced.callbacks, threads)
    guard.namespace.update(entry=adapter.entry, adapter=adapter, Stopped=Stopped)
    listed = ", ".join(entry.source.code for entry in inputs)
    lines = [
        f"r = entry({listed})",
        f"if r is None and (r := adapter({listed})) is None: return MISS",
    ]
    if traced.stops:
        lines = [
            "try:",
            *_indented(lines),
            "except Stopped as stopped:",
            " number, r = stopped.args",
        ]
        for number, stop in enumerate(traced.stops):
            lines += _indented([f"if number == {number}:", *_indented(stop)])
    number, test = traced.mirror.inputs.predecessor or (-1, "")
    if earlier and number in earlier:
        # Code for fixed sizes is faster, and a size then always rounds the same way.
        call = f"{guard.constant(earlier[number])}(function, args, kwargs)"
        lines.insert(0, f"if {test} and (r := {call}) is not MISS: return r")
    variant: Variant = guard.function([*lines, *traced.ending])
    return variant


def _indented(lines: list[str]) -> list[str]:
    return [f" {line}" for line in lines]


class _Adapter:
    """Calls the program on copies of the arrays that it can't take as they are."""

    entry: Entry

    def __init__(self, module: Module, must_be_row_major: set[int]) -> None:
        self.names, self.written = list(module.input_names), set(module.overwrites.values())
        self.types = [value.type for value in module.main.params]
        self.must_be_row_major = must_be_row_major

    def __call__(self, *inputs: Any) -> tuple[Any, ...] | None:
        arrays = {i: x for i, x in enumerate(inputs) if type(x) is np.ndarray}
        if not all(_fits(x, self.types[i]) for i, x in arrays.items()):
            return None
        if not all(i in arrays or isinstance(inputs[i], Resident) for i in self.written):
            return None
        written = self.written & arrays.keys()
        for i, j in itertools.product(written, arrays):
            if i != j and arrays[i] is arrays[j]:
                return None
        self._check_writes(arrays)
        copies = {i: self._copy(i, x) for i, x in arrays.items() if self._needs_copy(i, x)}
        results = self.entry(*(copies.get(i, x) for i, x in enumerate(inputs))) if copies else None
        if results is not None:
            for i in written:
                arrays[i][...] = copies[i]
        return results

    def _needs_copy(self, position: int, x: Array) -> bool:
        is_plain = x.flags.c_contiguous and x.flags.aligned and x.dtype.isnative
        return position in self.written or not is_plain

    def _copy(self, position: int, x: Array) -> Array:
        if position in self.must_be_row_major and not x.flags.c_contiguous and x.ndim > 1:
            raise InputError(
                f"{self.names[position]} is not row-major, and the function writes to an array "
                "that it has reshaped, which is then a view or a copy depending on the order. Pass "
                "np.ascontiguousarray() of it"
            )
        return np.array(x, self.types[position].dtype, order="C")

    def _check_writes(self, arrays: dict[int, Array]) -> None:
        for i in self.written & arrays.keys():
            x, name = arrays[i], self.names[i]
            if not x.flags.writeable:
                raise InputError(f"the function writes to {name}, which is read-only")
            for j, other in arrays.items():
                if i != j and np.shares_memory(x, other):
                    raise InputError(
                        f"the function writes to {name}, which overlaps {self.names[j]}. Pass a "
                        "copy of one, or pass the whole array and slice it inside"
                    )


def _fits(x: Array, type_: TensorType) -> bool:
    if x.dtype.newbyteorder("=") != type_.dtype or x.ndim != type_.rank:
        return False
    return all(a == b for a, b in zip(x.shape, type_.shape, strict=True) if isinstance(b, int))
