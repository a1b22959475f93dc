"""This process's place in the job. One that no launcher started is a job of one rank."""

import functools
import os
from typing import Any

from sorus.errors import UnsupportedError

#: What MPICH's and Open MPI's `mpiexec`, and Slurm's `srun`, set.
_LAUNCHERS = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")


def is_launched() -> bool:
    return any(name in os.environ for name in _LAUNCHERS)


@functools.cache
def communicator() -> Any:
    """An mpi4py communicator of all ranks, apart from the user's."""
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise UnsupportedError(f"running on several ranks needs the `mpi` extra: {error}") from None
    return MPI.COMM_WORLD.Dup()


def rank() -> int:
    """This process's number in the job, from 0."""
    return int(communicator().rank) if is_launched() else 0


def size() -> int:
    """How many ranks the job has."""
    return int(communicator().size) if is_launched() else 1
