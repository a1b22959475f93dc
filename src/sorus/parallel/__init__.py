"""Training on several ranks of an MPI job."""

from sorus.parallel.arrays import DistributedArray, distribute, from_local, gather
from sorus.parallel.collectives import (
    all_gather,
    all_reduce,
    all_to_all,
    broadcast,
    rank,
    receive,
    reduce_scatter,
    send,
    size,
)
from sorus.parallel.steps import jit

__all__ = [
    "DistributedArray",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "broadcast",
    "distribute",
    "from_local",
    "gather",
    "jit",
    "rank",
    "receive",
    "reduce_scatter",
    "send",
    "size",
]
