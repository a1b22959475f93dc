"""Random graphs. `SORUS_FUZZ_SEEDS=5000` makes this a long run."""

import os

import pytest
from support.random_graphs import check_seed

SEEDS = int(os.environ.get("SORUS_FUZZ_SEEDS", "120"))
_PER_TEST = 10


@pytest.mark.parametrize("first", range(0, SEEDS, _PER_TEST))
def test_random_graphs(first):
    compared = sum(map(check_seed, range(first, first + _PER_TEST)))
    assert compared >= _PER_TEST, "too many of these graphs only raise errors"
