"""Micro-batches: a mesh that is laid out in time.

The step is split over the batch as though for devices, which then take turns in a loop. What they
would all-reduce is added up, and what they would gather is written side by side. So the result is
that of the whole batch, provided that no turn needs such a total."""

import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from sorus import primitives as P
from sorus.errors import InputError, UnsupportedError
from sorus.ir.dims import Sym
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.ir.primitive import PRIMITIVES, Effect
from sorus.passes import flow
from sorus.passes.cleanup import eliminate_dead
from sorus.primitives.shapes import with_size
from sorus.sharding.choosing import choose
from sorus.sharding.cluster import Cluster, Link
from sorus.sharding.costs import Costs, Size
from sorus.sharding.domains import Inputs, domains_of
from sorus.sharding.emission import Emitter
from sorus.sharding.ledger import Ledger
from sorus.sharding.outline import Outline, Tensor, Work
from sorus.sharding.placements import Split, Spread, communicates
from sorus.sharding.redistribution import Seat, unfolded
from sorus.sharding.stages import Staging
from sorus.sharding.ways import Offers, cuts_of
from sorus.transforms.cloning import Unchecked

_COLLECTIVES = (P.all_reduce, P.all_gather)
#: An axis with this share of the arithmetic ends the search. A wide last layer may have over half.
_ENOUGH = 0.9


class Batch(NamedTuple):
    """An axis of one of the inputs."""

    position: int
    axis: int
    size: int

    def offers(self, outline: Outline, parts: int) -> Offers:
        tensor = outline.inputs[self.position]
        return Offers(
            outline, parts, [(tensor, x) for x in cuts_of(tensor, parts) if x.axis == self.axis]
        )


def batch_of(outline: Outline) -> Batch | None:
    """Of the inputs that are only read, the axis that runs through the most arithmetic."""
    written, total = (
        set(outline.module.overwrites.values()),
        sum(x.kind.flops for x in outline.works),
    )
    best, most, seen = None, 0, set()
    edges = list(flow.dependences(outline.module.main))
    for position, tensor in enumerate(outline.inputs):
        for axis, size in enumerate(() if position in written else tensor.shape):
            if size > 1 and (tensor, axis) not in seen and most <= _ENOUGH * total:
                batch = Batch(position, axis, size)
                offers = batch.offers(outline, 2)
                flops = _flops_in_turns(outline, offers, edges)
                best, most = (batch, flops) if flops > most else (best, most)
                for other in outline.inputs:
                    cuts = offers.placements[other.number]
                    seen |= {(other, cut.axis) for cut in cuts if isinstance(cut, Split)}
    return best


def _flops_in_turns(outline: Outline, offers: Offers, edges: list[flow.Edge]) -> int:
    """What follows a sum over the axis doesn't count. A hidden width runs through as many products
    as the batch may, but the next layer sums over it."""
    products = list(_products(outline, offers))
    sums = (x for x in products if not _keeps_split(x, offers))
    late = flow.descendants(edges, [value for work in sums for value in work.node.outputs])
    return sum(work.kind.flops for work in products if work.node not in late)


def _keeps_split(work: Work, offers: Offers) -> bool:
    return any(isinstance(way[-1], Split) for way in offers.ways[work.number] if way)


def _products(outline: Outline, offers: Offers) -> Iterator[Work]:
    return (x for x in outline.works if x.kind.flops and len(offers.ways[x.number]) > 1)


class _CostsInTime(Costs):
    def route(self, size: Size, source: Spread, target: Spread) -> float:
        """A turn can't have its part of a total, which exists only after the last turn."""
        is_late_part = any(target) and communicates(source, target)
        return math.inf if is_late_part else super().route(size, source, target)


def in_micro_batches(
    module: Module, batch: Batch, count: int, cluster: Cluster
) -> tuple[Module, Node]:
    """A module that does the same in `count` turns of a loop, and that loop."""
    _copy_what_regions_read(module.main)
    outline = Outline(module)
    described = f"axis {batch.axis} of {module.input_names[batch.position]}"
    if batch.size % count:
        raise InputError(
            f"micro_batches={count} doesn't divide the batch: {described} has size {batch.size}"
        )
    offers, staging = batch.offers(outline, count), Staging(outline)
    domains, products = domains_of(outline, [offers], Inputs()), list(_products(outline, offers))
    for work in products:
        number = len(outline.tensors) + work.number
        domains[number] = domains[number].among(0, tuple(offers.ways[work.number])[1:])
    in_memory = Link(cluster.launch, cluster.memory_bandwidth)
    costs = _CostsInTime(
        dataclasses.replace(cluster, within_host=in_memory, between_hosts=in_memory), (count,)
    )
    edges = list(flow.dependences(module.main))
    # What needs no product, such as a count of the targets, is worked out before the loop.
    costly = flow.descendants(edges, [work.node for work in products])
    silent = {tensor for tensor in outline.tensors if tensor.value not in costly}
    needed_early: list[Tensor] = []

    def may_move(tensor: Tensor, within: tuple[Work, ...] | None) -> bool:
        """Only for a reader outside all regions, so that the others still get the turn's part."""
        return within == () and tensor not in silent

    while True:
        ledger = Ledger(outline, staging, costs, may_move)
        try:
            chosen = choose(ledger, domains, math.inf).arrangements
        except ValueError:
            raise _refusal(outline, offers, needed_early, silent, described) from None
        turn = module.fresh_symbol("micro_batch")
        emitter = Emitter(staging, chosen, Seat((count,), 0, turn))
        eliminate_dead(emitter.module)
        phases = _phases(emitter.module.main, turn)
        if not (misfits := phases.turning & phases.late):
            loop = _as_loop(emitter.module.main, phases, turn, count)
            _drop_copies(emitter.module.main)
            return emitter.module, loop
        sources = flow.ancestors(flow.dependences(emitter.module.main), misfits)
        needed_early = [tensor for value, tensor in emitter.moved.items() if value in sources]
        sources = flow.ancestors(edges, [tensor.value for tensor in needed_early])
        silent |= {tensor for tensor in outline.tensors if tensor.value in sources}


