import copy
import dataclasses
import math

import ml_dtypes
import numpy as np
import pytest
from support.jit import assert_same, compiling, on_reference
from support.training import assert_identical, launches

import sorus
from sorus import optim


def step(model, opt, grads):
    return opt.step(model, grads)


@pytest.fixture(params=["plain", "jit"])
def run(request):
    with on_reference():
        yield step if request.param == "plain" else sorus.jit(step)


def tree(seed, dtype=np.float64):
    rng = np.random.default_rng(seed)
    return {"w": rng.normal(size=(5, 4)).astype(dtype), "b": rng.normal(size=4).astype(dtype)}


def torch_weights(model):
    torch = pytest.importorskip("torch")
    return torch, {name: torch.tensor(x, requires_grad=True) for name, x in model.items()}


RULES = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0.01, "weight_decay": 0.2}),
    ("AdamW", {"lr": 0.1}),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("name", "options"), RULES)
def test_rules_follow_torch_and_skip_none(run, name, options, dtype):
    model = tree(0, dtype)
    torch, weights = torch_weights(model)
    opt = getattr(optim, name)(model, **options)
    theirs = getattr(torch.optim, name)(weights.values(), **options)
    for i in range(8):
        grads = tree(i + 1, dtype) | ({"b": None} if i in (0, 1, 5) else {})
        assert run(model, opt, grads) is True
        for key, g in grads.items():
            weights[key].grad = None if g is None else torch.tensor(g)
        theirs.step()
        assert_same(model, {key: w.detach().numpy() for key, w in weights.items()})
    assert opt.steps == 8


def test_clipping_accumulation_and_partial_decay_follow_torch(run):
    model = tree(0)
    torch, weights = torch_weights(model)
    limits = {"max_grad_norm": 2.5, "max_grad_value": 0.6}
    opt = optim.AdamW(model, 0.1, decay=lambda name, w: w.ndim > 1, accumulate=3, **limits)
    groups = [{"params": [weights["w"]]}, {"params": [weights["b"]], "weight_decay": 0}]
    theirs = torch.optim.AdamW(groups, 0.1)
    for i in range(15):
        # `b` misses the start of one update, the end of another, and the whole of a third.
        grads = tree(i + 1) | ({"b": None} if i in (0, 5, 6, 7, 8) else {})
        sum(
            (weights[k] * torch.tensor(g)).sum() / 3 for k, g in grads.items() if g is not None
        ).backward()
        assert run(model, opt, grads) is (i % 3 == 2)
        if i % 3 == 2:
            norm = torch.nn.utils.clip_grad_norm_(weights.values(), 2.5)
            torch.nn.utils.clip_grad_value_(weights.values(), 0.6)
            theirs.step()
            theirs.zero_grad()
            assert opt.grad_norm == pytest.approx(norm.item())
        assert_same(model, {key: w.detach().numpy() for key, w in weights.items()})
    assert opt.steps == 5


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (optim.constant_schedule(0.5), [0.5] * 3),
        (optim.step_schedule(2, 0.1), [1, 1, 0.1, 0.1, 0.01]),
        (optim.exponential_schedule(0.5), [1, 0.5, 0.25]),
        (optim.cosine_schedule(3, final=0.2), [1, 0.8, 0.4, 0.2, 0.2]),
        (optim.warmup_schedule(4), [0.25, 0.5, 0.75, 1, 1, 1]),
        (optim.warmup_schedule(2, optim.cosine_schedule(2)), [0.5, 1, 1, 0.5, 0, 0]),
        (lambda step: 1 / math.sqrt(step) if step > 1 else 1, [1, 1, 2**-0.5, 3**-0.5]),
    ],
)
def test_schedules(run, schedule, factors):
    w = np.zeros(1)
    opt = optim.SGD(w, lr=2, schedule=schedule)
    for i, factor in enumerate(factors):
        w[...] = 0
        run(w, opt, -np.ones(1))
        assert w[0] / 2 == pytest.approx(factor) == schedule(i)


class Linear:
    _buffers = ("calls",)

    def __init__(self, weight):
        self.weight, self.calls, self.gain = weight, np.zeros(()), 0.5


@dataclasses.dataclass
class Model:
    layers: list
    shift: float
    tilt: np.float32


def loss(model, x):
    for layer in model.layers:
        x = np.tanh(x @ layer.weight) * layer.gain
    return np.mean((x * model.tilt + model.shift - 1) ** 2)


def train(model, opt, x):
    value, grads = sorus.value_and_grad(lambda m: opt.scale_loss(loss(m, x)))(model)
    opt.step(model, grads)
    return value


def tied_model():
    w, u = np.random.default_rng(0).normal(size=(2, 4, 4))
    return Model([Linear(w), Linear(u), Linear(w)], 0.1, np.float32(1))


