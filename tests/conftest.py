import gc
import os

import pytest

# Before NumPy loads, here and in each child: its idle threads spin, on the other worker's core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """Spare each later collection the million objects of PyTorch, SciPy and the tests."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # Or Triton reports its types as leaked.


@pytest.fixture(scope="session", autouse=True)
def _private_cache_and_verified_passes(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SORUS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SORUS_VERIFY", "1")
        yield
