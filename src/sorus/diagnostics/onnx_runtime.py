"""ONNX Runtime, as the engine to measure against."""

from collections.abc import Mapping
from types import ModuleType

from sorus.errors import ExecutionError, UnsupportedError
from sorus.executable.arguments import Array

_ONLY_FATAL_MESSAGES = 4


def package() -> ModuleType:
    try:
        import onnxruntime
    except ImportError:
        raise UnsupportedError(
            "comparing with ONNX Runtime needs its package: pip install onnxruntime"
        ) from None
    module: ModuleType = onnxruntime
    return module


class OnnxRuntime:
    """A session with every graph optimization on. Its errors share no base but `Exception`."""

    def __init__(self, path: str, threads: int) -> None:
        onnxruntime = package()
        self.name = f"ONNX Runtime {onnxruntime.__version__}"
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = threads
        options.log_severity_level = _ONLY_FATAL_MESSAGES
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise UnsupportedError(f"{self.name} can't load {path!r}: {error}") from None

    def run(self, feed: Mapping[str, Array]) -> list[Array]:
        try:
            outputs: list[Array] = self._session.run(None, feed)
        except Exception as error:
            raise ExecutionError(f"{self.name} can't run the model: {error}") from None
        return outputs
