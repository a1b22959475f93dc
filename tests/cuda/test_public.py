"""`device="cuda"` as users reach it, from whole models down to single arrays."""

import copy
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from support import cuda
from support.jit import assert_same, on_reference
from support.onnx_models import model, node, normal
from support.pages import run_examples

import sorus
from sorus import nn, optim
from sorus.compiled import trees
from sorus.errors import InputError


@pytest.fixture
def kernels():
    with cuda.as_cuda() as loaded:
        yield loaded


class Transformer(nn.Module):
    def __init__(self):
        self.tokens, self.norm = nn.Embedding(11, 16), nn.LayerNorm(16)
        self.mix, self.up, self.down = nn.Linear(16, 48), nn.Linear(16, 24), nn.Linear(24, 11)

    def forward(self, ids):
        x = self.tokens(ids)
        q, k, v = self.mix(self.norm(x)).reshape(*ids.shape, 3, 2, 8).transpose(2, 0, 3, 1, 4)
        heads = nn.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + heads.transpose(0, 2, 1, 3).reshape(x.shape)
        return self.down(nn.gelu(self.up(x))).mean(axis=1)


class Cnn(nn.Sequential):
    def __init__(self):
        super().__init__(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 4, 3, stride=2), nn.Flatten()),
        )


class Settling(nn.Module):
    def __init__(self):
        self.w, self.u = normal(4, 5), normal(5, 5, seed=1) / 4

    def forward(self, x):
        h = np.tanh(x @ self.w)
        while np.abs(h).max() > 0.3:
            h = np.tanh(h @ self.u)
        return h


def train(network, optimizer, x, labels):
    value, gradient = sorus.value_and_grad(lambda f: nn.cross_entropy(f(x), labels))(network)
    optimizer.step(network, gradient)
    return value, trees.named_parameters(gradient)


@pytest.mark.parametrize(
    ("make", "x", "mark"),
    [
        (Transformer, np.arange(10).reshape(2, 5), "tl.dot"),
        (Cnn, normal(2, 3, 6, 6), "tl.dot"),
        (Settling, normal(2, 4), "tanh"),
    ],
)
def test_training_matches_the_reference(kernels, make, x, mark):
    """The second step replays graphs."""
    theirs, labels = make(), np.array([3, 0])
    ours = sorus.cuda.to_device(copy.deepcopy(theirs))
    states = [(network, optim.SGD(network, 0.1, momentum=0.9)) for network in (ours, theirs)]
    before = ours.parameters()
    on_gpu, oracle = sorus.jit(train, device="cuda"), sorus.jit(train)
    for _ in range(2):
        with on_reference():
            expected = oracle(*states[1], x, labels)
        actual = on_gpu(*states[0], x, labels)
        assert {type(g) for g in actual[1].values()} == {sorus.cuda.DeviceArray}
        assert_same(sorus.cuda.to_host(actual), expected)
    assert all(a is b for a, b in zip(before, ours.parameters(), strict=True))
    assert_same(sorus.cuda.to_host(ours).state_dict(), theirs.state_dict())
    shortest = min((kernel for kernel in kernels if mark in kernel.text), key=lambda k: len(k.text))
    for architecture in cuda.ARCHITECTURES:
        cuda.check_cubin(shortest, architecture)


def test_the_manual(kernels):
    run_examples("docs/cuda.md")


def test_jit_keeps_numpys_rules_for_arguments_and_results(kernels):
    def fn(x, rate, count):
        x[::2] *= rate
        if x.sum() > 100:
            raise ValueError("too much")
        return x[x > 0], x.max(), count + 1

    compiled = sorus.jit(fn, device="cuda")
    for x in normal(6), normal(10)[::2]:
        ours = np.repeat(x, 2)[::2]
        assert_same(compiled(ours, 2.0, 3), fn(x, 2.0, 3))
        assert_same(ours, x)
    x = np.full(5, 30, np.float32)
    with pytest.raises(ValueError, match="too much"):
        compiled(x, 2.0, 3)
    assert x.tolist() == [60, 30, 60, 30, 60]


