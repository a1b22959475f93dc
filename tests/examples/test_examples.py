import runpy
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_ode_solver_recovers_the_rates():
    example = runpy.run_path(str(EXAMPLES / "fit_ode.py"))
    np.testing.assert_allclose(example["main"](), example["TRUE_RATES"], atol=0.01)


def test_the_recurrent_network_learns_to_add():
    assert runpy.run_path(str(EXAMPLES / "train_rnn.py"))["main"]() < 0.01
