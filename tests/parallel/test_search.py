"""The planner's solver, against exhaustive search and against problems with known answers."""

import sys
from math import inf

import numpy as np
import pytest

from sorus import SorusError
from sorus.sharding.search.problem import Problem, Term, Usage
from sorus.sharding.search.solving import solve


def random_problem(seed, count):
    """Costs and sizes span many orders of magnitude, with ties. What is small tends to be dear."""
    rng = np.random.default_rng(seed)
    problem = Problem(rng.choice([1, 2, 3, 3, 4 if count < 10 else 2], count).tolist())
    density, forbidden = rng.choice([0.2, 0.5, 1]), rng.choice([0, 0.03, 0.15])

    def add(variables, cost=True, usage=True):
        shape = [problem.options[variable] for variable in variables]
        weights = rng.integers(1, 4, shape) if seed % 2 else 3 * rng.random(shape)
        if cost:
            table = rng.choice([0, 0, 1e-7, 1e-3, 1, 3], shape) * weights
            problem.costs.append(
                Term(variables, np.where(rng.random(shape) < forbidden, inf, table))
            )
        if usage:
            table = rng.choice([4, 1e3, 1e10, 3e10], shape) * (4 - np.ceil(weights))
            problem.usages.append(Usage(Term(variables, table), *sorted(rng.integers(0, 8, 2))))

    for one in range(count):
        add((one,))
        for other in range(one + 1):
            add((one, other)[:: rng.choice([1, -1])], rng.random() < density, rng.random() < 0.15)
    return problem


def all_possible(problem):
    """The cost and the peak of every assignment whose cost is finite."""
    grid = np.indices(problem.options, sparse=True)

    def total(terms):
        tables = (table[tuple(grid[x] for x in variables)] for variables, table in terms)
        return sum(tables, np.zeros(problem.options))

    costs = total(problem.costs)
    held = [total(x.term for x in problem.usages if x.first <= now <= x.last) for now in range(8)]
    return costs[costs < inf], np.max(held, axis=0)[costs < inf]


def solved(problem, *arguments, **options):
    solution = solve(problem, *arguments, **options)
    assert solution.cost == pytest.approx(problem.cost(solution.choices), rel=1e-12, abs=0)
    assert solution.peak == problem.memory(solution.choices).max()
    return solution


@pytest.mark.parametrize(("count", "seeds"), [(1, 6), (4, 20), (8, 24), (12, 10)])
def test_equals_exhaustive_search(count, seeds):
    for seed in range(seeds):
        problem = random_problem(seed, count)
        costs, peaks = all_possible(problem)
        if not len(costs):
            with pytest.raises(ValueError, match="finite"):
                solve(problem)
            continue
        lowest, highest = peaks.min(), peaks[costs.argmin()]
        for limit in (inf, lowest - 1, (lowest + highest) / 2, highest - 1):
            solution, workable = solved(problem, limit), max(limit, lowest)
            assert solution.is_optimal
            assert solution.peak <= workable
            assert solution.cost == pytest.approx(costs[peaks <= workable].min(), rel=1e-11, abs=0)


@pytest.mark.parametrize("effort", [1e-5, 1e-3])
def test_keeps_its_promises_when_it_cannot_be_exact(effort):
    unproved = 0
    for seed in range(12):
        problem = random_problem(seed, 9)
        costs, peaks = all_possible(problem)
        if not len(costs):
            continue
        best = solve(problem, np.median(peaks))
        from_best = solved(problem, best.peak, [best.choices], effort)
        assert from_best.peak <= best.peak
        assert from_best.cost <= best.cost

        lowest = solved(problem, 0, effort=effort)
        assert solved(problem, lowest.peak, effort=effort).peak <= lowest.peak
        assert lowest.peak == peaks.min() or not lowest.is_optimal
        unproved += not lowest.is_optimal
    assert unproved or effort > 1e-4


def folded_ladder(stages, layers, switch):
    """Layers that each keep 10 bytes for nothing or 1 byte for a price that depends on the stage.

    A layer is a forward and a backward variable that must agree. Unlike neighbors pay `switch`.
    """
    problem, differ = Problem([2] * (2 * stages * layers)), 1 - np.eye(2)
    for layer in range(stages * layers):
        stage, place = divmod(layer, layers)
        forward, backward, begin = 2 * layer, 2 * layer + 1, 2 * layers * stage
        problem.costs.append(Term((forward,), np.array([0, 1.0 + stage])))
        problem.costs.append(Term((forward, backward), np.where(differ, inf, 0)))
        if place:
            problem.costs += [Term((x - 2, x), switch * differ) for x in (forward, backward)]
        kept = Term((backward,), np.array([10.0, 1]))
        problem.usages.append(Usage(kept, begin + place, begin + 2 * layers - 1 - place))
    return problem


@pytest.mark.parametrize("switch", [0, 0.25])
@pytest.mark.parametrize(("stages", "layers"), [(1, 2400), (12, 200)])
def test_changes_just_enough_of_many_equal_layers(stages, layers, switch):
    problem, small = folded_ladder(stages, layers, switch), layers // 3
    solution = solved(problem, 10 * layers - 9 * small + 5)
    assert solution.peak == 10 * layers - 9 * small
    assert solution.cost == sum(small * (1 + stage) + 2 * switch for stage in range(stages))


def test_a_graph_too_wide_for_elimination_loses_only_its_weak_edges():
    rng = np.random.default_rng(0)
    count, differ = 400, 1 - np.eye(4)
    hidden = rng.integers(0, 4, count)
    problem = Problem([4] * count, [Term((0,), differ[hidden[0]])])
    for one in range(1, count):
        problem.costs.append(
            Term((one - 1, one), np.roll(differ, hidden[one] - hidden[one - 1], 1))
        )
        problem.costs.append(Term((one, int(rng.integers(one))), 1e-4 * rng.random((4, 4))))
    solution = solved(problem, effort=0.01)
    assert solution.choices == hidden.tolist()


def test_edge_cases():
    assert solve(Problem()) == ([], 0, 0, True)
    held = Usage(Term((0,), np.array([8.0])), 3, 5)
    assert solve(Problem([1], [], [held]), 4) == ([0], 0, 8, True)
    with pytest.raises(ValueError, match="finite"):
        solve(Problem([1], [Term((0,), np.array([inf]))]))
    with pytest.raises(ValueError, match="start"):
        solve(Problem([2]), starts=[[2]])
    with pytest.raises(ValueError, match="size"):
        solve(Problem([2], [held.term]))


def test_only_a_limit_that_binds_needs_highs(monkeypatch):
    monkeypatch.setitem(sys.modules, "highspy", None)
    problem = folded_ladder(1, 4, 0)
    assert solve(problem, 40).cost == 0
    with pytest.raises(SorusError, match="pip install highspy"):
        solve(problem, 39)
