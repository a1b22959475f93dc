"""Running segments on an execution provider of ONNX Runtime, and never on another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sorus.delegation import kernels
from sorus.delegation.acceptance import Table
from sorus.delegation.settings import Delegate, suggestion
from sorus.delegation.tables import DOCUMENTED
from sorus.errors import ExecutionError, UnsupportedError
from sorus.frontends.onnx.cutting.parts import ForeignPart, is_widened
from sorus.frontends.onnx.cutting.ports import Size

_ONLY_FATAL_MESSAGES = 4


class Provider:
    """ONNX Runtime's errors share no base but `Exception`."""

    def __init__(self, delegate: Delegate) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise UnsupportedError(
                "a delegate needs ONNX Runtime: pip install onnxruntime, or the build of it "
                "that has your provider, such as onnxruntime-gpu or onnxruntime-cann"
            ) from None
        self._runtime = onnxruntime
        self.name = delegate.provider
        self._options = {key: str(value) for key, value in delegate.options.items()}
        available = onnxruntime.get_available_providers()
        if self.name not in available:
            known, advice = onnxruntime.get_all_providers(), ". Install a build that has it"
            if self.name not in known:
                advice = suggestion(self.name, known)
            raise UnsupportedError(
                f"ONNX Runtime {onnxruntime.__version__} has no provider {self.name!r} here, "
                f"only {', '.join(available)}{advice}"
            )
        #: Whether it can be given weights apart from the model.
        self.takes_files = hasattr(
            onnxruntime.SessionOptions, "add_external_initializers_from_files_in_memory"
        )
        #: What it accepts, or None if that is not known.
        self.table: Table | None = DOCUMENTED.get(self.name) or kernels.registered(self.name)

    def load(self, part: ForeignPart, threads: int, label: str) -> "ProviderSegment":
        options = self._session_options(part, threads)
        if self.name != kernels.CPU:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        try:
            session = self._runtime.InferenceSession(
                part.model, options, [self.name], [self._options], enable_fallback=0
            )
        except Exception as error:
            raise UnsupportedError(f"{self.name} can't load {label}: {error}") from None
        # A provider whose libraries or device are missing is dropped with only a log line.
        if self.name not in session.get_providers():
            raise UnsupportedError(
                f"{self.name} is installed, but didn't start: check its libraries and its device"
            )
        session.disable_fallback()
        return ProviderSegment(session, part, f"{self.name} failed in {label}")

    def output_types(self, part: ForeignPart) -> list[tuple[str, list[Size] | None]]:
        """As ONNX Runtime infers them, which it can for its own operators too. Nothing is run."""
        options = self._session_options(part, threads=1)
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            session = self._runtime.InferenceSession(
                part.model, options, [kernels.CPU], enable_fallback=0
            )
        except Exception:
            return [("", None)] * len(part.outputs)
        # It shows an unknown rank as it does a scalar.
        return [(output.type, output.shape or None) for output in session.get_outputs()]

    def _session_options(self, part: ForeignPart, threads: int) -> Any:
        options = self._runtime.SessionOptions()
        options.log_severity_level = _ONLY_FATAL_MESSAGES
        options.intra_op_num_threads = threads
        # Each segment has its own threads and memory, which must not linger while others run.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = False
        if part.files:
            contents = list(part.files.values())
            options.add_external_initializers_from_files_in_memory(
                list(part.files), contents, [data.size for data in contents]
            )
        return options


class ProviderSegment:
    def __init__(self, session: Any, part: ForeignPart, blame: str) -> None:
        self._session, self._blame = session, blame
        self._inputs, self._outputs = part.inputs, part.outputs
        self._input_names = [info.name for info in session.get_inputs()]

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        try:
            feed = {
                name: np.asarray(value, np.float32) if is_widened(port) else value
                for name, port, value in zip(
                    self._input_names, self._inputs, arguments, strict=True
                )
            }
            results = self._session.run(None, feed)
        except Exception as error:
            raise ExecutionError(f"{self._blame}: {error}") from None
        return [
            value.astype(port.dtype) if is_widened(port) else value
            for port, value in zip(self._outputs, results, strict=True)
        ]
