"""A model's graph as a function of its inputs and of its trainable weights."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from sorus import primitives as P
from sorus.compiled.dispatch import jit
from sorus.errors import InputError, ModelError, UnsupportedError
from sorus.executable.interface import Form
from sorus.frontends import models
from sorus.frontends.python.library.indexing import setitem
from sorus.frontends.python.library.operands import operand, stored
from sorus.frontends.python.trace import active_trace, blamed, current, ops
from sorus.frontends.python.tracer import array, form_of
from sorus.frontends.source import ModelLike, ModelSource
from sorus.ir.dtypes import Array
from sorus.ir.graph import Module, Value
from sorus.passes.flow import bound_by
from sorus.transforms.instantiation import instantiate


class Imported:
    """It never changes, so the copies of a model share it."""

    def __init__(self, model: ModelLike, trainable: str | bool) -> None:
        self._source = ModelSource(model)
        self._module, weights = models.import_with_weights(self._source)
        self.input_names = self._module.input_names[: len(self._module.input_names) - len(weights)]
        self.output_names = [
            name
            for i, name in enumerate(self._module.output_names)
            if i not in self._module.overwrites
        ]
        #: Their first values, until the caller takes them.
        self.weights = _frozen_but_for(self._module, weights, trainable)
        self._weight_types = {name: (x.dtype, x.shape) for name, x in self.weights.items()}
        #: How many keys its random operators take.
        self.draws = _drawing_from_keys(self._module)
        self._compiled = jit(self._traced)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def run(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], weights: Mapping[str, Any], keys: Any
    ) -> Any:
        names = self.input_names
        inputs = {**dict(zip(names, args, strict=False)), **kwargs}
        if inputs.keys() != set(names) or len(args) + len(kwargs) != len(names):
            given = ", ".join([f"{len(args)} by position", *map(repr, kwargs)])
            problem = f"the model takes {', '.join(map(repr, names))}, and was given {given}"
            raise blamed(InputError, problem)
        self._check_names(weights)
        arguments = [*(inputs[name] for name in names), *(weights[x] for x in self._weight_types)]
        return (self._traced if active_trace() else self._compiled)(*arguments, *keys)

    def save(self, weights: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
        self._check_names(weights)
        for name, (dtype, shape) in self._weight_types.items():
            x = weights[name]
            if not isinstance(x, np.ndarray) or (x.dtype, x.shape) != (dtype, shape):
                raise InputError(f"the weight {name!r} must be an array of {dtype}{list(shape)}")
        if not self._source.unchanged():
            raise ModelError(f"{self._source.label} has changed since it was loaded")
        models.save_with_weights(self._source, weights, path)

    def _check_names(self, weights: Mapping[str, Any]) -> None:
        if others := sorted(weights.keys() ^ self._weight_types.keys()):
            raise blamed(InputError, f"the weight {others[0]!r} is missing, or not the model's")

    def _traced(self, *arguments: Any) -> Any:
        trace, module, builder = current(), self._module, ops()
        values = [_value(x, param) for x, param in zip(arguments, module.main.params, strict=True)]
        last = builder.graph.last
        results = instantiate(builder, trace.module, module, values)
        node = last.next if last else builder.graph.first
        while node:
            trace.region.symbols |= bound_by(node)
            node = node.next
        for output, target in module.overwrites.items():
            setitem(arguments[target], ..., array(results[output]))
        returned = [array(x) for i, x in enumerate(results) if i not in module.overwrites]
        return returned[0] if len(returned) == 1 else tuple(returned)


def _value(x: Any, param: Value) -> Value:
    """Python's numbers and lists have no dtype of their own."""
    has_dtype = form_of(x) in (Form.ARRAY, Form.SCALAR)
    return operand(x).value if has_dtype else stored(x, param.dtype)


def _frozen_but_for(
    module: Module, weights: dict[str, Array], trainable: str | bool
) -> dict[str, Array]:
    """Turn the weights that `trainable` doesn't match into constants, and return the others."""
    if trainable is True:
        return weights
    try:
        pattern = re.compile("(?!)" if trainable is False else trainable)
    except (re.error, TypeError) as error:
        raise InputError(f"trainable must be a bool or a regular expression: {error}") from None
    main, first = module.main, len(module.input_names) - len(weights)
    written = {main.params[target] for target in module.overwrites.values()}
    kept = dict(zip(module.input_names[:first], main.params, strict=False))
    for (name, data), param in zip(weights.items(), main.params[first:], strict=True):
        readers = (label for user in param.users for label in getattr(user, "origin", ())[:1])
        if param in written or any(map(pattern.search, (name, *readers))):
            kept[name] = param
        else:
            param.replace_with(P.Ops(main, main.first).constant(data))
    params = list(kept.values())
    module.overwrites = {k: params.index(main.params[i]) for k, i in module.overwrites.items()}
    module.input_names, main.params = list(kept), params
    if len(kept) == first and trainable is not False:
        some = ", ".join(map(repr, list(weights)[-3:]))
        raise InputError(f"trainable={trainable!r} matches no weight. The last are {some}")
    return {name: data for name, data in weights.items() if name in kept}


def _drawing_from_keys(module: Module) -> int:
    """A backward pass may run a node again, and must then see the same draw."""
    nodes = [node for node in module.walk() if node.op is P.nonce]
    for node in nodes:
        if node.graph is not module.main:
            problem = "a random operator in a subgraph only runs in an InferenceSession"
            raise UnsupportedError(node.blame(problem))
        module.main.params.append(Value(node.output.type))
        module.input_names.append("key")
        node.output.replace_with(module.main.params[-1])
        node.erase()
    return len(nodes)
