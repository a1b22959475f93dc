"""Generated programs give NumPy's results. tools/fuzz_jit.py runs many more of them."""

import collections
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from jit.programs.comparison import FAILED, PASSED, REFUSED, judge
from jit.programs.generator import programs
from jit.programs.kinds import HEADER
from jit.programs.reduction import reduced

from sorus.frontends.python.tracer import Cell


@pytest.mark.parametrize(("native", "count"), [(False, 120), (True, 24)])
def test_compiled_equals_plain(native, count):
    statuses = collections.Counter()

    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def check(source):
        verdict = judge(source, native=native)
        assert verdict.status != FAILED, f"{verdict.kind}\n{verdict.detail}\n{source}"
        statuses[verdict.status] += 1

    check()
    assert statuses[REFUSED] <= 0.1 * count
    assert statuses[PASSED] >= 0.85 * count


def test_a_miscompile_is_found_and_reduced():
    source = f"""{HEADER}
def f(a, b):
    unrelated = b * 2
    chosen = a if a[0] > 0 else b
    for i in range(2):
        chosen[i] += 1
    return unrelated
def calls(): return [(np.ones(2), np.ones(2)), (np.zeros(2), np.ones(2))]
"""
    assert judge(source, native=False).status != FAILED

    def fails(source):
        return judge(source, native=False).kind == "wrong arguments"

    with mock.patch.object(Cell, "entangle", lambda *arguments: None):
        assert fails(source)
        assert "unrelated" not in reduced(source, fails)
