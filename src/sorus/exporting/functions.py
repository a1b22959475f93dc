"""From functions and example arguments to a plan: which arrays are inputs, state or constants."""

import collections
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sorus.errors import InputError
from sorus.executable.interface import Form
from sorus.exporting import refusals
from sorus.exporting.examples import Example, Leaf, Recorded
from sorus.exporting.plan import EntryPoint, Plan, Stored
from sorus.frontends.python import containers
from sorus.frontends.python.trace import active_trace, unsupported
from sorus.frontends.python.tracer import form_of
from sorus.ir.builder import Builder

_Axes = Mapping[str, Mapping[int, str]]


def plan_for(
    fn: Any, example_args: Any, state: str | Iterable[str] | None, dynamic_axes: _Axes | None
) -> Plan:
    if active_trace():
        raise unsupported("export can't be called inside jit")
    examples = _examples(fn, example_args)
    kept = _usual_state(examples) if state is None else _named_state(examples, state)
    inputs = [[x for x in example.arguments if (example, x) not in kept] for example in examples]
    for example, parameters in zip(examples, inputs, strict=True):
        for parameter in parameters:
            example.separate(parameter)
    given = [
        [leaf for leaf in example.leaves() if leaf.parameter in parameters]
        for example, parameters in zip(examples, inputs, strict=True)
    ]
    _check_axes(dynamic_axes or {}, list(itertools.chain(*given)))
    traced = _trace_all(examples, [_sizes(leaves, dynamic_axes or {}) for leaves in given])
    for recorded, leaves in zip(traced, given, strict=True):
        refusals.check(recorded, leaves)
    stored = _state(traced, given)
    numbers = {identity: number for number, identity in enumerate(stored)}
    entries = [_entry_point(*each, numbers) for each in zip(traced, given, strict=True)]
    return Plan(entries, list(stored.values()))


def _examples(fn: Any, example_args: Any) -> list[Example]:
    if not isinstance(fn, Mapping):
        fn, example_args = {"main": fn}, {"main": example_args}
    elif not fn or not isinstance(example_args, Mapping) or set(example_args) != set(fn):
        raise InputError("a dict of functions needs a dict of example arguments with the same keys")
    for name, function in fn.items():
        if not (isinstance(name, str) and name.isprintable() and callable(function)):
            raise InputError(f"an entry point is a name and a function, not {name!r}: {function!r}")
        if any(kind.__module__.startswith("torch.") for kind in type(function).__mro__):
            raise InputError("pass torch.export.export(module, args), with None for example_args")
        if not isinstance(example_args[name], tuple | list):
            kind = type(example_args[name]).__name__
            raise InputError(f"the example arguments must be a tuple, not {kind}: write (x,)")
    return [Example(name, function, tuple(example_args[name])) for name, function in fn.items()]


def _named_state(examples: Sequence[Example], state: Iterable[str]) -> set[tuple[Example, str]]:
    names = [state] if isinstance(state, str) or not isinstance(state, Iterable) else list(state)
    known = list(dict.fromkeys(name for example in examples for name in example.arguments))
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise InputError(f"state has {name!r}, but the parameters are {', '.join(known)}")
    return {(example, name) for example in examples for name in names}


def _usual_state(examples: Sequence[Example]) -> set[tuple[Example, str]]:
    traced = _trace_all(examples, [{}] * len(examples))
    written = _written(traced)
    found = {(x, name) for x in examples for name, tree in x.arguments.items() if _is_ours(tree)}
    for recorded in traced:
        for leaf in recorded.example.leaves():
            if leaf.parameter and recorded.identity(leaf.path, leaf.value) in written:
                found.add((recorded.example, leaf.parameter))
    return found


def _is_ours(tree: Any) -> bool:
    """Whether it holds a module, an optimizer or a generator."""
    if any(containers.is_traced_package(kind.__module__) for kind in type(tree).__mro__):
        return True
    return any(map(_is_ours, (containers.parts(tree) or {}).values()))


def _written(traced: Sequence[Recorded]) -> set[Hashable]:
    return {recorded.identities[position] for recorded in traced for position in recorded.written}


def _check_axes(dynamic_axes: _Axes, inputs: Sequence[Leaf]) -> None:
    arrays = [leaf for leaf in inputs if isinstance(leaf.value, np.ndarray)]
    names = list(dict.fromkeys(leaf.name for leaf in arrays))
    is_well_formed = isinstance(dynamic_axes, Mapping) and all(
        isinstance(axes, Mapping)
        and all(type(i) is int and type(x) is str for i, x in axes.items())
        for axes in dynamic_axes.values()
    )
    if not is_well_formed:
        raise InputError("dynamic_axes must look like {'x': {0: 'batch'}}")
    for name in dynamic_axes:
        if name not in names:
            raise InputError(
                f"dynamic_axes has {name!r}, but the input arrays are {', '.join(names) or 'none'}."
                " An argument that is state has fixed sizes: `state` says which are"
            )


