"""Calling a compiled graph on tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import fx
from torch._C._dynamo.guards import _reinterpret_tensor  # type: ignore[attr-defined]

from sorus import loading
from sorus.errors import InputError
from sorus.executable.interface import Form
from sorus.executable.program import Entry
from sorus.frontends.torch.compiled import Input, Kind, import_graph
from sorus.frontends.torch.tensors import memory_of
from sorus.ir.dtypes import Array
from sorus.primitives.strided import span
from sorus.torch_backend.gpu import GpuProgram, gpu_of

#: From an argument to an input of the program, or to None if its memory lies otherwise.
_Reader: TypeAlias = Callable[[Any], Any]


class CompiledGraph:
    def __init__(
        self, graph: fx.GraphModule, frozen: Mapping[int, torch.Tensor] | None = None
    ) -> None:
        module, plan = import_graph(graph, frozen)
        #: Tells AOTAutograd to pass the arguments as one list, which the callee empties.
        self._boxed_call = True
        self._plan = plan
        place, threads = gpu_of(graph), loading.thread_count(torch.get_num_threads())
        gpu = self._gpu = GpuProgram(module, place) if place else None
        self._program = gpu or loading.load_traced(module, threads)
        self._entries: dict[int, Entry] = {}
        self._readers = [
            (_reader(x, gpu), x.argument) for x in plan.inputs if x.kind is not Kind.SEED
        ]
        self._draws = len(self._readers) < len(plan.inputs)
        infos = self._program.interface.outputs
        self._writers = [
            (_as_bfloat16 if info.dtype_name == "bfloat16" else torch.from_numpy)
            if flag and not gpu
            else None
            for info, flag in zip(infos, plan.are_tensors, strict=True)
        ]

    def __call__(self, arguments: list[Any]) -> list[Any]:
        plan, threads = self._plan, torch.get_num_threads()
        entry = self._entries.get(threads) or self._add_entry(threads)
        seed = (
            [torch.empty((), dtype=torch.int64, device="cpu").random_().item()]
            if self._draws
            else ()
        )
        for position, offset in plan.offsets:
            if arguments[position].storage_offset() != offset:
                raise InputError(f"as_strided was compiled for an input at the offset {offset}")
        sources = arguments.copy()
        arguments.clear()
        results = entry(*[read(sources[position]) for read, position in self._readers], *seed)
        if results is None:
            results = self._run_on_copies(entry, sources, seed)
        sizes = results[-1].tolist() if plan.sizes is None else plan.sizes
        sources += [
            write(x) if write else x for write, x in zip(self._writers, results, strict=True)
        ]
        sources += plan.constants
        for source in plan.on_cpu if self._gpu else ():
            sources[source] = sources[source].cpu()
        for position, source in plan.copied_back:
            # AOTAutograd has counted this write already.
            sources[position].data.copy_(sources[source])
        return [
            sources[source] if view is None else _view(sources[source], sizes, *view)
            for source, view in plan.outputs
        ]

    def _add_entry(self, threads: int) -> Entry:
        plan, program = self._plan, self._program
        inputs = [x.kind in (Kind.NUMBER, Kind.SEED) for x in plan.inputs]
        infos = zip(program.interface.outputs, plan.are_tensors, strict=True)
        outputs = [not is_tensor and not info.shape for info, is_tensor in infos]
        if isinstance(program, GpuProgram):
            entry = program.entry(_forms(inputs), _forms(outputs))
        else:
            program = program.with_threads(loading.thread_count(threads))
            # Weights that are mapped from a safetensors file may start at any byte.
            entry = program.entry(_forms(inputs), _forms(outputs), takes_unaligned=True)
        self._entries[threads] = entry
        return entry

    def _run_on_copies(
        self, entry: Entry, arguments: list[Any], seed: Sequence[float]
    ) -> tuple[Any, ...]:
        """For a tensor that a hook has laid out anew, or that is written to and lies between the
        elements of another."""
        inputs, given = self._plan.inputs, arguments.copy()
        overwritten = {inputs[index].argument for index in self._program.interface.overwritten}
        for input_, (read, position) in zip(inputs, self._readers, strict=False):
            x = given[position]
            if input_.kind is Kind.DENSE and (position in overwritten or read(x) is None):
                order = input_.order or tuple(range(x.ndim))
                copy = torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device)
                arguments[position] = copy.copy_(x)
        results = entry(*[read(arguments[position]) for read, position in self._readers], *seed)
        if results is None:
            raise InputError("the arguments are not like those that the graph was compiled for")
        for position in overwritten:
            given[position].data.copy_(arguments[position])
            arguments[position] = given[position]
        return results


def _forms(are_numbers: Sequence[bool]) -> list[Form]:
    return [Form.PYTHON if is_number else Form.ARRAY for is_number in are_numbers]


def _reader(input_: Input, gpu: GpuProgram | None) -> _Reader:
    dtype, order, size = input_.dtype, input_.order, input_.dtype.itemsize

    def read(x: torch.Tensor, shape: Sequence[int]) -> Any:
        """Dynamo guards on much more. This is what keeps a read within the tensor's memory."""
        if x.itemsize != size:
            return None
        if gpu and x.device == gpu.place:
            return gpu.memory_of(x, shape, dtype)
        return memory_of(x, shape, dtype) if x.is_cpu else None

    def plain(x: torch.Tensor) -> Any:
        return read(x, x.shape) if x.is_contiguous() else None

    def spanned(x: torch.Tensor) -> Any:
        length: Any = span(x.shape, x.stride())
        return read(x, (length,))

    readers: dict[Kind, _Reader] = {
        Kind.DENSE: (lambda x: plain(x.permute(order))) if order else plain,
        Kind.SPAN: spanned,
        Kind.STRIDES: lambda x: np.array(x.stride(), dtype),
        Kind.SIZE: lambda size: np.empty((size, 0), dtype),
        Kind.NUMBER: {"b": bool, "i": int}.get(dtype.kind, float),
    }
    return readers[input_.kind]


def _as_bfloat16(array: Array) -> torch.Tensor:
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


def _view(
    owner: torch.Tensor, sizes: list[int], shape: list[int], strides: list[int], offset: int
) -> torch.Tensor:
    """Autograd would forbid writing to a result of `as_strided`, and doesn't see this as a view."""
    view: torch.Tensor = _reinterpret_tensor(
        owner, tuple([sizes[i] for i in shape]), tuple([sizes[i] for i in strides]), sizes[offset]
    )
    return view
