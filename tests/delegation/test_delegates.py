"""`delegate=`, run for real on ONNX Runtime's CPU provider."""

import sys
import weakref

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper, parser
from support.onnx_models import assert_matches, model, node, normal, single
from support.pages import run_examples

import sorus
from sorus.delegation import kernels, provider, tables
from sorus.delegation.planning import Plan
from sorus.errors import ExecutionError, InputError, ModelError, UnsupportedError
from sorus.executable.program import Program
from sorus.frontends.source import ModelSource

CPU = "CPUExecutionProvider"
MISSING = sorus.Delegate(CPU, operators="missing")


def only(*operators):
    return sorus.Delegate(CPU, operators=operators)


def parsed(text, opset=20):
    opsets = f'"": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1, "local": 1'
    return parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")


def cut(source, delegate):
    """The operators of each segment, in brackets if it is delegated."""
    with ModelSource(source) as opened:
        plan = Plan(opened, delegate)
    names = [
        " ".join(plan.placements[i].operator.split(".")[-1] for i in x.nodes) for x in plan.segments
    ]
    return " ".join(
        f"[{name}]" if segment.is_delegated else name
        for name, segment in zip(names, plan.segments, strict=True)
    )


def check(source, delegate, expected_cut, *feeds):
    """The whole model on ONNX Runtime is the oracle."""
    assert cut(source, delegate) == expected_cut
    session = sorus.InferenceSession(source, delegate=delegate)
    whole = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    oracle = onnxruntime.InferenceSession(whole, providers=[CPU])
    for feed in feeds:
        for actual, expected in zip(session.run(None, feed), oracle.run(None, feed), strict=True):
            if isinstance(expected, np.ndarray) and expected.dtype != object:
                assert_matches(actual, expected, 1e-4, 1e-5)
            else:
                np.testing.assert_equal(actual, expected)
    return session


DIAMOND = """g (float[n, 4] x) => (float[n, 4] y, float[n, 4] a, float[n, 2] left) {
    a = Tanh(x)
    b = Neg(a)
    c = Tanh(a)
    left, right = Split<axis = 1, num_outputs = 2>(c)
    swapped = Concat<axis = 1>(right, left)
    y = Add(b, swapped)
    unused = Exp(y)
}"""


@pytest.mark.parametrize(
    ("delegate", "expected"),
    [
        (only("Tanh", "Add", "Split"), "[Tanh Tanh Split] Neg Concat [Add]"),
        (only("Neg"), "Tanh [Neg] Tanh Split Concat Add"),
        (sorus.Delegate(CPU), "[Tanh Neg Tanh Split Concat Add]"),
        (MISSING, "Tanh Neg Tanh Split Concat Add"),
    ],
)
def test_a_diamond_with_several_outputs(delegate, expected):
    session = check(parsed(DIAMOND), delegate, expected, *({"x": normal(n, 4)} for n in (3, 0)))
    assert [(x.name, x.type, x.shape) for x in session.get_outputs()[1:]] == [
        ("a", "tensor(float)", ["n", 4]),
        ("left", "tensor(float)", ["n", 2]),
    ]


@pytest.mark.parametrize("name", tables.DOCUMENTED)
def test_a_documented_table_wants_constant_weights(monkeypatch, name):
    monkeypatch.setattr(provider, "DOCUMENTED", {CPU: tables.DOCUMENTED[name]})
    nodes = [node("Conv", "x w", "a"), node("Relu", "a", "b"), node("Conv", "b k", "c")]
    nodes += [node("Constant", "", "v", value=numpy_helper.from_array(normal(1, 2, 1, 1)))]
    nodes += [node("Conv", "c v", "d"), node("IsInf", "d", "y")]
    feed = {"x": normal(1, 3, 5, 5), "k": normal(2, 4, 1, 1)}
    net = model(nodes, feed, "d y", {"w": normal(4, 3, 3, 3)})
    check(net, sorus.Delegate(CPU), "[Conv Relu] Conv [Conv] IsInf", feed)
    assert cut(net, only("IsInf", "Conv")) == "[Conv] Relu Conv [Conv IsInf]"
    pool = single("MaxPool", {"x": [1, 2, 8]}, kernel_shape=[2])
    assert cut(pool, sorus.Delegate(CPU)) == "MaxPool"


def test_documented_tables_name_real_operators():
    for table in tables.DOCUMENTED.values():
        assert [name for name in table if not onnx.defs.has(name)] == []


def test_the_cpu_provider_takes_only_the_types_that_it_has_kernels_for():
    for dtype, expected in (np.float32, "[Conv]"), (np.float16, "[Conv]"), (np.float64, "Conv"):
        conv = single("Conv", {"x": np.ones((1, 1, 3), dtype), "w": np.ones((1, 1, 2), dtype)})
        assert cut(conv, sorus.Delegate(CPU)) == expected