def test_an_array_passed_twice_is_one_array(kernels):
    @sorus.jit(device="cuda")
    def bump(a, b):
        a += 1
        return b * 1

    a, b = sorus.cuda.to_device([np.zeros(2), np.zeros(2)])
    assert (bump(a, b).numpy().tolist(), bump(a, a).numpy().tolist()) == ([0, 0], [2, 2])


def test_arrays_move_and_refuse_to_compute_by_themselves(kernels, tmp_path):
    x = normal(2, 3).astype(ml_dtypes.bfloat16).T
    tree = sorus.cuda.to_device({"a": x, "tied": (x,), "number": 2})
    moved = tree["a"]
    assert moved is tree["tied"][0] and (moved.device, len(moved)) == ("cuda:0", 3)
    sorus.save_checkpoint(tmp_path / "state.safetensors", tree)
    twin = copy.deepcopy(moved)
    moved[...] = 1
    assert_same([np.asarray(twin), moved.numpy()], [x, np.ones_like(x)])
    sorus.load_checkpoint(tmp_path / "state.safetensors", tree)
    assert_same(sorus.cuda.to_host(tree), {"a": x, "tied": (x,), "number": 2})
    with pytest.raises(TypeError):
        np.ones((3, 2)) + moved
    for misuse, message in [
        (lambda: sorus.jit(np.negative)(moved), 'needs `device="cuda"`'),
        (lambda: moved.__setitem__(0, 1), "only written whole"),
        (lambda: moved.__setitem__(..., np.ones(7)), "can't write that"),
        (lambda: sorus.cuda.to_device([x, x[0]]), "overlap"),
        (lambda: sorus.cuda.to_device(x, "cpu"), 'must be "cuda"'),
        (lambda: sorus.cuda.to_device(np.array(["text"])), "is not supported"),
        (lambda: sorus.jit(device="cuda:-1"), "is not supported"),
    ]:
        with pytest.raises(sorus.SorusError, match=message):
            misuse()


def dense():
    nodes = [node("MatMul", "x w", "h"), node("Relu", "h")]
    return model(nodes, {"x": ["n", 4]}, constants={"w": normal(4, 3)})


def test_a_session_leaves_its_outputs_where_its_inputs_are(kernels):
    session, x = sorus.InferenceSession(dense(), device="cuda"), normal(2, 4)
    expected = np.maximum(x @ normal(4, 3), 0)
    assert_same(session.run(None, {"x": x.tolist()}), [expected])
    a, b = session.run(["y", "y"], {"x": sorus.cuda.to_device(x)})
    assert a is not b
    assert_same([a.numpy(), b.numpy()], [expected, expected])
    for wrong, message in (x.T, "axis 1 must have size 4"), (x.astype(float), "float64"):
        with pytest.raises(InputError, match=message):
            session.run(None, {"x": sorus.cuda.to_device(wrong)})
    with pytest.raises(InputError, match="delegate"):
        sorus.InferenceSession(dense(), device="cuda", delegate="CPUExecutionProvider")


def test_tf32_is_only_used_on_request(kernels):
    for tf32 in False, True:
        kernels.clear()
        sorus.jit(np.matmul, device="cuda", tf32=tf32)(normal(16, 16), normal(16, 16))
        assert any('"tf32"' in kernel.text for kernel in kernels) == tf32


_COMMANDS = """
import sys
from sorus.cli import main
from sorus.diagnostics import timing
timing.BLOCK_SECONDS = timing.PAUSE_SECONDS = 0.001
for command in ["check"], ["bench", "--profile"]:
    sys.argv[1:] = [*command, "model.onnx", "--device", "cuda:1"]
    try:
        main()
    except SystemExit as exit:
        assert not exit.code
assert "torch" not in sys.modules
"""


def test_the_command_line_with_tritons_own_switch(tmp_path):
    (tmp_path / "model.onnx").write_bytes(dense().SerializeToString())
    command = [sys.executable, "-c", _COMMANDS]
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    text = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert "agrees with the reference" in text
    assert " on cuda:1." in text and "matmul+" in text
