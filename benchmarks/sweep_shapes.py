"""The shapes of the sweep, each an ONNX model of one operator."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

Shape = tuple[int, ...]
_OPSET = 23


class Weight(NamedTuple):
    """A constant operand with random elements."""

    shape: Shape


class Case(NamedTuple):
    family: str
    label: str
    operator: str
    #: A plain shape stands for an input, and an array for a constant.
    operands: list[Shape | Weight | np.ndarray]
    attributes: dict[str, object]

    @property
    def name(self) -> str:
        return f"{self.family}: {self.label}"

    def build(self, symbolic: bool = False) -> tuple[ModelProto, dict[str, np.ndarray]]:
        """The model and its inputs. With `symbolic`, the batch size is unknown to it."""
        random = np.random.default_rng(0)
        names = [f"x{number}" for number in range(len(self.operands))]
        feed, inputs, constants = {}, [], []
        for name, operand in zip(names, self.operands, strict=True):
            if isinstance(operand, Weight):
                operand = random.standard_normal(operand.shape, np.float32)
            if isinstance(operand, np.ndarray):
                constants.append(numpy_helper.from_array(operand, name))
                continue
            has_batch = symbolic and (not feed or len(operand) > 2)
            shape = ("n", *operand[1:]) if has_batch else operand
            inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
            feed[name] = random.standard_normal(operand, np.float32)
        node = helper.make_node(self.operator, names, ["y"], **self.attributes)
        kind = TensorProto.INT64 if self.operator.startswith("Arg") else TensorProto.FLOAT
        output = helper.make_tensor_value_info("y", kind, None)
        graph = helper.make_graph([node], "sweep", inputs, [output], constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model_gen_version(graph, opset_imports=opsets), feed


def _text(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _products() -> Iterator[Case]:
    # Rows, depth and columns.
    large = [(128, 768, 768), (512, 512, 512), (197, 384, 1536), (127, 255, 129), (333, 77, 1001)]
    one_row = [(1, 768, 3072), (1, 1000, 1001), (1, 256, 10), (1, 4096, 64)]
    thin = [(2, 1024, 1024), (7, 384, 1536), (13, 513, 257)]
    narrow = [(1024, 1024, 1), (1000, 300, 3), (4096, 64, 10), (2000, 128, 17)]
    shallow, deep = [(10000, 3, 3), (512, 4, 512), (1024, 32, 1024)], [(16, 8192, 16)]
    tiny = [(4, 4, 4), (17, 19, 23), (64, 64, 64)]
    for m, k, n in large + one_row + thin + narrow + shallow + deep + tiny:
        label = f"{m}x{k} by {k}x{n}"
        yield Case("matmul", f"{label} constant", "MatMul", [(m, k), Weight((k, n))], {})
        yield Case("matmul", f"{label} variable", "MatMul", [(m, k), (k, n)], {})
    for m, k, n in [(256, 512, 384), (1, 1024, 1000), (5, 777, 333), (65, 1023, 31), (500, 500, 1)]:
        for flag, a, b in (("transA", (k, m), (k, n)), ("transB", (m, k), (n, k))):
            yield Case("matmul", f"{_text(a)} by {_text(b)} {flag}", "Gemm", [a, b], {flag: 1})
    for batch, m, k, n in [
        (12, 128, 64, 128),
        (6, 197, 197, 64),
        (32, 1, 64, 500),
        (32, 1, 500, 64),
        (64, 49, 32, 49),
        (100, 15, 17, 13),
        (4096, 4, 4, 4),
        (1000, 3, 3, 1),
    ]:
        a, b = (batch, m, k), (batch, k, n)
        yield Case("matmul", f"{_text(a)} by {_text(b)} batched", "MatMul", [a, b], {})


def _convolution(x: Shape, filters: int, size: int | Shape, **options: int) -> Case:
    """Padded so that only a stride changes the size, unless it covers the whole window."""
    rank, groups = len(x) - 2, options.get("groups", 1)
    stride, dilation = options.get("stride", 1), options.get("dilation", 1)
    window = (size,) * rank if isinstance(size, int) else size
    if is_transposed := options.pop("transposed", 0):
        weights, pads = (x[1], filters // groups, *window), [(n - stride) // 2 for n in window]
    else:
        weights = (filters, x[1] // groups, *window)
        pads = [0 if n == stride else dilation * (n // 2) for n in window]
    words = [f"{_text(x)} to {filters}", f"window {_text(window)}"]
    words += [f"{key} {value}" for key, value in options.items()] + ["transposed"] * is_transposed
    attributes = {"strides": [stride] * rank, "dilations": [dilation] * rank, "group": groups}
    return Case(
        "convolution",
        ", ".join(words),
        "ConvTranspose" if is_transposed else "Conv",
        [x, Weight(weights), Weight((filters,))],
        attributes | {"pads": pads * 2},
    )


def _convolutions() -> list[Case]:
    return [
        _convolution((1, 80, 1000), 384, 3),
        _convolution((1, 128, 2001), 128, 7, dilation=3),
        _convolution((1, 1, 16000), 64, 10, stride=5),
        _convolution((1, 32, 8000), 1, 7),
        _convolution((4, 256, 301), 256, 31, groups=256),
        _convolution((1, 256, 200), 128, 16, stride=8, transposed=1),
        _convolution((1, 64, 56, 56), 256, 1),
        _convolution((1, 1024, 7, 7), 512, 1),
        _convolution((1, 256, 28, 28), 512, 1, stride=2),
        _convolution((2, 37, 33, 31), 53, 1),
        _convolution((1, 480, 1, 1), 20, 1),
        _convolution((1, 64, 56, 56), 64, 3),
        _convolution((1, 512, 7, 7), 512, 3),
        _convolution((16, 16, 32, 32), 16, 3),
        _convolution((1, 35, 29, 31), 67, 3),
        _convolution((1, 128, 28, 28), 256, 3, stride=2),
        _convolution((1, 128, 33, 33), 128, 3, dilation=4),
        _convolution((1, 3, 224, 224), 32, 3, stride=2),
        _convolution((1, 32, 128, 128), 3, 3),
        _convolution((1, 48, 35, 35), 64, 5),
        _convolution((8, 1, 28, 28), 6, 5),
        _convolution((1, 3, 224, 224), 64, 7, stride=2),
        _convolution((1, 128, 17, 17), 128, (1, 7)),
        _convolution((1, 3, 224, 224), 192, 16, stride=16),
        _convolution((1, 128, 56, 56), 128, 3, groups=32),
        _convolution((1, 96, 27, 27), 128, 5, groups=2),
        _convolution((1, 240, 28, 28), 240, 1, groups=3),
        _convolution((1, 32, 112, 112), 32, 3, groups=32),
        _convolution((1, 144, 56, 56), 144, 3, groups=144, stride=2),
        _convolution((1, 672, 14, 14), 672, 5, groups=672),
        _convolution((1, 96, 56, 56), 96, 7, groups=96),
        _convolution((1, 58, 27, 29), 58, 3, groups=58),
        _convolution((1, 16, 64, 64), 32, 3, groups=16),
        _convolution((1, 128, 32, 32), 64, 2, stride=2, transposed=1),
        _convolution((1, 256, 16, 16), 128, 4, stride=2, transposed=1),
        _convolution((1, 33, 45, 47), 3, 3, transposed=1),
        _convolution((1, 16, 12, 28, 28), 32, 3),
    ]


def _attentions() -> Iterator[Case]:
    # Batch, heads, heads of keys, queries, keys, head size, and whether it is causal.
    for batch, heads, key_heads, queries, keys, size, is_causal in [
        (1, 12, 12, 16, 16, 32, 0),
        (1, 12, 12, 128, 128, 64, 0),
        (1, 12, 12, 197, 197, 64, 0),
        (64, 3, 3, 49, 49, 32, 0),
        (128, 4, 4, 5, 5, 16, 0),
        (1, 2, 2, 1500, 1500, 64, 0),
        (1, 1, 1, 512, 512, 256, 0),
        (1, 8, 8, 1024, 77, 40, 0),
        (2, 5, 5, 101, 103, 27, 0),
        (1, 12, 12, 1, 64, 64, 0),
        (1, 12, 12, 1, 1023, 64, 0),
        (1, 32, 8, 1, 2048, 128, 0),
        (8, 6, 6, 1, 301, 50, 0),
        (1, 8, 8, 4, 1500, 64, 0),
        (1, 12, 12, 64, 64, 64, 1),
        (1, 4, 4, 1024, 1024, 64, 1),
        (1, 16, 4, 255, 255, 80, 1),
    ]:
        q, k = (batch, heads, queries, size), (batch, key_heads, keys, size)
        label = f"{_text(q)} over {_text(k)}{', causal' * is_causal}"
        yield Case("attention", label, "Attention", [q, k, k], {"is_causal": is_causal})


def _reductions() -> Iterator[Case]:
    for shape, axes in [
        ((1000003,), (0,)),
        ((512, 768), (1,)),
        ((50000, 7), (1,)),
        ((3, 100001), (1,)),
        ((512, 768), (0,)),
        ((2048, 2048), (0,)),
        ((50000, 7), (0,)),
        ((3, 100001), (0,)),
        ((16, 129, 255), (1,)),
        ((1000, 50, 3), (1,)),
        ((1, 1280, 7, 7), (2, 3)),
        ((16, 33, 27, 27), (0, 2, 3)),
        ((8, 30, 31, 32), (1, 3)),
        ((8, 30, 31, 32), (0, 2)),
    ]:
        for kind in ("Mean" if len(shape) > 2 else "Sum", "Max"):
            label = f"{kind.lower()} of {_text(shape)} along {' '.join(map(str, axes))}"
            yield Case("reduction", label, f"Reduce{kind}", [shape, np.array(axes)], {})
    for shape, axis in [
        ((1, 50257), 1),
        ((256, 1000), 1),
        ((20000, 10), 1),
        ((1, 21, 128, 128), 1),
        ((1001, 301), 0),
    ]:
        label = f"of {_text(shape)} along {axis}"
        yield Case("reduction", f"argmax {label}", "ArgMax", [shape], {"axis": axis})
        yield Case("reduction", f"softmax {label}", "Softmax", [shape], {"axis": axis})
    yield Case("reduction", "softmax of 12x197x197 along 2", "Softmax", [(12, 197, 197)], {})
    yield Case("reduction", "log softmax of 64x32001 along 1", "LogSoftmax", [(64, 32001)], {})
    for shape in [(1, 768), (128, 768), (3136, 96), (1001, 37), (20000, 6), (2, 100001)]:
        operands = [shape, Weight(shape[-1:]), Weight(shape[-1:])]
        yield Case("reduction", f"layer norm of {_text(shape)}", "LayerNormalization", operands, {})
    operands = [(64, 2048), Weight((2048,))]
    yield Case("reduction", "RMS norm of 64x2048", "RMSNormalization", operands, {})
    operands = [(1, 64, 63, 65), Weight((64,)), Weight((64,))]
    yield Case("reduction", "instance norm of 1x64x63x65", "InstanceNormalization", operands, {})


def _poolings() -> Iterator[Case]:
    for shape, size, stride in [
        ((1, 64, 112, 112), 3, 2),
        ((8, 32, 28, 28), 2, 2),
        ((1, 192, 35, 35), 3, 1),
        ((1, 256, 20, 20), 5, 1),
        ((1, 3, 225, 223), 3, 2),
        ((4, 50, 1001), 4, 4),
    ]:
        rank = len(shape) - 2
        attributes = {"kernel_shape": [size] * rank, "strides": [stride] * rank}
        attributes["pads"] = [0 if size == stride else size // 2] * 2 * rank
        for kind in ("Max", "Average"):
            label = f"{kind.lower()} of {_text(shape)}, window {size}, stride {stride}"
            yield Case("pooling", label, f"{kind}Pool", [shape], attributes)
    for kind, shape in [("Average", (1, 2048, 7, 7)), ("Max", (4, 96, 55, 55))]:
        label = f"global {kind.lower()} of {_text(shape)}"
        yield Case("pooling", label, f"Global{kind}Pool", [shape], {})


CASES = [*_products(), *_convolutions(), *_attentions(), *_reductions(), *_poolings()]
