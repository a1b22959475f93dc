"""Trees as optimizers and checkpoints see them: leaves with names such as `layers.0.weight`."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sorus.errors import InputError
from sorus.executable.interface import Form
from sorus.frontends.python import containers
from sorus.frontends.python.trace import blamed
from sorus.frontends.python.tracer import form_of
from sorus.frontends.python.transforming.parameters import parameters


class Leaf(NamedTuple):
    value: Any
    #: How Python code would reach it, which is how `containers` names it.
    path: str
    #: The nearest object around it that has attributes.
    owner: Any


def named_leaves(tree: Any) -> dict[str, Leaf]:
    found: dict[str, Leaf] = {}
    for keys, leaf in _walk(Leaf(tree, "", None), (), ()):
        name = ".".join(keys)
        if (first := found.setdefault(name, leaf)) is not leaf:
            problem = f"{first.path} and {leaf.path} would both be named {name!r}: rename one"
            raise blamed(InputError, problem)
    return found


def _walk(
    node: Leaf, keys: tuple[str, ...], around: tuple[int, ...]
) -> Iterator[tuple[tuple[str, ...], Leaf]]:
    tree, children = node.value, containers.parts(node.value)
    if children is None:
        yield keys, node
        return
    if id(tree) in around:
        raise blamed(InputError, f"this is not a tree: {'.'.join(keys)} contains itself")
    owner = tree if containers.has_attributes(tree) else node.owner
    for key, child in children.items():
        inner = Leaf(child, node.path + containers.step_text(tree, key), owner)
        yield from _walk(inner, (*keys, str(key)), (*around, id(tree)))


def named_parameters(tree: Any) -> dict[str, Any]:
    leaves, paths = named_leaves(tree), parameters(tree)
    return {name: leaf.value for name, leaf in leaves.items() if leaf.path in paths}


def is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray) or form_of(x) is Form.ARRAY


def ties(values: Mapping[str, Any]) -> dict[str, list[str]]:
    """All the names of each array or number, by its first one."""
    groups: dict[int | str, list[str]] = {}
    for name, x in values.items():
        groups.setdefault(id(x) if is_array(x) else name, []).append(name)
    return {names[0]: names for names in groups.values()}


def unwritable(values: Mapping[str, Any]) -> list[str]:
    """What keeps these arrays from each being given new contents."""
    arrays = {name: x for name in ties(values) if isinstance(x := values[name], np.ndarray)}
    problems = [f"{name} is read-only" for name, x in arrays.items() if not x.flags.writeable]
    return problems + overlapping(arrays)


def overlapping(values: Mapping[str, Any]) -> list[str]:
    arrays = {name: x for name in ties(values) if isinstance(x := values[name], np.ndarray)}
    return [
        f"{a} and {b} overlap, but are not the same array"
        for (a, x), (b, y) in itertools.combinations(arrays.items(), 2)
        if (x.base is not None or y.base is not None) and np.shares_memory(x, y)
    ]


def replace_arrays(tree: Any, function: Callable[[Any], Any]) -> Any:
    """Put `function(array)` in the place of each array, and keep ties. Returns the tree."""
    arrays = {name: x for name, (x, _, _) in named_leaves(tree).items() if is_array(x)}
    for names in ties(arrays).values():
        arrays.update(dict.fromkeys(names, function(arrays[names[0]])))
    return assign(tree, arrays)


def assign(tree: Any, new: Mapping[str, Any], keys: tuple[str, ...] = ()) -> Any:
    """Replace leaves by name, in place. A tuple is rebuilt, so this returns the tree."""
    children = containers.parts(tree)
    if children is None:
        return new.get(".".join(keys), tree)
    after = {key: assign(child, new, (*keys, str(key))) for key, child in children.items()}
    if containers.same_entries(children, after):
        return tree
    if isinstance(tree, tuple):
        return containers.rebuilt(tree, after)
    containers.set_entries(tree, after)
    return tree
