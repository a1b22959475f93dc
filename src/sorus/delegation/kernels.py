"""What a provider accepts, from ONNX Runtime's registry of its kernels."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sorus.delegation.acceptance import EVERY_OPSET, Rule, Table
from sorus.frontends.onnx.cutting.uses import operator_name, standard_operators

CPU = "CPUExecutionProvider"


@functools.cache
def registered(provider: str) -> Table | None:
    """None if it has no kernels, as when it compiles whole segments, or if they aren't listed."""
    from onnxruntime.capi import _pybind_state as state

    if not hasattr(state, "get_all_opkernel_def"):
        return None
    schemas = defaultdict(list)
    for schema in sorted(state.get_all_operator_schema(), key=lambda x: x.since_version):
        schemas[operator_name(schema.domain, schema.name)].append(schema)
    table: dict[str, list[Rule]] = defaultdict(list)
    for kernel in state.get_all_opkernel_def():
        if kernel.provider == provider:
            name = operator_name(kernel.domain, kernel.op_name)
            table[name] += _rules(kernel, schemas[name])
    if not table:
        return None
    if provider == CPU:
        # Where no kernel fits, it runs the operator's definition.
        for name, is_function in standard_operators().items():
            if is_function and schemas[name]:
                table[name].append(Rule(opsets=EVERY_OPSET[schemas[name][0].since_version :]))
    return dict(table)


def _rules(kernel: Any, schemas: Sequence[Any]) -> Iterable[Rule]:
    """One for each version of the operator that the kernel serves."""
    first, last = kernel.version_range
    if last == EVERY_OPSET[-1]:
        last = first  # A kernel with no end serves no version that came after it.
    types = {name: set(allowed) for name, allowed in kernel.type_constraints.items()}
    for allowed in types.values():
        # The CPU provider casts to float32 and back where it must.
        if kernel.provider == CPU and "tensor(float)" in allowed:
            allowed.add("tensor(float16)")
    ends = [*(schema.since_version for schema in schemas[1:]), EVERY_OPSET.stop]
    for schema, end in zip(schemas, ends, strict=False):
        if first <= schema.since_version <= last:
            inputs, outputs = _allowed(schema.inputs, types), _allowed(schema.outputs, types)
            yield Rule(range(schema.since_version, end), inputs, outputs)


def _allowed(formals: Sequence[Any], types: Mapping[str, set[str]]) -> list[set[str] | None]:
    return [types.get(formal.typeStr) for formal in formals] or [None]
