import pytest
from support.onnx_models import ENGINES


@pytest.fixture(params=ENGINES)
def load(request):
    """Takes a model, and gives a function from a dict of inputs to a list of outputs."""
    return ENGINES[request.param]
