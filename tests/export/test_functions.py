"""Exported functions, loaded back and compared with their plain runs."""

import copy
import re
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from support.pages import run_examples

import sorus
from sorus import nn, optim
from sorus.exporting.functions import plan_for


class Tracker:
    def __init__(self):
        self.calls, self.is_fresh, self.gain = 0, True, 3.0
        self.pair = np.zeros(3), np.ones(3)
        self.params = {"w": np.arange(3.0), "unchanged": np.arange(3.0)}


class Report(NamedTuple):
    calls: int
    rest: dict


TOTALS, TABLE = {"sum": np.zeros(())}, np.arange(2000.0)


def observe(tracker, batch, scale):
    x = batch["x"] - batch["y"]
    tracker.calls += 1
    tracker.is_fresh = False
    tracker.pair = tracker.pair[1], tracker.pair[0] + x.sum(axis=0)
    tracker.params = {**tracker.params, "w": tracker.params["w"] * scale + tracker.gain}
    TOTALS["sum"] += TABLE[tracker.calls]
    return x[x > 0], None, tracker.params["unchanged"]


def reset(same):
    same.calls, same.is_fresh = 0, True


def report(same):
    return Report(same.calls, {"fresh": same.is_fresh, "pair": same.pair, "sum": TOTALS["sum"]})


def leaves(tree):
    if isinstance(tree, tuple | dict):
        return [x for y in (tree.values() if type(tree) is dict else tree) for x in leaves(y)]
    return [] if tree is None else [tree]


def test_entry_points_share_rebound_and_captured_state(tmp_path):
    tracker, x = Tracker(), np.ones((2, 3))
    functions = {"observe": sorus.jit(observe), "reset": reset, "report": report}
    examples = {
        "observe": (tracker, {"x": x, "y": x}, 1.0),
        "reset": [tracker],
        "report": [tracker],
    }
    axes = {"batch.x": {0: "n"}, "batch.y": {-2: "n"}}
    sorus.export(functions, examples, tmp_path, dynamic_axes=axes)
    assert (tracker.calls, TOTALS["sum"]) == (0, 0)
    header, model = (tmp_path / "model.h").read_text(), sorus.load_export(tmp_path)
    assert re.findall(r'put \d "(.*?)"', header) == [
        *("batch.x", "batch.y", "scale", "output.0", "output.2"),
        *("calls", "rest.fresh", "rest.pair.0", "rest.pair.1", "rest.sum"),
    ]
    names = "calls", "is_fresh", "pair.0", "pair.1", "params.w"
    assert set(model.state) == {"TOTALS.sum", *(f"tracker.{name}" for name in names)}

    def agree(function, *inputs):
        arguments = ({"x": inputs[0], "y": inputs[1]}, inputs[2]) if inputs else ()
        found = model.run(*inputs, entry=function.__name__)
        for a, b in zip(found, leaves(function(tracker, *arguments)), strict=True):
            np.testing.assert_allclose(a, b, strict=True)

    for rows in 4, 0, 1, 50:
        agree(observe, *np.random.default_rng(rows).normal(size=(2, rows, 3)), 0.5)
        agree(report)
        if rows == 0:
            agree(reset)
            agree(report)
    model.save(tmp_path / "state")
    tree = {"tracker": Tracker(), "TOTALS": {"sum": np.zeros(())}}
    restored = sorus.load_checkpoint(tmp_path / "state", tree)["tracker"]
    assert (restored.calls, restored.is_fresh, tree["TOTALS"]) == (2, False, TOTALS)
    assert type(restored.calls) is int
    np.testing.assert_allclose(restored.params["w"], tracker.params["w"])
    with pytest.raises(sorus.SorusError, match=r"TOTALS\.sum: float64\[\] in the file, not in"):
        sorus.load_checkpoint(tmp_path / "state", {"tracker": Tracker()})
    TOTALS["sum"][...] = 0


