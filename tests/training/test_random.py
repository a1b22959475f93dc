import copy
import hashlib
import itertools

import ml_dtypes
import numpy as np
import pytest
from scipy import stats
from support.jit import compiling, on_reference
from support.training import assert_identical, launches

import sorus
from sorus import primitives as P
from sorus.random import Generator


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_gives_the_published_answers(key, counter, expected):
    """The three `threefry2x32 20` lines of Random123's kat_vectors."""
    words = [np.array(x, np.uint32) for x in (*key, *counter)]
    assert tuple(P.threefry.reference(*words, word=word) for word in (0, 1)) == expected


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_box_muller_is_accurate_to_its_dtype(dtype):
    width, rng = 8 * np.dtype(dtype).itemsize, np.random.default_rng(0)
    radial, angular = rng.integers(0, 2**width, (2, 20000), dtype)
    radial >>= rng.integers(1, width, 20000, dtype)
    u = ((radial >> 1).astype(np.longdouble) + 0.5) / 2 ** (width - 1)
    angle = (angular.view(f"i{width // 8}").astype(np.longdouble) + 0.5) * np.pi / 2.0**width
    found = P.box_muller.reference(radial, angular)
    expected = np.sqrt(-2 * np.log(u)) * np.sin(angle)
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(found.dtype).eps)
    ends = np.array([0, 2**width - 1], dtype)
    assert np.isfinite(P.box_muller.reference(ends, ends[:, None])).all()


def every_draw(rng, like):
    size, n = like.shape, len(like)
    return [
        rng.uniform(-1.3, 2.7, size),
        rng.uniform(0.1, 0.7, size, np.float32),
        rng.uniform(size=n, dtype=np.float16),
        rng.normal(0.3, 1.7, size),
        rng.normal(0.3, 1.7, size, np.float32),
        rng.normal(size=n, dtype=ml_dtypes.bfloat16),
        rng.integers(-5, 12, size, np.int8),
        rng.integers(0, 2**63 + 1, n, np.uint64),
        rng.bernoulli(0.3, size),
        rng.permutation(n),
        rng.multinomial(like + 1, 5),
        rng.spawn(2)[1].normal(),
    ]


def test_the_stream_never_changes():
    rng = Generator(42)
    assert rng.uniform(size=2).tolist() == [0.6097989008657344, 0.29121536673425263]
    assert rng.normal(size=2).tolist() == [-0.08272002522376594, -0.7270490332470183]
    assert rng.integers(1000, size=4).tolist() == [607, 881, 83, 459]
    everything = b"".join(x.tobytes() for x in every_draw(rng, np.zeros((50, 30))))
    assert hashlib.sha256(everything).hexdigest()[:32] == "52b7862bb4d946a14da72f7383a86b25"
    assert rng.state.tolist() == [42, 15]


def test_compiled_draws_have_the_same_bits_for_any_size_and_thread_count():
    plain, rng = Generator(2**64 - 1), Generator(2**64 - 1)
    draws = [sorus.jit(every_draw, threads=threads) for threads in (1, 2)]
    with compiling() as modules:
        for shape in (300, 401), (5, 3), (257, 129), (1, 1):
            for draw in draws:
                assert_identical(draw(rng, np.zeros(shape)), every_draw(plain, np.zeros(shape)))
    assert len(modules) == 2 * len(draws)
    assert_identical(rng, plain)


def test_bounds_and_sizes_may_be_computed():
    def draw(rng, low, x):
        row, total = rng.spawn(len(x)), 0.0
        for i in range(len(x)):
            total += row[i].normal() - row[i].normal()
        return total, rng.integers(low, x.astype(np.int64)), rng.normal(x, size=(low + 5, len(x)))

    ours, theirs, compiled = Generator(0), Generator(0), sorus.jit(draw)
    with on_reference():
        for low in -3, 2, 0:
            x = np.full(12 + low, 9.0)
            assert_identical(compiled(ours, low, x), draw(theirs, low, x))


def test_the_shape_only_arranges_a_draw():
    flat = Generator(1).normal(size=24)
    assert_identical(Generator(1).normal(size=(2, 3, 4)), flat.reshape(2, 3, 4))
    assert_identical(Generator(1).normal(size=5), flat[:5])
    assert_identical(Generator(1).normal(), flat[0])
    assert Generator(1).integers(3, size=(0, 2)).shape == (0, 2)


def test_draws_are_effects():
    def second(rng):
        rng.uniform(size=8)
        return rng.uniform(size=8), rng.uniform(size=8) - rng.uniform(size=8)

    drawn, difference = sorus.jit(second)(Generator(0))
    assert_identical((drawn, difference), second(Generator(0)))
    assert difference.all()
    assert not np.array_equal(drawn, Generator(0).uniform(size=8))