CLASSIFIER = """
g (string[n] words, float[n, 2] x) => (string[n] label, seq(map(string, float)) odds) {
    code = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_floats = [1.0, -2.0]>(words)
    axes = Constant<value_ints = [1]>()
    column = Unsqueeze(code, axes)
    features = Mul(x, column)
    label, scores = ai.onnx.ml.LinearClassifier<
        coefficients = [1.0, 2.0, -1.0, 0.5], intercepts = [0.0, 1.0],
        classlabels_strings = ["p", "q"]
    >(features)
    positive = Abs(scores)
    odds = ai.onnx.ml.ZipMap<classlabels_strings = ["p", "q"]>(positive)
}"""


def test_operators_and_types_that_sorus_lacks():
    feed = {"words": np.array(["b", "a", "c"]), "x": normal(3, 2)}
    expected = "[LabelEncoder] Unsqueeze Mul [LinearClassifier] Abs [ZipMap]"
    session = check(parsed(CLASSIFIER), MISSING, expected, feed)
    assert [x.type for x in session.get_outputs()] == [
        "tensor(string)",
        "seq(map(string,tensor(float)))",
    ]
    (labels,) = session.run(["label"], {"words": ["a"], "x": [[1, 0]]})
    assert labels.tolist() == ["p"]
    with pytest.raises(InputError, match="'words' must hold strings"):
        session.run(None, feed | {"words": np.arange(3)})
    with pytest.raises(InputError, match="'n' is 1 in 'words', but 3"):
        session.run(None, feed | {"words": ["a"]})
    with pytest.raises(UnsupportedError, match="LabelEncoder"):
        sorus.InferenceSession(parsed(CLASSIFIER))


def test_onnx_runtime_infers_the_types_of_its_own_operators():
    text = """g (float[n, 2, 2] x) => (float[n, 2, 2] y) {
        inverse = com.microsoft.Inverse(x)
        y = Neg(inverse)
    }"""
    check(parsed(text), MISSING, "[Inverse] Neg", {"x": normal(3, 2, 2)})


def test_a_value_of_unknown_rank_stays_with_the_provider():
    text = """g (float[] x) => (float[n] y) {
        a = Neg(x)
        flat = Constant<value_ints = [-1]>()
        b = Reshape(a, flat)
        y = Exp(b)
    }"""
    check(parsed(text), MISSING, "[Neg Reshape] Exp", {"x": normal(2, 3)}, {"x": normal(4)})


def test_a_sequence_never_enters_or_leaves_sorus():
    text = """g (float[2] x) => (seq(float[2]) pair, float[2] y) {
        a = Neg(x)
        pair = SequenceConstruct(a, x)
        zero = Constant<value = int64 {0}>()
        first = SequenceAt(pair, zero)
        y = Exp(first)
    }"""
    check(parsed(text), MISSING, "Neg [SequenceConstruct SequenceAt] Exp", {"x": normal(2)})


def test_subgraphs_read_values_and_initializers_of_other_segments():
    text = """g (float[n] x, bool c) => (float[n] y) <float[1] w = {3.0}> {
        a = Mul(x, w)
        chosen = If(c) <
            then_branch = t () => (float[n] r) { r = ai.onnx.ml.Binarizer<threshold = 0.0>(a) },
            else_branch = e () => (float[n] r) { r = Add(a, w) }
        >
        y = If(c) <
            then_branch = t () => (float[n] r) { r = Sub(chosen, a) },
            else_branch = e () => (float[n] r) { r = Div(chosen, w) }
        >
    }"""
    feeds = [{"x": normal(5), "c": np.array(c)} for c in (True, False)]
    check(parsed(text), MISSING, "Mul [If] If", *feeds)


@pytest.mark.parametrize(("opset", "expected"), [(20, "Neg [Binarizer] Exp"), (19, "[Step] Exp")])
def test_a_function_is_cut_inside_unless_its_opset_differs(opset, expected):
    text = f"""g (float[n] x) => (float[n] y) {{
        a = local.Step<at = 0.5>(x)
        y = Exp(a)
    }}
    <domain: "local", opset_import: ["": {opset}, "ai.onnx.ml": 3]>
    Step <at> (x) => (y) {{
        a = Neg(x)
        y = ai.onnx.ml.Binarizer<threshold: float = @at>(a)
    }}"""
    check(parsed(text), MISSING, expected, {"x": normal(6)})


@pytest.mark.parametrize("is_external", [False, True])
def test_large_weights_are_shared_and_never_stale(tmp_path, is_external):
    nodes = [node("MatMul", "x w", "a"), node("Gemm", "a w b", "c"), node("MatMul", "c w", "y")]
    for seed in 0, 1:
        weights = {"w": normal(40, 40, seed=seed) / 6, "b": normal(40)}
        path = tmp_path / str(seed) / "net.onnx"
        path.parent.mkdir()
        net = model(nodes, {"x": ["n", 40]}, "y", weights)
        onnx.save(net, path, save_as_external_data=is_external, location="data", size_threshold=0)
        check(path, only("Gemm"), "MatMul [Gemm] MatMul", {"x": normal(2, 40)})


