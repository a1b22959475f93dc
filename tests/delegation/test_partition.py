"""The partitioner's properties, on random graphs."""

import itertools
import random

import pytest

from sorus.partition import partition


def random_graph(seed, most_nodes):
    rng = random.Random(seed)
    count, share = rng.randint(0, most_nodes), rng.random()
    sources = [
        [rng.randrange(max(node - rng.choice([2, 5, count]), 0), node) for _ in range(reads)]
        for node in range(count)
        for reads in [rng.randint(0, 3) if node else 0]
    ]
    return sources, [rng.random() < share for _ in range(count)]


def has_cycle(sources, group_of):
    edges = {(group_of[s], group_of[n]) for n, read in enumerate(sources) for s in read}
    edges = {(a, b) for a, b in edges if a != b}
    while edges:
        targets = {b for _, b in edges}
        left = {(a, b) for a, b in edges if a in targets}
        if left == edges:
            return True
        edges = left
    return False


def test_segments_run_in_order_and_no_two_could_be_merged():
    for seed in range(400):
        sources, delegated = random_graph(seed, 40)
        segments = partition(sources, delegated)
        assert sorted(n for s in segments for n in s.nodes) == list(range(len(sources)))
        group_of = {node: i for i, segment in enumerate(segments) for node in segment.nodes}
        for index, (kind, nodes) in enumerate(segments):
            assert nodes == sorted(nodes)
            assert {delegated[node] for node in nodes} == {kind}
            assert all(group_of[source] <= index for node in nodes for source in sources[node])
        for a, b in itertools.combinations(range(len(segments)), 2):
            if segments[a].is_delegated == segments[b].is_delegated:
                merged = {node: a if group == b else group for node, group in group_of.items()}
                assert has_cycle(sources, merged), seed


def test_no_cut_has_fewer_segments():
    for seed in range(150):
        sources, delegated = random_graph(seed, 6)
        fewer = len(partition(sources, delegated)) - 1
        for groups in itertools.product(range(fewer), repeat=len(sources)) if sources else ():
            is_pure = len(set(zip(groups, delegated, strict=True))) == len(set(groups))
            assert not is_pure or has_cycle(sources, groups), seed


@pytest.mark.parametrize(
    ("delegated", "expected"),
    [
        ("1101", [[0], [2], [1, 3]]),
        ("1001", [[0], [1, 2], [3]]),
        ("1111", [[0, 1, 2, 3]]),
    ],
)
def test_a_diamond(delegated, expected):
    segments = partition([[], [0], [0], [1, 2]], [digit == "1" for digit in delegated])
    assert [segment.nodes for segment in segments] == expected


def test_each_edge_is_looked_at_twice_however_deep_the_graph():
    looks = itertools.count()

    class Counted(list):
        def __iter__(self):
            next(looks)
            return super().__iter__()

    count = 20_000
    sources = [Counted([node - 1] if node else []) for node in range(count)]
    assert len(partition(sources, [node % 2 == 0 for node in range(count)])) == count
    assert next(looks) == 2 * count
