"""What `InferenceSession.run` accepts, refuses and returns."""

import ml_dtypes
import numpy as np
import pytest
from support.onnx_models import INT64_MAX, INT64_MIN, assert_matches, model, node, normal, single

import sorus

TABLE, WEIGHT = normal(10, 3), normal(4, 3)
X, IDS = normal(5, 4), np.array([0, 9, -1, -10, 3])


@pytest.fixture(scope="module")
def session():
    nodes = [node("MatMul", "x w", "p"), node("Gather", "t ids", "g", name="lookup")]
    inputs = {"x": ["n", 4], "ids": (np.int64, ["n"])}
    nodes.append(node("Add", "p g"))
    return sorus.InferenceSession(model(nodes, inputs, "y g", {"w": WEIGHT, "t": TABLE}))


def check(session, x=X, ids=IDS):
    y, g = session.run(None, {"x": x, "ids": ids})
    rows = TABLE[np.asarray(ids, np.int64)]
    assert_matches(g, rows)
    assert_matches(y, np.asarray(x, np.float32) @ WEIGHT + rows)


def test_inputs_and_outputs_are_described_as_onnx_runtime_does(session):
    described = [(a.name, a.type, a.shape) for a in session.get_inputs() + session.get_outputs()]
    assert described == [
        ("x", "tensor(float)", ["n", 4]),
        ("ids", "tensor(int64)", ["n"]),
        ("y", "tensor(float)", ["n", 3]),
        ("g", "tensor(float)", ["n", 3]),
    ]
    session.get_inputs()[0].shape[1] = 5
    check(session)


def endless(array, rows):
    return np.broadcast_to(array[:1], (rows, *array.shape[1:]))


BAD_FEEDS = {
    "missing": ({"x": X}, "the input 'ids' is missing"),
    "misnamed": ({"x": X, "id": IDS}, "no input 'id'; the input 'ids' is missing"),
    "extra": ({"x": X, "ids": IDS, 3: X}, "no input 3"),
    "list": ([X, IDS], "a dict of arrays by name, not list"),
    "none": (None, "a dict of arrays by name"),
    "float64": ({"x": X.astype(float), "ids": IDS}, r"float32\[n, 4\], but is float64\[5, 4\]"),
    "int32": ({"x": X, "ids": IDS.astype(np.int32)}, "'ids' must be int64"),
    "same width": ({"x": X.view(np.int32), "ids": IDS}, "'x' must be float32"),
    "objects": ({"x": X.astype(object), "ids": IDS}, "'x' must be float32"),
    "no value": ({"x": None, "ids": IDS}, "'x'"),
    "text": ({"x": "1.5", "ids": IDS}, "'x'"),
    "ragged": ({"x": [[1, 2, 3, 4], [1]], "ids": [0, 0]}, "'x' is not an array"),
    "fractions": ({"x": X, "ids": [0.5] * 5}, "'ids' must be int64"),
    "too wide": ({"x": X, "ids": [2**63] * 5}, "'ids' must be int64"),
    "low rank": ({"x": X[0], "ids": IDS}, "needs 2 axes"),
    "high rank": ({"x": X[None], "ids": IDS}, "needs 2 axes"),
    "fixed size": ({"x": X[:, :3], "ids": IDS}, "axis 1 must have size 4"),
    "disagree": ({"x": X, "ids": IDS[:4]}, "'n' is 5 in 'x', but 4"),
    "one is no wildcard": ({"x": X, "ids": IDS[:1]}, "'n' is 5 in 'x', but 1"),
    "endless": ({"x": endless(X, 2**50), "ids": endless(IDS, 2**50)}, "out of memory"),
}


@pytest.mark.parametrize("kind", BAD_FEEDS)
def test_bad_feed(session, kind):
    feed, cause = BAD_FEEDS[kind]
    with pytest.raises(sorus.SorusError, match=cause):
        session.run(None, feed)
    check(session)


@pytest.mark.parametrize("index", [10, -11, 2**32, INT64_MAX, INT64_MIN])
@pytest.mark.parametrize("rows", [1, 100_000])  # The larger is shared among threads.
def test_index_out_of_range(session, index, rows):
    ids = np.zeros(rows, np.int64)
    ids[-1] = index
    with pytest.raises(sorus.SorusError, match=f"'lookup'.*index {index} .*10"):
        session.run(None, {"x": normal(rows, 4), "ids": ids})
    check(session)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["z"], "no output 'z': its outputs are 'y', 'g'"),
        ([["y"]], r"no output \['y'\]"),
        ("y", "a list of output names"),
        ({"x": X}, "a list of output names"),
        (0, "a list of output names"),
        (X, "a list of output names"),
    ],
)
def test_bad_output_names(session, names, cause):
    with pytest.raises(sorus.SorusError, match=cause):
        session.run(names, {"x": X, "ids": IDS})


