"""Training on several ranks of an MPI job."""

from sorus.parallel.arrays import DistributedArray, distribute, from_local, gather

__all__ = ["DistributedArray", "distribute", "from_local", "gather"]
