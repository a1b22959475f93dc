"""A model of any format to IR. Only the frontend that it needs is imported."""

import importlib.util
import os
from collections.abc import Mapping
from typing import Protocol

from sorus.errors import UnsupportedError
from sorus.frontends.source import ModelSource
from sorus.ir.dtypes import Array
from sorus.ir.graph import Module


class _Frontend(Protocol):
    def import_model(self, source: ModelSource) -> Module: ...

    def import_with_weights(self, source: ModelSource) -> tuple[Module, dict[str, Array]]: ...


def _frontend(source: ModelSource) -> _Frontend:
    if not source.is_pytorch:
        from sorus.frontends import onnx

        return onnx
    if importlib.util.find_spec("torch") is None:
        raise UnsupportedError(f"reading {source.label} needs PyTorch: pip install torch")
    from sorus.frontends.torch import exported

    return exported


def import_model(source: ModelSource) -> Module:
    """Large constants are read from `source` when they are used, so keep it open until then."""
    return _frontend(source).import_model(source)


def import_with_weights(source: ModelSource) -> tuple[Module, dict[str, Array]]:
    """The weights are the module's last inputs."""
    return _frontend(source).import_with_weights(source)


def save_with_weights(
    source: ModelSource, weights: Mapping[str, Array], path: str | os.PathLike[str]
) -> None:
    from sorus.frontends.onnx.weights import save_with

    if source.is_pytorch:
        raise UnsupportedError(
            f"{source.label} is a PyTorch program, and only an ONNX model can be saved: "
            "give its weights to the module's load_state_dict"
        )
    save_with(source, weights, path)
