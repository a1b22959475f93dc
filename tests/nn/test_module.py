"""Modules as trees: their state, modes, gradients and generators."""

import copy
import pickle

import numpy as np
import pytest
import torch
from support.jit import assert_same, on_reference
from support.torch_oracle import assert_close, indices, normal

import sorus
from sorus import nn
from sorus.random import Generator

X = normal(6, 3).astype(np.float32)


class Model(nn.Module):
    _buffers = ("offset",)

    def __init__(self):
        self.offset, self.gain = np.ones(3, np.float32), 0.5
        self.blocks = [nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.relu) for _ in range(2)]
        self.heads = {"main": nn.Sequential({"drop": nn.Dropout(), "out": nn.Linear(3, 2, False)})}

    def forward(self, x):
        for block in self.blocks:
            x = x + self.gain * block(x + self.offset)
        return self.heads["main"](x)


def total(model, x):
    return model(x).sum()


def test_names_follow_attributes_lists_and_dicts():
    model = Model()
    in_blocks = [f"blocks.{i}.{j}.{x}" for i in (0, 1) for j in (0, 1) for x in ("weight", "bias")]
    names = [name for name, _ in model.named_parameters()]
    assert names == [*in_blocks, "heads.main.out.weight"]
    state = model.state_dict()
    assert len(state) == len(names) + 7 and state["offset"] is model.offset
    assert all(state[name] is x for name, x in zip(names, model.parameters(), strict=True))
    assert "out=Linear(in_features=3, out_features=2, weight=float32[2, 3], bias=None)" in repr(
        model
    )


def test_a_gradient_is_a_module_with_only_the_parameters():
    model = Model()
    with on_reference():
        gradient = sorus.grad(total)(model, X)
    assert type(gradient) is Model and gradient.offset is gradient.gain is None
    assert list(gradient.state_dict()) == [name for name, _ in model.named_parameters()]


def test_training_and_evaluation_take_one_compile_each_and_match_numpy():
    ours = Model()
    theirs, compiled = copy.deepcopy(ours), sorus.jit(total)
    with on_reference() as modules:
        for mode in (True, True, False, True, False):
            assert_same(compiled(ours.train(mode), X), total(theirs.train(mode), X))
            assert_same(ours.state_dict(), theirs.state_dict())
    assert len(modules) == 2 and ours.blocks[1][1].num_batches_tracked == 3


def test_the_mode_can_be_switched_inside_jit():
    def evaluated(model, x):
        result = model.eval()(x)
        return result, model.train().training

    model = Model()
    with on_reference():
        assert_same(sorus.jit(evaluated)(model, X), evaluated(model, X))


def test_the_gradients_of_a_tied_weight_add_up():
    def tied(library):
        model = library.Sequential(library.Embedding(5, 3), library.Linear(3, 5, False))
        model[1].weight = model[0].weight
        return model

    ours, theirs, tokens = tied(nn), tied(torch.nn), indices(5, 7)
    ours.load_state_dict(theirs.state_dict())
    total(theirs, torch.tensor(tokens)).backward()
    with on_reference():
        gradient = sorus.grad(total)(ours, tokens)
    assert len(ours.parameters()) == 1
    assert_close(gradient[0].weight + gradient[1].weight, theirs[0].weight.grad)


def test_an_inner_module_may_override_train():
    class Frozen(nn.BatchNorm1d):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(nn.Dropout(), Frozen(3)).train()
    assert [x.training for x in (model, *model)] == [True, True, False]


def test_parameters_can_be_penalized_inside_jit():
    model = Model()
    with on_reference():
        gradient = sorus.grad(lambda m: sum([(x * x).sum() / 2 for x in m.parameters()]))(model)
    assert_same(gradient.parameters(), model.parameters())


def test_sequential_is_a_sequence():
    layers = [nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)]
    model = nn.Sequential(*layers).eval()
    assert list(model) == layers and len(model) == 3 and model[-1] is layers[2]
    assert list(model[1:].state_dict()) == ["2.weight", "2.bias"]
    with on_reference():
        assert_same(sorus.jit(lambda m, x: m[2](m[:2](x)))(model, X), model(X))
    assert_same(pickle.loads(pickle.dumps(model))(X), model(X))


