"""Whichever MPI library mpi4py has loaded, described for generated code."""

import ctypes
import threading
from typing import Any

from sorus.errors import UnsupportedError
from sorus.mpi import launcher
from sorus.native import mpi_abi

#: In nanoseconds. Where ranks outnumber cores, the one that is waited for needs this one's.
_PATIENCE, _PATIENCE_IN_A_CROWD = 50_000_000, 300_000


def load_mpi() -> Any:
    """mpi4py's module. Importing it starts MPI."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(f"running on several ranks needs the `mpi` extra: {error}") from None
    if not MPI.Is_initialized():
        MPI.Init_thread()
    return MPI


def describe(mpi: Any) -> mpi_abi.Library:
    # A symbol is also looked for in what an extension module is linked to.
    code = ctypes.CDLL(mpi.__file__)
    has_large_counts = all(hasattr(code, f"MPI_{name}_c") for name in mpi_abi.COUNTING)
    symbols = {name: f"MPI_{name}{'_c' * has_large_counts}" for name in mpi_abi.COUNTING}
    is_crowded = launcher.ranks_on_host() > launcher.host_cpus()
    is_thread_safe = mpi.Query_thread() == mpi.THREAD_MULTIPLE
    return mpi_abi.Library(
        **{
            name: ctypes.cast(code[symbol], ctypes.c_void_p).value
            for name, symbol in {**symbols, "Test": "MPI_Test"}.items()
        },
        **{field: getattr(mpi, name).handle for field, name in mpi_abi.DATATYPES.items()},
        **{name: getattr(mpi, name.upper()).handle for name in mpi_abi.OPERATIONS},
        in_place=int(mpi.IN_PLACE),
        count_bytes=8 if has_large_counts else 4,
        patience=_PATIENCE_IN_A_CROWD if is_crowded else _PATIENCE,
        only_thread=0 if is_thread_safe else threading.main_thread().ident,
    )