def test_a_tied_weight_gets_one_update_with_the_summed_gradient(run):
    w, single = np.ones(3), np.ones(3)
    opt, plain = optim.Adam([w, w], 0.1, weight_decay=1), optim.Adam(single, 0.1, weight_decay=1)
    for g in np.random.default_rng(0).normal(size=(3, 2, 3)):
        run([w, w], opt, list(g))
        plain.step(single, g.sum(axis=0))
    assert_same(w, single)


def test_one_native_step_serves_a_run_with_every_option():
    def start():
        model, schedule = tied_model(), optim.warmup_schedule(2, optim.cosine_schedule(9))
        scale = optim.LossScale(256, growth_interval=3)
        options = {"schedule": schedule, "max_grad_norm": 0.5, "accumulate": 2}
        return model, optim.AdamW(model, 0.05, loss_scale=scale, **options)

    ours, theirs, compiled = start(), start(), sorus.jit(train)
    batches = np.random.default_rng(1).normal(size=(12, 6, 4))
    batches[4] = np.nan
    with compiling() as modules:
        for i, x in enumerate(batches):
            ours[1].lr = 0.05 / (i + 1)
            compiled(*ours, x)
    assert len(modules) == 1
    assert not any(node.op.name == "host" for node in modules[0].walk())
    model, opt = theirs
    with on_reference():
        gradient = sorus.grad(lambda model, x: opt.scale_loss(loss(model, x)))
        for i, x in enumerate(batches):
            opt.lr = 0.05 / (i + 1)
            opt.step(model, gradient(model, x))
    assert ours[1].steps == opt.steps == 5
    assert_same(ours[1].state, opt.state, 1e-6)
    assert_same([vars(x) for x in ours[0].layers], [vars(x) for x in model.layers], 1e-6)
    assert_same((ours[0].shift, ours[0].tilt), (model.shift, model.tilt), 1e-6)
    assert loss(model, batches[0]) < loss(tied_model(), batches[0])


def test_a_whole_run_compiles_with_its_optimizer():
    def fit(w, target):
        opt = optim.Adam(w, 0.1)
        for _ in range(50):
            opt.step(w, w - target)
            opt.lr *= 0.99
        return opt.steps

    w, plain = np.zeros(3), np.zeros(3)
    assert sorus.jit(fit)(w, np.ones(3)) == fit(plain, np.ones(3)) == 50
    assert_same(w, plain)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("rule", [optim.SGD, optim.Adam])
def test_half_parameters_follow_float32_ones(run, rule, dtype):
    # Each update is below the weight's precision, and a squared gradient below float16's range.
    w, wide, g = np.ones(2, dtype), np.ones(2, np.float32), np.array([2**-14, -0.5], dtype)
    opt, exact = rule(w, 1e-4), rule(wide, 1e-4)
    for _ in range(100):
        run(w, opt, g)
        exact.step(wide, g)
    assert_identical(w, wide.astype(dtype))
    assert w[1] > 1


def test_loss_scaling_skips_an_overflowed_step_entirely(run):
    model, scale = tree(0), optim.LossScale(8, growth_interval=2, minimum=2, maximum=16)
    plain_model = copy.deepcopy(model)
    opt, plain = optim.Adam(model, loss_scale=scale), optim.Adam(plain_model)
    script = [(1, 8), (np.inf, 4), (1, 4), (np.nan, 2), (-np.inf, 2), (1, 2), (1, 4), (1, 4)]
    for i, (value, expected) in enumerate([*script, (1, 8), (1, 8), (1, 16), (1, 16), (1, 16)]):
        grads = tree(i + 1)
        grads["b"][2] = value
        before = copy.deepcopy((model, opt.state, opt.steps))
        stepped = run(model, opt, {name: g * scale.scale for name, g in grads.items()})
        assert (stepped, scale.scale) == (value == 1, expected)
        if stepped:
            plain.step(plain_model, grads)
        else:
            assert_identical((model, opt.state, opt.steps), before)
    assert_same((model, opt.state), (plain_model, plain.state))


def test_scale_loss_changes_only_the_gradient():
    w = np.array([1.0, 2.0])
    for scale, factor in (None, 1), (optim.LossScale(8), 8):
        opt = optim.SGD(w, loss_scale=scale)
        with on_reference():
            value, g = sorus.value_and_grad(lambda w, opt: opt.scale_loss(w @ w))(w, opt)
        assert (value, list(g), opt.scale_loss(5.0)) == (5, [2 * factor, 4 * factor], 5)


