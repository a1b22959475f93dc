"""Each kind of bad model gives an error that names its cause."""

import contextlib
import io
import pickle
import random
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.onnx_models import NEWEST_OPSET, imported, model, node, normal, single

from sorus import SorusError
from sorus.errors import InternalError, ModelError, TypingError, UnsupportedError
from sorus.frontends.onnx.operators import CONVERTERS

X = {"x": [2, 3]}
IMAGE = {"x": [1, 2, 5, 5]}


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, pickle.dumps({}))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (zipped("archive/data.pkl"), "it is a PyTorch checkpoint"),
        (zipped("model.onnx"), "zip archive"),
        (pickle.dumps({"weight": [1.0]}, protocol=2), "PyTorch checkpoint"),
        (b'\x0a\0\0\0\0\0\0\0{"a": {} }', "safetensors"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"\n<!DOCTYPE html><html></html>", "HTML page"),
        (b"some notes\n", "not an ONNX model"),
        (bytes(100_000), "not an ONNX model"),
        (numpy_helper.from_array(normal(3)).SerializeToString(), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files(tmp_path, content, cause):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    with pytest.raises(ModelError, match=cause) as caught:
        imported(path)
    assert str(path) in str(caught.value)


def test_truncation_anywhere():
    data = single("Add", {"x": [2000]}, {"w": normal(2000)}).SerializeToString()
    for length in [*range(1, 80), 4000, *range(len(data) - 80, len(data))]:
        with pytest.raises(ModelError, match="truncated"):
            imported(data[:length])


def test_deeply_nested_graphs():
    def field(number, body):
        length = bytes([len(body) & 0x7F | 0x80, len(body) >> 7 & 0x7F | 0x80, len(body) >> 14])
        return bytes([number << 3 | 2]) + length + body

    graph = field(10, b"x" * 5000)
    for _ in range(2000):
        graph = field(1, field(5, field(6, graph)))
    with pytest.raises(ModelError, match="nested too deeply"):
        imported(b"\x08\x08" + field(7, graph))


def test_unsupported_operators_are_listed_together():
    branch = helper.make_graph([node("ImageDecoder", "x", "d")], "branch", [], [])
    nodes = [
        node("StringSplit", "x", "a"),
        node("StringSplit", "a", "b"),
        node("Relu", "b", "c", domain="my.domain"),
        node("Custom", "c", body=branch),
    ]
    with pytest.raises(UnsupportedError) as caught:
        imported(model(nodes, X))
    assert str(caught.value).endswith(
        "'Custom' (1 node), 'ImageDecoder' (1 node), 'StringSplit' (2 nodes), "
        "'my.domain.Relu' (1 node)"
    )


def test_cycle_names_its_nodes_and_no_others():
    nodes = [node("Neg", "a"), node("Add", "x b", "a"), node("Relu", "a", "b")]
    with pytest.raises(ModelError) as caught:
        imported(model(nodes, X))
    assert str(caught.value) == (
        "the graph has a cycle: node 'a' (Add) needs node 'b' (Relu), which needs node 'a' (Add)"
    )


def test_long_cycle_gives_a_short_message():
    nodes = [node("Neg", f"v{(i + 1) % 3000}", f"v{i}") for i in range(3000)]
    with pytest.raises(ModelError, match=r"^.{0,400}2992 more nodes"):
        imported(model(nodes, X, "v0"))


def with_weights(count=3, **fields):
    built = single("Add", {"x": [1]}, {"w": normal(count)})
    for name, value in fields.items():
        built.graph.initializer[0].ClearField(name)
        built.graph.initializer[0].MergeFrom(TensorProto(**{name: value}))
    return built


def with_input(info):
    built = model([node("Identity", "x")], {})
    built.graph.input.extend(info)
    return built


def float_input(shape):
    return helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)


def renamed(built):
    return built.SerializeToString().replace(b"NAME", b"\xff\xfe\xfd\xfc")


