"""Preparing a module for quantization-aware training, and converting the trained one."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from sorus import nn
from sorus.errors import InputError
from sorus.frontends.python import containers
from sorus.frontends.python.trace import active_trace, unsupported
from sorus.quant.layers import FLOAT_LAYERS, FakeQuantizedLayer, IntegerLayer
from sorus.quantizer.options import matching

#: The BatchNorm that suits the result of a convolution, by the rank of its weights.
_NORMS = {3: nn.BatchNorm1d, 4: nn.BatchNorm2d}


def prepare(
    model: nn.Module,
    bits: int = 8,
    *,
    input_bits: int | None = None,
    per_channel: bool = True,
    quant_delay: int = 0,
    keep: Sequence[str] = (),
) -> Any:
    """A copy of `model` whose Linear and convolution layers round their weights to `bits` and their
    inputs to `input_bits`, with learned scales. The layers that `keep` names stay in float."""
    copied = _copy_of(model, "prepare")
    layers = {name: x for name, x in _modules(copied) if type(x) in FLOAT_LAYERS}
    if any(isinstance(x, FakeQuantizedLayer | IntegerLayer) for _, x in _modules(copied)):
        raise InputError("the model is already prepared or converted")
    if not layers:
        raise InputError("the model has no Linear, Conv1d or Conv2d layer to quantize")
    kept = {id(layers[name]) for name in matching(list(layers), keep)}
    settings = bits, bits if input_bits is None else input_bits, per_channel, quant_delay
    chosen = {id(x): x for x in layers.values() if id(x) not in kept}
    return _replaced(copied, {key: FakeQuantizedLayer(x, *settings) for key, x in chosen.items()})


def convert(model: nn.Module) -> Any:
    """A copy of a prepared model, for evaluation, whose quantized layers compute in integers."""
    copied = _copy_of(model, "convert")
    modules = list(_modules(copied))
    layers = {id(x): (name, x) for name, x in modules if isinstance(x, FakeQuantizedLayer)}
    if not layers:
        raise InputError("the model has no layer to convert: pass one that `prepare` returned")
    labels = {key: f"the layer {name!r}" for key, (name, _) in layers.items()}
    for _, sequence in modules:
        if type(sequence) is nn.Sequential:
            _fold_norms(sequence, labels)
    new = {key: IntegerLayer(x, labels[key]) for key, (_, x) in layers.items()}
    return _replaced(copied, new).eval()


def _fold_norms(sequence: nn.Sequential, labels: dict[int, str]) -> None:
    """Only here is it known what follows a layer. Any other BatchNorm stays, and is fused."""
    for (name, layer), (next_name, norm) in itertools.pairwise(sequence._layers().items()):
        is_pair = id(layer) in labels and type(norm) is _NORMS.get(layer.weight.ndim)
        if is_pair and norm.track_running_stats and norm.num_features == len(layer.weight):
            setattr(sequence, name, IntegerLayer(layer, labels[id(layer)], norm))
            setattr(sequence, next_name, nn.Identity())


def _copy_of(model: Any, function: str) -> nn.Module:
    if active_trace():
        raise unsupported(f"{function} can't be used inside jit: call it before")
    if not isinstance(model, nn.Module):
        raise InputError(f"{function} takes a sorus.nn.Module, not a {type(model).__name__}")
    return copy.deepcopy(model)


def _modules(
    tree: Any, keys: tuple[str, ...] = (), around: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """With the names that `state_dict` uses. A shared one comes once for each name."""
    if id(tree) in around:
        return
    if isinstance(tree, nn.Module):
        yield ".".join(keys), tree
    for key, child in (containers.parts(tree) or {}).items():
        yield from _modules(child, (*keys, str(key)), (*around, id(tree)))


def _replaced(model: nn.Module, layers: dict[int, Any]) -> Any:
    """With other layers in the place of those that have these ids. Arrays stay shared and tied."""
    arrays = {id(x): x for x in model.state_dict().values()}
    return copy.deepcopy(model, arrays | layers)
