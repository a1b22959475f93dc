"""Random operators: each draw is an effect."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto
from scipy import stats
from support.cpu import HOST
from support.foreign import ExportedProgram
from support.onnx_models import ENGINES, model, node, parsed, single

import sorus
from sorus.native.target import target_for

COUNT = 20_000


@pytest.mark.parametrize("seed", ["", ", seed=1.0"])
def test_nodes_turns_and_runs_all_draw_afresh(load, seed):
    draw = f"RandomUniform<shape=[8]{seed}>()"
    run = load(
        parsed(f"""g (int64 n) => (float[8] a, float[8] b, float[n, 8] turns) {{
            a = {draw}
            b = {draw}
            turns = Loop(n, "") <body = turn (int64 i, bool c) => (bool d, float[8] x) {{
                d = Identity(c)
                x = {draw}
            }}>
        }}""")
    )
    rows = np.vstack([x for _ in range(2) for x in run({"n": np.array(3)})])
    assert len(np.unique(rows, axis=0)) == len(rows) == 10


def test_only_a_seed_repeats_a_sequence():
    def sequence(engine, **seed):
        run = ENGINES[engine](single("RandomNormal", {}, shape=[3], **seed))
        return np.stack([run({})[0] for _ in range(3)]).tolist()

    first = sequence("session", seed=1.0)
    assert first == sequence("session", seed=1.0) == sequence("reference", seed=1.0)
    assert first != sequence("reference", seed=1.5)
    assert sequence("session") != sequence("session")


@pytest.mark.parametrize("target", [HOST, target_for("wasm32-wasi")], ids=["host", "wasm32"])
def test_an_exported_program_draws_without_python(target):
    nodes = [
        node("RandomNormal", "", "a", shape=[3], seed=1.0),
        node("RandomNormal", "", shape=[3]),
    ]
    made = model(nodes, {}, "a y")
    program = ExportedProgram.of_onnx(made, target)
    (seeded, first), (again, second) = program.run([]), program.run([])
    assert seeded.tolist() == again.tolist() == ENGINES["reference"](made)({})[0].tolist()
    assert first.tolist() != second.tolist()


def test_threads_share_one_sequence():
    made = single("RandomUniform", {}, shape=[2], seed=3.0)
    shared, alone = ENGINES["session"](made), ENGINES["session"](made)
    with ThreadPoolExecutor(4) as pool:
        drawn = [tuple(x) for (x,) in pool.map(shared, [{}] * 400)]
    assert sorted(drawn) == sorted(tuple(alone({})[0]) for _ in drawn)


def test_a_forked_child_draws_other_numbers():
    run, (reader, writer) = ENGINES["session"](single("RandomNormal", {}, shape=[3])), os.pipe()
    run({})
    if not (child := os.fork()):
        try:
            os.write(writer, run({})[0].tobytes())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        theirs = pipe.read()
    os.waitpid(child, 0)
    assert len(theirs) == 12
    assert theirs != run({})[0].tobytes()


def test_distributions():
    double, half = {"dtype": TensorProto.DOUBLE}, {"dtype": TensorProto.FLOAT16}
    nodes = [
        node("RandomUniformLike", "x", "u", low=-1.0, high=3.0, seed=0.0),
        node("RandomUniformLike", "x", "u64", seed=0.0, **double),
        node("RandomUniformLike", "x", "u16", seed=0.0, **half),
        node("RandomNormalLike", "x", "n", mean=2.0, scale=3.0, seed=0.0),
        node("RandomNormalLike", "x", "n64", seed=0.0, **double),
        node("Bernoulli", "x", "coins", seed=0.0),
        node("Multinomial", "logits", "picks", sample_size=COUNT, seed=0.0),
    ]
    with np.errstate(divide="ignore"):
        feeds = {"logits": np.log(np.float32([[0, 1, 0, 3, 0]])) + 500}
    feeds["x"] = np.tile(np.float32([0, 0.3, 1, 0.3]), COUNT // 4)
    made = model(nodes, {"x": ["n"], "logits": ["b", "c"]}, [x.output[0] for x in nodes])
    u, u64, u16, n, n64, coins, picks = ENGINES["session"](made)(feeds)
    laws = stats.uniform(-1, 4), stats.uniform(), stats.norm(2, 3), stats.norm()
    for sample, law in zip((u, u64, n, n64), laws, strict=True):
        assert stats.kstest(sample, law.cdf).pvalue > 0.001
    assert (u64.dtype, n64.dtype, u16.dtype, picks.dtype) == ("f8", "f8", "f2", "i4")
    assert 0.99 < u16.max() < 1
    assert (coins[::4].max(), coins[2::4].min()) == (0, 1)
    assert coins[1::2].mean() == pytest.approx(0.3, abs=0.02)
    assert set(picks.flat) == {1, 3}
    assert np.mean(picks == 1) == pytest.approx(0.25, abs=0.02)


def test_dropout_is_switched_at_run_time(load):
    inputs = {"x": ["n"], "ratio": [], "training": (np.bool_, [])}
    run, x = load(single("Dropout", inputs, outputs="y mask", seed=1)), np.ones(COUNT, np.float32)

    def dropped(ratio, training):
        return run({"x": x, "ratio": np.array(ratio, np.float32), "training": np.array(training)})

    y, mask = dropped(0.75, True)
    np.testing.assert_array_equal(y, 4 * mask)
    assert mask.mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(dropped(7, False), [x, x])
    with pytest.raises(sorus.SorusError, match="ratio must be at least 0 and below 1"):
        dropped(1, True)
