"""Modules: trees of NumPy arrays that can be called."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from sorus.compiled import trees
from sorus.errors import InputError
from sorus.executable.resident import Resident
from sorus.frontends.python import containers
from sorus.frontends.python.networks.arguments import expect
from sorus.frontends.python.trace import blamed
from sorus.ir.dtypes import FLOATS, Array
from sorus.random import Generator
from sorus.sharding.boxes import Sharded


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
        self.training = mode
        for child in _children(self):
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def named_parameters(self) -> list[tuple[str, Array]]:
        """The arrays that get gradients. One that is shared is listed once."""
        found = trees.named_parameters(self)
        return [(name, found[name]) for name in trees.ties(found) if trees.is_array(found[name])]

    def parameters(self) -> list[Array]:
        return [x for _, x in self.named_parameters()]

    def state_dict(self) -> dict[str, Array]:
        """The parameters and buffers themselves, not copies, by names such as "fc.0.weight"."""
        return {
            name: leaf.value
            for name, leaf in trees.named_leaves(self).items()
            if trees.is_array(leaf.value) and not isinstance(leaf.owner, Generator)
        }

    def load_state_dict(
        self, state_dict: Mapping[str, ArrayLike], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy values into the module's arrays. If any doesn't fit, nothing is changed."""
        own = self.state_dict()
        given = {name: _copied(x) for name, x in state_dict.items() if name in own}
        keys = IncompatibleKeys(
            [name for name in own if name not in given],
            [name for name in state_dict if name not in own],
        )
        problems = [
            f"{name} is {_described(x)}, but the module has {_described(own[name])}"
            for name, x in given.items()
            if x.shape != own[name].shape or (x.dtype in FLOATS) != (own[name].dtype in FLOATS)
        ]
        problems += trees.unwritable({name: own[name] for name in given})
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
        if not _children(self):
            return f"{type(self).__name__}({', '.join(items)})"
        lines = "".join(f"\n{item}," for item in items).replace("\n", "\n  ")
        return f"{type(self).__name__}({lines}\n)"


def _copied(x: Any) -> Any:
    """A copy, since `x` may be one of the arrays that are about to be written."""
    if isinstance(x, Sharded):
        return x.copy()
    return x.numpy() if isinstance(x, Resident) else np.array(np.asarray(x))


def _described(x: Any) -> str:
    return f"{x.dtype}{list(x.shape)}" if trees.is_array(x) else repr(x)


def _children(tree: Any) -> list[Module]:
    """The outermost modules inside a tree."""
    found = []
    for x in (containers.parts(tree) or {}).values():
        found += [x] if isinstance(x, Module) else _children(x)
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
