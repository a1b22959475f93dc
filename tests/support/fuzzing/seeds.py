"""Small valid models, each with inputs that fit it."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from support.onnx_models import normal, parsed

_MOST_BYTES = 30_000


class Seed(NamedTuple):
    name: str
    model: onnx.ModelProto
    feed: dict


_WRITTEN = {
    "loop": """g (float[n, 3] x, int64 turns) => (float[n, 3] y, float[?, ?] rows)
        <float[3, 3] w = {1, 0, 2, 0, 1, 0, -1, 0, 1}, bool yes = {1}, int64[1] axes = {1}> {
        y, rows = Loop(turns, yes, x) <body = b (int64 i, bool c, float[n, 3] s) => (more, t, r) {
            p = MatMul(s, w)
            t = Tanh(p)
            r = ReduceSum<keepdims = 0>(t, axes)
            last = Constant<value_int = 5>()
            more = Less(i, last)
        }>
    }""",
    "growing": """g (float[n, 3] x, int64 turns) => (float[?, 3] y, float[?, 3] z) {
        none = SequenceEmpty()
        y, parts = Loop(turns, "", x, none) <body = b (i, c, s, list) => (c, longer, pushed) {
            longer = Concat<axis = 0>(s, x)
            pushed = SequenceInsert(list, s)
        }>
        z = ConcatFromSequence<axis = 0>(parts)
    }""",
    "branches": """g (float[n, 3] x, int64 turns) => (float[?] y) <int64[1] flat = {-1}> {
        one = Constant<value_int = 1>()
        c = Greater(turns, one)
        y = If(c) <
            then_branch = a () => (r) {
                at = NonZero(x)
                numbers = Cast<to = 1>(at)
                r = Reshape(numbers, flat)
            },
            else_branch = b () => (r) { r = Range(start, limit, step) }>
        start = Constant<value_float = 0.0>()
        limit = Cast<to = 1>(turns)
        step = Constant<value_float = 0.5>()
    }""",
    "scan": """g (float[n, 3] x) => (float[3] total, float[n, 3] sums) <float[3] zero = {0, 0, 0}> {
        total, sums = Scan(zero, x) <num_scan_inputs = 1, scan_input_directions = [1],
            body = b (s, row) => (t, u) {
                t = Add(s, row)
                u = Softmax(t)
            }>
    }""",
    "functions": """g (float[n, 3] x) => (float[n, 3] y) { y = own.Twice<slope = 0.5>(x) }
        <domain: "own", opset_import: ["": 20, "own": 1]>
        Twice <slope> (x) => (y) {
            a = own.Once<slope: float = @slope>(x)
            y = own.Once(a)
        }
        <domain: "own", opset_import: ["": 20]>
        Once <slope: float = 0.1> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""",
    "shapes": """g (float[n, 3] x, int64 turns) => (float[?, ?] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[4] pads = {0, 1, 2, 0}> {
        sizes = Shape(x)
        rows = Slice(sizes, zero, one)
        count = Unsqueeze(turns, zero)
        wanted = Concat<axis = 0>(count, rows, one)
        ones = ConstantOfShape<value = float[1] {1}>(wanted)
        spread = Mul(ones, x)
        flat = Flatten<axis = 2>(spread)
        y = Pad(flat, pads)
    }""",
}


def written_families():
    """Control flow, functions and shape arithmetic, of which the node cases have little."""
    feed = {"x": normal(2, 3), "turns": np.array(3)}
    return [[Seed(name, parsed(text), feed)] for name, text in _WRITTEN.items()]


def node_families():
    """The onnx package's node cases by operator, so that those with many don't crowd the rest."""
    from support.node_cases import all_cases, is_plain

    families = defaultdict(list)
    for name, case in sorted(all_cases().items()):
        if not is_plain(case):
            continue
        graph, (inputs, _) = case.model.graph, case.data_sets[0]
        arrays = [
            numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
            for x in inputs
        ]
        if case.model.ByteSize() + sum(x.nbytes for x in arrays) <= _MOST_BYTES:
            feed = dict(zip((info.name for info in graph.input), arrays, strict=True))
            family = "expanded" if "_expanded" in name else graph.node[0].op_type
            families[family].append(Seed(name, case.model, feed))
    return list(families.values())