def test_external_data_must_stay_in_the_folder(tmp_path):
    net = single("Add", {"x": [2]}, {"w": normal(2)})
    net.graph.initializer[0].data_location = TensorProto.EXTERNAL
    net.graph.initializer[0].external_data.add(key="location", value="../data")
    (tmp_path / "net.onnx").write_bytes(net.SerializeToString())
    with pytest.raises(ModelError, match="leaves the model's folder"):
        sorus.InferenceSession(tmp_path / "net.onnx", delegate=CPU)


@pytest.mark.parametrize("delegate", [CPU, MISSING])
def test_every_result_is_a_new_array(delegate):
    net = model([node("Neg", "x", "y")], {"x": [2]}, "x y y w", {"w": [1.0, 2.0]})
    session, x = sorus.InferenceSession(net, delegate=delegate), np.float32([3, 4])
    for _ in range(2):
        results = session.run(None, {"x": x})
        assert np.array(results).tolist() == [[3, 4], [-3, -4], [-3, -4], [1, 2]]
        for count, result in enumerate(results):
            result[:] = count
        assert [result[0] for result in results] == [0, 1, 2, 3]


def test_bfloat16_crosses_both_ways():
    nodes = [node("Neg", "x", "a"), node("Transpose", "a", "b"), node("Neg", "b", "y")]
    x = np.array([[1.5, np.inf, 3e38], [np.nan, -0.0, 1e-30]], ml_dtypes.bfloat16)
    net = model(nodes, {"x": x})
    assert cut(net, only("Transpose")) == "Neg [Transpose] Neg"
    assert_matches(
        *sorus.InferenceSession(net, delegate=only("Transpose")).run(None, {"x": x}), x.T
    )


def test_values_are_freed_once_dead(monkeypatch):
    chain = [node(["Neg", "Tanh"][i % 2], f"v{i}", f"v{i + 1}") for i in range(7)]
    made, alive, run = [], [], Program.run

    def watched(program, arguments):
        alive.append(sum(ref() is not None for ref in made))
        results = run(program, arguments)
        made.extend(map(weakref.ref, (*arguments, *results)))
        return results

    monkeypatch.setattr(Program, "run", watched)
    session = sorus.InferenceSession(model(chain, {"v0": [3]}, "v7"), delegate=only("Tanh"))
    session.run(None, {"v0": [1, 2, 3]})
    assert alive == [0, 0, 0, 0]


def test_the_provider_s_errors_are_ours():
    session = sorus.InferenceSession(single("Gather", {"x": [3], "i": np.int64([0])}), delegate=CPU)
    with pytest.raises(ExecutionError, match=rf"{CPU} failed in segment 1, .* node 'y' \(Gather"):
        session.run(None, {"x": normal(3), "i": [7]})
    assert session.run(None, {"x": [4, 5, 6], "i": [1]})[0].tolist() == [5]
    bad = parsed("g (float[2] x) => (float[2] y) { y = ai.onnx.ml.Scaler<nonsense = 1>(x) }")
    with pytest.raises(UnsupportedError, match=f"{CPU} can't load segment 1.*nonsense"):
        sorus.InferenceSession(bad, delegate=CPU)


def test_a_node_that_no_engine_takes():
    unknown = parsed("g (float[2] x) => (float[2] y) { y = local.Mystery(x) }")
    with pytest.raises(UnsupportedError, match=f"Sorus: it has no local.Mystery. {CPU}: it has no"):
        sorus.InferenceSession(unknown, delegate=CPU)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "TensorrtExecutionProvider", "no provider 'Tensorrt.* only .*CPU.* Install"),
        (lambda: "CpuExecutionProvider", f"Did you mean '{CPU}'"),
        (lambda: True, "a delegate is the name of an execution provider"),
        (lambda: only("relu"), "Did you mean 'Relu'"),
        (lambda: sorus.Delegate(CPU, operators="Relu"), "or a list of names"),
        (lambda: sorus.Delegate(CPU, ["a"]), "options are a dict"),
    ],
)
def test_a_bad_delegate(make, message):
    with pytest.raises(sorus.SorusError, match=message):
        sorus.InferenceSession(single("Relu", {"x": [2]}), delegate=make())


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_is_never_replaced(monkeypatch):
    names = ["TensorrtExecutionProvider", CPU]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: names)
    with pytest.raises(UnsupportedError, match=names[0]):
        sorus.InferenceSession(single("Relu", {"x": [2]}), delegate=names[0])


def test_options_reach_the_provider_which_must_take_everything(monkeypatch):
    def refuse(part, options, providers, provider_options, **keywords):
        fallback = options.get_session_config_entry("session.disable_cpu_ep_fallback")
        raise RuntimeError((providers, provider_options, fallback))

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["Other"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", refuse)
    assert kernels.registered("Other") is None
    with pytest.raises(UnsupportedError, match=r"\['Other'\], \[{'device_id': '1'}\], '1'"):
        delegate = sorus.Delegate("Other", {"device_id": 1})
        sorus.InferenceSession(single("Relu", {"x": [2]}), delegate=delegate)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UnsupportedError, match="pip install onnxruntime"):
        sorus.InferenceSession(single("Relu", {"x": [2]}), delegate=CPU)


def test_the_manual():
    assert run_examples("docs/delegates.md")["labels"].tolist() == ["low", "high"]
