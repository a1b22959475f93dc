"""OpenVINO, as an engine to measure against."""

import sys

import numpy as np


class OpenVino:
    """Compiled for the shapes of one feed, which is its fastest setting."""

    name = "OpenVINO"

    def __init__(self, path: str, threads: int, feed: dict[str, np.ndarray]) -> None:
        # Without this package, it reports nothing to its makers.
        sys.modules["openvino_telemetry"] = None
        import openvino

        core = openvino.Core()
        model = core.read_model(path)
        model.reshape({name: list(x.shape) for name, x in feed.items()})
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            # Pinning would tie the calling thread, which the other engines use too, to one core.
            "ENABLE_CPU_PINNING": False,
        }
        self._request = core.compile_model(model, "CPU", settings).create_infer_request()

    def run(self, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        return list(self._request.infer(feed, share_inputs=True, share_outputs=True).values())