def test_a_captured_generator_draws_in_branches_and_loops():
    def walker(rng):
        def walk(x):
            for _ in range(40):
                x = x + rng.normal(size=3)
                if rng.bernoulli(0.3):
                    x = x * rng.uniform()
            while rng.integers(4):
                x = x - rng.uniform(size=3)
            return x

        return walk

    ours, theirs = Generator(5), Generator(5)
    compiled = sorus.jit(walker(ours))
    for _ in range(3):
        assert_identical(compiled(np.zeros(3)), walker(theirs)(np.zeros(3)))
    assert_identical(ours, theirs)


def test_a_generator_can_be_made_inside_jit():
    def draw(seed, p):
        rng = Generator(seed)
        return rng, rng.bernoulli(p, 9), rng.permutation(np.arange(12).reshape(3, 4), axis=1)

    compiled = sorus.jit(draw)
    with on_reference() as modules:
        for seed, p in (3, 0.2), (4, 0.9):
            assert_identical(compiled(seed, p), draw(seed, p))
    assert len(modules) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, sorus.checkpoint])
def test_the_gradient_sees_the_draws_of_the_forward_pass(wrap):
    def layer(x, rng):
        return np.tanh(x * rng.normal(size=x.shape))

    def loss(x, rng):
        for _ in range(30):
            x = wrap(layer)(x, rng) + x
        return x.sum()

    x, rng, plain = np.linspace(-1, 1, 6), Generator(7), Generator(7)
    gradient, expected = sorus.grad(loss)(x, rng), np.ones(6)
    for _ in range(30):
        noise = plain.normal(size=6)
        expected *= 1 + noise / np.cosh(x * noise) ** 2
        x = np.tanh(x * noise) + x
    np.testing.assert_allclose(gradient, expected, rtol=1e-9)
    assert_identical(rng, plain)


def test_the_parameters_of_a_draw_have_gradients():
    with on_reference():
        by_scale = sorus.grad(lambda s, rng: rng.normal(0, s).sum())(np.ones(4), Generator(0))
    assert_identical(by_scale, Generator(0).normal(size=4))


def test_vmap_maps_over_spawned_generators():
    def noisy(rng, x):
        return x + rng.normal(size=3) + rng.integers(5)

    row, x = Generator(0).spawn(4), np.arange(12.0).reshape(4, 3)
    plain = copy.deepcopy(row)
    expected = np.stack([noisy(rng, each) for rng, each in zip(plain, x, strict=True)])
    assert_identical(sorus.vmap(noisy)(row, x), expected)
    assert_identical(row, plain)
    with pytest.raises(sorus.SorusError, match="only change the arrays that are mapped over"):
        sorus.vmap(noisy, in_axes=(None, 0))(Generator(0), x)


def test_dropout_is_one_pass():
    def dropout(x, rng):
        return np.where(rng.bernoulli(0.9, x.shape), x / 0.9, 0)

    x = np.ones((64, 1000), np.float32)
    assert len(launches(dropout, x, Generator(0), of_size=x.size)) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_follow_their_distributions(dtype):
    rng = Generator(0)
    uniform, normal = rng.uniform(-2, 3, 200_000, dtype), rng.normal(1, 2, 200_000, dtype)
    assert uniform.dtype == normal.dtype == dtype
    assert stats.kstest(uniform, stats.uniform(-2, 5).cdf).pvalue > 0.01
    assert stats.kstest(normal, stats.norm(1, 2).cdf).pvalue > 0.01
    in_tails = int((np.abs(normal - 1) > 6).sum())
    assert stats.binomtest(in_tails, normal.size, 2 * stats.norm.sf(3)).pvalue > 0.01


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_uniform_never_rounds_up_to_its_bound(dtype):
    x = Generator(0).uniform(size=50_000, dtype=dtype)
    assert x.dtype == dtype
    assert 0 <= x.min() < 0.01 < 0.99 < x.max() < 1


def test_neighbouring_elements_draws_seeds_and_children_are_uncorrelated():
    rng, n = Generator(0), 50_000
    first = rng.normal(size=n + 1)
    others = [rng, Generator(1), *rng.spawn(2), *rng.spawn(1)]
    rows = [first[1:], first[:-1], *(other.normal(size=n) for other in others)]
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4 / n**0.5


