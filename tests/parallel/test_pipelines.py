import bisect
import collections
import itertools
import random
from unittest import mock

import numpy as np
import pytest
from support.plans import check_plan, checked_plan, nodes_of, planner_for, traced, unsplit

import sorus
from sorus import nn, optim
from sorus import primitives as P
from sorus.sharding.cutting import Cutter
from sorus.sharding.schedule import tasks_of, timeline
from sorus.sharding.stages import Segment

RNG = np.random.default_rng(0)


def step_of(loss):
    def step(model, optimizer, *batch):
        (value, extra), gradients = sorus.value_and_grad(loss, has_aux=True)(model, *batch)
        optimizer.step(model, gradients)
        return value, extra

    return step


def layers(*widths):
    linear = (nn.Linear(a, b, dtype=float) for a, b in itertools.pairwise(widths))
    return nn.Sequential(*(x for layer in linear for x in (layer, nn.Tanh())))


def regression(model, x):
    y = model(x)
    return np.mean(y**2), (y, y.max())


def homes(plan, pattern):
    names = plan.ledger.outline.module.input_names
    return [plan.place_of(i)[0] for i, name in enumerate(names) if pattern(name)]


def test_one_forward_one_backward():
    spelled = ["".join(f"{'FB'[b]}{i}" for b, i in tasks_of(stage, 2, 4)) for stage in (0, 1)]
    assert spelled == ["F0F1B0F2B1F3B2B3", "F0B0F1B1F2B2F3B3"]
    durations = {(stage, back): 1.0 + back for stage in range(4) for back in (False, True)}
    assert timeline([0.0] * 4, durations, 8)[0][-1].end == (8 + 4 - 1) * 3


@pytest.mark.parametrize(("devices", "stages"), [(1, 1), (2, 2), (3, 3), (4, 2)])
def test_totals_maxima_and_rows_are_those_of_the_whole_batch(devices, stages):
    model = layers(5, 9, 9, 9, 3)
    args = model, optim.Adam(model, max_grad_norm=0.01), RNG.normal(size=(12, 5))
    plan = checked_plan(step_of(regression), args, devices, stages=stages, micro_batches=4)
    assert len(plan.forecasts) == stages


