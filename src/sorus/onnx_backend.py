"""Sorus as an `onnx.backend.base.Backend`: `prepare(model).run(inputs)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from sorus import loading
from sorus.errors import InputError, UnsupportedError
from sorus.session import InferenceSession

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._input_names = [info.name for info in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [x.name for x in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list, a dict or one array. The outputs can be had by position or by name."""
        return self._outputs(*self._session.run(None, _by_name(self._input_names, inputs)))


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(arrays) != len(names):
        raise InputError(f"{len(arrays)} inputs were given for {', '.join(map(repr, names))}")
    return dict(zip(names, arrays, strict=True))


def _spelled(device: str) -> str:
    """From ONNX's "CPU", "CPU:0" or "CUDA:1"."""
    return "cpu" if device.partition(":")[0].upper() == "CPU" else device.lower()


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            gpu = loading.gpu_named(_spelled(device))
            return gpu is None or bool(gpu.open())
        except UnsupportedError:
            return False

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Only the device counts, so that `prepare` gets to say what it refuses, and why."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> _Prepared:
        """Of the keywords, `threads` is as for `InferenceSession`. Others are ignored."""
        return _Prepared(InferenceSession(model, kwargs.get("threads"), _spelled(device)))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The keyword `opset_version` defaults to the newest."""
        given = _by_name([name for name in node.input if name], inputs)
        arrays = {name: np.asarray(x) for name, x in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.get("opset_version", 1 if node.domain else defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, version)],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