@pytest.mark.parametrize(
    ("make", "dtype", "passes"),
    [
        (lambda m: optim.SGD(m, momentum=0.9, nesterov=True), np.float32, 1),
        (lambda m: optim.AdamW(m, schedule=optim.warmup_schedule(5)), np.float32, 1),
        (lambda m: optim.Adam(m, max_grad_value=1), np.float16, 1),
        (lambda m: optim.AdamW(m, max_grad_norm=1, loss_scale=optim.LossScale()), np.float32, 1),
        (lambda m: optim.AdamW(m, accumulate=4, loss_scale=optim.LossScale()), np.float32, 2),
    ],
)
def test_each_parameter_is_updated_in_one_pass_in_place(make, dtype, passes):
    model = [np.ones((40, 50), dtype), np.ones(2000, dtype)]
    found = launches(step, model, make(model), copy.deepcopy(model), of_size=2000)
    assert [launch.is_copy for launch in found] == [False] * passes * len(model)


def test_updates_after_a_backward_pass_need_no_copies():
    def train(model, opt, x, labels):
        def loss(model):
            logits = np.tanh(x @ model[0]) @ model[1]
            return -logits[np.arange(len(x)), labels].sum()

        value, grads = sorus.value_and_grad(loss)(model)
        opt.step(model, grads)
        return value

    model, x = [np.ones((50, 60)), np.ones((60, 50))], np.ones((8, 50))
    found = launches(train, model, optim.AdamW(model), x, np.arange(8), of_size=3000)
    writers = [s for s in found if any(v.buffer.root.home.name == "CALLER" for v in s.writes)]
    assert [(s.is_copy, len(s.writes)) for s in writers] == [(False, 3)] * 2


def test_symbolic_sizes_and_changing_settings_add_no_checks():
    compiled = sorus.jit(step)
    with on_reference() as modules:
        for n in 3, 5, 7:
            model = [np.ones((n, n + 1)), np.ones(n)]
            opt = optim.AdamW(model, weight_decay=1 / n, max_grad_norm=math.inf)
            compiled(model, opt, copy.deepcopy(model))
    assert len(modules) == 2
    assert not any(node.effect or node.regions for node in modules[1].walk())
    assert opt.grad_norm == pytest.approx(63**0.5)


ONES = np.ones((2, 2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.SGD(ONES, lr=-1), "lr must be at least 0"),
        (lambda: optim.SGD(ONES, lr=np.nan), "lr must be at least 0"),
        (lambda: optim.SGD(ONES, lr="0.1"), "lr must be a number"),
        (lambda: optim.SGD(ONES, lr=optim.cosine_schedule(5)), "schedule="),
        (lambda: optim.SGD(ONES, nesterov=True), "needs momentum"),
        (lambda: optim.Adam(ONES, betas=(0.9, 1)), r"betas\[1\] .* below 1"),
        (lambda: optim.Adam(ONES, betas=0.9), "two numbers"),
        (lambda: optim.Adam(ONES, accumulate=0), "accumulate"),
        (lambda: optim.Adam(ONES, max_grad_norm=-1), "max_grad_norm"),
        (lambda: optim.Adam(ONES, loss_scale=1024), "LossScale"),
        (lambda: optim.Adam(ONES, schedule=0.1), "function"),
        (lambda: optim.Adam({"n": np.arange(3)}), "no floats"),
        (lambda: optim.Adam((ONES, 0.5)), "a number can't be updated"),
        (lambda: optim.Adam([ONES, ONES.T]), "0 and 1 overlap"),
        (lambda: optim.Adam({"w": np.broadcast_to(1.0, 3)}), "w is read-only"),
        (lambda: optim.LossScale(initial=2**20), "maximum"),
        (lambda: optim.cosine_schedule(0), "steps"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(sorus.SorusError, match=message):
        make()


@pytest.mark.parametrize(
    ("other", "grads", "message"),
    [
        ({}, {"w": np.ones((5, 4))}, "no gradient for 'b'"),
        ({}, tree(1) | {"c": ONES}, r"\['c'\], which are not parameters"),
        ({}, tree(1) | {"b": np.ones(1)}, "gradient of 'b' has another shape"),
        ({}, tree(1) | {"b": np.ones((1, 4))}, "gradient of 'b' has another shape"),
        ({"c": ONES}, tree(1), r"only one of them has \['c'\]"),
        ({"b": np.ones(1)}, tree(1), "made for: 'b' has another shape"),
    ],
)
def test_a_step_that_does_not_fit_changes_nothing(run, other, grads, message):
    model, opt = tree(0), optim.Adam(tree(0))
    with pytest.raises(sorus.SorusError, match=message):
        run(model | other, opt, grads)
    assert_identical((model, opt), (tree(0), optim.Adam(tree(0))))


def test_none_freezes_a_whole_part(run):
    model = {"body": tree(0), "body2": tree(0)}
    run(model, optim.AdamW(model), {"body": None, "body2": tree(1)})
    assert_identical(model["body"], tree(0))
    assert (model["body2"]["w"] != tree(0)["w"]).all()
