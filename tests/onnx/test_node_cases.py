"""The onnx package's own test cases.

All run on the reference backend, and every third through `sorus.onnx_backend` too. With
SORUS_TEST_ALL_NATIVE set, all do.
"""

import os
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.node_cases import all_cases, expected_outcome, is_plain, on_backend, outcome, passing
from support.onnx_models import ENGINES, assert_matches, node, normal, single

from sorus import onnx_backend
from sorus.errors import InputError, UnsupportedError

SHARES = 23


@pytest.mark.parametrize("share", range(SHARES))
def test_listed_cases_pass_and_no_other_is_wrong(share):
    cases = sorted(all_cases().items())[share::SHARES]
    compiled = cases[:: 1 if os.environ.get("SORUS_TEST_ALL_NATIVE") else 3]
    runs = [(ENGINES["reference"], x) for x in cases] + [(on_backend, x) for x in compiled]
    for load, (name, case) in runs:
        try:
            result = outcome(case, load)
        except Exception as error:
            error.add_note(f"in {name}")
            raise
        assert result in ("passed", expected_outcome(name)), name


def test_nine_in_ten_are_listed():
    plain = {name for name, case in all_cases().items() if is_plain(case)}
    assert len(plain & passing()) >= 0.9 * len(plain)


@pytest.mark.skipif(not onnx.__version__.startswith("1.24."), reason="the page is of onnx 1.24")
def test_the_page_is_current():
    tool = runpy.run_path(Path(__file__).parents[2] / "tools" / "onnx_table.py")
    assert tool["PAGE"].read_text() == tool["page"](), "run python tools/onnx_table.py"


def test_the_backend_takes_inputs_in_every_form():
    x, source = normal(3), single("Neg", {"x": [3]})
    prepared = onnx_backend.prepare(source, threads=1)
    for inputs in (x, [x], {"x": x}):
        assert_matches(prepared.run(inputs)["y"], -x)
    assert_matches(onnx_backend.run_model(source, [x])[0], -x)
    clip = node("Clip", ["x", "", "top"])
    assert_matches(onnx_backend.run_node(clip, [x, np.float32(0)])[0], np.minimum(x, 0))
    with pytest.raises(InputError, match="2 inputs were given for 'x'"):
        prepared.run([x, x])
    assert not onnx_backend.supports_device("TPU")
    with pytest.raises(UnsupportedError, match="'tpu' is not supported"):
        onnx_backend.prepare(source, "TPU")
