import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_cache_and_verified_passes(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SORUS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SORUS_VERIFY", "1")
        yield
