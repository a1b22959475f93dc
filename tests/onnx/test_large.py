"""A model that protobuf can't hold. Set SORUS_TEST_LARGE to run it: it writes 7 GB."""

import os

import numpy as np
import onnx
import pytest
from support.onnx_models import assert_matches, model, node, normal

import sorus

ROWS, COLUMNS = 300_000, 2_000


@pytest.mark.skipif(not os.environ.get("SORUS_TEST_LARGE"), reason="SORUS_TEST_LARGE is not set")
def test_one_weight_of_over_2_gb_runs_and_is_saved(tmp_path):
    table = np.memmap(tmp_path / "table", np.float32, "w+", shape=(ROWS, COLUMNS))
    rows = np.array([0, ROWS // 2, ROWS - 1])
    table[rows] = normal(3, COLUMNS)
    table.flush()
    source = model([node("Gather", "table rows")], {"rows": (np.int64, ["n"])})
    weight = source.graph.initializer.add(name="table", data_type=1, dims=table.shape)
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="table")
    onnx.save(source, tmp_path / "model.onnx")

    sorus.load_model(tmp_path / "model.onnx").save(tmp_path / "saved.onnx")
    session = sorus.InferenceSession(tmp_path / "saved.onnx")
    assert_matches(session.run(None, {"rows": rows})[0], table[rows])
