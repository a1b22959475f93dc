"""Deciding which engine gets each node, and cutting the model to match."""

from collections.abc import Mapping
from typing import NamedTuple

from sorus.delegation.acceptance import Rule, Table, objection
from sorus.delegation.provider import Provider
from sorus.delegation.settings import Delegate, suggestion
from sorus.errors import InputError, UnsupportedError
from sorus.frontends.onnx.cutting.outline import Outline
from sorus.frontends.onnx.cutting.parts import (
    ForeignPart,
    PartSource,
    foreign_part,
    own_part,
    part_model,
)
from sorus.frontends.onnx.cutting.ports import Port, port_of
from sorus.frontends.onnx.cutting.survey import Survey
from sorus.frontends.onnx.cutting.uses import operator_name, standard_operators, uses_of
from sorus.frontends.onnx.ordering import node_label
from sorus.frontends.source import ModelSource
from sorus.partition import Segment, partition


class Placement(NamedTuple):
    label: str
    operator: str
    is_delegated: bool
    reason: str


class Plan:
    """It reads `source` until every part has been loaded."""

    def __init__(self, source: ModelSource, delegate: Delegate) -> None:
        self.provider = Provider(delegate)
        self.outline = outline = Outline(source)
        self._wanted = delegate.operators
        self._survey = Survey(outline, self.provider.output_types)
        types = self._survey.types
        self._uses = [list(uses_of(outline, index, types)) for index in range(len(outline.nodes))]
        self._table = self._table_with_named_operators()
        self.inputs = [self.port(name) for name in outline.inputs]
        self.outputs = [
            self.port(result)._replace(name=name)
            for name, result in zip(outline.output_names, outline.results, strict=True)
        ]
        self.placements: list[Placement] = []
        self.segments: list[Segment] = []
        self._cut()

    def port(self, name: str) -> Port:
        return port_of(name, self._survey.types[name])

    def own_part(self, segment: Segment) -> PartSource:
        part = part_model(self.outline, segment.nodes, self._survey.types)
        return own_part(part, self.outline.source)

    def foreign_part(self, segment: Segment) -> ForeignPart:
        for name in self.outline.boundary(segment.nodes).inputs:
            if not self.port(name).type:
                raise UnsupportedError(
                    f"the type of {name!r}, which enters a delegated segment, can't be inferred: "
                    "declare it in the model's value_info"
                )
        part = part_model(self.outline, segment.nodes, self._survey.types)
        return foreign_part(part, self.outline, self._survey.types, apart=self.provider.takes_files)

    def _cut(self) -> None:
        """A cut hides what Sorus knew of the values that cross it, so it may refuse more."""
        outline, refusals = self.outline, dict(self._survey.refusals)
        sources = [
            [outline.producers[name] for name in names if name in outline.producers]
            for names in outline.reads
        ]
        while True:
            self.placements = [self._place(index, refusals) for index in range(len(sources))]
            self.segments = partition(sources, [place.is_delegated for place in self.placements])
            known = len(refusals)
            for segment in self.segments:
                if not segment.is_delegated:
                    refusals |= self._survey.refusals_apart(segment.nodes)
            if len(refusals) == known:
                return

    def _place(self, index: int, refusals: Mapping[int, str]) -> Placement:
        node, provider = self.outline.nodes[index], self.provider.name
        label, operator = node_label(node), operator_name(node.domain, node.op_type)
        declined = self._objection(index)
        if index in refusals and declined:
            raise UnsupportedError(
                f"no engine takes {label}. Sorus: {refusals[index]}. {provider}: {declined}"
            )
        if index in refusals:
            return Placement(label, operator, True, f"Sorus refuses it: {refusals[index]}")
        if self._wanted == "missing":
            return Placement(label, operator, False, "Sorus supports it")
        if self._wanted != "all" and operator not in self._wanted:
            return Placement(label, operator, False, "it is not among the named operators")
        if declined:
            return Placement(label, operator, False, f"the provider declines it: {declined}")
        return Placement(label, operator, True, "the provider accepts it")

    def _objection(self, index: int) -> str | None:
        table = self._table
        if table is None:
            return None
        return next(filter(None, (objection(table, use) for use in self._uses[index])), None)

    def _table_with_named_operators(self) -> Table | None:
        """A provider may be newer than its table, so the user's word adds to that."""
        table = self.provider.table
        if isinstance(self._wanted, str):
            return table
        used = (operator_name(node.domain, node.op_type) for node in self.outline.nodes)
        known = {*standard_operators(), *(table or ()), *used}
        for name in self._wanted:
            if name not in known:
                hint = suggestion(name, known)
                raise InputError(f"can't delegate {name!r}, which is no operator{hint}")
        return table and {**dict.fromkeys(self._wanted, (Rule(),)), **table}
