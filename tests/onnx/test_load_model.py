"""An ONNX model as a function inside `jit`, differentiated in its weights."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support.onnx_models import assert_matches, model, node, normal, parsed, single

import sorus
from sorus.errors import InputError, ModelError, TypingError, UnsupportedError
from sorus.frontends.onnx import writing


def network():
    nodes = [
        node("Gemm", "x w1 b1", "h", name="hidden/dense"),
        node("BatchNormalization", "h gain shift mean var", "n", name="hidden/norm"),
        node("Tanh", "n", "t"),
        node("MatMul", "t w2", "p", name="head/dense"),
        node("Mul", "p half"),
    ]
    vectors = {name: normal(40, seed=i) for i, name in enumerate(["b1", "gain", "shift", "mean"])}
    constants = {"w1": normal(30, 40), **vectors, "var": np.ones(40, np.float32), "half": 0.5}
    return model(nodes, {"x": ["batch", 30]}, constants=constants | {"w2": normal(40, 3)})


def squares(network, x):
    return np.sum(network(x) ** 2)


def test_gradients_match_pytorch():
    source, x = network(), normal(5, 30) / 8
    loaded = sorus.load_model(source)
    assert list(loaded.weights) == ["w1", "b1", "gain", "shift", "w2"]
    by_weights, by_x = sorus.grad(squares, (0, 1))(loaded, x)

    w = {k: torch.tensor(v, requires_grad=True) for k, v in {**loaded.weights, "x": x}.items()}
    scaled = (w["x"] @ w["w1"] + w["b1"] - torch.tensor(normal(40, seed=3))) / (1 + 1e-5) ** 0.5
    y = torch.tanh(scaled * w["gain"] + w["shift"]) @ w["w2"] * 0.5
    y.square().sum().backward()
    for name, gradient in {**by_weights.weights, "x": by_x}.items():
        assert_matches(gradient, w[name].grad.numpy(), 1e-4, 1e-4)
    assert_matches(loaded(x=x), y.detach().numpy(), 1e-4, 1e-5)
    assert_matches(sorus.vmap(copy.deepcopy(loaded))(x[:, None])[:, 0], loaded(x), 1e-4, 1e-5)


@pytest.mark.parametrize("is_large", [False, True])
def test_training_one_layer_and_saving_over_the_file(tmp_path, monkeypatch, is_large):
    path, x = tmp_path / "model.onnx", normal(5, 30)
    onnx.save(network(), path, save_as_external_data=True, location="old.data")
    loaded = sorus.load_model(path, trainable="^node 'head/")
    optimizer = sorus.optim.SGD(loaded, lr=0.001)

    @sorus.jit
    def step(loaded, optimizer, x):
        value, gradient = sorus.value_and_grad(squares)(loaded, x)
        optimizer.step(loaded, gradient)
        return value

    losses = [step(loaded, optimizer, x) for _ in range(5)]
    assert list(loaded.weights) == ["w2"]
    assert losses[-1] < 0.9 * losses[0]
    if is_large:
        monkeypatch.setattr(writing, "_MOST_INLINE_BYTES", 100)
    for _ in range(2):
        loaded.save(path)
    (tmp_path / "old.data").unlink()
    assert len(list(tmp_path.iterdir())) == 1 + is_large
    onnx.checker.check_model(with_output_types(onnx.load(path)))
    assert_matches(onnxruntime.InferenceSession(path).run(None, {"x": x})[0], loaded(x), 1e-4, 1e-5)


def with_output_types(source):
    source.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["batch", 3]))
    return source


def test_gradients_flow_through_loops_and_branches():
    loaded = sorus.load_model(
        parsed("""g (float[t, 2] x, bool c) => (y) <float[2] w = {0.5, -1.5}> {
        last, all = Scan (w, x) <num_scan_inputs = 1, body = body (h, a) => (next, out) {
            product = Mul (h, w)
            sum = Add (product, a)
            next = Tanh (sum)
            out = Identity (next)
        }>
        y = If (c) <then_branch = a () => (y1) { y1 = Concat <axis = 0> (all, all) },
                    else_branch = b () => (y2) { y2 = Neg (all) }>
    }""")
    )
    gradient = sorus.grad(lambda loaded, x, c: loaded(x, c).sum())
    x = normal(4, 2)
    for c, factor in (True, 2), (False, -1):
        h = w = torch.tensor([0.5, -1.5], requires_grad=True)
        total = sum((h := torch.tanh(h * w + a)).sum() for a in torch.tensor(x))
        (factor * total).backward()
        assert_matches(gradient(loaded, x, np.array(c)).weights["w"], w.grad.numpy(), 1e-4)


def test_sizes_decided_in_a_loop_run_but_have_no_gradient():
    loaded = sorus.load_model(
        parsed("""g (int64 m, float[n] x) => (y) {
        y = Loop (m, "", x) <body = body (int64 i, bool c, a) => (c, b) {
            b = Concat <axis = 0> (a, a)
        }>
    }""")
    )
    x = normal(3)
    assert_matches(sorus.jit(lambda x: loaded(1, loaded(2, x)) + 1)(x), np.tile(x, 8) + 1)
    with pytest.raises(UnsupportedError, match="decided inside a loop or a branch"):
        sorus.grad(lambda x: loaded(2, x).sum())(x)


def test_the_backward_pass_sees_the_draws_of_the_forward_pass():
    nodes = [node("RandomNormalLike", "x", "noise"), node("Mul", "x noise")]
    loaded = sorus.load_model(model(nodes, {"x": ["n"]}))

    def total(x, loaded):
        y = loaded(x)
        return y.sum(), y

    x = np.ones(50, np.float32)
    (first, y), (second, _) = (sorus.grad(total, has_aux=True)(x, loaded) for _ in range(2))
    assert_matches(first, y)
    assert not np.any(first == second)


def test_settings_are_not_weights():
    constants = {"roi": np.zeros(0, np.float32), "scales": [1.0, 2.0]}
    assert sorus.load_model(single("Resize", {"x": [2, 2]}, constants)).weights == {}


def test_bad_calls_are_refused(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(network(), path)
    loaded, x = sorus.load_model(path, trainable="w2"), normal(5, 30)
    assert sorus.load_model(path, trainable=False).weights == {}
    with pytest.raises(InputError, match="matches no weight"):
        sorus.load_model(path, trainable="layer")
    with pytest.raises(InputError, match="takes 'x', and was given 1 by position, 'x'"):
        loaded(x, x=x)
    with pytest.raises(TypingError, match=r"'x' must be f32\[batch, 30\], not f64"):
        loaded(x.astype(float))
    with pytest.raises(sorus.SorusError, match=r"must have the shape \[5, 30\], not \[5, 29\]"):
        loaded(x[:, 1:])
    loaded.weights["w2"] = loaded.weights["w2"].T
    with pytest.raises(InputError, match=r"'w2' must be an array of float32\[40, 3\]"):
        loaded.save(tmp_path / "out.onnx")
    loaded.weights["w2"] = loaded.weights["w2"].T
    path.write_bytes(b"other")
    with pytest.raises(ModelError, match="has changed since it was loaded"):
        loaded.save(tmp_path / "out.onnx")
    assert list(tmp_path.iterdir()) == [path]
