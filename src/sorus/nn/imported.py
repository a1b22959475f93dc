"""A model from a file, as a module like any other."""

import os
from typing import Any

import numpy as np

from sorus.compiled.imported import Imported
from sorus.frontends.source import ModelLike
from sorus.nn.module import Module
from sorus.nn.regularization import own_generator


class ImportedModel(Module):
    """What `sorus.load_model` gives. Its parameters are the arrays in `weights`, by name."""

    def __init__(self, model: ModelLike, trainable: str | bool) -> None:
        self._graph = Imported(model, trainable)
        self.weights, self._graph.weights = self._graph.weights, {}
        self.rng = own_generator(None) if self._graph.draws else None

    @property
    def input_names(self) -> list[str]:
        return list(self._graph.input_names)

    @property
    def output_names(self) -> list[str]:
        return list(self._graph.output_names)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the inputs in order or by name. Gives the output, or a tuple of several."""
        keys = []
        if self.rng is not None:
            keys = list(self.rng.integers(0, 2**62, self._graph.draws).astype(np.uint64))
        return self._graph.run(args, kwargs, self.weights, keys)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the ONNX model that was loaded, with the weights as they are now."""
        self._graph.save(self.weights, path)

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(self.input_names), ", ".join(self.output_names)
        return f"<model ({inputs}) -> ({outputs}), with {len(self.weights)} trainable weights>"


def load_model(model: ModelLike, trainable: str | bool = True) -> ImportedModel:
    """A model as a function that `jit`, `grad` and `vmap` see into. `model` is as for
    `InferenceSession`.

    `trainable` may be a regular expression, which is searched for in each weight's name and in
    those of the nodes that read it. The other weights are constants, which makes them faster.
    """
    return ImportedModel(model, trainable)
