"""Real ranks, under the `mpiexec` beside the interpreter. Put many checks in one launch."""

import os
import pathlib
import subprocess
import sys

import pytest

MPIEXEC = pathlib.Path(sys.executable).with_name("mpiexec")
_ROOT = pathlib.Path(__file__).parents[2]

needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs the `mpi` extra")


def launch(count, *arguments, timeout=120, check=True, env=None):
    """Run `python *arguments` on `count` ranks. Both of their streams are in `.stdout`."""
    path = os.pathsep.join([str(_ROOT), str(_ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    command = [MPIEXEC, "-n", str(count), sys.executable, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", **(env or {})}
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            job.terminate()  # the launcher passes this on to the ranks, which it can't for a kill
            output, _ = job.communicate()
            pytest.fail(f"the job hung:\n{output}", pytrace=False)
    if check and job.returncode:
        pytest.fail(f"the job ended with {job.returncode}:\n{output}", pytrace=False)
    return subprocess.CompletedProcess(command, job.returncode, output)


def on_ranks(count, function, *arguments, **options):
    """Call a module's top-level function on `count` ranks, and give what they printed.

    The arguments travel as their `repr`. The module is imported by each rank, so keep it light.
    """
    file = sys.modules[function.__module__].__file__
    code = f"import runpy; runpy.run_path({file!r})[{function.__name__!r}](*{arguments!r})"
    return launch(count, "-c", code, **options).stdout
