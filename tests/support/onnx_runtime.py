"""Comparing one node with ONNX Runtime, at symbolic sizes."""

import numpy as np
import onnxruntime
from onnx import helper

from support.onnx_models import ENGINES, assert_matches, model, node

MICROSOFT = "com.microsoft"


def one_node(op_type, inputs, outputs=1, free=(), constants=(), opset=20, domain="", **attributes):
    """The model and its feeds. `inputs` are arrays, or None for one that is left out. `free` maps
    the sizes that are symbolic to their names, and `constants` lists positions."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    fixed = {names[i]: arrays.pop(names[i]) for i in constants}
    declared = {n: (x.dtype, [dict(free).get(s, s) for s in x.shape]) for n, x in arrays.items()}
    results = [f"y{i}" for i in range(outputs)]
    nodes = [node(op_type, names, results, domain=domain, **attributes)]
    made = model(nodes, declared, results, fixed, opset)
    made.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    return made, arrays


def on_onnx_runtime(made, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(made.SerializeToString(), options).run(None, feeds)


def assert_like_onnx_runtime(made, feeds, engine="reference"):
    found = ENGINES[engine](made)(feeds)
    for actual, expected in zip(found, on_onnx_runtime(made, feeds), strict=True):
        assert_matches(actual, expected, 1e-4, 2e-5)
