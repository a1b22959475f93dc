"""Compile a transformer block with random weights, then time it and check its answer."""

import statistics
import time

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import sorus

WIDTH, HEADS, HIDDEN = 256, 4, 1024
TOLERANCE = 1e-4


def transformer_block(random: np.random.Generator) -> ModelProto:
    """Self-attention and a feed-forward layer, over float32[batch, length, WIDTH]."""
    nodes, constants = [], []

    def constant(array: np.ndarray) -> str:
        constants.append(numpy_helper.from_array(array, f"constant{len(constants)}"))
        return constants[-1].name

    def weight(*shape: int) -> str:
        return constant(random.normal(0, shape[0] ** -0.5, shape).astype(np.float32))

    def op(op_type: str, *inputs: str, **attributes: object) -> str:
        name = f"{op_type}{len(nodes)}"
        nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def linear(x: str, rows: int, columns: int) -> str:
        return op("Add", op("MatMul", x, weight(rows, columns)), weight(columns))

    def heads(order: list[int]) -> str:
        shape = constant(np.array([0, 0, HEADS, WIDTH // HEADS]))
        return op("Transpose", op("Reshape", linear("x", WIDTH, WIDTH), shape), perm=order)

    def add_and_normalize(x: str, y: str) -> str:
        return op("LayerNormalization", op("Add", x, y), constant(np.ones(WIDTH, np.float32)))

    query, key, value = heads([0, 2, 1, 3]), heads([0, 2, 3, 1]), heads([0, 2, 1, 3])
    scale = constant(np.array((WIDTH // HEADS) ** -0.5, np.float32))
    scores = op("Softmax", op("Mul", op("MatMul", query, key), scale))
    mixed = op("Transpose", op("MatMul", scores, value), perm=[0, 2, 1, 3])
    joined = op("Reshape", mixed, constant(np.array([0, 0, WIDTH])))
    attended = add_and_normalize("x", linear(joined, WIDTH, WIDTH))
    hidden = op("Gelu", linear(attended, WIDTH, HIDDEN))
    result = add_and_normalize(attended, linear(hidden, HIDDEN, WIDTH))

    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "length", WIDTH])
        for name in ("x", result)
    )
    graph = helper.make_graph(nodes, "block", [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def median_seconds(session: sorus.InferenceSession, feed: dict[str, np.ndarray]) -> float:
    times = []
    for _ in range(30):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    random = np.random.default_rng(0)
    model = transformer_block(random)
    print(f"A transformer block of width {WIDTH}, as {len(model.graph.node)} ONNX nodes.")

    start = time.perf_counter()
    session = sorus.InferenceSession(model)
    seconds = time.perf_counter() - start
    print(f"Compiled for all sizes in {seconds:.2f} s. A second run finds it in the cache.\n")

    reference = ReferenceEvaluator(model)
    print("batch  length      ms  GFLOP/s  error against onnx.reference")
    for batch, length in (1, 16), (1, 128), (8, 50):
        feed = {"x": random.standard_normal((batch, length, WIDTH), np.float32)}
        (actual,), (expected,) = session.run(None, feed), reference.run(None, feed)
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        # NumPy's threads spin for a while after the reference has run.
        time.sleep(0.3)
        seconds = median_seconds(session, feed)
        flops = 2 * batch * length * WIDTH * (4 * WIDTH + 2 * HIDDEN + 2 * length)
        speed = flops / seconds / 1e9
        print(f"{batch:5}  {length:6}  {seconds * 1e3:6.2f}  {speed:7.1f}  {error:.1e}")
        if not error < TOLERANCE:
            raise SystemExit(f"The error is above {TOLERANCE}.")


if __name__ == "__main__":
    main()
