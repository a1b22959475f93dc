"""From kernels to machine code: out of the cache, or through Triton, which only a miss imports."""

import functools
import importlib.metadata
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from sorus.errors import InternalError, UnsupportedError
from sorus.executable import cache, limits
from sorus.executable.cuda import triton_text
from sorus.executable.cuda.plan import Kernel

WARP = 32


class Cubin(NamedTuple):
    code: bytes
    threads: int
    #: The dynamic shared memory of a block, in bytes.
    shared: int


def missing_extra(error: Exception) -> UnsupportedError:
    return UnsupportedError(f'device="cuda" needs the `cuda` extra: {error}')


@functools.cache
def _triton_version() -> str:
    try:
        return importlib.metadata.version("triton")
    except ImportError as error:
        raise missing_extra(error) from None


def key_of(kernel: Kernel, architecture: int) -> str:
    return cache.key_of("cubin", _triton_version(), str(architecture), json.dumps(kernel))


def cubins_of(kernels: Sequence[Kernel], architecture: int) -> list[Cubin]:
    """`architecture` is such as 80, for sm_80."""
    keys = [key_of(kernel, architecture) for kernel in kernels]
    entries = list(map(cache.load, keys))
    missing = [index for index, entry in enumerate(entries) if entry is None]

    def store(index: int) -> None:
        compiled = compile_kernel(kernels[index], architecture)
        settings = json.dumps([WARP * compiled.metadata.num_warps, compiled.metadata.shared])
        entries[index] = cache.store(keys[index], lambda: [[compiled.kernel], [settings.encode()]])

    if missing:
        # The first compile imports Triton and its backend, which threads would race to do.
        store(missing[0])
        # Triton's passes release the GIL, and ptxas is a process of its own.
        pool = ThreadPoolExecutor(limits.available_cpus(), "sorus-triton")
        try:
            list(pool.map(store, missing[1:]))
        finally:
            pool.shutdown(cancel_futures=True)
    return [Cubin(x[0].tobytes(), *json.loads(x[1].tobytes())) for x in entries if x is not None]


def compile_kernel(kernel: Kernel, architecture: int) -> Any:
    """Triton's `CompiledKernel`."""
    try:
        import triton
        from triton.backends.compiler import GPUTarget
    except ImportError as error:
        raise missing_extra(error) from None

    function = triton_text.define(kernel.text, triton.JITFunction)
    hints = {(i,): [["tt.divisibility", n]] for i, n in enumerate(kernel.divisors) if n > 1}
    signature = dict(zip(function.arg_names, kernel.types, strict=True))
    options = {
        "num_warps": kernel.warps,
        "num_stages": kernel.stages,
        # A kernel asks for FMA where it wants it. Otherwise `a * b - max(a * b)` could exceed 0.
        "enable_fp_fusion": False,
        # Subnormal numbers are kept.
        "enable_reflect_ftz": False,
        "debug": False,
    }
    source = triton.compiler.ASTSource(function, signature, attrs=hints)
    try:
        compiled = triton.compile(source, GPUTarget("cuda", architecture, WARP), options)
    except Exception as error:
        problem = f"Triton can't compile a kernel for sm_{architecture}: {error}"
        raise InternalError(problem) from error
    needs = compiled.metadata
    scratch = needs.global_scratch_size or needs.profile_scratch_size
    if scratch or needs.num_ctas != 1 or needs.launch_cooperative_grid or needs.launch_pdl:
        raise InternalError("a kernel needs scratch memory or a kind of launch that Sorus lacks")
    return compiled
