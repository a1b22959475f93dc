"""Random programs for two ranks."""

import numpy as np

from sorus import primitives as P
from sorus.ir.dtypes import f64
from support.ir import build, random_array, tensor

PAIR = (0, 1)


def random_module(seed, rank, width=3):
    """The members have the same collectives, and differ in everything between them."""
    shared, own = np.random.default_rng(seed), np.random.default_rng([seed, rank])

    def function(ops, *inputs):
        values = list(inputs)

        def pick():
            return values[own.integers(len(values) if own.random() < 0.3 else len(inputs))]

        for _ in range(16):
            for _ in range(own.integers(3)):
                x, y = pick(), pick()
                z = (
                    ops.apply(P.div, ops.matmul(x, y), width)
                    if own.random() < 0.3
                    else ops.apply(P.add, x, y)
                )
                values.append(ops.apply(P.sin, z))
            kind, x = shared.choice(["sum", "sum", "sum", "max", "message", "gather"]), pick()
            if kind == "gather":
                both = ops.emit(
                    P.all_gather, x, axis=1, sizes=(width,) * 2, group=PAIR, member=rank
                )
                values.append(ops.slice_axis(both, 1, 2, width))
            elif kind != "message":
                values.append(ops.emit(P.all_reduce, x, op=str(kind), group=PAIR))
            elif shared.integers(2) == rank:
                ops.emit_all(P.send, [x], {"peer": 1 - rank, "tag": 0})
            else:
                values.append(
                    ops.emit(P.receive, peer=1 - rank, tag=0, dtype=x.dtype, shape=x.shape)
                )
        return values[len(inputs) :]

    return build(function, *[tensor(width, width, dtype=f64)] * 4)


def inputs_for(rank, width=3):
    return [random_array((width, width), f64, 4 * rank + i) for i in range(4)]
