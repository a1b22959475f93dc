"""A model of any format to IR. Only the frontend that it needs is imported."""

import os
from collections.abc import Mapping

from sorus.frontends.source import ModelSource
from sorus.ir.dtypes import Array
from sorus.ir.graph import Module


def import_model(source: ModelSource) -> Module:
    """Large constants are read from `source` when they are used, so keep it open until then."""
    from sorus.frontends import onnx

    return onnx.import_model(source)


def import_with_weights(source: ModelSource) -> tuple[Module, dict[str, Array]]:
    """The weights are the module's last inputs."""
    from sorus.frontends import onnx

    return onnx.import_with_weights(source)


def save_with_weights(
    source: ModelSource, weights: Mapping[str, Array], path: str | os.PathLike[str]
) -> None:
    from sorus.frontends.onnx.weights import save_with

    save_with(source, weights, path)
