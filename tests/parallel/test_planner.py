import dataclasses
import itertools
import math
import random

import numpy as np
import pytest
from support.plans import CLUSTER, checked_plan, nodes_of, planner_for, traced
from support.transforms import build

import sorus
from sorus import nn, optim, parallel
from sorus import primitives as P
from sorus.sharding.cluster import Link
from sorus.sharding.plan import Plan

RNG = np.random.default_rng(0)


def small_graph(seed):
    chance = random.Random(seed)
    rows, width = chance.choice([4, 6, 64]), chance.choice([4, 5, 48])

    def function(ops, x, w):
        for _ in range(2):
            x = chance.choice(
                [
                    lambda x: ops.emit(P.matmul, x, w),
                    lambda x: ops.emit(P.matmul, x, w),
                    lambda x: ops.emit(P.exp, x),
                    lambda x: ops.emit(P.reduce_sum, x, axes=(0,)),
                ]
            )(x)
        return x

    return build(function, np.zeros((rows, width)), np.zeros((width, width)))


@pytest.mark.parametrize("seed", range(12))
def test_the_planner_equals_exhaustive_search(seed):
    link = Link(10.0 ** -(3 + seed % 3), 10.0 ** (6 + seed % 4))
    cluster = dataclasses.replace(CLUSTER, within_host=link)
    planner = planner_for(small_graph(seed), 2 + seed % 2, cluster)
    ledger = planner.plan().ledger
    domains = planner._domains(ledger.costs.mesh)
    every = (Plan(ledger, list(x), 1) for x in itertools.product(*(x.options for x in domains)))
    possible = (
        x for x in every if all(seconds < math.inf for _, seconds in ledger.spent(x.chosen))
    )
    found = [(plan.memory, plan.seconds) for plan in possible]
    limits = sorted({memory for memory, _ in found})
    for limit in *limits[:4], limits[-1]:
        plan = planner.plan(limit)
        assert plan.memory <= limit
        assert plan.seconds == pytest.approx(min(t for memory, t in found if memory <= limit))
    assert planner.plan(limits[0] - 1).memory == limits[0]


def perceptron(rows, width):
    def loss(p, x, y):
        return np.mean((np.tanh(x @ p["up"]) @ p["down"] - y) ** 2)

    def step(p, optimizer, x, y):
        value, gradients = sorus.value_and_grad(loss)(p, x, y)
        optimizer.step(p, gradients)
        return value

    p = {"up": RNG.normal(size=(width, 2 * width)), "down": RNG.normal(size=(2 * width, width))}
    return step, (p, optim.Adam(p), *RNG.normal(size=(2, rows, width)))


def stored(plan, name):
    position = plan.ledger.outline.module.input_names.index(name)
    return [getattr(x, "axis", None) for x in plan.place_of(position)[1]]


def test_many_rows_share_the_data_and_the_optimizer():
    plan = checked_plan(*perceptron(512, 8), 2)
    assert set(plan.weight_products(0)) == {"data"}
    gathered = [node.output.shape for node in nodes_of(plan, P.all_gather) if node.output.rank == 2]
    assert gathered == [(8, 16), (16, 8)]
    assert len(nodes_of(plan, P.reduce_scatter)) == 2


def test_plain_arrays_stay_whole():
    plan = checked_plan(*perceptron(512, 8), 2, distributed=[])
    assert stored(plan, "p['up']") == stored(plan, "x") == [None]
    assert set(plan.weight_products(0)) == {"data"}


def test_wide_layers_are_split_as_megatron_does():
    plan = checked_plan(*perceptron(4, 64), 4)
    assert set(plan.weight_products(0)) == {"weights"}
    assert 1 in stored(plan, "p['up']")
    assert 0 in stored(plan, "p['down']")


def test_a_slow_network_leaves_the_step_whole_until_memory_runs_out():
    step, args = perceptron(16, 32)
    module, _ = traced(step, *args)
    planner = planner_for(module, 4, dataclasses.replace(CLUSTER, within_host=Link(1.0, 1e3)))
    free = planner.plan()
    assert free.forecasts[0].communicating == 0
    tight = planner.plan(free.memory / 2)
    assert tight.memory <= free.memory / 2
    assert tight.seconds > free.seconds


@pytest.mark.parametrize(
    ("devices", "options"),
    [
        (3, {"splits": {"p['up']": 1, "p['down']": -2}}),
        (
            6,
            {"mesh": (2, 3), "splits": {"x": (0, None), "p['up']": (None, 1), "*down']": (..., 0)}},
        ),
    ],
)
def test_hints_hold_where_the_arrays_are_used(devices, options):
    plan = checked_plan(*perceptron(101, 5), devices, **options)
    assert set(plan.weight_products(len(plan.mesh) - 1)) == {"weights"}
    assert stored(plan, "p['up']")[-1] == 1


def test_batch_norm_and_dropout_see_the_whole_batch():
    layers = nn.Conv2d(2, 4, 3, dtype=float), nn.BatchNorm2d(4, dtype=float), nn.Dropout(0.3)
    model = nn.Sequential(*layers, nn.MaxPool2d(2))

    def step(model, optimizer, x):
        optimizer.step(model, sorus.grad(lambda model: (model(x) ** 3).mean())(model))

    args = model, optim.SGD(model, lr=0.1), RNG.normal(size=(7, 2, 6, 6))
    assert set(checked_plan(step, args, 3, splits={"x": 0}).weight_products(0)) == {"data"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": {"q": 0}}, r"splits names 'q', but the step's arrays are .*p\['up'\]"),
        ({"splits": {"x": 2}}, r"splits has \[2\] for 'x', but x is f64\[3, 4\]"),
        ({"splits": {"x": 0}}, r"x, which is f64\[3, 4\], to be cut into more parts"),
        ({"mesh": (3, 2)}, "doesn't have the 4 devices"),
        ({"stages": 3}, "4 devices can't form 3 equal stages"),
        ({"micro_batches": 2}, "micro_batches=2 doesn't divide the batch: axis 0 of x has size 3"),
        ({"stages": ["x"]}, "a stage can't start at"),
    ],
)
def test_requests_that_do_not_suit_the_step(options, message):
    step, args = perceptron(3, 4)
    with pytest.raises(sorus.SorusError, match=message):
        planner_for(traced(step, *args)[0], 4, **options).plan()


@pytest.mark.parametrize(
    "options",
    [
        {"mesh": (2, 0)},
        {"mesh": "2"},
        {"stages": True},
        {"stages": "block"},
        {"stages": 2, "micro_batches": 1},
        {"micro_batches": 2.0},
        {"splits": ["x"]},
        {"splits": {"x": "rows"}},
        {"splits": {"x": (0, 1)}},
        {"memory_limit": "lots"},
    ],
)
def test_bad_options(options):
    with pytest.raises(sorus.SorusError, match=[*options][-1]):
        parallel.jit(**options)


def test_explicit_collectives_are_refused():
    module, _ = traced(lambda x: parallel.all_reduce(x), np.ones(4))
    with pytest.raises(sorus.SorusError, match="inserts the collectives itself"):
        planner_for(module, 2)
