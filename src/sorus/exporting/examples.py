"""One function with its example arguments, and the caller's objects behind what was traced."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from sorus.compiled import trees
from sorus.compiled.dispatch import STATIC
from sorus.errors import UnsupportedError
from sorus.exporting.recording import Declared, Recording, step_text
from sorus.frontends.python import containers, tracing
from sorus.frontends.python.mirror.functions import Globals
from sorus.frontends.python.mirror.guard import MISS


class Leaf(NamedTuple):
    """An array or a number that a function is given, or has captured."""

    #: As in a checkpoint of the arguments by their names, such as "model.layers.0.weight".
    name: str
    #: As the tracer knows it, such as "model.layers[0].weight".
    path: str
    value: Any
    #: The parameter that it lies in, or None.
    parameter: str | None


class Example:
    def __init__(self, name: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.name, self.function = name, function
        names = tracing.positional_names(function, len(arguments))
        self.arguments = dict(zip(names, arguments, strict=False))
        #: The paths of the Python numbers that this or another entry point changes.
        self.varying: set[str] = set()

    def leaves(self) -> Iterator[Leaf]:
        for parameter, tree in self.arguments.items():
            for name, leaf in trees.named_leaves(tree).items():
                whole = _dotted(parameter) + (f".{name}" if leaf.path else "")
                yield Leaf(whole, parameter + leaf.path, leaf.value, parameter)

    def separate(self, parameter: str) -> None:
        """The same array in two places would be traced as one input."""
        self.arguments[parameter] = containers.map_leaves(
            lambda x, path: np.array(x) if type(x) in (np.ndarray, np.memmap) else x,
            self.arguments[parameter],
        )

    @property
    def static(self) -> tuple[str, ...]:
        return getattr(self.function, STATIC, ())

    def trace(self, sizes: Mapping[str, str]) -> "Recorded":
        function, declared = self.function, Declared(sizes, self.varying)
        arguments = tuple(self.arguments.values())
        recording = tracing.trace(
            function, function, arguments, {}, declared, self.static, Recording
        )
        assert isinstance(recording, Recording)
        recording.check_host_calls()
        return Recorded(self, recording)


class Recorded:
    """An example, traced."""

    def __init__(self, example: Example, recording: Recording) -> None:
        self.example, self.recording = example, recording
        mirror, outsides = recording.mirror, list(recording.outside.values())
        sources = [mirror.sources[id(x.holder)] for x in outsides]
        sources += [x.source for x in mirror.inputs.all]
        fetch = mirror.guard.function([f"return [{', '.join(x.code for x in sources)}]"])
        found = fetch(example.function, tuple(example.arguments.values()), {})
        if found is MISS:
            raise UnsupportedError(f"what {example.name} reads changed while it was being exported")
        #: For the path of each entry of the caller's containers: the container, and the last step.
        self._entries = {
            x.path + step: (real, step)
            for x, real in zip(outsides, found, strict=False)
            for step in (step_text(x.holder, key) for key in containers.entries(real) or ())
        }
        #: The same containers, each with its own path.
        self.holders = [(x.path, real) for x, real in zip(outsides, found, strict=False)]
        #: What comes before a captured variable's own name in a path.
        self._scopes = [f"{x.path}." for x in outsides if isinstance(x.holder, Globals)]
        self._scopes += [
            x.path[: x.path.rindex(".") + 1] for x in outsides if isinstance(x.holder, CellType)
        ]
        self._given: dict[Hashable, Leaf] = {}
        for leaf in example.leaves():
            self._given.setdefault(self.identity(leaf.path, leaf.value), leaf)
        paths = (x.source.path for x in mirror.inputs.all)
        #: For each parameter of the module.
        self.leaves = list(map(self._leaf, paths, found[len(outsides) :]))
        self.identities = [self.identity(leaf.path, leaf.value) for leaf in self.leaves]
        self.written = set(recording.module.overwrites.values())
        #: The paths of the numbers whose values are part of the code.
        self.fixed = recording.declared.read - {x.source.path for x in mirror.inputs.all}

    def identity(self, path: str, value: Any = None) -> Hashable:
        """The same in every entry point. An array is its memory, and a number is its place."""
        if isinstance(value, np.ndarray) and value.size:
            return value.ctypes.data, value.shape, value.strides, value.dtype
        holder, rest = self.place(path)
        return id(holder), rest

    def place(self, path: str) -> tuple[Any, str]:
        """The innermost container on a path, or None, and the rest of the path."""
        for end in reversed([step.start() for step in re.finditer(r"[.\[]|$", path)]):
            if path[:end] in self._entries:
                holder, step = self._entries[path[:end]]
                return holder, step + path[end:]
        return None, path

    def _leaf(self, path: str, value: Any) -> Leaf:
        if given := self._given.get(self.identity(path, value)):
            return given
        scopes = [scope for scope in self._scopes if path.startswith(scope)]
        name = path.removeprefix(max(scopes, key=len, default=""))
        if name == path:
            # The function itself holds it: it is a method, or an object that can be called.
            name = re.sub(r"^\w+(\.__self__\b)?", "self", path)
        return Leaf(_dotted(name), path, value, None)

    def public_name(self, leaf: Leaf) -> str:
        holder, rest = self.place(leaf.path)
        public = getattr(type(holder), "_public_names", {}).get(rest[1:])
        return leaf.name.removesuffix(rest[1:]) + public if public else leaf.name


def _dotted(path: str) -> str:
    return re.sub(r"\[(?:'(.*?)'|(\d+))\]", lambda key: f".{key[1] or key[2] or ''}", path)
