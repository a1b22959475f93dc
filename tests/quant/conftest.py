import onnx
import pytest

from sorus import quant


@pytest.fixture
def quantized(tmp_path):
    """Quantizes a model, and gives the checked result and the report."""

    def run(model, data=None, **options):
        model = onnx.shape_inference.infer_shapes(model)  # The checker wants typed outputs.
        report = quant.quantize_onnx(model, tmp_path / "out.onnx", data, threads=1, **options)
        result = onnx.load(tmp_path / "out.onnx")
        onnx.checker.check_model(result, full_check=True)
        assert result.graph.output == model.graph.output
        assert {node.domain for node in result.graph.node} == {""}
        return result, report

    return run
