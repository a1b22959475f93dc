"""Comparing `sorus.nn` with PyTorch: values and gradients, inside and outside `jit`."""

import copy
import dataclasses

import numpy as np
import torch

import sorus
from support.jit import assert_same, compiling

torch.set_num_threads(1)
_random = np.random.default_rng(0)


def normal(*shape):
    return _random.standard_normal(shape)


def uniform(*shape):
    return _random.uniform(0.1, 0.9, shape)


def indices(count, *shape):
    return _random.integers(count, size=shape)


@dataclasses.dataclass
class Fixed:
    """Marks a float argument that gets no gradient."""

    array: np.ndarray


def mapped(function, x):
    """`function` of each array in a tree of tuples, lists and dicts."""
    if isinstance(x, dict):
        return {key: mapped(function, item) for key, item in x.items()}
    if isinstance(x, tuple | list):
        return type(x)(mapped(function, item) for item in x)
    return function(x) if isinstance(x, Fixed) or hasattr(x, "shape") else x


def listed(x):
    found = []
    mapped(found.append, x)
    return found


def as_numpy(x):
    return mapped(lambda t: t.detach().numpy().copy(), x)


def assert_close(ours, theirs, path="result"):
    assert_same(mapped(np.asarray, ours), as_numpy(theirs), path=path)


def _pulled_back(results, weights):
    return sum((x * weight).sum() for x, weight in zip(_flat(results), weights, strict=True))


def assert_same_as_torch(ours, theirs, *args, dtype=np.float64, native=False, **kwargs):
    """`ours` and `theirs` are functions or modules. What they write to their arguments and to
    their buffers must agree as well."""
    marked = listed((args, kwargs))
    active = [i for i, x in enumerate(marked) if not isinstance(x, Fixed) and x.dtype.kind == "f"]
    arrays = [x.array if isinstance(x, Fixed) else x for x in marked]
    arrays = [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays]
    is_module = isinstance(theirs, torch.nn.Module)

    # An array that is given twice is passed as one object.
    skeleton = mapped(lambda x: _Place([y is x for y in marked].index(True)), (args, kwargs))

    def call(function, values):
        positional, named = _filled(skeleton, values)
        return function(*positional, **named)

    tensors = [torch.tensor(x, requires_grad=i in active) for i, x in enumerate(arrays)]
    expected = call(theirs, tensors)
    weights = [normal(*x.shape).astype(dtype) for x in listed(expected)]
    total = _pulled_back(expected, map(torch.tensor, weights))
    if total.requires_grad:
        total.backward()

    def check(function, results, values, where):
        assert_close(results, expected, f"{where}: result")
        assert_close(values, tensors, f"{where}: arguments")
        if is_module:
            assert_close(function.state_dict(), dict(theirs.state_dict()), f"{where}: state")

    function, values = copy.deepcopy((ours, arrays))
    check(function, call(function, values), values, "outside jit")

    def both(function, values):
        def of_active(inputs):
            (function, chosen, _), given = inputs, list(values)
            for i, x in zip(active, chosen, strict=True):
                given[i] = x
            results = call(function, given)
            return _pulled_back(results, weights), results

        # The last float is there since a gradient needs at least one.
        return sorus.grad(of_active, has_aux=True)((function, [values[i] for i in active], 0.0))

    function, values = copy.deepcopy((ours, arrays))
    with compiling(native):
        gradients, results = sorus.jit(both)(function, values)
    check(function, results, values, "inside jit")
    wanted = [_gradient(tensors[i]) for i in active]
    assert_close(gradients[1], wanted, "gradients")
    if is_module:
        wanted = {name: _gradient(x) for name, x in theirs.named_parameters()}
        assert_close(gradients[0].state_dict(), wanted, "gradients")


def _gradient(tensor):
    return torch.zeros_like(tensor) if tensor.grad is None else tensor.grad


class _Place:
    def __init__(self, position):
        self.position = position


def _filled(x, values):
    if isinstance(x, dict):
        return {key: _filled(item, values) for key, item in x.items()}
    if isinstance(x, tuple | list):
        return type(x)([_filled(item, values) for item in x])
    return values[x.position] if isinstance(x, _Place) else x


def _flat(x):
    if isinstance(x, tuple):
        return [leaf for item in x for leaf in _flat(item)]
    return [] if x is None else [x]