def test_loading_lists_every_misfit_and_changes_nothing():
    model = nn.BatchNorm1d(2)
    state = {"weight": np.zeros(2), "bias": np.zeros(3), "running_var": np.ones(2, int), "x": 0}
    with pytest.raises(sorus.SorusError) as error:
        model.load_state_dict(state)
    assert str(error.value).splitlines()[1:] == [
        "  bias is float64[3], but the module has float32[2]",
        "  running_var is int64[2], but the module has float32[2]",
        "  running_mean is missing",
        "  num_batches_tracked is missing",
        "  x is not in the module",
    ]
    assert (model.weight == 1).all()


def test_loading_writes_in_place():
    model = nn.LayerNorm(2)
    weight = model.weight
    keys = model.load_state_dict({"weight": [2.0, 3.0], "x": 0}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["bias"], ["x"])
    model.load_state_dict({"weight": model.bias, "bias": model.weight})
    assert model.weight is weight and (*weight, *model.bias) == (0, 0, 2, 3)


def test_weights_come_from_the_seed_or_the_generator():
    def weights(seed=None, **options):
        if seed is not None:
            nn.manual_seed(seed)
        return nn.GRUCell(2, 2, **options).weight_hh.tolist()

    assert weights(1) == weights(1) == weights(2, rng=Generator(1)) != weights(2) != weights()


def test_per_example_gradients():
    model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.MaxPool1d(2), nn.Flatten(0), nn.Linear(6, 4))
    x, y = normal(3, 2, 5).astype(np.float32), indices(4, 3)
    gradient = sorus.grad(lambda model, x, y: nn.cross_entropy(model(x), y))
    with on_reference():
        together = sorus.vmap(gradient, (None, 0, 0))(model, x, y).parameters()
        apart = [gradient(model, *example).parameters() for example in zip(x, y, strict=True)]
    assert_same(together, [np.stack(column) for column in zip(*apart, strict=True)])


def test_dropout_scales_what_it_keeps_and_draws_anew():
    ours, ones = nn.Dropout(0.25, rng=Generator(0)), np.ones((100, 200), np.float32)
    theirs, gradient = copy.deepcopy(ours), sorus.grad(total, 1)
    first, second = gradient(ours, ones), gradient(ours, ones)
    assert_same([first, second], [theirs(ones), theirs(ones)])
    assert set(first.flat) == {0, np.float32(4 / 3)}
    assert abs((first == 0).mean() - 0.25) < 0.01
    assert abs((first != second).mean() - 2 * 0.25 * 0.75) < 0.01


def test_a_dropout_probability_may_change_without_a_compile():
    compiled = sorus.jit(lambda x, p, rng: nn.dropout(x, p, rng=rng))
    ours, theirs = Generator(0), Generator(0)
    with on_reference() as modules:
        for p in (0.5, 0.0, 1.0, 0.2):
            assert_same(compiled(X, p, ours), nn.dropout(X, p, rng=theirs))
    assert len(modules) == 1 and not nn.dropout(X, 1, rng=ours).any()


def test_attention_drops_weights():
    q, values = normal(2, 5, 3), np.eye(5)
    weights = nn.scaled_dot_product_attention(q, q, values, is_causal=True)
    dropped = nn.scaled_dot_product_attention(q, q, values, None, 0.5, True, rng=Generator(0))
    assert_same(dropped, nn.dropout(weights, rng=Generator(0)))


@pytest.mark.parametrize(
    ("layer", "inputs"),
    [(nn.MultiheadAttention(3, 1, 0.5), [X, X, X]), (nn.GRU(3, 3, 2, dropout=0.5), [X])],
)
def test_layers_drop_the_same_elements_inside_and_outside_jit(layer, inputs):
    other = copy.deepcopy(layer)
    with on_reference():
        result = sorus.jit(layer)(*inputs)
    assert_same(result, other(*inputs))
    assert not np.allclose(result[0], other.eval()(*inputs)[0])