def test_half_precision_training_with_a_frozen_layer_that_is_stored_once(tmp_path):
    rng = np.random.default_rng(0)
    frozen = rng.normal(0, 0.1, (256, 128)).astype(np.float32)
    p = {"w": rng.normal(0, 0.1, (128, 2)).astype(np.float16), "b": np.zeros(2, ml_dtypes.bfloat16)}
    start = p, optim.SGD(p, lr=0.1, momentum=0.5, accumulate=2), sorus.random.Generator(1)

    def predict(p, x):
        return np.tanh(x @ frozen) @ p["w"] + p["b"].astype(np.float32)

    def step(p, opt, noise, x):
        targets = noise.normal(1, 0.1, (len(x), 2), np.float32)
        loss, grads = sorus.value_and_grad(lambda p: np.mean((predict(p, x) - targets) ** 2))(p)
        assert np.isfinite(loss), f"the loss is {loss:.2f} for {x.shape}, {loss > 0}, {x}"
        opt.step(p, grads)
        return loss

    x = rng.normal(size=(8, 256)).astype(np.float16)
    examples = {"step": (*start, x), "predict": (p, x)}
    sorus.export(
        {"step": step, "predict": predict}, examples, tmp_path, dynamic_axes={"x": {0: "n"}}
    )
    assert 1 < (tmp_path / "model.weights").stat().st_size / frozen.nbytes < 1.2
    model, own, compiled = sorus.load_export(tmp_path), copy.deepcopy(start), sorus.jit(step)
    assert model.state["p.w"].dtype == np.float16
    for rate in 0.1, 0.1, 0.0, 0.02, 0.02, 0.02:
        model.state["opt.lr"][...] = own[1].lr = rate
        np.testing.assert_allclose(model.run(x)[0], compiled(*own, x), rtol=1e-4)
    np.testing.assert_allclose(model.run(x, entry="predict")[0], predict(own[0], x), atol=5e-3)

    weights = model.state["p.w"].copy()
    text = r"line \d+, in `assert .*`: AssertionError: the loss is -?nan for \(3, 256\), False, <"
    for _ in range(2):
        with pytest.raises(sorus.SorusError, match=text):
            model.run(x[:3] * np.nan)
    model.save(tmp_path / "state")
    resumed = sorus.load_export(tmp_path)
    resumed.load(tmp_path / "state")
    assert resumed.run(x) == model.run(x)
    restored = sorus.load_checkpoint(
        tmp_path / "state", dict(zip(("p", "opt", "noise"), own, strict=True))
    )
    np.testing.assert_array_equal(restored["p"]["w"], weights)


def planned(function, *arguments, **options):
    """The names of the inputs and of the state."""
    plan = plan_for(function, arguments, options.get("state"), options.get("dynamic_axes"))
    (entry,) = plan.entries
    inputs = entry.module.input_names[: len(entry.module.input_names) - len(entry.state)]
    return inputs, [stored.public_name for stored in plan.state]


def test_what_is_an_input_state_or_a_constant():
    def descend(p, settings, x):
        p["w"] -= settings["lr"] * settings["mask"] * x
        return p["frozen"]

    x = np.ones(2)
    arguments = {"w": np.ones(2), "frozen": np.ones(2)}, {"lr": 0.1, "mask": x, "unused": 1}, x
    settings = ["settings.lr", "settings.mask", "settings.unused"]
    assert planned(descend, *arguments) == ([*settings, "x"], ["p.w"])
    assert planned(descend, *arguments, state=("p", "settings")) == (["x"], ["p.w", "settings.lr"])
    assert planned(descend, *arguments, state=()) == (["p.w", "p.frozen", *settings, "x"], [])
    layer, images = nn.BatchNorm1d(2), np.ones((3, 2), np.float32)
    assert planned(lambda net, x: net(x), layer.eval(), images) == (["x"], [])
    assert planned(layer, images)[1] == []
    assert "self.running_mean" in planned(layer.train(), images)[1]
    assert "self.running_mean" in planned(layer.forward, images)[1]


def test_a_number_that_is_needed_at_compile_time_is_no_input():
    def total(x, axis, scale):
        return x.sum(axis) * scale

    with pytest.warns(UserWarning, match="needs axis at compile time.* always uses 1"):
        assert planned(total, np.ones((2, 2)), 1, 2) == (["x", "scale"], [])
    static = sorus.jit(total, static_argnames=("axis", "scale"))
    assert planned(static, np.ones((2, 2)), 1, 2) == (["x"], [])


def test_a_setting_that_is_part_of_one_entry_point_is_constant_in_all():
    functions = {"axis": lambda p, x: x.sum(p["n"]), "scale": lambda p, x: x * p["n"] * p["m"]}
    examples = dict.fromkeys(functions, ({"n": 1, "m": 2}, np.ones((2, 2))))
    assert [stored.name for stored in plan_for(functions, examples, "p", None).state] == ["p.m"]


def test_an_object_is_the_same_state_whether_captured_or_passed(tmp_path):
    tracker, p = Tracker(), {"w": np.ones(1)}
    opt = optim.SGD(p)

    def count(limit):
        assert tracker.calls < limit, "%d calls of %s" % (tracker.calls, limit)  # noqa: UP031
        tracker.calls += 1
        opt.step(p, p)

    functions = {"count": count, "reset": reset}
    sorus.export(functions, {"count": (1,), "reset": (tracker,)}, tmp_path)
    model = sorus.load_export(tmp_path)
    assert model.state["opt.lr"] == 1e-3
    for _ in range(2):
        model.run(1)
        with pytest.raises(sorus.SorusError, match=r"AssertionError: 1 calls of 0$"):
            model.run(0)
        model.run(entry="reset")