def test_integers_are_unbiased():
    rng = Generator(0)
    assert stats.chisquare(np.bincount(rng.integers(-3, 4, 70_000) + 3)).pvalue > 0.01
    # A plain remainder would make the lowest third of this range twice as likely.
    thirds = rng.integers(0, 3 << 62, 30_000, np.uint64) >> 62
    assert stats.chisquare(np.bincount(thirds.astype(int))).pvalue > 0.01
    signs = rng.integers(-(2**63), 2**63, 30_000) < 0
    assert stats.binomtest(int(signs.sum()), signs.size).pvalue > 0.01
    assert set(rng.integers(254, 256, 50, np.uint8)) == {254, 255}
    assert (rng.integers(np.array([0, 10]), np.array([1, 11])) == [0, 10]).all()


def test_bernoulli_follows_its_probabilities():
    p = np.array([0, 0.001, 0.5, 0.9, 1])
    counts = Generator(0).bernoulli(p, (100_000, 5)).sum(axis=0)
    for count, probability in zip(counts, p, strict=True):
        assert stats.binomtest(int(count), 100_000, probability).pvalue > 0.01


def test_all_permutations_are_as_likely():
    def shuffles(rng):
        orders = np.zeros((4800, 4), np.int64)
        for i in range(len(orders)):
            orders[i] = rng.permutation(4)
        return orders

    orders = list(map(tuple, sorus.jit(shuffles)(Generator(0)).tolist()))
    counts = [orders.count(order) for order in itertools.permutations(range(4))]
    assert sum(counts) == 4800
    assert stats.chisquare(counts).pvalue > 0.01


def test_multinomial_follows_unnormalised_weights_and_rows_differ():
    rng, weights = Generator(0), np.array([0, 2, 0, 5, 3, 0], np.float32)
    samples = rng.multinomial(np.stack([weights, weights]), 20_000)
    assert (samples.dtype, samples.shape) == (np.int32, (2, 20_000))
    assert set(samples.flat) == {1, 3, 4}
    assert stats.chisquare(np.bincount(samples[0])[[1, 3, 4]], [4000, 10000, 6000]).pvalue > 0.01
    assert not np.array_equal(samples[0], samples[1])
    assert not np.array_equal(samples[0], rng.multinomial(weights, 20_000))


@pytest.mark.parametrize("run", [lambda f: f, sorus.jit], ids=["plain", "jit"])
@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda rng: Generator(-1), "seed"),
        (lambda rng: Generator(2**64), "seed"),
        (lambda rng: Generator(1.5), "seed"),
        (lambda rng: Generator(None), "seed"),
        (lambda rng: rng.uniform(1, 0), "low <= high"),
        (lambda rng: rng.uniform(0, np.inf), "finite"),
        (lambda rng: rng.uniform(dtype=np.int32), "not int32"),
        (lambda rng: rng.uniform(size=-1), "negative"),
        (lambda rng: rng.uniform(size=2.0), "integer"),
        (lambda rng: rng.uniform(size=(2**16, 2**17)), r"2\*\*32"),
        (lambda rng: rng.normal(np.zeros(3), size=4), "broadcast"),
        (lambda rng: rng.normal(np.zeros((2, 3)), size=3), "broadcast"),
        (lambda rng: rng.normal(scale=-1), "scale"),
        (lambda rng: rng.integers(0), "low < high"),
        (lambda rng: rng.integers(0, 2.5), "integers"),
        (lambda rng: rng.integers(257, dtype=np.uint8), "exceed uint8"),
        (lambda rng: rng.integers(2, dtype=np.float32), "integer dtype"),
        (lambda rng: rng.bernoulli(1.1), "between 0 and 1"),
        (lambda rng: rng.bernoulli(np.nan), "between 0 and 1"),
        (lambda rng: rng.permutation(-1), "negative"),
        (lambda rng: rng.permutation([1, 2], axis=1), "axis"),
        (lambda rng: rng.multinomial([1, -1, 1]), "negative"),
        (lambda rng: rng.multinomial([[1, 1], [0, 0]]), "sum above 0"),
        (lambda rng: rng.multinomial([]), "row of weights"),
        (lambda rng: Generator(0).spawn(2).normal(), "row of generators"),
    ],
)
def test_bad_arguments_are_refused_and_draw_nothing(run, draw, message):
    rng = Generator(0)
    with on_reference(), pytest.raises(sorus.SorusError, match=message) as caught:
        run(draw)(rng)
    assert isinstance(caught.value, ValueError)
    assert_identical(rng, Generator(0))


def test_a_bad_argument_is_found_when_the_program_runs():
    draw, rng = sorus.jit(lambda rng, p: rng.bernoulli(p)), Generator(0)
    draw(rng, np.array([0.5, 1]))
    with pytest.raises(ValueError, match=r"test_random.py.*between 0 and 1"):
        draw(rng, np.array([0.5, 2]))
