"""What real ranks do with `parallel.jit`. Each function runs on all of them."""

import copy
import itertools
import json
import pathlib
import re
import runpy

import numpy as np
import pytest

import sorus
from sorus import nn, optim, parallel

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples" / "train_parallel.py"
MEGATRON = {"*.qkv.weight": 0, "*.merge.weight": 1, "*.up.weight": 0, "*.down.weight": 1}


def example_losses(*options):
    train = runpy.run_path(str(EXAMPLE))["train"]
    losses = [list(train(**each))[-1] for each in options]
    if parallel.rank() == 0:
        print("losses", json.dumps(losses))


def step(model, optimizer, x, y):
    def loss(model):
        return np.mean((model(x) - y) ** 2)

    value, gradients = sorus.value_and_grad(loss)(model)
    optimizer.step(model, gradients)
    return value


def problem(*widths, rows=11, norm=False):
    nn.manual_seed(1)
    pairs = ((nn.Linear(a, b), nn.Tanh()) for a, b in itertools.pairwise(widths))
    model = nn.Sequential(*[nn.BatchNorm1d(widths[0])] * norm, *itertools.chain(*pairs))
    numbers = np.random.default_rng(0)
    x, y = (numbers.normal(size=(rows, n)).astype(np.float32) for n in (widths[0], widths[-1]))
    return model, optim.SGD(model, lr=0.1, momentum=0.9), x, y


def assert_same_state(found, expected):
    found, expected = parallel.gather(found).state_dict(), expected.state_dict()
    for name, x in expected.items():
        np.testing.assert_allclose(found[name], x, 1e-4, 1e-6, err_msg=name)


def uneven_sizes_and_resuming(path):
    """Nothing divides evenly, and each rank loads another number of rows."""
    model, optimizer, x, y = problem(5, 9, 7, norm=True)
    alone = copy.deepcopy((model, optimizer))
    parallel.distribute((model, optimizer))
    splits = {"x": (0, None), "model.1.weight": (None, 0), "model.3.weight": (None, 1)}
    compiled = parallel.jit(step, mesh=(2, 2), splits=splits)
    own = np.split(x, [1, 1, 7])[parallel.rank()]
    for _ in range(3):
        found = compiled(model, optimizer, parallel.from_local(own), y)
        np.testing.assert_allclose(found, sorus.jit(step)(*alone, x, y), 1e-5)
    assert model[1].weight.local.shape == (5 - parallel.rank() % 2, 5)
    assert_same_state(model, alone[0])
    sorus.save_checkpoint(path, (model, optimizer))


def resume(path):
    model, optimizer, x, y = problem(5, 9, 7, norm=True)
    alone = copy.deepcopy((model, optimizer))
    sorus.load_checkpoint(path, parallel.distribute((model, optimizer)))
    parallel.jit(step)(model, optimizer, x, y)
    for _ in range(4):
        sorus.jit(step)(*alone, x, y)
    assert_same_state(model, alone[0])


def the_smallest_limit_works():
    model, optimizer, x, y = problem(128, 128, 128, 128, rows=4)
    alone = copy.deepcopy((model, optimizer))
    parallel.distribute((model, optimizer))
    with pytest.raises(sorus.SorusError, match="no plan fits in 1,000 bytes") as refusal:
        parallel.jit(step, memory_limit=1000)(model, optimizer, x, y)
    least = int(re.search(r"limit is ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    parallel.jit(step, memory_limit=least)(model, optimizer, x, y)
    sorus.jit(step)(*alone, x, y)
    assert_same_state(model, alone[0])
    assert model[0].weight.local.size < 128 * 128


def disagreements():
    rank, x = parallel.rank(), np.ones((4, 3), np.float32)
    for function, argument, message in [
        (np.sum, x[: 2 + rank], r"which step to run:(?s:.*)f32\[2, 3\](?s:.*)f32\[3, 3\]"),
        ([np.sin, np.cos][rank], x, "what the step computes"),
        (np.sum, x * rank, "pass different arrays(?s:.*)from_local"),
    ]:
        with pytest.raises(sorus.SorusError, match=message):
            parallel.jit(lambda x, function=function: function(x))(argument)
    steps = [parallel.jit(lambda x: x + 1), parallel.jit(lambda x: x * 2)]
    # Only one rank's array needs a copy, and both get on.
    assert [each(np.asarray(x, order="CF"[rank]))[0, 0] for each in steps] == [2, 2]
    with pytest.raises(sorus.SorusError, match="disagree about which step to run"):
        steps[rank](x)


def on_four(path):
    example_losses({}, {"stages": 2})
    uneven_sizes_and_resuming(path)


def on_two(path):
    example_losses({}, {"splits": MEGATRON})
    resume(path)
    the_smallest_limit_works()
    disagreements()
