"""Saving and restoring a tree of arrays and numbers. docs/training.md describes the format."""

import contextlib
import os
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from sorus.checkpoints import headers, writing
from sorus.checkpoints.reading import Saved, opened
from sorus.compiled import trees
from sorus.errors import InputError
from sorus.executable.interface import Form
from sorus.executable.resident import Resident
from sorus.frontends.python.containers import is_traced_package
from sorus.frontends.python.trace import active_trace, unsupported
from sorus.frontends.python.tracer import form_of
from sorus.ir.dtypes import ALL
from sorus.mpi import agreement, world
from sorus.sharding.boxes import Sharded
from sorus.sharding.regions import Region, whole

_T = TypeVar("_T")

_FOREIGN_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


def save_checkpoint(path: str | os.PathLike[str], tree: Any) -> None:
    """Write the arrays and numbers in `tree` to a safetensors file. If this fails, or a process
    dies, a file that was already at `path` stays whole.

    If the tree holds distributed arrays, every rank must call this, and writes its own part.
    """
    if _is_distributed(tree):
        writing.write_sharded(*agreement.on_each(lambda: (_checked_path(path), _state(tree))))
    else:
        writing.write_whole(_checked_path(path), _state(tree))


def load_checkpoint(path: str | os.PathLike[str], tree: _T) -> _T:
    """Fill `tree` from a file of `save_checkpoint`, and return it. Arrays are written in place,
    and numbers are replaced in their containers. If anything doesn't fit, nothing changes.

    If the tree holds distributed arrays, every rank must call this, and reads its own part.
    """
    with contextlib.ExitStack() as files:

        def check() -> tuple[Saved, dict[str, Any]]:
            file_path, state = _checked_path(path), _state(tree)
            saved = files.enter_context(opened(file_path))
            return saved, _fitting(saved, state)

        if _is_distributed(tree):
            saved, state = agreement.on_each(check)
            if len(set(agreement.from_each(lambda: saved.checksum))) > 1:
                raise InputError(f"the ranks are loading different checkpoints: here {saved.name}")
            numbers = agreement.on_each(lambda: _fill(saved, state))
        else:
            numbers = _fill(*check())
    filled: _T = trees.assign(tree, numbers)
    return filled


def _is_distributed(tree: Any) -> bool:
    return any(isinstance(leaf.value, Sharded) for leaf in trees.named_leaves(tree).values())


def _checked_path(path: object) -> Path:
    if active_trace():
        raise unsupported("checkpoints can't be saved or loaded inside jit: do it between calls")
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"the first argument must be a path, not a {type(path).__name__}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{os.fspath(path)!r} is not a file")
    return Path(path)


def _state(tree: Any) -> dict[str, Any]:
    """The leaves that belong in a checkpoint."""
    found = {}
    for name, (x, _, owner) in trees.named_leaves(tree).items():
        if isinstance(x, np.ndarray) or form_of(x) is not None:
            # Our own objects keep their state in arrays. Their settings belong to the program, and
            # a later release may have more of them.
            if form_of(x) is Form.PYTHON and is_traced_package(type(owner).__module__):
                continue
            if (dtype := writing.native_dtype(x)) not in ALL:
                what = "is too large" if type(x) is int else f"has the dtype {dtype}"
                raise InputError(f"{name} {what}, which a checkpoint can't hold")
            found[name] = x
        elif isinstance(x, _FOREIGN_GENERATORS):
            raise InputError(f"{name} is a generator that can't be saved: use sorus.random")
        elif hasattr(type(x), "__array__") and not isinstance(x, str | bytes):
            raise InputError(f"{name} is a {type(x).__name__}: a checkpoint holds NumPy arrays")
    if not found:
        raise InputError(f"this {type(tree).__name__} holds no arrays or numbers")
    if "__metadata__" in found:
        raise InputError("safetensors keeps the name __metadata__ for itself")
    return found


def _fitting(saved: Saved, state: dict[str, Any]) -> dict[str, Any]:
    """What there is to fill, once it is known to fit and its values to be intact."""
    if saved.is_partial:
        state = {name: x for name, x in state.items() if name in saved.arrays}
    if problems := _differences(saved, state):
        raise InputError("\n  ".join([f"the checkpoint {saved.name} doesn't fit:", *problems]))
    state = {k: x for k, x in state.items() if not isinstance(x, Sharded) or x._has_elements}
    for name in trees.ties(state):
        saved.check(name, _held(state[name]))
    return state


def _held(x: Any) -> Region:
    return x.regions[world.rank()] if isinstance(x, Sharded) else whole(getattr(x, "shape", ()))


def _fill(saved: Saved, state: Mapping[str, Any]) -> dict[str, Any]:
    """Write the arrays, and return the numbers."""
    numbers = {}
    for name in trees.ties(state):
        if isinstance(x := state[name], np.ndarray | Sharded):
            saved.read(name, _held(x), x.local if isinstance(x, Sharded) else x)
            continue
        value = saved.read(name, whole(saved.arrays[name].shape))
        if isinstance(x, Resident):
            x[...] = value
        else:
            numbers[name] = value.item() if name in saved.python_numbers else value[()]
    return numbers


def _differences(saved: Saved, state: Mapping[str, Any]) -> list[str]:
    in_file = {
        name: "a number" if name in saved.python_numbers else headers.described(x.dtype, x.shape)
        for name, x in saved.arrays.items()
    }
    problems = []
    for name, x in state.items():
        in_tree = headers.described(x.dtype, x.shape) if trees.is_array(x) else "a number"
        if name not in in_file:
            problems.append(f"{name}: not in the file, {in_tree} in the tree")
        # A number may change its type during a run, as a best loss that starts at infinity does.
        elif in_file[name] != in_tree and (trees.is_array(x) or saved.arrays[name].shape):
            problems.append(f"{name}: {in_file[name]} in the file, {in_tree} in the tree")
    extra = sorted(in_file.keys() - state.keys())
    problems += [f"{name}: {in_file[name]} in the file, not in the tree" for name in extra]
    for first, names in trees.ties({k: x for k, x in state.items() if k in in_file}).items():
        if not all(saved.are_equal(first, name) for name in names[1:]):
            others = ", ".join(names[1:])
            problems.append(f"{first}: tied to {others} in the tree, but they differ in the file")
    return problems + trees.unwritable(state)