def test_views_that_the_state_can_not_stand_for_are_refused():
    def through_a_reshape(a, b):
        a.reshape(-1)[0] = b.sum()

    a = np.ones((2, 3))
    with pytest.raises(sorus.SorusError, match="reads it through another view"):
        planned(through_a_reshape, a, a[...])
    with pytest.raises(sorus.SorusError, match="a is not row-major"):
        planned(through_a_reshape, a.T, a.copy())


def test_the_manual():
    run_examples("docs/export.md")


def printing(p, x):
    if x.sum() > 0:
        print("sum", x.sum())


def returning_apart(p, x):
    if x.sum() > 0:
        return None
    return x


def switching_modes(p, x):
    p["mode"] = "eval"


def appending(p, x):
    p["log"].append(x.sum())


def widening(p, x):
    p["n"] = p["n"] + x[0]


def starting_as_none(p, x):
    p["last"] = x


def aliasing(p, x):
    p["a"] = p["b"]


def untying(p, x):
    p["tied"] = p["tied"] + 1


def writing_to_a_view(p, x):
    p["view"] += p["a"][0]


def counting_axes(p, x):
    p["n"] += 1
    return x.sum(p["n"] - 1)


def listing(p, x):
    return np.array(x.tolist()[::-1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (printing, r"line \d+, in `print\(\"sum\", x.sum\(\)\)`: this needs Python"),
        (returning_apart, r"in `return .*`: an exported function must return the same types"),
        (lambda p, x: (x, "text"), "only arrays and numbers, but output.1 is a str"),
        (switching_modes, r"leaves p\['mode'\] changed.* Set it back"),
        (appending, r"adds to p\['log'\]"),
        (widening, r"changes p\['n'\] from .*int.* to .*float64"),
        (starting_as_none, r"sets p\['last'\].* Start it as an array"),
        (aliasing, r"makes p\['a'\] share memory"),
        (untying, "is tied to another array"),
        (writing_to_a_view, r"p\.view and p\.a overlap"),
        (counting_axes, r"p\['n'\] must vary in the export.*line \d+"),
        (listing, r"the size 'rows' must vary in the export.*line \d+"),
    ],
)
def test_what_needs_python_is_refused(function, message, tmp_path):
    a, tied = np.ones(2), np.ones(2)
    p = {"a": a, "b": np.ones(2), "tied": tied, "also": tied, "n": 0, "log": [], "last": None}
    p |= {"mode": "train"} | ({"view": a[:1]} if function is writing_to_a_view else {})
    with pytest.raises(sorus.SorusError, match=message):
        sorus.export(function, (p, a + 1), tmp_path, state="p", dynamic_axes={"x": {0: "rows"}})
    assert not list(tmp_path.iterdir())


def accumulate(total, x, y):
    total += x.sum() + y.sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"example_args": np.ones(2)}, r"must be a tuple, not ndarray: write \(x,\)"),
        ({"fn": {"a": accumulate}}, "a dict of example arguments with the same keys"),
        ({"fn": {"a": 1}, "example_args": {"a": ()}}, "an entry point is a name and a function"),
        ({"fn": "model.onnx"}, "a model has its own inputs and sizes"),
        ({"state": "z"}, "state has 'z', but the parameters are total, x, y"),
        ({"dynamic_axes": ["x"]}, "must look like"),
        ({"dynamic_axes": {"total": {0: "n"}}}, "the input arrays are x, y"),
        ({"dynamic_axes": {"x": {1: "n"}}}, r"the axis 1, but x is \(2,\)"),
        ({"dynamic_axes": {"x": {0: "n"}, "y": {0: "n"}}}, "'n' is 2, but 3 on axis 0 of y"),
        ({"directory": None}, "must be the path of a folder"),
        ({"name": "../up"}, "must be a C identifier"),
        ({"name": "pthread"}, "belong to a library"),
        ({"target": "vax"}, "unknown target 'vax'"),
        ({"cpu": "z80"}, "unknown CPU 'z80'"),
    ],
)
def test_bad_options(options, message, tmp_path):
    arguments = np.zeros(1), np.ones(2), np.ones(3)
    usual = {"fn": accumulate, "example_args": arguments, "directory": tmp_path / "out"}
    with pytest.raises(sorus.SorusError, match=message):
        sorus.export(**usual | options)
    assert not list(tmp_path.iterdir())
