"""Programs of `torch.export`, in memory and as .pt2 files."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from support.pages import run_examples
from support.pytorch import randn
from torch import nn
from torch.export import Dim, export

import sorus
from sorus.backends import reference
from sorus.frontends.models import import_with_weights
from sorus.frontends.source import ModelSource


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight

    def forward(self, x):
        y = self.second(self.first(x).relu()) * torch.tensor([1.0, 2, 3, 4])
        return {"y": y + 1 if x.shape[0] % 3 == 0 else y, "rest": [x[1:].argmax(1)]}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, path = Tied(), tmp_path_factory.mktemp("exported") / "model.pt2"
    program = export(model, (randn(3, 4),), dynamic_shapes=({0: Dim.DYNAMIC(max=10)},))
    torch.export.save(program, path)
    return model, program, path


@torch.no_grad()
def test_a_session_takes_a_program_or_a_file(saved):
    model, program, path = saved
    x = randn(6, 4)
    for source in program, path:
        session = sorus.InferenceSession(source)
        y, rest = session.run(["y", "rest_0"], {"x": x.numpy()})
        np.testing.assert_allclose(y, model(x)["y"], atol=1e-6)
        np.testing.assert_array_equal(rest, model(x)["rest"][0])
    for rows, problem in (4, "% 3"), (12, "axis 0 has the size 12"):
        with pytest.raises(sorus.SorusError, match=problem):
            session.run(None, {"x": np.zeros((rows, 4), np.float32)})
    code = "import sorus, sys; sorus.InferenceSession(sys.argv[1]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, path]).strip() == b"False"


@torch.no_grad()
def test_weights_as_inputs(saved):
    model, _, path = saved
    module, weights = import_with_weights(ModelSource(path))
    assert module.input_names == ["x", *weights] == ["x", "first.weight", "first.bias"]
    x = randn(3, 4)
    y, _ = reference.run(module, [x.numpy(), *weights.values()])
    np.testing.assert_allclose(y, model(x)["y"], atol=1e-6)


def test_a_program_cannot_pass_for_an_onnx_model(saved, tmp_path):
    data, path = saved[2].read_bytes(), tmp_path / "model.onnx"
    sorus.InferenceSession(saved[2])
    path.write_bytes(data)
    for source in data, path:
        with pytest.raises(sorus.SorusError, match=r"only read from a file whose name ends in"):
            sorus.InferenceSession(source)


def test_pickles_are_never_loaded(saved, tmp_path):
    def written(data):
        (tmp_path / "edited.pt2").write_bytes(data)
        return tmp_path / "edited.pt2"

    def edited(ending, change):
        buffer = io.BytesIO()
        with zipfile.ZipFile(saved[2]) as old, zipfile.ZipFile(buffer, "w") as new:
            assert any(name.endswith(ending) for name in old.namelist())
            for name in old.namelist():
                new.writestr(
                    name, change(old.read(name)) if name.endswith(ending) else old.read(name)
                )
        return buffer.getvalue()

    session = sorus.InferenceSession(written(edited("sample_inputs/model.pt", lambda _: b"no")))
    assert [x.shape for x in session.get_inputs()] == [["x_dim0", 4]]
    flag = b'"use_pickle": '
    pickled = edited("weights_config.json", lambda x: x.replace(flag + b"false", flag + b"true"))
    with pytest.raises(sorus.SorusError, match="pickled object"):
        sorus.InferenceSession(written(pickled))
    for broken in edited("weight_0", lambda data: data[:8]), saved[2].read_bytes()[:999]:
        with pytest.raises(sorus.SorusError, match=r"not a valid \.pt2 file"):
            sorus.InferenceSession(written(broken))


def test_the_manual_runs():
    run_examples("docs/pytorch.md")


def test_a_program_that_keeps_state_is_refused():
    with pytest.raises(sorus.SorusError, match=r"writes to .*running_mean.*eval\(\)"):
        sorus.InferenceSession(export(nn.BatchNorm1d(2), (randn(3, 2),)))
