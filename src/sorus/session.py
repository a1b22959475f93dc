"""`InferenceSession`: ONNX Runtime's interface to a compiled model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from sorus import loading
from sorus.delegation.settings import Delegate, check_on_cpu
from sorus.errors import InputError
from sorus.executable.arguments import in_order
from sorus.executable.interface import TensorInfo
from sorus.executable.program import Program
from sorus.frontends.source import ModelLike

if TYPE_CHECKING:
    from sorus.delegation.program import DelegatedProgram
    from sorus.executable.cuda.program import CudaProgram
    from sorus.frontends.onnx.cutting.ports import Port

_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output of a model."""

    name: str
    #: As ONNX spells it, such as "tensor(float)".
    type: str
    #: A number for each fixed size, and text for each symbolic one.
    shape: list[int | str]


class InferenceSession:
    """An ONNX model, compiled to one native function for all of its input sizes.

    `model` is a path, an `hf://owner/repo/file` address, bytes or an `onnx.ModelProto`. `threads`
    is the most threads that a call uses. It defaults to, and is capped at, the CPUs that this
    process may use. `delegate` shares the model with an execution provider of ONNX Runtime: it is a
    `Delegate`, or just the provider's name. `device` and `tf32` are as for `jit`.
    """

    def __init__(
        self,
        model: ModelLike,
        threads: int | None = None,
        device: str = "cpu",
        *,
        tf32: bool = False,
        delegate: str | Delegate | None = None,
    ) -> None:
        gpu, threads = loading.gpu_named(device, tf32), loading.thread_count(threads)
        self._program: Program | CudaProgram | DelegatedProgram
        self._delegated: DelegatedProgram | None = None
        if delegate is not None:
            check_on_cpu(device)
            self._program = self._delegated = _delegated(model, delegate, threads)
        elif gpu:
            self._program = loading.load_model_on(gpu, model)
        else:
            self._program = loading.load_model(model, threads)
        outputs = self._program.interface.outputs
        self._output_index = {info.name: index for index, info in enumerate(outputs)}

    def get_inputs(self) -> list[NodeArg]:
        infos, program = self._program.interface.inputs, self._delegated
        return _described_ports(program.inputs, infos) if program else _described(infos)

    def get_outputs(self) -> list[NodeArg]:
        infos, program = self._program.interface.outputs, self._delegated
        return _described_ports(program.outputs, infos) if program else _described(infos)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[NDArray[Any]]:
        """Return new arrays for the named outputs, or for all of them if none are named. On a GPU,
        they stay there if an input is there."""
        indices = [] if output_names is None else self._indices_of(output_names)
        outputs = self._program.run(in_order(self._program.interface.inputs, input_feed))
        if not indices:
            return outputs
        return [
            outputs[index].copy() if index in indices[:position] else outputs[index]
            for position, index in enumerate(indices)
        ]

    def _indices_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str) or not isinstance(names, Sequence):
            raise InputError("the first argument of run is a list of output names, or None")
        for name in names:
            if not isinstance(name, str) or name not in self._output_index:
                known = ", ".join(map(repr, self._output_index))
                raise InputError(f"the model has no output {name!r}: its outputs are {known}")
        return [self._output_index[name] for name in names]


def _delegated(model: ModelLike, delegate: str | Delegate, threads: int) -> "DelegatedProgram":
    from sorus.delegation.program import DelegatedProgram

    settings = delegate if isinstance(delegate, Delegate) else Delegate(delegate)
    return DelegatedProgram(model, settings, threads)


def _described_ports(ports: Iterable["Port"], infos: Iterable[TensorInfo]) -> list[NodeArg]:
    pairs = zip(ports, infos, strict=True)
    return [NodeArg(port.name, port.type, list(info.shape)) for port, info in pairs]


def _described(infos: Iterable[TensorInfo]) -> list[NodeArg]:
    return [
        NodeArg(name, f"tensor({_ONNX_TYPE_NAMES.get(dtype, dtype)})", list(shape))
        for name, dtype, shape, _ in infos
    ]
