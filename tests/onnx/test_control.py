"""If, Loop, Scan, sequences and functions, beside NumPy and ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from support.ir import op_counts
from support.onnx_models import assert_matches, imported, model, node, normal, parsed

from sorus.errors import ExecutionError, ModelError, TypingError, UnsupportedError


def assert_as_onnx_runtime(load, source, *feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    run, peer = load(source), onnxruntime.InferenceSession(source.SerializeToString(), options)
    for feed in feeds:
        feed = {name: np.asarray(x) for name, x in feed.items()}
        for actual, expected in zip(run(feed), peer.run(None, feed), strict=True):
            assert_matches(actual, expected)


def test_arms_give_different_sizes(load):
    source = parsed("""g (bool c, float[n, 2] x) => (float[?, ?] y, float[?] z, float[?] w) {
        y, z = If (c) <
            then_branch = a () => (y1, z1) {
                y1 = Concat <axis = 0> (x, x)
                zero = Constant <value_float = 0.0> ()
                all = Constant <value_ints = [-1]> ()
                positive = Greater (x, zero)
                mask = Reshape (positive, all)
                z1 = Compress (x, mask)
            },
            else_branch = b () => (y2, z2) {
                y2 = Transpose (x)
                z2 = Constant <value_floats = [1.0, 2.0]> ()
            }>
        w = Exp (z)
    }""")
    feeds = [{"c": c, "x": normal(n, 2)} for c in (True, False) for n in (3, 40, 1)]
    assert_as_onnx_runtime(load, source, *feeds)


SQUEEZE_IF_ONE = """g (float[2, %s] x) => (float[] y) {
    last = Shape <start = 1> (x)
    one = Constant <value_ints = [1]> ()
    c = Equal (last, one)
    y = If (c) <
        then_branch = a () => (y1) { y1 = Squeeze (x, one) },
        else_branch = b () => (y2) { y2 = Identity (x) }>
}"""


def test_only_the_arm_that_sizes_choose_is_imported(load):
    for size in (1, 3):
        x = normal(2, size)
        assert_matches(load(parsed(SQUEEZE_IF_ONE % size))({"x": x})[0], x.squeeze())
    with pytest.raises(UnsupportedError, match="1 axes or 2 depending on the run"):
        load(parsed(SQUEEZE_IF_ONE % "n"))


def test_an_arm_that_does_not_fit_fails_only_when_taken(load):
    source = parsed("""g (bool c, float[2, 3] x) => (y) {
        y = If (c) <
            then_branch = a () => (y1) { y1 = MatMul (x, x) },
            else_branch = b () => (y2) { y2 = Neg (x) }>
    }""")
    run, x = load(source), normal(2, 3)
    assert_matches(run({"c": np.array(False), "x": x})[0], -x)
    with pytest.raises(ExecutionError, match=r"'y1' \(MatMul\)"):
        run({"c": np.array(True), "x": x})


GROWING = """g (int64 m, float[b, n] x) => (float[?, ?] all, float[?, ?] log, float[?] sums) {
    yes = Constant <value = bool {1}> ()
    all, log, sums = Loop (m, yes, x, x) <body = body (
        int64 i, bool c, float[?, ?] old, float[?, ?] old_log
    ) => (bool more, float[?, ?] new, float[?, ?] new_log, float sum) {
        axis = Constant <value_ints = [1]> ()
        column = ReduceMax (old, axis)
        number = CastLike (i, x)
        next = Add (column, number)
        new = Concat <axis = 1> (old, next)
        half = Concat <axis = 1> (old_log, next)
        new_log = Concat <axis = 1> (half, column, x)
        sum = ReduceMax <keepdims = 0> (new)
        limit = Constant <value_float = 500.0> ()
        more = %s
    }>
}"""


@pytest.mark.parametrize("condition", ["Less (sum, limit)", "Identity (c)"])
def test_state_grows(load, condition):
    feeds = [{"m": m, "x": normal(*shape)} for m, shape in [(3, (2, 1)), (50, (3, 5)), (1, (1, 1))]]
    if "Less" in condition:
        feeds.append({"m": 2**63 - 1, "x": normal(2, 2)})
    assert_as_onnx_runtime(load, parsed(GROWING % condition), *feeds)
    x = normal(2, 3)
    for m in (0, -5):
        results = load(parsed(GROWING % condition))({"m": np.array(m), "x": x})
        for actual, expected in zip(results, [x, x, np.zeros(0, np.float32)], strict=True):
            assert_matches(actual, expected)


def test_state_that_is_only_appended_to_is_filled_in_place():
    counts = op_counts(imported(parsed(GROWING % "Identity (c)")))
    assert (counts["for"], counts["update_slice"], counts["unstash"]) == (1, 2, 2)


@pytest.mark.parametrize("condition", ["Less (i, m)", "Identity (c)"])
def test_a_sequence_that_is_only_appended_to_is_not_read_in_the_loop(load, condition):
    source = parsed(f"""g (int64 m, float[n] x) => (float[?, ?] y) {{
        yes = Constant <value = bool {{1}}> ()
        first = SequenceConstruct (x)
        all = Loop (m, yes, first) <body = body (
            int64 i, bool c, seq(float) old
        ) => (bool more, seq(float) new) {{
            length = SequenceLength (old)
            factor = CastLike (length, x)
            scaled = Mul (x, factor)
            new = SequenceInsert (old, scaled)
            more = {condition}
        }}>
        y = ConcatFromSequence <axis = 1, new_axis = 1> (all)
    }}""")
    assert_as_onnx_runtime(load, source, *({"m": m, "x": normal(3)} for m in (0, 1, 70)))
    (loop,) = (node for node in imported(source).main if node.regions)
    assert "unstash" not in [node.op.name for node in loop.regions[0]]


def test_nested_loops_swap_and_shrink_their_state(load):
    source = parsed("""g (float[n] x, float[k] w) => (float[?] a, float[?] b, float[?, ?] ends) {
        three = Constant <value_int = 3> ()
        yes = Constant <value = bool {1}> ()
        a, b, ends = Loop (three, yes, x, w) <body = outer (
            int64 i, bool c, float[?] p, float[?] q
        ) => (bool c2, float[?] short, float[?] p2, float[?] end) {
            c2 = Identity (c)
            p2 = Identity (p)
            short = Loop ("", yes, q) <body = inner (
                int64 j, bool d, float[?] r
            ) => (bool more, float[?] rest) {
                one = Constant <value_ints = [1]> ()
                far = Constant <value_ints = [1000]> ()
                rest = Slice (r, one, far)
                more = Less (j, i)
            }>
            last = Constant <value_ints = [-2]> ()
            beyond = Constant <value_ints = [1000]> ()
            end = Slice (short, last, beyond)
        }>
    }""")
    assert_as_onnx_runtime(load, source, {"x": normal(9), "w": normal(30)})
    with pytest.raises(ExecutionError, match="changes its shape from turn to turn"):
        load(source)({"x": normal(3), "w": normal(30)})


def test_without_a_condition_the_body_cannot_end_the_loop(load):
    text = """g (float x) => (y) {
        four = Constant <value_int = 4> ()
        y = Loop (%s, "", x) <body = body (int64 i, bool c, float a) => (no, b) {
            no = Not (c)
            b = Add (a, a)
        }>
    }"""
    assert load(parsed(text % "four"))({"x": np.array(1, np.float32)}) == [16]
    with pytest.raises(UnsupportedError, match="never ends"):
        load(parsed(text % '""'))


def test_scan_along_other_axes_and_backward(load):
    source = parsed("""g (float[2] s, float[2, t] x, float[u, 2] w) => (
        float[2] last, float[2, t] ys, float[t, 2] zs
    ) {
        last, ys, zs = Scan (s, x, w) <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1, 0], scan_output_directions = [0, 1],
            body = body (float[2] h, float[2] a, float[2] b) => (next, y, z) {
                product = Mul (h, a)
                next = Add (product, b)
                y = Identity (next)
                z = Neg (product)
            }>
    }""")
    feeds = [{"s": normal(2), "x": normal(2, t), "w": normal(t, 2)} for t in (1, 6)]
    assert_as_onnx_runtime(load, source, *feeds)
    with pytest.raises(ExecutionError, match=r"\[3, 2\] and \[4, 2\] differ in length"):
        load(source)({"s": normal(2), "x": normal(2, 3), "w": normal(4, 2)})


def test_scan_of_opset_8_has_a_batch_and_lengths(load):
    source = parsed(
        """g (int64[b] lengths, float[b, 2] s, float[b, t, 2] x) => (
            float[b, 2] last, float[b, t, 2] ys
        ) {
        last, ys = Scan (lengths, s, x) <num_scan_inputs = 1, directions = [1],
            body = body (float[2] h, float[2] a) => (float[2] next, float[2] y) {
                next = Add (h, a)
                y = Mul (h, a)
            }>
    }""",
        opset=8,
    )
    feed = {"lengths": [4, 1, 2], "s": normal(3, 2), "x": normal(3, 4, 2)}
    assert_as_onnx_runtime(load, source, feed)


def test_a_loop_builds_and_reads_sequences(load):
    source = parsed("""g (float[2, n, 3] x, int64[k] widths, int64 at) => (
        float[?, ?, ?] joined, float[?, ?, ?] stacked, float[?, ?, ?] picked, int64 left
    ) {
        pieces = SplitToSequence <axis = 1> (x, widths)
        count = SequenceLength (pieces)
        none = SequenceEmpty ()
        backward, sums = Loop (count, "", none, none) <body = body (
            int64 i, bool c, seq(float) old, seq(float) old_sums
        ) => (bool c2, seq(float) new, seq(float) new_sums) {
            c2 = Identity (c)
            piece = SequenceAt (pieces, i)
            front = Constant <value_int = 0> ()
            new = SequenceInsert (old, piece, front)
            axis = Constant <value_ints = [1]> ()
            sum = ReduceSum <keepdims = 0> (piece, axis)
            new_sums = SequenceInsert (old_sums, sum)
        }>
        fewer = SequenceErase (backward, at)
        joined = ConcatFromSequence <axis = 1> (fewer)
        stacked = ConcatFromSequence <axis = -1, new_axis = 1> (sums)
        picked = SequenceAt (backward, at)
        left = SequenceLength (fewer)
    }""")
    cases = [([2, 1, 4], 0), ([3, 0, 1, 2], -2), ([1, 1], 1)]
    feeds = [{"x": normal(2, sum(w), 3), "widths": w, "at": at} for w, at in cases]
    assert_as_onnx_runtime(load, source, *feeds)
    feed = {"x": normal(2, 3, 3), "widths": np.array([1, 2]), "at": np.array(2)}
    with pytest.raises(IndexError, match="position 2 is out of range for a sequence of 2"):
        load(source)(feed)
    with pytest.raises(ExecutionError, match="add up to"):
        load(source)(feed | {"widths": np.array([4, -1])})


@pytest.mark.parametrize("size", ["5", "n"])
def test_splitting_mapping_and_choosing_sequences(load, size):
    source = parsed(f"""g (bool c, float[2, {size}] x) => (float[?, ?] y, float[?, ?] z) {{
        two = Constant <value_int = 2> ()
        pairs = SplitToSequence <axis = 1> (x, two)
        columns = SplitToSequence <axis = -1, keepdims = 0> (x)
        mapped = SequenceMap (pairs) <body = body (float[?, ?] a) => (float[?, ?] b) {{
            b = Softmax (a)
        }}>
        chosen = If (c) <
            then_branch = a () => (seq(float) s1) {{ s1 = Identity (mapped) }},
            else_branch = b () => (seq(float) s2) {{ s2 = SequenceConstruct (x, x) }}>
        y = ConcatFromSequence <axis = 1> (chosen)
        shorter = SequenceErase (columns)
        z = ConcatFromSequence <axis = 0, new_axis = 1> (shorter)
    }}""")
    assert_as_onnx_runtime(load, source, *({"c": c, "x": normal(2, 5)} for c in (True, False)))


def test_functions_take_attributes_and_leave_out_inputs(load):
    source = parsed("""g (float[n] x) => (y, z) {
        y = own.Outer <slope = 0.5> (x)
        top = Constant <value_float = 0.1> ()
        z = own.Outer (x, top)
    }
    <domain: "own", opset_import: ["": 20, "own": 1]>
    Outer <slope: float = 0.25> (a, top) => (y) {
        x = own.Inner <alpha: float = @slope> (a)
        y = Clip (x, "", top)
    }
    <domain: "own", opset_import: ["": 16]>
    Inner <alpha> (x) => (y) { y = LeakyRelu <alpha: float = @alpha> (x) }
    """)
    x = normal(9)
    y, z = load(source)({"x": x})
    assert_matches(y, np.maximum(x, 0.5 * x))
    assert_matches(z, np.clip(x, 0.25 * x, np.float32(0.1)))


def calling(bodies):
    source = model([helper.make_node("F0", ["x"], ["y"], domain="own")], {"x": [2]})
    for number, callees in enumerate(bodies):
        names = ["x", *(f"t{i}" for i in range(len(callees)))]
        nodes = [
            helper.make_node(f"F{callee}", [names[i]], [names[i + 1]], domain="own")
            for i, callee in enumerate(callees)
        ]
        nodes.append(node("Identity", names[-1:]))
        source.functions.append(helper.make_function("own", f"F{number}", ["x"], ["y"], nodes, []))
    return source


def test_functions_cannot_recurse_or_expand_without_end():
    with pytest.raises(UnsupportedError, match="nested more than 32 deep"):
        imported(calling([[1], [0]]))
    with pytest.raises(UnsupportedError, match="expands to over"):
        imported(calling([[n + 1] * 4 for n in range(30)] + [[]]))


@pytest.mark.parametrize(
    ("body", "kind", "problem"),
    [
        ("(int64 i, bool c) => (c, x) { }", ModelError, "has 2 inputs, and must have 3"),
        ("(int64 i, bool c, float a) => (c) { }", ModelError, "has 1 outputs, and must have 2"),
        ("(int64 i, bool c, float a) => (c, b) { }", ModelError, "'b' is not defined"),
        ("(int64 i, bool c, float a) => (c, y) { }", ModelError, "cycle"),
        ("(int64 i, bool c, float a) => (a, a) { }", TypingError, "must be bool"),
        ("(int64 i, bool c, float a) => (c, i) { }", TypingError, "float32 on one path"),
        ("(int64 i, bool c, float a) => (c, b) { b = Own (a) }", UnsupportedError, "'Own'"),
    ],
)
def test_a_malformed_body_is_refused(body, kind, problem):
    source = parsed(f'g (int64 m, float x) => (y) {{ y = Loop (m, "", x) <body = body {body}> }}')
    with pytest.raises(kind, match=problem):
        imported(source)
