"""Whatever is chosen, the ranks together compute what one device does."""

import itertools
import random
from unittest import mock

import numpy as np
import pytest
from support import random_graphs
from support.control_programs import PROGRAMS
from support.cpu import inputs_of, module_of
from support.plans import CLUSTER, check_plan, part_of, planner_for, unsplit
from support.primitive_cases import REPRESENTATIVE, SAMPLED, sample_case
from support.ranks import on_threads
from support.transforms import build, grad

from sorus import primitives as P
from sorus.backends import reference
from sorus.errors import ExecutionError
from sorus.ir.dtypes import f64
from sorus.primitives.sharding import rule_of
from sorus.sharding.costs import Costs
from sorus.sharding.domains import Inputs, domains_of
from sorus.sharding.ledger import Ledger
from sorus.sharding.outline import Outline
from sorus.sharding.placements import Split, is_possible, local_shape, region_of
from sorus.sharding.plan import Plan
from sorus.sharding.redistribution import Seat, redistribute
from sorus.sharding.stages import Staging
from sorus.sharding.ways import Offers


def setting(module, mesh):
    outline = Outline(module)
    offers = [Offers(outline, devices) for devices in mesh]
    domains = domains_of(outline, offers, Inputs(range(len(module.main.params))))
    return Ledger(outline, Staging(outline), Costs(CLUSTER, mesh)), domains


@pytest.mark.parametrize("op", [op for op in SAMPLED if rule_of(op) and op.sharding], ids=str)
def test_each_way_of_each_sample(op):
    dtype = next(dtype for dtype in (f64, *REPRESENTATIVE) if dtype in op.dtypes)
    tried = 0
    for sample, devices in itertools.product(op.samples, (2, 3)):
        cases = [sample_case(op, sample, dtype, False)]
        module, (inputs,) = module_of(cases), inputs_of(cases, [])
        ledger, domains = setting(module, (devices,))
        whole, own = [domain.options[0] for domain in domains], len(ledger.outline.tensors)
        for option in domains[own].options[1:] if ledger.outline.works else ():
            plan, tried = Plan(ledger, [*whole[:own], option, *whole[own + 1 :]], 1), tried + 1
            check_plan(plan, inputs, *unsplit(module, inputs))
    assert tried


def test_every_spread_becomes_every_other():
    mesh, x = (2, 3), np.arange(12.0 * 7).reshape(12, 7)
    along = [[None, "sum", Split(0, 1, n), Split(0, 2, n), Split(1, 1, 7)] for n in mesh]
    spreads = list(filter(is_possible, itertools.product(*along)))
    pairs = list(itertools.product(spreads, [y for y in spreads if "sum" not in y]))

    def run(rank):
        seat = Seat(mesh, rank)

        def moves(ops, whole):
            terms = {y: redistribute(ops, seat, whole, (None, None), y) for y in spreads}
            return [
                redistribute(ops, seat, terms[source], source, target) for source, target in pairs
            ]

        return reference.run(build(moves, x), [x])

    for rank, results in enumerate(on_threads(6, run)):
        for (source, target), found in zip(pairs, results, strict=True):
            expected = part_of(x, region_of(x.shape, target, mesh, rank))
            assert expected.shape == local_shape(x.shape, target, mesh, rank)
            np.testing.assert_array_equal(found, expected, f"{source} to {target}")


def check_random_choices(module, inputs, seed, rtol):
    chance = random.Random(seed)
    planner_for(module, 1)  # This prepares the module.
    expected = unsplit(module, inputs)
    ledger, domains = setting(module, chance.choice([(2,), (3,), (2, 2)]))
    plan = Plan(ledger, [chance.choice(domain.options) for domain in domains], 1)
    check_plan(plan, inputs, *expected, rtol)


def check_random_graph(seed):
    sizes = dict(zip("NMK", random.Random(seed).choices([2, 4, 6, 7, 9], k=3), strict=True))
    with mock.patch.multiple(random_graphs, **sizes, _SIZES=(1, 2, 3, 4, 6, 8, *sizes.values())):
        module = random_graphs._Generator(seed).generate()
    numbers = np.random.default_rng(seed)
    inputs = [np.asarray(numbers.integers(-3, 4, x.shape), x.dtype) for x in module.main.params]
    try:
        unsplit(module, inputs)
    except ExecutionError:
        return False
    check_random_choices(module, inputs, seed, 1e-4)
    return True


def test_random_choices_on_random_graphs():
    assert sum(map(check_random_graph, range(25))) > 15


@pytest.mark.parametrize("name", PROGRAMS)
def test_random_choices_in_control_flow_and_its_gradient(name):
    function, arrays = PROGRAMS[name]
    check_random_choices(build(grad(function), *arrays), arrays, len(name), 1e-9)


def test_ranks_agree_on_a_condition_and_on_entropy():
    def function(ops, x):
        draw = ops.cast(ops.emit(P.nonce, counted=False), f64)
        return ops.apply(P.add, x, draw)

    x = np.zeros(4)
    plan = planner_for(build(function, x), 2, distributed=[]).plan()
    first, second = on_threads(2, lambda rank: reference.run(plan.module_for(rank), [x])[0])
    assert len({*first, *second}) == 1

    function, arrays = PROGRAMS["loop_on_data"]
    module = planner_for(build(function, *arrays), 2).plan().module_for(0)
    (loop,) = (node for node in module.walk() if node.op is P.while_)
    assert loop.inputs[0].node.op is loop.regions[0].results[0].node.op is P.all_reduce
