"""What the launcher says about this process. Nothing here starts MPI."""

import os
import re

#: What MPICH's and Open MPI's `mpiexec`, and Slurm's `srun`, set.
_RANKS = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS")
_NEIGHBOURS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")
#: The process that is the rank. Its children inherit the launcher's variables, but are not ranks.
_OWNER = "SORUS_RANK_PROCESS"


def is_launched() -> bool:
    return any(name in os.environ for name in _RANKS)


def hydra_socket() -> int | None:
    """If the launcher is MPICH's `mpiexec`, the descriptor by whose closing it notices a death."""
    socket = _first_number(("PMI_FD",), -1)
    return socket if socket >= 0 and "MPI_LOCALNRANKS" in os.environ else None


def stated_rank() -> int:
    return _first_number(_RANKS, 0)


def stated_size() -> int:
    return _first_number(_SIZES, 1) if is_launched() else 1


def ranks_on_host() -> int:
    """How many ranks of the job share this machine, this one included."""
    return max(_first_number(_NEIGHBOURS, 1), 1) if is_launched() else 1


def is_child_of_rank() -> bool:
    """The first process that asks is the rank."""
    own = str(os.getpid())
    return is_launched() and os.environ.setdefault(_OWNER, own) != own


def host_cpus() -> int:
    """The CPUs that the launcher had for this host's ranks, before it bound any of them."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    own = os.sched_getaffinity(0)
    try:
        return len(own | os.sched_getaffinity(os.getppid()))
    except OSError:
        return len(own)


def _first_number(names: tuple[str, ...], default: int) -> int:
    found = (re.match(r"\d+", os.environ.get(name, "")) for name in names)
    return next((int(match[0]) for match in found if match), default)