MALFORMED = {
    "'y' .Neg.: its input 'z' is not defined": model([node("Neg", "z")], X),
    "the output 'z' is not defined": model([node("Neg", "x")], X, "z"),
    "has no outputs": model([node("Neg", "x")], X, ""),
    "cycle: node 'y' .Neg. needs node 'y'": model([node("Neg", "y")], X),
    "'y' is defined twice": model([node("Neg", "x"), node("Abs", "x")], X),
    "'x' is defined twice: by an input": model([node("Neg", "x", "x")], X, "x"),
    "the input 'x' is defined twice": with_input([float_input([1])] * 2),
    "number of inputs is 1, and must be 2": single("Add", X),
    "number of inputs is 0, and must be at least 1": single("Concat", {}, axis=0),
    "number of outputs is 2, and must be 1": single("Neg", X, outputs="y z"),
    "input B is required": model([node("Add", ["x", ""])], X),
    "'to' is missing": single("Cast", X),
    "'axis' must be INT, not FLOAT": single("Softmax", X, axis=1.0),
    "no attribute 'colour'": single("Relu", X, colour=1),
    "no attribute 'axes' in this opset": single("Squeeze", X, axes=[0], opset=13),
    "does not exist in opset 11": single("Gelu", X, opset=11),
    "99 is not an ONNX data type": single("Cast", X, to=99),
    "exactly one value": single("Constant", {}, value_int=1, value_float=1.0),
    "strides is .0, 1.": single("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[0, 1]),
    "pads is .1., and needs 4": single("MaxPool", IMAGE, kernel_shape=[2, 2], pads=[1]),
    "initializer 'w': .*negative size": with_weights(dims=[-1, -3]),
    "needs 16 bytes, and has 12": with_weights(dims=[4]),
    "needs 8000 bytes, and has 12000": with_weights(3000, dims=[2000]),
    "needs 12 bytes, and has 8": with_weights(raw_data=None, float_data=[1, 2]),
    "holds float data": with_weights(
        raw_data=None, float_data=[0] * 2000, dims=[2000], data_type=TensorProto.INT32
    ),
    "input 'x': it has no type": with_input([onnx.ValueInfoProto(name="x")]),
}
ILL_TYPED = {
    "overflows": with_weights(dims=[2**40, 2**40]),
    "input 'x': .*overflows": single("Neg", {"x": [2**62, 4]}),
    "33 axes": single("Neg", {"x": [1] * 33}),
    "same dtype, but are float and int64": single("Add", X, {"w": [1]}),
    "X is int64, and must be one of": single("Sqrt", {"x": (np.int64, [1])}),
    r"'y' .Add.: the shapes \[2, 3\] and \[2\]": single("Add", X, {"w": normal(2)}),
    r"can't multiply \[2, 3\] by \[2, 3\]": single("MatMul", X, {"w": normal(2, 3)}),
    "axis 2 is out of range": single("Softmax", X, axis=2),
    "axis 1 is given twice": single("ReduceSum", X, {"axes": [1, -1]}),
    "only one size may be -1": single("Reshape", X, {"shape": [-1, -1]}),
    "a step is zero": single("Slice", X, {"a": [0], "b": [1], "axes": [0], "steps": [0]}),
    "can't split a size of 3": single("Split", X, outputs="y z", axis=1, opset=13),
    "can't broadcast": single("PRelu", {"x": [1]}, {"slope": normal(3)}),
    "the bias has shape": single("Conv", IMAGE, {"w": normal(4, 2, 1, 1), "b": normal(3)}),
    "the limit is 64": single("Reshape", {**X, "shape": (np.int64, [10**9])}),
}
UNSUPPORTED = {
    "dtype string": with_weights(data_type=TensorProto.STRING),
    "input 'x': the dtype complex64": single("Identity", {"x": (np.complex64, [1])}),
    "input 'x': its rank is not declared": with_input([float_input(None)]),
    "upgrade onnx": single("Neg", X, opset=NEWEST_OPSET + 1),
    "oldest supported is 7": single("Neg", X, opset=5),
    "mode='mirror'": single("Pad", X, {"pads": [0] * 4}, mode="mirror"),
    "approximate='fast'": single("Gelu", X, approximate="fast"),
    "auto_pad='SAME'": single("MaxPool", IMAGE, kernel_shape=[1, 1], auto_pad="SAME"),
    "attribute 'value_string'": single("Constant", {}, value_string="text"),
    "needs a fixed length": single("Reshape", {**X, "shape": (np.int64, ["n"])}),
    "scaling i32": single("Gemm", dict.fromkeys("ab", (np.int32, [1, 1])), alpha=0.5),
}


@pytest.mark.parametrize(
    ("kind", "cause", "built"),
    [
        pytest.param(kind, cause, built, id=cause)
        for kind, table in [
            (ModelError, MALFORMED),
            (TypingError, ILL_TYPED),
            (UnsupportedError, UNSUPPORTED),
        ]
        for cause, built in table.items()
    ],
)
def test_bad_model(kind, cause, built):
    with pytest.raises(kind, match=cause):
        imported(built)


@pytest.mark.parametrize(
    "built",
    [
        single("Neg", {"NAME": [1]}),
        single("Neg", {"x": ["NAME"]}),
        single("Neg", X, outputs="NAME"),
        single("Neg", X, name="NAME"),
        single("Neg", X, domain="NAME"),
        single("NAME", X),
        single("Add", X, {"NAME": 1.0}),
        single("Gelu", X, NAME=1),
        single("Gelu", X, approximate="NAME"),
    ],
)
def test_text_that_is_not_utf8(built):
    with pytest.raises(ModelError, match="UTF-8"):
        imported(renamed(built))


def is_accepted(source):
    """Whether a model imports. Any failure but an orderly refusal fails the test."""
    try:
        imported(source)
    except InternalError:
        raise
    except SorusError:
        return False
    return True


def mutation_seeds():
    image = [
        node("Conv", "x w b", "c", pads=[1] * 4, strides=[2, 1]),
        node("BatchNormalization", "c b b b b", "n"),
        node("AveragePool", "n", "p", kernel_shape=[2, 2], ceil_mode=1, pads=[1, 0, 0, 1]),
        node("Flatten", "p", "f"),
        node("Softmax", "f", axis=1),
    ]
    shapes = [
        node("Shape", "x", "s"),
        node("Gather", "s one", "g"),
        node("Concat", "g last", "t", axis=0),
        node("Reshape", "x t", "r"),
        node("Slice", "r one last one", "u"),
        node("Constant", "", "k", value=numpy_helper.from_array(normal(1))),
        node("Mul", "u k"),
    ]
    return [
        model(image, {"x": ["n", 1, 5, 5]}, "y", {"w": normal(2, 1, 2, 2), "b": normal(2)}),
        model(shapes, {"x": ["n", "m"]}, "y", {"one": [1], "last": [-1]}),
        single("Add", {"x": [1100]}, {"w": np.zeros(1100, np.float32)}),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_mutated_bytes(seed):
    original, rng = mutation_seeds()[seed].SerializeToString(), random.Random(seed)
    structure = [i for i in range(len(original)) if any(original[max(i - 2, 0) : i + 2])]
    outcomes = set()
    for _ in range(1000):
        data = bytearray(original)
        for place in rng.sample(structure, rng.choice([1, 1, 2])):
            byte = rng.choice([rng.randrange(256), rng.randrange(8), original[place] ^ 1])
            data[place : place + rng.choice([1] * 8 + [0, 2])] = [byte]
        outcomes.add(is_accepted(data))
    assert outcomes == {False, True}


def random_node(op_type, rng):
    """A node that mostly obeys its schema, with senseless shapes and numbers."""
    opset = rng.randrange(7, NEWEST_OPSET + 1)
    schema = onnx.defs.get_schema(op_type)
    with contextlib.suppress(onnx.defs.SchemaError):
        schema = onnx.defs.get_schema(op_type, opset)

    def number():
        return rng.choice([-(2**63), -2, -1, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 2**31, 2**63 - 1])

    inputs, constants, names = {}, {}, []
    for formal in schema.inputs[: rng.randint(schema.min_input, len(schema.inputs))]:
        names.append(formal.name)
        wanted = [("float", np.float32), ("int64", np.int64), ("bool", np.bool_)]
        dtype = rng.choice([t for name, t in wanted if f"tensor({name})" in formal.types] or ["i1"])
        shape = [rng.choice([0, 1, 1, 2, 3]) for _ in range(rng.choice([0, 1, 1, 1, 2, 3, 4]))]
        if rng.random() < 0.5:
            inputs[formal.name] = dtype, [rng.choice([size, size, "n", "m"]) for size in shape]
        else:
            numbers = [number() for _ in range(int(np.prod(shape)))]
            constants[formal.name] = np.array(numbers).astype(dtype).reshape(shape)
    makers = {
        "INT": number,
        "INTS": lambda: [number() for _ in range(rng.choice([1, 1, 2, 4]))],
        "FLOAT": lambda: rng.choice([0.0, 1.0, -2.5, np.inf, np.nan]),
        "STRING": lambda: rng.choice(["SAME_UPPER", "VALID", "constant", "tanh"]),
        "TENSOR": lambda: numpy_helper.from_array(normal(rng.randrange(3))),
    }
    attributes = {
        name: makers[item.type.name]()
        for name, item in sorted(schema.attributes.items())
        if item.type.name in makers and (item.required or rng.random() < 0.3)
    }
    outputs = ["y", "z"][: rng.randint(1, min(schema.max_output, 2))]
    return model([node(op_type, names, outputs, **attributes)], inputs, outputs, constants, opset)


def test_senseless_nodes():
    rng = random.Random(0)
    standard = [op_type for domain, op_type in sorted(CONVERTERS) if onnx.defs.has(op_type, domain)]
    models = (random_node(op_type, rng) for op_type in standard for _ in range(10))
    assert {is_accepted(built) for built in models} == {False, True}
