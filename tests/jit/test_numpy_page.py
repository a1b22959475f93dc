"""docs/numpy.md lists what the library has."""

import subprocess
import sys
from pathlib import Path


def test_the_table_is_current():
    script = Path(__file__).parents[2] / "tools" / "numpy_table.py"
    done = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
