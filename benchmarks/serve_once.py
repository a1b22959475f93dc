"""A user's whole program, for measuring from outside: ENGINE MODEL INPUTS.npz THREADS CALLS."""

import sys
import time

import child
import numpy as np


def main(engine: str, model: str, inputs: str, threads: str, calls: str) -> None:
    if engine == "sorus":
        import sorus

        session = sorus.InferenceSession(model, int(threads))
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(threads)
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feed = dict(np.load(inputs))
    session.run(None, feed)
    answered_at = time.monotonic()
    for _ in range(int(calls) - 1):
        session.run(None, feed)
    child.report(answered_at)


if __name__ == "__main__":
    main(*sys.argv[1:])
