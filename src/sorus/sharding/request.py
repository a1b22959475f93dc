"""What a user asks of a plan, checked."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sorus.errors import InputError
from sorus.ir.graph import Module
from sorus.sharding.domains import Hint
from sorus.sharding.placements import Mesh


@dataclass(frozen=True)
class Request:
    mesh: Mesh | None = None
    #: How many stages there are, or the inputs with which each but the first begins.
    stages: int | tuple[str, ...] = 1
    micro_batches: int | None = None
    splits: Mapping[str, Hint] = field(default_factory=dict)

    @staticmethod
    def of(mesh: Any, stages: Any, micro_batches: Any, splits: Any) -> Request:
        if mesh is not None:
            is_listed = isinstance(mesh, tuple | list) and mesh
            mesh = tuple(
                _count("each size of mesh", size) for size in (mesh if is_listed else [mesh])
            )
        if isinstance(stages, tuple | list) and all(isinstance(name, str) for name in stages):
            stages = tuple(stages)
        else:
            stages = _count("stages, if it is no list of names,", stages)
        if micro_batches is not None:
            micro_batches = _count("micro_batches", micro_batches)
        if not isinstance(splits, Mapping | None):
            raise InputError(f"splits must be a dict from names to axes, not {splits!r}")
        hints = {name: _hint(name, axes, mesh) for name, axes in (splits or {}).items()}
        request = Request(mesh, stages, micro_batches, hints)
        if request.stage_count > 1 and micro_batches == 1:
            raise InputError("a pipeline needs at least 2 micro_batches, or its stages take turns")
        return request

    @property
    def stage_count(self) -> int:
        return self.stages if isinstance(self.stages, int) else len(self.stages) + 1

    def devices_per_stage(self, devices: int) -> int:
        count, rest = divmod(devices, self.stage_count)
        if rest:
            raise InputError(
                f"{devices} device{'s' * (devices > 1)} can't form {self.stage_count} equal "
                f"stages. Give `mpiexec -n`, or `sorus plan --devices`, a multiple of that"
            )
        if self.mesh and math.prod(self.mesh) != count:
            raise InputError(f"the mesh {self.mesh} doesn't have the {count} devices of a stage")
        return count

    def hints_for(self, module: Module) -> dict[int, Hint]:
        """By the input's position. Of several names that match it, the last holds."""
        found: dict[int, tuple[str, Hint]] = {}
        for pattern, hint in self.splits.items():
            found |= dict.fromkeys(matching("splits", pattern, module.input_names), (pattern, hint))
        hints = {}
        for position, (pattern, hint) in found.items():
            rank, axes = module.main.params[position].rank, [x for x in hint if isinstance(x, int)]
            if not all(-rank <= axis < rank for axis in axes):
                name, type_ = module.input_names[position], module.main.params[position].type
                raise InputError(f"splits has {axes} for {pattern!r}, but {name} is {type_}")
            hints[position] = tuple(x % rank if isinstance(x, int) else x for x in hint)
        return hints


def matching(argument: str, pattern: str, names: Sequence[str]) -> list[int]:
    """A pattern names an input, or all that are inside a container. Only `*` is special."""
    expression = re.compile(".*".join(map(re.escape, pattern.split("*"))) + r"([.\[].*)?", re.S)
    found = [i for i, name in enumerate(names) if expression.fullmatch(name)]
    if not found:
        shown = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
        raise InputError(f"{argument} names {pattern!r}, but the step's arrays are {shown}")
    return found


def _is_integer(x: Any) -> bool:
    return isinstance(x, numbers.Integral) and not isinstance(x, bool)


def _count(what: str, x: Any) -> int:
    if not _is_integer(x) or x < 1:
        raise InputError(f"{what} must be a positive whole number, not {x!r}")
    return int(x)


def _hint(name: Any, given: Any, mesh: Mesh | None) -> Hint:
    axes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not isinstance(name, str) or not all(x is None or x is ... or _is_integer(x) for x in axes):
        raise InputError(f"splits maps names to an axis, None or ..., but has {name!r}: {given!r}")
    if len(axes) != len(mesh or (1,)):
        raise InputError(
            f"splits has {given!r} for {name!r}. Give one entry for each axis of the mesh, which "
            + (f"is {mesh}" if mesh else "has one unless you pass mesh=")
        )
    return tuple(int(x) if _is_integer(x) else x for x in axes)