def _sizes(inputs: Sequence[Leaf], dynamic_axes: _Axes) -> dict[str, str]:
    """What `Declared` takes."""
    sizes = {leaf.path: f"{leaf.name}[()]" for leaf in inputs if type(leaf.value) is int}
    examples: dict[str, int] = {}
    for leaf in inputs:
        shape = getattr(leaf.value, "shape", ())
        for axis, name in dynamic_axes.get(leaf.name, {}).items():
            if not -len(shape) <= axis < len(shape):
                raise InputError(f"dynamic_axes has the axis {axis}, but {leaf.name} is {shape}")
            if examples.setdefault(name, shape[axis]) != shape[axis]:
                raise InputError(
                    f"the examples disagree: {name!r} is {examples[name]}, but {shape[axis]} on "
                    f"axis {axis} of {leaf.name}"
                )
            sizes[f"{leaf.path}.shape[{axis % len(shape)}]"] = name
    return sizes


def _trace_all(examples: Sequence[Example], sizes: Sequence[Mapping[str, str]]) -> list[Recorded]:
    """A Python number that one entry point changes must vary in the others too."""
    while True:
        traced = [example.trace(own) for example, own in zip(examples, sizes, strict=True)]
        changed = collections.defaultdict(set)
        for recorded in traced:
            for path in recorded.example.varying:
                holder, rest = recorded.place(path)
                changed[id(holder)].add(rest)
            for leaf in (recorded.leaves[position] for position in recorded.written):
                if form_of(leaf.value) in (Form.PYTHON, Form.SCALAR):
                    holder, rest = recorded.place(leaf.path)
                    changed[id(holder)].add(rest)
        is_settled = True
        for recorded in traced:
            holders = recorded.holders
            paths = {path + rest for path, holder in holders for rest in changed[id(holder)]}
            is_settled &= paths <= recorded.example.varying
            recorded.example.varying |= paths
        if is_settled:
            return traced


def _state(traced: Sequence[Recorded], inputs: Sequence[Sequence[Leaf]]) -> dict[Hashable, Stored]:
    """What is written, and the scalars that lie beside it or in a state argument, so that C can set
    them. A scalar is left out if nothing uses it, or if its value is part of any code."""
    written = _written(traced)
    candidates = [
        (recorded, leaf, identity, bool(parameter.users))
        for recorded, given in zip(traced, inputs, strict=True)
        for paths in [{leaf.path for leaf in given}]
        for leaf, identity, parameter in zip(
            recorded.leaves, recorded.identities, recorded.recording.module.main.params, strict=True
        )
        if leaf.path not in paths
    ]
    refusals.check_apart({identity: leaf for _, leaf, identity, _ in candidates}, written)
    changing = {_root(leaf) for _, leaf, identity, _ in candidates if identity in written}
    fixed = {recorded.identity(path) for recorded in traced for path in recorded.fixed}
    state: dict[Hashable, Stored] = {}
    for recorded, leaf, identity, is_used in candidates:
        is_setting = np.ndim(leaf.value) == 0 and (leaf.parameter or _root(leaf) in changing)
        is_settable = is_used and is_setting and identity not in fixed
        if identity not in state and (identity in written or is_settable):
            value = np.asarray(leaf.value)
            value = value.astype(value.dtype.newbyteorder("="), copy=False)
            is_python = form_of(leaf.value) is Form.PYTHON
            state[identity] = Stored(leaf.name, recorded.public_name(leaf), value, is_python)
    names = [name for x in state.values() for name in {x.name, x.public_name}] + ["__metadata__"]
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise InputError(f"two parts of the state would be named {name!r}: rename a parameter")
    return state


def _root(leaf: Leaf) -> str:
    return leaf.name.partition(".")[0]


def _entry_point(
    recorded: Recorded, inputs: Sequence[Leaf], state: Mapping[Hashable, int]
) -> EntryPoint:
    """Put the inputs first and the state after them, and make the rest constants."""
    recording, module = recorded.recording, recorded.recording.module
    graph, positions = module.main, {leaf.path: i for i, leaf in enumerate(recorded.leaves)}
    given = [positions[leaf.path] for leaf in inputs if leaf.path in positions]
    kept = [i for i, x in enumerate(recorded.identities) if x in state and i not in given]
    order = {old: new for new, old in enumerate([*given, *kept])}
    builder = Builder(graph, graph.first)
    for position, (leaf, parameter) in enumerate(zip(recorded.leaves, graph.params, strict=True)):
        if position not in order and parameter.users:
            parameter.replace_with(builder.constant(leaf.value, parameter.dtype))
    graph.params = [graph.params[position] for position in order]
    module.input_names = [recorded.leaves[position].name for position in order]
    module.overwrites = {output: order[old] for output, old in module.overwrites.items()}
    sizes = recording.declared.sizes
    return EntryPoint(
        recorded.example.name,
        module,
        state=[state[recorded.identities[position]] for position in kept],
        sizing={order[i] for i in given if recorded.leaves[i].path in recording.choices.sizing},
        symbol_names={
            symbol: sizes[paths[0]].removesuffix("[()]")
            for symbol, paths in recording.size_paths.items()
        },
        raises=recording.raises,
    )
