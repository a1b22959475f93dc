"""ONNX graphs of any size, made of random blocks, so that few of their kernels are alike.

Each block shrinks its input and mixes the model's input back in. So rounding errors don't grow with
depth, and the outputs can be checked.
"""

from collections.abc import Callable

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

WIDTH = 32
_UNARY = ["Tanh", "Sigmoid", "Relu", "Abs", "Neg", "Erf", "Sin", "Softplus"]
_BINARY = ["Add", "Sub", "Max", "Min"]


class _Builder:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list = []
        self.constants: list = []

    def op(self, op_type: str, *inputs: str) -> str:
        name = f"{op_type}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name))
        return name

    def weight(self, *shape: int) -> str:
        array = self.random.normal(0, 0.5 * shape[0] ** -0.5, shape).astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, f"weight{len(self.constants)}"))
        return self.constants[-1].name

    def formula(self, x: str, width: int, most: int) -> str:
        """From one to `most` elementwise operators."""
        for _ in range(self.random.integers(1, most + 1)):
            op_type = str(self.random.choice(_UNARY + _BINARY))
            x = (
                self.op(op_type, x)
                if op_type in _UNARY
                else self.op(op_type, x, self.weight(width))
            )
        return x

    def linear(self, x: str, rows: int, columns: int) -> str:
        return self.op(
            "Add", self.op("MatMul", x, self.weight(rows, columns)), self.weight(columns)
        )


def _layers(b: _Builder, x: str) -> str:
    """A feed-forward layer with its own width and activation, and sometimes a normalization."""
    hidden = int(b.random.integers(8, 128))
    x = b.linear(b.formula(b.linear(x, WIDTH, hidden), hidden, 3), hidden, WIDTH)
    x = b.op("Add", x, "x")
    kind = b.random.integers(3)
    if kind == 0:
        return b.op("LayerNormalization", x, b.weight(WIDTH))
    return b.op("Softmax", x) if kind == 1 else x


def _elementwise(b: _Builder, x: str) -> str:
    """No node is a natural boundary, so the whole graph could fuse into one kernel."""
    return b.op("Add", b.op("Mul", b.formula(x, WIDTH, 8), b.weight(WIDTH)), "x")


FAMILIES: dict[str, Callable[[_Builder, str], str]] = {
    "layers": _layers,
    "elementwise": _elementwise,
}


def generate(family: str, nodes: int) -> ModelProto:
    """At least `nodes` nodes, from `x` of float32[rows, WIDTH] to an output of that type."""
    builder, value = _Builder(), "x"
    while len(builder.nodes) < nodes:
        value = FAMILIES[family](builder, value)
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", WIDTH])
        for name in ("x", value)
    )
    graph = helper.make_graph(builder.nodes, family, [x], [y], builder.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
