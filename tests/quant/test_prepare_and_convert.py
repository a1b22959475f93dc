import runpy

import numpy as np
import pytest
from support.jit import compiling
from support.onnx_models import normal
from support.pages import ROOT, run_examples

import sorus
from sorus import nn, quant


class Net(nn.Module):
    def __init__(self):
        convolution = nn.Conv2d(2, 6, 3, 2, 1, groups=2)
        self.stem = nn.Sequential(convolution, nn.BatchNorm2d(6), nn.ReLU())
        self.mix, self.norm = nn.Conv1d(6, 4, 2, padding="same", bias=False), nn.BatchNorm1d(4)
        self.heads = [nn.Linear(4, 4), nn.Linear(4, 4)]
        self.heads[1].weight = self.heads[0].weight

    def forward(self, x):
        x = self.stem(x)
        x = self.norm(self.mix(x.reshape(len(x), 6, x.shape[2] * x.shape[3]))).mean(axis=2)
        return self.heads[1](self.heads[0](x))


def prepared_net(bits=4, **options):
    nn.manual_seed(0)
    model = Net()
    model.stem[0].weight[0], model.stem[0].weight[1] = 0, -0.3
    model.stem[1].weight[:] = [1, 2, -1, 0, 0.5, 1]
    prepared = quant.prepare(model, bits, **options)
    for seed in range(3):
        prepared(normal(8, 2, 6, 6, seed=seed))
    return prepared.eval()


@pytest.mark.parametrize(
    "options", [{"bits": 2, "input_bits": 8}, {"bits": 8, "per_channel": False, "quant_delay": 2}]
)
def test_converting_changes_only_float_rounding(options):
    prepared, x = prepared_net(**options), normal(5, 2, 7, 6)
    converted = quant.convert(prepared)
    np.testing.assert_allclose(converted(x), prepared(x), atol=1e-5)
    codes = converted.stem[0].weight
    assert codes.dtype == np.int8 and np.abs(codes).max() == 2 ** (options["bits"] - 1) - 1
    assert isinstance(converted.stem[1], nn.Identity) and not converted.training
    assert [name for name, _ in converted.named_parameters()] == ["norm.weight", "norm.bias"]


def test_a_converted_model_multiplies_integers_and_loads_from_a_checkpoint(tmp_path):
    prepared = prepared_net()
    sorus.save_checkpoint(tmp_path / "net", quant.convert(prepared))
    converted, run = quant.convert(quant.prepare(Net(), 4)), sorus.jit(lambda net, x: net(x))
    with pytest.raises(sorus.SorusError, match="before it had a scale"):
        converted(normal(1, 2, 6, 6))
    sorus.load_checkpoint(tmp_path / "net", converted)
    with compiling() as modules:
        for x in normal(5, 2, 7, 6), normal(2, 2, 4, 9):
            np.testing.assert_allclose(run(converted, x), prepared(x), atol=1e-5)
    assert len(modules) == 2
    for module in modules:
        names = [node.op.name for node in module.walk()]
        assert (names.count("integer_conv"), names.count("integer_matmul")) == (2, 2)
        assert not {"conv", "matmul"} & set(names)


def test_a_converted_model_exports(tmp_path):
    prepared, x = prepared_net(), normal(2, 2, 6, 6)

    def predict(net, x):
        return net(x)

    sorus.export(predict, (quant.convert(prepared), x), tmp_path)
    np.testing.assert_allclose(sorus.load_export(tmp_path).run(x)[0], prepared(x), atol=1e-5)


def test_ties_round_as_in_training():
    layer = nn.Linear(1, 1, bias=False)
    layer.weight[...] = 1
    prepared = quant.prepare(layer, 3)
    prepared(np.array([[-3.0], [3.0]], np.float32))
    x = np.array([[-2.5], [-1.5], [-0.5], [0.5], [1.5], [2.5], [np.inf]], np.float32)
    converted = quant.convert(prepared)
    for run in prepared.eval(), converted, sorus.jit(lambda x: converted(x)):
        np.testing.assert_allclose(run(x).ravel(), [-2, -1, 0, 1, 2, 3, 3], rtol=1e-6)


def test_preparing_copies_and_keeps_names_and_ties():
    model = Net()
    model.again = model.mix
    prepared = quant.prepare(model, keep=["stem.*"])
    assert type(model.mix) is nn.Conv1d and type(prepared.stem[0]) is nn.Conv2d
    assert prepared.again is prepared.mix and prepared.mix.out_channels == 4
    assert prepared.heads[0].weight is prepared.heads[1].weight is not model.heads[0].weight
    assert set(model.state_dict()) < set(prepared.state_dict())
    assert {"mix.weight_quantizer.scale", "mix.input_quantizer.scale"} < set(
        dict(prepared.named_parameters())
    )


def test_misuse_is_refused():
    spoilt = prepared_net()
    spoilt.mix.weight[0] = np.nan
    for misuse, message in [
        (lambda: quant.prepare({"w": np.ones(2)}), "takes a sorus.nn.Module"),
        (lambda: quant.prepare(nn.ReLU()), "no Linear"),
        (lambda: quant.prepare(Net(), 9), "2 to 8"),
        (lambda: quant.prepare(Net(), keep=["tail"]), "no layer to keep is named 'tail'"),
        (lambda: quant.prepare(spoilt), "already prepared"),
        (lambda: quant.convert(Net()), "no layer to convert"),
        (lambda: quant.convert(spoilt), "'mix' has NaN"),
    ]:
        with pytest.raises(sorus.SorusError, match=message):
            misuse()


def test_the_digits_stay_within_a_point_at_4_bits(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    scores, _ = runpy.run_path(str(ROOT / "examples/train_quantized.py"))["main"]()
    assert scores["converted"] == scores["fake-quantized"] >= scores["float32"] - 0.01 >= 0.96


def test_the_manual_s_example_runs():
    run_examples("docs/quantization.md")
