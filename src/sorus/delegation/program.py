"""Running a model's segments in turn."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sorus import loading
from sorus.delegation.planning import Plan
from sorus.delegation.settings import Delegate
from sorus.errors import ExecutionError, InputError, ModelError
from sorus.executable import limits
from sorus.executable.arguments import checked_inputs
from sorus.executable.interface import TensorInfo
from sorus.frontends.onnx.cutting.ports import Port
from sorus.frontends.onnx.importer import PLACEHOLDERS
from sorus.frontends.source import ModelLike, ModelSource


class _Step(NamedTuple):
    run: Callable[[Sequence[Any]], list[Any]]
    inputs: list[str]
    outputs: list[str]
    #: The values that no later step reads.
    dying: list[str]


class Signature(NamedTuple):
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


class DelegatedProgram:
    """Any number of threads may call it at once."""

    def __init__(
        self,
        model: ModelLike,
        delegate: Delegate,
        threads: int,
        progress: loading.Progress = lambda stage: None,
    ) -> None:
        progress("reading the model")
        self.threads = threads
        self._memory_limit = limits.available_memory()
        self._steps: list[_Step] = []
        with ModelSource(model) as source:
            plan = Plan(source, delegate)
            for index in range(len(plan.segments)):
                progress(f"loading segment {index + 1} of {len(plan.segments)}")
                self._steps.append(_loaded(plan, index, threads))
            if not source.unchanged():
                raise ModelError(f"{source.label} changed while it was being loaded")
        self.inputs, self.outputs = plan.inputs, plan.outputs
        self.interface = Signature(*([*map(_info, ports)] for ports in (self.inputs, self.outputs)))
        self._results = plan.outline.results
        needed = set(self._results)
        for step in reversed(self._steps):
            step.dying.extend(name for name in step.inputs if name not in needed)
            needed.update(step.inputs)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        values = self._checked(arguments)
        for run, inputs, outputs, dying in self._steps:
            try:
                values.update(zip(outputs, run([values[name] for name in inputs]), strict=True))
            except InputError as error:
                raise ExecutionError(
                    f"a value between segments lacks the type inferred for it: {error}"
                ) from None
            for name in dying:
                del values[name]
        return [values[name] for name in self._results]

    def _checked(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """Tensors get the checks of any session. Other values are left to the provider."""
        values = {port.name: value for port, value in zip(self.inputs, arguments, strict=True)}
        infos = []
        for port, info in zip(self.inputs, self.interface.inputs, strict=True):
            if port.type == "tensor(string)":
                values[port.name] = _strings(port, values[port.name])
            if port.shape is not None:
                infos.append(info)
        arrays, _ = checked_inputs(infos, [values[x.name] for x in infos], self._memory_limit)
        return values | {info.name: array for info, array in zip(infos, arrays, strict=True)}


def _info(port: Port) -> TensorInfo:
    """Each size with no name gets one. For what is not a tensor, the dtype is the whole type."""
    shape = [
        f"{port.name}_dim{axis}" if size is None or size in PLACEHOLDERS else size
        for axis, size in enumerate(port.shape or ())
    ]
    return TensorInfo(port.name, port.type if port.dtype is None else port.dtype.name, shape)


def _strings(port: Port, value: Any) -> Any:
    array = np.array(value, object, order="C")
    if not all(isinstance(item, str) for item in array.flat):
        raise InputError(f"the input {port.name!r} must hold strings")
    return array


def _loaded(plan: Plan, index: int, threads: int) -> _Step:
    segment = plan.segments[index]
    boundary = plan.outline.boundary(segment.nodes)
    if segment.is_delegated:
        label = f"segment {index + 1}, which starts at {plan.placements[segment.nodes[0]].label}"
        run = plan.provider.load(plan.foreign_part(segment), threads, label).run
    else:
        with plan.own_part(segment) as part:
            run = loading.load_source(part, threads).run
    return _Step(run, boundary.inputs, boundary.outputs, [])
