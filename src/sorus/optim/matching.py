"""Finding a model's parameters, and the gradient of each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from sorus.compiled import trees
from sorus.executable.resident import Resident
from sorus.frontends.python.networks.arguments import expect


class Parameter(NamedTuple):
    value: Any
    #: A tied weight has several.
    names: list[str]
    #: What its update is computed in.
    dtype: np.dtype[Any]


def dtype_of(x: Any) -> np.dtype[Any]:
    """Of an array or a number, wherever it is."""
    return x.dtype if isinstance(x, Resident) else np.asarray(x).dtype


def zeros_beside(x: Any, dtype: DTypeLike) -> Any:
    """Zeros of the shape of an array or a number, in the same place."""
    return x._zeros(dtype) if isinstance(x, Resident) else np.zeros(np.shape(x), dtype)


def parameters_of(model: Any) -> dict[str, Parameter]:
    values, found = trees.named_parameters(model), {}
    for name, names in trees.ties(values).items():
        dtype = np.promote_types(dtype_of(values[name]), np.float32)
        found[name] = Parameter(values[name], names, dtype)
    return found


def check_updatable(model: Any, parameters: dict[str, Parameter]) -> None:
    expect(bool(parameters), "the model holds no floats to optimize")
    values = {name: parameter.value for name, parameter in parameters.items()}
    problems = "; ".join(trees.unwritable(values))
    expect(not problems, f"the parameters can't be updated in place: {problems}")
    numbers = [name for name, x in values.items() if not trees.is_array(x)]
    is_fixed = "" in numbers or (isinstance(model, tuple) and any("." not in n for n in numbers))
    expect(not is_fixed, "a number can't be updated in place: use an array, or a list or a dict")


def check_shape(x: Any, like: Any, message: str) -> None:
    expect(np.ndim(x) == np.ndim(like), message)
    for have, want in list(zip(np.shape(x), np.shape(like), strict=True)):
        expect(have == want, message)


def gradients_of(parameters: dict[str, Parameter], grads: Any) -> dict[str, Any]:
    """Without those that are None, or lie in a part of the tree that is."""
    given = trees.named_parameters(grads)
    absent = [name for name, leaf in trees.named_leaves(grads).items() if leaf.value is None]
    skipped = tuple([f"{name}." if name else "" for name in absent])
    found: dict[str, Any] = {}
    for first, parameter in parameters.items():
        for name in parameter.names:
            if name not in given:
                message = f"there is no gradient for {name!r}: give floats, or None to skip it"
                expect(f"{name}.".startswith(skipped), message)
                continue
            g = np.asarray(given.pop(name)).astype(parameter.dtype, copy=False)
            check_shape(g, parameter.value, f"the gradient of {name!r} has another shape than it")
            found[first] = found[first] + g if first in found else g
    expect(not given, f"there are gradients for {list(given)}, which are not parameters")
    return found
