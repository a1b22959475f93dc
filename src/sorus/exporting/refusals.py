"""Finding where a traced function, once exported, would not do what it does in Python."""

import collections
import warnings
from collections.abc import Hashable, Mapping, Sequence, Set

import numpy as np

from sorus.errors import InputError, UnsupportedError
from sorus.executable.interface import Form
from sorus.exporting.examples import Leaf, Recorded
from sorus.exporting.recording import IN_PLACE, needed_at_compile_time


def check(recorded: Recorded, inputs: Sequence[Leaf]) -> None:
    _check_nothing_is_fixed(recorded, inputs)
    _check_replacements(recorded, inputs)
    paths = collections.Counter(x.source.path for x in recorded.recording.mirror.inputs.all)
    for path in (path for path, count in paths.items() if count > 1):
        raise InputError(f"{path} means two things in the function: rename the parameter")
    counts = collections.Counter(recorded.identities)
    for position in recorded.written:
        if counts[recorded.identities[position]] > 1:
            name = recorded.leaves[position].name
            raise InputError(
                f"the function writes to {name}, and reads it through another view too"
            )
    for leaf in (recorded.leaves[i] for i in recorded.recording.must_be_row_major()):
        if np.ndim(leaf.value) > 1 and not leaf.value.flags.c_contiguous:
            raise InputError(
                f"{leaf.name} is not row-major, and what the function does depends on that. Pass "
                "np.ascontiguousarray() of it"
            )


def _check_nothing_is_fixed(recorded: Recorded, inputs: Sequence[Leaf]) -> None:
    example, choices = recorded.example, recorded.recording.choices
    declared = recorded.recording.declared
    for path in sorted(example.varying & recorded.fixed):
        raise needed_at_compile_time(path, choices)
    for leaf in (leaf for leaf in inputs if leaf.path in recorded.fixed):
        is_flag = choices.fixes_flags and type(leaf.value) is bool
        if is_flag or leaf.path in choices.fixed | choices.sizing:
            warnings.warn(
                f"{example.name} needs {leaf.name} at compile time, so it is no input: the export "
                f"always uses {leaf.value!r}",
                stacklevel=5,
            )
    for path in sorted(choices.fixed & declared.sizes.keys() - {leaf.path for leaf in inputs}):
        raise needed_at_compile_time(f"the size {declared.sizes[path]!r}", choices, path)


def _check_replacements(recorded: Recorded, inputs: Sequence[Leaf]) -> None:
    """An export copies where Python rebinds a name, which shows if two names share an array."""
    recording, given = recorded.recording, {leaf.path for leaf in inputs}
    originals = [x.tracer for x in recording.mirror.inputs.all]
    held = [x for o in recording.outside.values() for x in (o.initial | (o.read or {})).values()]
    places = collections.Counter(map(id, held))
    names = collections.Counter(id(leaf.value) for leaf in recorded.example.leaves())
    finals = {
        position: recording.replaced.get(position, tracer).cell
        for position, tracer in enumerate(originals)
        if recorded.leaves[position].path not in given or position in recording.replaced
    }
    sharers = collections.Counter(finals.values())
    for position, after in recording.replaced.items():
        leaf, before = recorded.leaves[position], originals[position]
        if before.form is Form.ARRAY and max(places[id(before)], names[id(leaf.value)]) > 1:
            raise UnsupportedError(f"{leaf.path} is tied to another array. {IN_PLACE}")
        if after.form is Form.ARRAY and sharers[after.cell] > 1:
            raise UnsupportedError(
                f"the function makes {leaf.path} share memory with other state, which an export "
                "can't do. Assign a .copy()"
            )


def check_apart(leaves: Mapping[Hashable, Leaf], written: Set[Hashable]) -> None:
    arrays = {key: x for key, x in leaves.items() if isinstance(x.value, np.ndarray)}
    for view in (x for x in arrays.items() if x[1].value.base is not None):
        for pair in ((view, other) for other in arrays.items() if other[0] != view[0]):
            (a, first), (b, second) = pair
            if (a in written or b in written) and np.shares_memory(first.value, second.value):
                raise InputError(
                    f"{first.name} and {second.name} overlap, and an entry point writes to one. "
                    "Keep the whole array, and slice it inside the function"
                )