def test_outputs_by_name(session):
    feed = {"ids": IDS, "x": X}
    g, y, again = session.run(("g", "y", "g"), feed)
    assert_matches(g, TABLE[IDS])
    assert_matches(again, TABLE[IDS])
    assert_matches(y, X @ WEIGHT + TABLE[IDS])
    assert not np.shares_memory(g, again)
    assert len(session.run([], feed)) == 2


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "strided": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "reversed": lambda array: array[::-1],
    "column major": np.asfortranarray,
    "broadcast": lambda array: endless(array, 5),
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "misaligned": misaligned,
    "off a vector boundary": lambda array: np.append(array, array)[1:][: array.size].reshape(
        array.shape
    ),
    "empty": lambda array: array[:0],
    "list": np.ndarray.tolist,
    "memoryview": memoryview,
    "subclass": lambda array: array.view(np.recarray),
}


@pytest.mark.parametrize("kind", LAYOUTS)
def test_any_layout_works_and_is_left_alone(session, kind):
    x, ids = LAYOUTS[kind](X.copy()), LAYOUTS[kind](IDS.copy())
    before = np.array(x)
    check(session, x, ids)
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, ml_dtypes.bfloat16, np.longlong])
def test_scalars(dtype):
    session = sorus.InferenceSession(single("Identity", {"x": (dtype, [])}))
    for one in np.ones((), dtype), np.ones((), dtype)[()], 1:
        assert_matches(session.run(None, {"x": one})[0], np.ones((), dtype))


def test_results_are_fresh():
    """Even an input, a weight, a view, a repeated output or one of a size that depends on data."""
    nodes = [
        node("Identity", "w", "weight"),
        node("Neg", "x", "y"),
        node("Flatten", "y", "view"),
        node("Expand", "x shape", "late"),
    ]
    inputs = {"x": [5, 4], "shape": (np.int64, [2])}
    session = sorus.InferenceSession(model(nodes, inputs, "x weight y y view late", {"w": WEIGHT}))
    x = X.copy()
    earlier = []
    for _ in range(2):
        results = session.run(None, {"x": x, "shape": [5, 4]})
        for result, expected in zip(results, [X, WEIGHT, -X, -X, -X, X], strict=True):
            assert_matches(result, expected)
            result[...] = 7
        earlier += results
    session.run(None, {"x": x, "shape": [5, 4]})
    del session
    assert all((result == 7).all() for result in earlier)


@pytest.mark.parametrize("where", ["output", "intermediate"])
@pytest.mark.parametrize(
    ("size", "cause"), [(2**22, "out of memory"), (2**31, "overflows"), (2**40, "overflows")]
)
def test_size_from_the_inputs_that_is_too_large(where, size, cause):
    """Empty inputs cost nothing, whatever their other sizes are."""
    nodes = [node("MatMul", "a b", "product"), node("Softmax", "product", "output", axis=0)]
    nodes.append(node("ReduceMax", "output", "intermediate"))
    session = sorus.InferenceSession(model(nodes, {"a": ["m", "k"], "b": ["k", "n"]}, where))
    a = np.empty((size, 0), np.float32)
    with pytest.raises(sorus.SorusError, match=cause):
        session.run(None, {"a": a, "b": a.T})
    (result,) = session.run(None, {"a": np.ones((2, 3), "f"), "b": np.ones((3, 2), "f")})
    assert (result == 0.5).all()


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ([2**22, 2**22], "out of memory"),
        ([2**32, 2**32], "overflows"),
        ([INT64_MAX, 2], "is not a size"),
        ([-3, 2], "-3"),
    ],
)
def test_size_from_data_that_is_impossible(shape, cause):
    session = sorus.InferenceSession(single("Expand", {"x": [1], "shape": (np.int64, [2])}))
    with pytest.raises(sorus.SorusError, match=cause):
        session.run(None, {"x": [2], "shape": shape})
    assert_matches(session.run(None, {"x": [2], "shape": [1, 2]})[0], np.full((1, 2), 2, "f"))


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True, np.array([1, 2])])
def test_bad_thread_count(threads):
    with pytest.raises(sorus.SorusError, match="threads must be a positive whole number"):
        sorus.InferenceSession(single("Neg", {"x": [1]}), threads=threads)


def test_unknown_device():
    with pytest.raises(sorus.SorusError, match="'tpu' is not supported"):
        sorus.InferenceSession(single("Neg", {"x": [1]}), device="tpu")
