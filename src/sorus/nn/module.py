"""Modules: trees of NumPy arrays that can be called."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from sorus.errors import InputError
from sorus.frontends.python.networks.arguments import expect
from sorus.frontends.python.trace import blamed
from sorus.ir.dtypes import FLOATS, Array


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """The base of layers and models. Subclasses define `forward`, and keep arrays and modules in
    attributes, or in lists, tuples and dicts there. Float arrays are parameters, except for the
    attributes that the class names in `_buffers`."""

    _buffers: ClassVar[tuple[str, ...]] = ()
    # A bool that changes between calls would become a branch in each layer. A string can't.
    _mode: str

    forward: Callable[..., Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here, so that a subclass need not call `super().__init__()`.
        module = object.__new__(cls)
        module._mode = "train"
        return module

    def __init__(self) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    @property
    def training(self) -> bool:
        return self._mode == "train"

    @training.setter
    def training(self, mode: bool) -> None:
        self._mode = "train" if mode else "eval"

    def train(self, mode: bool = True) -> Self:
        """Put this module, and all inside it, in training mode or else in evaluation mode."""
        for _, item, _ in _walk(self):
            if isinstance(item, Module):
                item.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def named_parameters(self) -> list[tuple[str, Array]]:
        """The arrays that get gradients. One that is shared is listed once."""
        found: dict[int, tuple[str, Array]] = {}
        for name, x, is_buffer in _walk(self):
            if isinstance(x, np.ndarray) and x.dtype in FLOATS and not is_buffer:
                found.setdefault(id(x), (name, x))
        return list(found.values())

    def parameters(self) -> list[Array]:
        return [x for _, x in self.named_parameters()]

    def state_dict(self) -> dict[str, Array]:
        """The parameters and buffers themselves, not copies, by names such as "fc.0.weight"."""
        return {name: x for name, x, _ in _walk(self) if isinstance(x, np.ndarray)}

    def load_state_dict(
        self, state_dict: Mapping[str, ArrayLike], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy values into the module's arrays. If any doesn't fit, nothing is changed."""
        own = self.state_dict()
        given = {name: np.array(np.asarray(x)) for name, x in state_dict.items() if name in own}
        keys = IncompatibleKeys(
            [name for name in own if name not in given],
            [name for name in state_dict if name not in own],
        )
        problems = [
            f"{name} is {_described(x)}, but the module has {_described(own[name])}"
            for name, x in given.items()
            if x.shape != own[name].shape or (x.dtype in FLOATS) != (own[name].dtype in FLOATS)
        ]
        problems += [f"{name} is read-only" for name in given if not own[name].flags.writeable]
        if strict:
            problems += [f"{name} is missing" for name in keys.missing_keys]
            problems += [f"{name} is not in the module" for name in keys.unexpected_keys]
        if problems:
            raise blamed(InputError, "\n  ".join(["the state doesn't fit:", *problems]))
        for name, x in given.items():
            own[name][...] = x
        return keys

    def __repr__(self) -> str:
        shown = {k: x for k, x in vars(self).items() if not k.startswith("_")}
        items = [f"{name}={_described(x)}" for name, x in shown.items()]
        if not any(isinstance(x, Module) for _, x, _ in list(_walk(self))[1:]):
            return f"{type(self).__name__}({', '.join(items)})"
        lines = "".join(f"\n{item}," for item in items).replace("\n", "\n  ")
        return f"{type(self).__name__}({lines}\n)"


def _described(x: Any) -> str:
    return f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else repr(x)


def _walk(x: Any, name: str = "", is_buffer: bool = False) -> list[tuple[str, Any, bool]]:
    """`x` and all that it holds, each with its name and whether it lies in a buffer."""
    children: Mapping[Any, Any] = {}
    if isinstance(x, Module):
        children = vars(x)
    elif isinstance(x, list | tuple | dict):
        children = x if isinstance(x, dict) else dict(enumerate(x))
    found = [(name, x, is_buffer)]
    for key, child in children.items():
        is_inside = is_buffer or (isinstance(x, Module) and key in x._buffers)
        found += _walk(child, f"{name}.{key}" if name else str(key), is_inside)
    return found


class Sequential(Module):
    """Modules or functions, applied in order. They may also be given as one dict, by name."""

    def __init__(self, *layers: Callable[..., Any] | Mapping[str, Callable[..., Any]]) -> None:
        is_named = len(layers) == 1 and isinstance(layers[0], Mapping)
        named: Any = layers[0] if is_named else {str(i): x for i, x in enumerate(layers)}
        for name, layer in named.items():
            expect(callable(layer), f"Sequential takes modules, not a {type(layer).__name__}")
            setattr(self, name, layer)

    def _layers(self) -> dict[str, Any]:
        return {name: layer for name, layer in vars(self).items() if name != "_mode"}

    def forward(self, input: Any) -> Any:
        for layer in self._layers().values():
            input = layer(input)
        return input

    def __len__(self) -> int:
        return len(self._layers())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers().values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(self._layers().items())[index]))
        return list(self._layers().values())[index]


class Identity(Module):
    """Returns its input. It ignores its arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input