def test_stages_are_balanced_and_hold_their_own_state():
    model = layers(64, 64, 32, 32, 32, 32, 32, 32)
    args = model, optim.SGD(model, lr=0.1, momentum=0.9), RNG.normal(size=(16, 64))
    plan = checked_plan(step_of(lambda m, x: (np.mean(m(x) ** 2), 0)), args, 2, stages=2)
    weights = homes(plan, lambda name: name.startswith("model") and name.endswith("weight"))
    assert weights == [(0,)] * 2 + [(1,)] * 5
    assert (
        homes(plan, lambda name: name.startswith("optimizer.state") and "weight" in name) == weights
    )
    sent = collections.Counter(node.inputs[0].shape for node in nodes_of(plan, P.send))
    assert sent == {(16 // plan.micro_batches, 32): plan.micro_batches}


def test_placed_stages_with_a_skipped_update_and_plain_arrays():
    model = layers(4, 6, 6, 6, 2)
    optimizer = optim.Adam(model, loss_scale=optim.LossScale(), accumulate=2)
    optimizer._pending[...] = 1
    args = model, optimizer, RNG.normal(size=(6, 4))
    plan = checked_plan(step_of(regression), args, 3, stages=["model.2", "model.6.weight"])
    weights = homes(plan, lambda name: name.startswith("model") and name.endswith("weight"))
    assert weights == [(0,), (1,), (1,), (2,)]
    checked_plan(step_of(regression), args, 2, stages=2, distributed=[])


def test_tied_weights_dropout_and_ignored_targets():
    class Model(nn.Module):
        def __init__(self):
            self.tokens, self.drop = nn.Embedding(11, 6, dtype=float), nn.Dropout(0.2)
            self.layers = layers(6, 6, 6)

        def forward(self, tokens):
            return self.layers(self.drop(self.tokens(tokens))) @ self.tokens.weight.T

    def loss(model, tokens, targets):
        return nn.cross_entropy(model(tokens).reshape(-1, 11), targets.reshape(-1)), 0

    model, (tokens, targets) = Model(), RNG.integers(0, 11, (2, 8, 3))
    targets[:3, 1:] = -100
    checked_plan(step_of(loss), (model, optim.AdamW(model), tokens, targets), 4, stages=2)


def test_a_recurrence_whose_batch_is_the_second_axis():
    def loss(p, xs):
        h = np.zeros((xs.shape[1], 4))
        for x in xs:
            h = np.tanh(x @ p["w"] + h @ p["u"])
        return np.sum(np.tanh(h @ p["v"])), 0

    p = {name: RNG.normal(size=(4, 4)) / 2 for name in "wuv"}
    args = p, optim.SGD(p, lr=0.1), RNG.normal(size=(40, 6, 4))
    plan = checked_plan(step_of(loss), args, 2, stages=2, micro_batches=3)
    assert nodes_of(plan, P.for_) or nodes_of(plan, P.for_, 1)


@pytest.mark.parametrize("classes", [2, 12])
def test_weights_that_are_only_read_are_not_taken_for_the_batch(classes):
    def step(p, x, labels):
        g = sorus.grad(lambda p: nn.cross_entropy(np.tanh(x @ p["w"]) @ p["u"], labels))(p)
        return {name: p[name] - 0.1 * g[name] for name in p}

    p = {"w": RNG.normal(size=(4, 8)), "u": RNG.normal(size=(8, classes))}
    args = p, RNG.normal(size=(6, 4)), np.arange(6) % 2
    checked_plan(step, args, 2, stages=2, micro_batches=3)


def check_random_cuts_and_choices(function, args, seed):
    chance, (module, inputs) = random.Random(seed), traced(function, *args)
    expected = unsplit(module, inputs)

    def anywhere(cutter, stages, devices):
        count = len(cutter._works)
        cuts = sorted(chance.sample(range(1, count), 2 * stages - 1))
        order = [*((s, False) for s in range(stages)), *((s, True) for s in range(stages)[::-1])]
        return {x: Segment(*order[bisect.bisect(cuts, i)]) for i, x in enumerate(cutter._works)}

    distributed = [i for i, x in enumerate(inputs) if x.ndim and chance.random() < 0.8]
    with mock.patch.object(Cutter, "balanced", anywhere):
        planner = planner_for(module, 6, distributed=distributed, stages=3, micro_batches=2)
    chosen = [chance.choice(domain.options) for domain in planner._domains((2,))]
    check_plan(planner.plan_of((2,), chosen), inputs, *expected)


@pytest.mark.parametrize("seed", range(3))
def test_any_cuts_give_the_same_result(seed):
    model = layers(4, 6, 2)
    scale = optim.LossScale() if seed % 2 else None
    args = model, optim.Adam(model, loss_scale=scale, max_grad_norm=0.1), RNG.normal(size=(6, 4))
    check_random_cuts_and_choices(step_of(regression), args, seed)


def test_micro_batches_save_memory():
    model = layers(8, 64, 64, 8)
    args = model, optim.SGD(model, lr=0.1), RNG.normal(size=(512, 8))
    module, _ = traced(step_of(lambda m, x: (np.mean(m(x) ** 2), 0)), *args)
    whole, parts = (planner_for(module, 1, micro_batches=n).plan().memory for n in (1, 8))
    assert parts < whole / 3


@pytest.mark.parametrize(
    "loss",
    [
        lambda model, x: (np.mean(nn.batch_norm(model(x), None, None, training=True) ** 3), 0),
        lambda model, x: (np.sqrt(np.mean(model(x) ** 2)), 0),
        lambda model, x: (np.mean((model(x) @ model(x).T) ** 2), 0),
    ],
    ids=["batch norm", "root of a total", "pairs of rows"],
)
def test_a_step_that_mixes_rows_is_refused(loss):
    model = layers(3, 4, 4)
    module, _ = traced(step_of(loss), model, optim.SGD(model, lr=0.1), RNG.normal(size=(8, 3)))
    with pytest.raises(sorus.SorusError, match=r"test_pipelines.py, line .* mixes the rows"):
        planner_for(module, 2, stages=2)
