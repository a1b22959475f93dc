import copy
import pickle
import sys

import ml_dtypes
import numpy as np
import pytest
from support.mpi import needs_mpi, on_ranks
from support.pages import run_examples
from support.spread import part_of, random_regions, resident_megabytes

import sorus
from sorus import nn, optim, parallel
from sorus.mpi import world
from sorus.parallel import arrays, moving


def model_of(seed):
    rng = sorus.random.Generator(seed)
    model = nn.Sequential(nn.Linear(5, 7, rng=rng), nn.Dropout(rng=rng), nn.Linear(5, 7, rng=rng))
    model[2].weight = model[0].weight
    return model


def check_any_regions_can_follow_any():
    rng = np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(moving, "BUFFER_BYTES", 40)
        for shape, dtype in [((11,), bool), ((7, 9), ml_dtypes.bfloat16), ((4, 3, 5), np.int64)]:
            want = rng.integers(2 if dtype is bool else 200, size=shape).astype(dtype)
            x = parallel.distribute(want.copy())
            for _ in range(4):
                other, regions = x.copy(), random_regions(rng, shape, world.size())
                x._redistribute(regions)
                np.testing.assert_array_equal(x.local, part_of(want, regions), strict=True)
                local = x.local
                x._redistribute(list(regions))
                x[...] = 0
                assert x.local is local
                assert not local.any()
                x[...] = other
            np.testing.assert_array_equal(np.asarray(x), want, strict=True)


def check_trees():
    want, model = model_of(1).state_dict(), model_of(1)
    early = parallel.distribute(optim.Adam(model, accumulate=2))
    assert parallel.distribute(model) is model
    assert model[2].weight is model[0].weight
    assert type(model[1].rng.state) is np.ndarray
    for optimizer in (early, optim.Adam(model)):
        assert optimizer.state["0.weight"]["exp_avg"].regions == model[0].weight.regions
        assert (optimizer.lr, type(optimizer._updates)) == (1e-3, np.ndarray)
    assert "weight=float32[7, 5]" in repr(model)
    assert len(model.parameters()) == 3

    twin = copy.deepcopy(model)
    model.load_state_dict(model_of(2).state_dict())
    np.testing.assert_equal(parallel.gather(model).state_dict(), model_of(2).state_dict())
    model.load_state_dict(twin.state_dict())
    gathered = parallel.gather(model)
    np.testing.assert_equal(gathered.state_dict(), want)
    assert gathered[2].weight is gathered[0].weight
    assert isinstance(model[0].weight, parallel.DistributedArray)


def check_unequal_batches():
    parts = [np.full((2, rank * 2), rank, np.int32) for rank in range(world.size())]
    x = parallel.from_local(parts[world.rank()], axis=-1)
    np.testing.assert_array_equal(x.local, parts[world.rank()], strict=True)
    np.testing.assert_array_equal(x.numpy(), np.hstack(parts), strict=True)


def check_disagreements():
    is_last, ones = world.rank() == 2, np.ones(4)
    for tree, message in [
        (model_of(int(is_last)), r"0\.weight is float32\[7, 5\] with .* on rank 2. .* one seed"),
        ({"w": np.ones(3 + is_last)}, r"w is float64\[3\] .* and float64\[4\]"),
        ({"b" if is_last else "a": ones}, "missing on rank 2"),
        ([ones, ones if is_last else ones.copy()], "tied to 0 on rank 2"),
        (None if is_last else ones, "on rank 2: distribute takes arrays"),
    ]:
        with pytest.raises(sorus.SorusError, match=message):
            parallel.distribute(tree)
    pair = parallel.distribute([np.ones(3), np.ones(4)])
    with pytest.raises(sorus.SorusError, match="disagree about which distributed array"):
        pair[is_last].numpy()
    with pytest.raises(sorus.SorusError, match=r"can't join .* float64\[2, 4\] .* on rank 2"):
        parallel.from_local(np.ones((2, 3 + is_last)))


def check_memory():
    """Of 48 MB, a rank's share is 16, and one array's part is 2."""
    before = resident_megabytes()
    layers = [parallel.distribute(np.ones((1200, 1250), np.float32)) for _ in range(8)]
    assert resident_megabytes() - before < 16 + 2
    for x in layers:
        x._redistribute([(((0, 1200),), ((i, min(i + 417, 1250)),)) for i in (0, 417, 834)])
    assert resident_megabytes() - before < 16 + 6
    del x, layers
    assert resident_megabytes() - before < 6


def on_each_rank():
    check_any_regions_can_follow_any()
    check_trees()
    check_unequal_batches()
    if world.size() > 1:
        check_disagreements()
        check_memory()


@needs_mpi
def test_on_three_ranks():
    on_ranks(3, on_each_rank)


def test_one_rank_needs_no_mpi(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    on_each_rank()


def test_the_manual():
    run_examples("docs/clusters.md")


def test_planning_holds_no_memory():
    huge = np.broadcast_to(np.float32(1), (1 << 20, 1 << 20))
    with arrays.without_elements():
        model, batch = parallel.distribute({"w": huge}), parallel.from_local(huge)
    moment = optim.Adam(model).state["w"]["exp_avg"]
    assert np.shape(moment) == batch.shape == huge.shape
    with pytest.raises(sorus.SorusError, match="no elements"):
        moment.numpy()


def test_misuse_is_explained():
    x, plain = parallel.distribute(np.ones((2, 3))), np.ones((2, 3))
    for misuse in [
        *(lambda: x + 1, lambda: plain * x, lambda: 2 @ x, lambda: -x, lambda: x == 1),
        *(lambda: x[0], lambda: list(x), lambda: x.T, lambda: np.sum(x), lambda: np.stack([x])),
        lambda: x.__setitem__(0, 1),
    ]:
        with pytest.raises(sorus.SorusError, match=r"only inside parallel\.jit"):
            misuse()
    for misuse, message in [
        (lambda: x.__setitem__(..., np.ones(4)), r"don't fit a float64\[2, 3\]"),
        (lambda: x.__setitem__(..., "text"), "dtype <U4"),
        (lambda: pickle.dumps(x), "save_checkpoint"),
        (lambda: sorus.jit(lambda a: a + 1)(x), r"a is a DistributedArray, and only parallel\.jit"),
        (lambda: sorus.jit(lambda a: parallel.distribute(a))(plain), "inside jit"),
        (lambda: parallel.distribute([plain, plain.T]), "0 and 1 overlap"),
        (lambda: parallel.from_local(plain, axis=2), "no axis 2"),
        (lambda: parallel.from_local([1, 2]), "not a list"),
    ]:
        with pytest.raises(sorus.SorusError, match=message):
            misuse()
