"""Random programs with control flow, against the reference.

Sizes lie on both sides of the limit below which code is inlined. SORUS_FUZZ_SEEDS says how many.
"""

import os

import pytest
from support import flow
from support.flow_fuzzing import check_random_program

from sorus.backends.cpu import parts

SEEDS = int(os.environ.get("SORUS_FUZZ_SEEDS", "32"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_program(seed, monkeypatch):
    if seed % 4 == 0:
        monkeypatch.setattr(parts, "_MAX_WHOLE", 6)
        monkeypatch.setattr(parts, "_MAX_PART", 3)
    check_random_program(seed, flow.native)
