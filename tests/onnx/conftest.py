import pytest
from support.onnx_models import ENGINES


@pytest.fixture(params=ENGINES)
def load(request, tmp_path_factory, monkeypatch):
    """Takes a model, and gives a function from a dict of inputs to a list of outputs."""
    monkeypatch.setenv("SORUS_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    return ENGINES[request.param]
