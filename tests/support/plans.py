"""Plans, run by the reference backend with a thread for each rank."""

import dataclasses
import math

import numpy as np
import pytest

from sorus import parallel
from sorus.backends import reference
from sorus.ir.verifier import verify
from sorus.parallel import steps
from sorus.sharding.cluster import Cluster, Link
from sorus.sharding.planner import Planner
from sorus.sharding.request import Request
from support.ranks import on_threads

#: Slow devices on a fast network, so that even a tiny step is worth splitting.
_LINK = Link(1e-9, 1e9)
CLUSTER = Cluster(1, 8, 1 << 40, 1e7, 1e8, 1 << 20, 1e9, 1e-9, _LINK, _LINK)


def traced(function, *args):
    """The module of a call, and the arrays that are its inputs."""
    inputs, original = [], steps.Step.__call__

    def record(step, *arrays):
        inputs.extend(map(np.array, arrays))
        return original(step, *arrays)

    with pytest.MonkeyPatch.context() as patch, steps.intercepting():
        patch.setattr(steps.Step, "__call__", record)
        with pytest.raises(steps.Intercepted) as caught:
            parallel.jit(function)(*args)
    return caught.value.step.module, inputs


def planner_for(module, devices, cluster=CLUSTER, distributed=None, **options):
    """By default, all arrays of floats are distributed."""
    if distributed is None:
        distributed = [
            i for i, x in enumerate(module.main.params) if x.rank and x.dtype.kind == "f"
        ]
    request = Request.of(
        **{"mesh": None, "stages": 1, "micro_batches": None, "splits": None} | options
    )
    return Planner(module, distributed, dataclasses.replace(cluster, devices=devices), request)


def part_of(x, region):
    places = (np.array([i for run in runs for i in range(*run)], int) for runs in region)
    return np.array(x[np.ix_(*places)])


def check_plan(plan, inputs, expected, written, rtol=1e-9):
    """That each rank returns `expected`, and ends with its part of `written`."""
    regions = [plan.regions_of(position) for position in range(len(inputs))]
    modules = [plan.module_for(rank) for rank in range(len(regions[0]))]

    def run(rank):
        verify(modules[rank])
        own = [part_of(x, parts[rank]) for x, parts in zip(inputs, regions, strict=True)]
        return reference.run(modules[rank], own), own

    for rank, (results, own) in enumerate(on_threads(len(modules), run)):
        wanted = [part_of(x, parts[rank]) for x, parts in zip(written, regions, strict=True)]
        for found, right in zip([*results, *own], [*expected, *wanted], strict=True):
            np.testing.assert_allclose(found, right, rtol, rtol, strict=True)


def unsplit(module, inputs):
    """What the module returns, and its inputs afterward."""
    written = [x.copy() for x in inputs]
    return reference.run(module, written), written


def checked_plan(function, args, devices, limit=math.inf, **options):
    module, inputs = traced(function, *args)
    expected, written = unsplit(module, inputs)
    plan = planner_for(module, devices, **options).plan(limit)
    check_plan(plan, inputs, expected, written)
    return plan


def nodes_of(plan, op, rank=0):
    return [node for node in plan.module_for(rank).walk() if node.op is op]