def _copy_what_regions_read(graph: Graph) -> None:
    """A total can't be taken inside a region, so each value gets a reader just before it."""
    for node in (node for node in graph if node.regions):
        ops, inside = P.Ops(graph, node, node.origin), list(flow.walk(node))
        users = {*inside, *(region for each in inside for region in each.regions)}
        for value in flow.captured(node.regions):
            copy = ops.append(P.copy, [value], {}, [value.type]).output
            for user in users.intersection(value.users):
                user.replace_operand(value, copy)


def _drop_copies(graph: Graph) -> None:
    for node in list(graph.walk()):
        if node.op is P.copy:
            node.output.replace_with(node.inputs[0])
            node.erase()


def _refusal(
    outline: Outline, offers: Offers, needed_early: list[Tensor], silent: set[Tensor], batch: str
) -> UnsupportedError:
    suspects = (
        work
        for work in outline.works
        if (work.within or silent.issuperset(work.results))
        and any(len(offers.placements[x.number]) > 1 for x in work.inputs)
        and not _keeps_split(work, offers)
    )
    work = next(filter(None, itertools.chain((x.producer for x in needed_early), suspects)), None)
    problem = (
        f"the step can't run in micro-batches, since it mixes the rows of the batch ({batch}) and "
        "then goes on with the result, as BatchNorm does. Use one stage and one micro-batch"
    )
    return UnsupportedError(work.node.blame(problem) if work else problem)


class _Phases(NamedTuple):
    #: The nodes that depend on the turn, and those that depend on a total over all turns.
    turning: set[Node]
    late: set[Node]


def _phases(graph: Graph, turn: Sym) -> _Phases:
    turning: set[Node] = set()
    late: set[Node] = set()
    has_late_effect = False
    for node in graph:
        sources = {value.node for value in node.reads()}
        is_effect = node.effect is not Effect.NONE and not node.outputs and not node.op.binds
        if node.op in _COLLECTIVES:
            late.add(node)
            continue
        if sources & turning or not turn.symbols.isdisjoint(flow.symbols_in(flow.walk(node))):
            turning.add(node)
        if sources & late or (is_effect and has_late_effect and node not in turning):
            late.add(node)
            has_late_effect |= is_effect
    return _Phases(turning, late)


def _as_loop(graph: Graph, phases: _Phases, turn: Sym, count: int) -> Node:
    collectives, nodes, body = _distinct_collectives(graph), list(graph), Graph()
    outside, inside = Unchecked(graph), Unchecked(body)
    firsts, updates = [], []
    for node in nodes:
        if node in phases.turning and node.effect is Effect.ORDERED:
            problem = "this would print, draw or recurse once for each micro-batch. Use just one"
            raise UnsupportedError(node.blame(problem))
        if node in phases.turning:
            graph.unlink(node)
            body.insert(node)
        elif node.op in _COLLECTIVES:
            # The total is updated as soon as the turn's term exists, which frees that.
            (x,) = node.inputs
            inside.origin = outside.origin = node.origin
            inside.before = x.node.next if x.node and x.node.graph is body else None
            firsts.append(_first_total(outside, node, count))
            body.params.append(Value(firsts[-1].type))
            updates.append(_updated_total(inside, node, body.params[-1], turn))
    body.results = updates
    loop = outside.append(
        P.for_, firsts, {"count": count, "index": turn}, [x.type for x in firsts], [body]
    )
    for node, total in zip(collectives, loop.outputs, strict=True):
        node.output.replace_with(outside.reshape(total, node.output.shape))
        node.erase()
    for node in nodes:
        if node in phases.late and node.graph:
            graph.unlink(node)
            graph.insert(node)
    return loop


def _distinct_collectives(graph: Graph) -> list[Node]:
    """Each reader has asked for a total of its own."""
    firsts: dict[Hashable, Node] = {}
    for node in graph:
        if node.op in _COLLECTIVES:
            first = firsts.setdefault((node.op, node.inputs, *node.attrs.items()), node)
            if first is not node:
                node.output.replace_with(first.output)
                node.erase()
    return list(firsts.values())


def _first_total(ops: P.Ops, node: Node, count: int) -> Value:
    (x,) = node.inputs
    if node.op is P.all_gather:
        axis = node.attrs["axis"]
        return ops.broadcast(ops.scalar(0, x.dtype), unfolded(x.shape, axis, count, x.shape[axis]))
    identity = PRIMITIVES[f"reduce_{node.attrs['op']}"].identity
    assert identity is not None
    return ops.broadcast(ops.scalar(identity(x.dtype), x.dtype), x.shape)


def _updated_total(ops: P.Ops, node: Node, total: Value, turn: Sym) -> Value:
    (x,) = node.inputs
    if node.op is P.all_gather:
        axis = node.attrs["axis"]
        starts, row = with_size((0,) * total.rank, axis, turn), ops.unsqueeze(x, [axis])
        return ops.emit(P.update_slice, total, row, starts=starts, steps=(1,) * total.rank)
    combine = {"sum": P.add, "prod": P.mul, "max": P.maximum, "min": P.minimum}
    return ops.emit(combine[node.attrs["op"]], total, x)
