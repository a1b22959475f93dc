"""Cases of attention and its gradient."""

import numpy as np

from sorus import primitives as P
from sorus.ir.dtypes import f32
from sorus.ir.graph import Module
from sorus.primitives.attention import scoring
from support import transforms
from support.cpu import Case
from support.ir import tensor


def vjp(ops, function, arguments):
    tracing = transforms.Ops(ops.graph, Module(ops.graph, [], []))
    return transforms.vjp(tracing, function, arguments)


def attend(q, k, v, *bias, view=lambda ops, x: x, **options):
    """Two cases: the result, and its gradients end to end."""

    def forward(ops, q, k, v, *bias):
        inputs = [view(ops, x) for x in (q, k, v)]
        return ops.emit(P.attention, *inputs, *bias, **scoring(0.25, **options))

    def backward(ops, q, k, v, *bias):
        (y,), pullback = vjp(ops, lambda ops, *qkv: forward(ops, *qkv, *bias), [q, k, v])
        found = pullback(ops, [ops.apply(P.add, y, 1)])
        return ops.emit(P.concat, *(ops.reshape(g, [g.type.size]) for g in found), axis=0)

    inputs = [q, k, v, *bias]
    label = f"{[x.shape for x in inputs]} {options}"
    return [Case(f"{f.__name__} {label}", f, inputs) for f in (forward, backward)]


def mask_cases():
    causal = np.triu(np.full((11, 11), -np.inf, f32), 1)
    lowest = np.maximum(causal, np.finfo(f32).min)
    blind, spoiled = causal.copy(), causal.copy()
    blind[3], blind[10], blind[8] = -np.inf, -np.inf, np.finfo(f32).min
    spoiled[3], spoiled[5, 2], spoiled[7, 0] = -np.inf, np.nan, np.inf
    x = tensor(2, 11, 6)
    cases = [*attend(x, x, x, lowest), *attend(x, x, x, blind, zero_masked=True)]
    cases += [attend(x, x, x, spoiled, zero_masked=flag)[0] for flag in (False, True)]
    cases += attend(x, x, x, spoiled, zero_nan=True)
    cases += attend(tensor(2, 3, 6), x, x, spoiled[3:8:2].copy(), zero_nan=True)[:1]
    return cases + attend(x, x, x, blind.T.copy(), causal=True, zero_masked=True)
