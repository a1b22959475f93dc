"""The operators of ONNX Runtime's own domain, and attention at symbolic sizes."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support.ir import op_counts
from support.onnx_models import ENGINES, assert_matches, imported, normal
from support.onnx_runtime import MICROSOFT, assert_like_onnx_runtime, one_node

import sorus

B, S, PAST, TOTAL, HEADS, SIZE, WIDTH = 5, 7, 6, 13, 4, 16, 64
FREE = {B: "batch", S: "length", PAST: "past", TOTAL: "total"}
X, K, V = (normal(B, S, WIDTH, seed=seed) for seed in range(3))
GAMMA, BETA, BIAS = (normal(WIDTH, seed=seed) for seed in range(3))
ENDS, STARTS = np.int32([7, 3, 1, 5, 6]), np.int32([2, 0, 0, 4, 1])
PADDING = (np.arange(S) < ENDS[:, None]).astype(np.int32)
PROJECTION = [X, normal(WIDTH, 3 * WIDTH) / 8, normal(3 * WIDTH)]
CACHE, SHARED = normal(2, B, HEADS, PAST, SIZE), normal(2, B, 2, PAST, SIZE)
ANGLES = [np.cos(normal(20, SIZE // 2)), np.sin(normal(20, SIZE // 2))]
IDS = np.arange(B * S, dtype=np.int32).reshape(B, S) % 9
TABLES = [normal(9, WIDTH), normal(12, WIDTH), normal(2, WIDTH), GAMMA, BETA]
GROUPS, NARROW = {"num_heads": HEADS, "kv_num_heads": 2}, [K[..., :32], V[..., :32]]
FOUR = {"num_heads": HEADS}


def lengths(total, *ends):
    return [np.int32(ends or [total] * B) - 1, np.int32(total)]


CASES = [
    ("Gelu", [X], 1, {}),
    ("BiasGelu", [X, BIAS], 1, {}),
    ("FastGelu", [X, BIAS], 1, {}),
    ("QuickGelu", [X], 1, {}),
    ("FusedMatMul", [X, K], 1, {"transB": 1, "alpha": 0.1}),
    ("FusedMatMul", [X, K], 1, {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("SkipLayerNormalization", [X, K, GAMMA, BETA, BIAS], 4, {}),
    ("SkipLayerNormalization", [X, K[0], GAMMA], 1, {"epsilon": 0.5}),
    ("SkipSimplifiedLayerNormalization", [X, K, GAMMA, BIAS], 4, {}),
    ("EmbedLayerNormalization", [IDS, IDS % 2, *TABLES, PADDING], 3, {}),
    ("EmbedLayerNormalization", [IDS, None, *TABLES[:2], None, GAMMA, BETA, None, IDS[:1]], 2, {}),
    ("Attention", [*PROJECTION, ENDS, None, normal(1, HEADS, S, S)], 1, FOUR),
    ("Attention", [*PROJECTION, PADDING], 2, {**FOUR, "unidirectional": 1}),
    ("Attention", [*PROJECTION, 1 - PADDING], 1, {**FOUR, "mask_filter_value": -2.0}),
    ("Attention", [*PROJECTION, np.int32(normal(B, S, S) > -1)], 1, {**FOUR, "scale": 0.1}),
    ("Attention", PROJECTION, 1, {**FOUR, "qkv_hidden_sizes": [48, 48, 96]}),
    (
        "Attention",
        [*PROJECTION, np.int32(normal(B, TOTAL) > -1), CACHE],
        2,
        {**FOUR, "unidirectional": 1},
    ),
    ("MultiHeadAttention", [X, K, V, PROJECTION[2], PADDING, normal(B, 1, S, S)], 1, FOUR),
    ("MultiHeadAttention", [X, *CACHE], 1, FOUR),
    ("MultiHeadAttention", [X, K, V, None, None, None, *CACHE], 3, {**FOUR, "unidirectional": 1}),
    ("RotaryEmbedding", [X, IDS.astype(np.int64), *ANGLES], 1, {"interleaved": 1}),
    (
        "RotaryEmbedding",
        [X, np.int64([3]), *ANGLES],
        1,
        {"num_heads": 2, "rotary_embedding_dim": 16},
    ),
    ("GroupQueryAttention", [X, *NARROW, None, None, *lengths(S)], 3, {**GROUPS, "softcap": 1.0}),
    (
        "GroupQueryAttention",
        [X[:1], *(x[:1] for x in NARROW), *SHARED[:, :1], *lengths(TOTAL, TOTAL)],
        3,
        {**GROUPS, "local_window_size": 3},
    ),
    (
        "GroupQueryAttention",
        [normal(B, 1, 2 * WIDTH), None, None, *SHARED, *lengths(7, 7, 2, 5, 3, 7), *ANGLES],
        3,
        {**GROUPS, "do_rotary": 1},
    ),
]


@pytest.mark.parametrize(("op_type", "inputs", "outputs", "options"), CASES)
def test_like_onnx_runtime(op_type, inputs, outputs, options):
    assert_like_onnx_runtime(*one_node(op_type, inputs, outputs, FREE, domain=MICROSOFT, **options))


def test_the_longest_compositions_natively():
    for op_type, inputs, outputs, options in CASES[-1], CASES[-9]:
        made = one_node(op_type, inputs, outputs, FREE, domain=MICROSOFT, **options)
        assert_like_onnx_runtime(*made, "session")


def test_a_mask_of_ends_and_starts():
    inputs = [*PROJECTION, np.concatenate([ENDS, STARTS])]
    assert_like_onnx_runtime(*one_node("Attention", inputs, domain=MICROSOFT, **FOUR))


def test_packed_inputs_are_the_separate_ones():
    def run(*inputs):
        made, feeds = one_node("MultiHeadAttention", inputs, 1, FREE, domain=MICROSOFT, **FOUR)
        return ENGINES["reference"](made)(feeds)[0]

    packed = np.stack([x.reshape(B, S, HEADS, SIZE) for x in (X, K, V)], 3)
    assert_matches(run(packed), run(X, K, V))
    assert_matches(run(X, packed[:, :, :, 1:]), run(X, K, V))


def test_simplified_layer_normalization_is_declared_without_being_registered():
    assert_like_onnx_runtime(*one_node("SimplifiedLayerNormalization", [X, GAMMA], 2, FREE))
    assert not onnx.defs.has("SimplifiedLayerNormalization")


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "message"),
    [
        ("Attention", PROJECTION, {**FOUR, "do_rotary": 1}, "'do_rotary' is not supported"),
        ("Attention", PROJECTION, {}, "'num_heads' is missing"),
        ("Attention", PROJECTION, {"num_heads": 5}, "doesn't split into 5 heads"),
        ("Attention", [*PROJECTION, ENDS.astype(np.int64)], FOUR, "must be one of int32"),
        ("EmbedLayerNormalization", [IDS - 1, IDS % 2, *TABLES], {}, "negative"),
        ("GroupQueryAttention", [X, *NARROW, *SHARED, *lengths(20)], GROUPS, "doesn't fit"),
    ],
)
def test_refusals(op_type, inputs, options, message):
    made, feeds = one_node(op_type, inputs, domain=MICROSOFT, **options)
    with pytest.raises(sorus.SorusError, match=message):
        ENGINES["reference"](made)(feeds)


def test_standard_attention_is_one_kernel_for_any_cache_length():
    inputs = [X, *NARROW, normal(B, 1, S, TOTAL) > -1, *SHARED]
    options = {"q_num_heads": HEADS, "kv_num_heads": 2, "is_causal": 1, "left_window_size": 4}
    made, feeds = one_node("Attention", inputs, 3, FREE, opset=25, **options)
    counts = op_counts(imported(made))
    assert (counts["attention"], counts["matmul"]) == (1, 0)
    run = ENGINES["session"](made)
    for past in (0, PAST):
        cut = {name: feeds[name][:, :, :past] for name in ("x4", "x5")}
        given = {**feeds, **cut, "x3": feeds["x3"][..., : past + S]}
        for pair in zip(run(given), ReferenceEvaluator(made).run(None, given), strict=True):
            assert_matches(*pair, atol=1e-5)
