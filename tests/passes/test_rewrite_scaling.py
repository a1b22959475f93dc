"""The work of the rewriting passes grows linearly with the graph."""

import functools

import numpy as np
import pytest
from support.ir import build, tensor

from sorus import primitives as P
from sorus.ir.dtypes import f32
from sorus.ir.graph import User
from sorus.passes.recognize import recognize
from sorus.passes.simplify import simplify
from sorus.rewrite import Budget


def chain_of_views(ops, x, count):
    for i in range(count):
        x = ops.reshape(x, [2, 8] if i % 2 else [8, 2])
    return x


def chain_of_identities(ops, x, count):
    for _ in range(count // 3):
        x = ops.apply(P.tanh, ops.apply(P.mul, x, 1))
    return x


def chain_of_layers(ops, x, count):
    for i in range(count // 12):
        y = ops.matmul(ops.reshape(x, [2, 2, 4]), ops.constant(np.full((4, 4), i), f32))
        y = ops.reshape(ops.apply(P.mul, ops.apply(P.add, y, 1), 2), [4, 4])
        gate = ops.apply(P.add, ops.apply(P.erf, ops.apply(P.div, y, 2**0.5)), 1)
        x = ops.apply(P.mul, ops.apply(P.mul, y, gate), 0.5)
    return x


def elementwise_between_reshapes(ops, x, count):
    x = ops.reshape(x, [16])
    for _ in range(count // 5):
        x = ops.reshape(ops.apply(P.sin, ops.reshape(ops.apply(P.cos, x), [4, 4])), [16])
    return x


def branches(ops, x, count):
    return [ops.apply(P.mul, ops.apply(P.add, x, i + 1), 1) for i in range(count // 4)]


def many_users_of_a_chain(ops, x, count):
    users = branches(ops, chain_of_views(ops, x, count // 2), count // 2)
    return functools.reduce(functools.partial(ops.apply, P.maximum), users)


def one_user_of_many(ops, x, count):
    return ops.emit(P.concat, *branches(ops, x, count), axis=0)


def many_repeats(ops, x, count):
    return [ops.apply(P.exp, x) for _ in range(count)]


SHAPES = [
    chain_of_views,
    chain_of_identities,
    chain_of_layers,
    elementwise_between_reshapes,
    branches,
    many_users_of_a_chain,
    one_user_of_many,
    many_repeats,
]


@pytest.mark.parametrize("function", SHAPES)
def test_ten_times_the_nodes_take_ten_times_the_steps(function, monkeypatch):
    read = User.operands.fget
    operands_read = []

    def counted(user):
        operands_read.append(len(read(user)))
        return read(user)

    def steps(count):
        module, budget = build(functools.partial(function, count=count), tensor(4, 4)), Budget()
        operands_read.clear()
        for pass_ in (simplify, recognize, simplify):
            pass_(module, budget)
        return budget.attempts, sum(operands_read)

    monkeypatch.setattr(User, "operands", property(counted))
    for small, large in zip(steps(120), steps(1200), strict=True):
        assert large <= 11 * small
