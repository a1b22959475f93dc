"""What may be chosen for each tensor and node on a mesh, given the user's hints."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from types import EllipsisType
from typing import NamedTuple, TypeAlias

from sorus.errors import InputError
from sorus.sharding.costs import Arrangement
from sorus.sharding.outline import Outline, Tensor
from sorus.sharding.placements import Placement, Split, Spread, is_possible
from sorus.sharding.ways import Offers, Way

#: For each axis of the mesh: the tensor's axis that it splits, None for none, or `...` for any.
Hint: TypeAlias = tuple[int | EllipsisType | None, ...]


class Inputs(NamedTuple):
    """What the caller says of a module's inputs, by their positions."""

    #: Those that may be stored in parts. Each device holds all of any other.
    distributed: Collection[int] = ()
    hints: Mapping[int, Hint] = {}


class Domain:
    """The options of a node. A tensor's are arrangements of one spread. Equal ones are shared."""

    def __init__(self, options: Sequence[Arrangement]) -> None:
        self.options = list(options)
        self.index = {option: i for i, option in enumerate(options)}
        self.varying = functools.cache(self._varying)
        self.hinted = functools.cache(self._hinted)
        self.among = functools.cache(self._among)

    def _where(self, test: Callable[[Arrangement], bool]) -> Domain:
        """What nothing can satisfy is ignored."""
        options = list(filter(test, self.options))
        return Domain(options) if 0 < len(options) < len(self.options) else self

    def _varying(self, along: int | None, like: Arrangement) -> Domain:
        """The options that differ from one along this axis of the mesh at most."""
        others = [i for i in range(len(like[0]) if like else 0) if i != along]
        return self._where(lambda x: all(_way(x, i) == _way(like, i) for i in others))

    def _hinted(self, position: int, hint: Hint) -> Domain:
        return self._where(lambda option: _obeys(option[position], hint))

    def _among(self, along: int, ways: tuple[Way, ...]) -> Domain:
        return self._where(lambda option: _way(option, along) in ways)


def _way(option: Arrangement, along: int) -> Way:
    return tuple(spread[along] for spread in option)


def _axis_of(placement: Placement) -> int | str | None:
    return placement.axis if isinstance(placement, Split) else placement


def _obeys(spread: Spread, hint: Hint) -> bool:
    return all(axis is ... or axis == _axis_of(x) for x, axis in zip(spread, hint, strict=True))


def ways_of(offers: Offers) -> list[tuple[Way, ...]]:
    """For each tensor, and then for each node."""
    return [*(tuple((x,) for x in own) for own in offers.placements), *map(tuple, offers.ways)]


def domains_of(outline: Outline, offers: Sequence[Offers], inputs: Inputs) -> list[Domain]:
    """For each tensor, and then for each node. `offers` has those along each axis of the mesh."""

    @functools.cache
    def combined(*ways: tuple[Way, ...]) -> Domain:
        options = (tuple(zip(*each, strict=True)) for each in itertools.product(*ways))
        return Domain([option for option in options if all(map(is_possible, option))])

    domains = [combined(*ways) for ways in zip(*map(ways_of, offers), strict=True)]
    hints: dict[Tensor, Hint] = {}
    for position, tensor in enumerate(outline.inputs):
        if hint := inputs.hints.get(position):
            hints[tensor], domain = hint, domains[tensor.number].hinted(0, hint)
            if not _obeys(domain.options[0][0], hint):
                name = f"{outline.module.input_names[position]}, which is {tensor.value.type},"
                raise InputError(f"splits asks for {name} to be cut into more parts than it can")
            domains[tensor.number] = domain
        if position not in inputs.distributed:
            domains[tensor.number] = combined(*[((None,),)] * len(offers))
    # A hint holds where the array is used as well, or else the array might simply be gathered.
    for number, work in enumerate(outline.works if hints else (), len(outline.tensors)):
        for position, operand in enumerate(work.tensors):
            if operand and operand in hints:
                domains[number] = domains[number].hinted(position, hints[operand])
        if work.is_view and (base := work.tensors[0]) in hints:
            hints[work.results[0]] = _passed_on(hints[base], domains[number])
    return domains


def _passed_on(hint: Hint, view: Domain) -> Hint:
    axes = [{_axis_of(option[-1][i]) for option in view.options} for i in range(len(hint))]
    sole = [found.pop() if len(found) == 1 else ... for found in axes]
    return tuple(
        ... if a is ... or isinstance(b, str) else b for a, b in zip(hint, sole, strict=True)
    )
