"""LLVM, through llvmlite: IR text to object code, and object code into this process."""

import contextlib
import ctypes
import functools
import itertools
import mmap
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from sorus.errors import InternalError
from sorus.native.cpus import FEATURE_BITS, Auxiliary
from sorus.native.target import Target

# Held around every use of LLVM and across `fork`, so that a child never inherits a call in flight.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_library_numbers = itertools.count()
#: LLVM's name for a CPU with no optional feature, and how code finds addresses.
_MACHINES = {"x86_64": ("x86-64", "pic"), "wasm32": ("mvp", "static")}


@functools.cache
def host_target() -> Target:
    with _lock:
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        found = _arm_features() if triple.startswith("aarch64") else llvm.get_host_cpu_features()
    # Only features that exported code can check for.
    features = frozenset(name for name in FEATURE_BITS if found.get(name))
    return Target(triple, cpu, features, _second_level_cache_bytes() or Target.l2_bytes)


def _arm_features() -> dict[str, bool]:
    """LLVM reports few of an Arm CPU's features."""
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    return {
        name: bool(getauxval(word.key) >> bit & 1)
        for name, (word, bit, _) in FEATURE_BITS.items()
        if isinstance(word, Auxiliary)
    }


def _second_level_cache_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.strip().removesuffix("K")) * 1024
    except (OSError, ValueError):
        return 0


@functools.cache
def _machine(target: Target) -> Any:
    _linker()
    if target.architecture != host_target().architecture:
        # Only when needed: it pages in tens of megabytes of LLVM.
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    baseline, relocation = _MACHINES.get(target.architecture, ("generic", "pic"))
    # Each function names its own features, so that some can run before the CPU is checked.
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=baseline, opt=2, reloc=relocation, codemodel="small"
    )


def _optimized(text: str, target: Target) -> Any:
    """Kernels arrive vectorized and unrolled, so a few cheap passes are all that they need."""
    machine = _machine(target)
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.data_layout = str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise InternalError(f"LLVM rejected generated code: {error}") from error
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_sccp_pass()  # Or a division by a constant stays a division.
    passes.add_simplify_cfg_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def object_code(text: str, target: Target) -> bytes:
    with _lock:
        return bytes(_machine(target).emit_object(_optimized(text, target)))


def assembly(text: str, target: Target) -> str:
    with _lock:
        return str(_machine(target).emit_assembly(_optimized(text, target)))


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps each section on its own, and aborts if they land gigabytes apart.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def trim_heap() -> None:
    """Give the system the memory that has been freed, of which glibc keeps megabytes."""
    if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(ctypes.c_size_t(0))


def release_memory() -> None:
    """Unmap the 50 MB of LLVM's own code that compiling paged in, before a model's weights take
    their place. The pages are clean, and come back from the file if they are needed again."""
    trim_heap()
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as mappings:
        for line in mappings:
            span, permissions, *_ = line.split()
            if permissions == b"r-xp" and b"/libllvmlite" in line:
                start, end = (int(address, 16) for address in span.split(b"-"))
                madvise(start, end - start, mmap.MADV_DONTNEED)


def _unload(tracker: Any) -> None:
    with _lock:
        tracker.close()


class Library:
    """Object code linked into this process. The code is unloaded with this object."""

    def __init__(
        self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        with _lock:
            try:
                self._tracker = builder.link(_linker(), f"sorus{next(_library_numbers)}")
            except RuntimeError as error:
                raise InternalError(f"LLVM could not link generated code: {error}") from error
        # At exit the code stays, since another thread may still be running it.
        weakref.finalize(self, _unload, self._tracker).atexit = False

    def address(self, name: str) -> int:
        return int(self._tracker[name])

    def function(self, name: str, words: int, *, hold_gil: bool = False) -> Any:
        """A function from `words` 64-bit arguments to one. A brief one should hold the GIL, which
        can take milliseconds to get back."""
        kind = ctypes.PYFUNCTYPE if hold_gil else ctypes.CFUNCTYPE
        return kind(ctypes.c_int64, *[ctypes.c_int64] * words)(self.address(name))
