"""What a kernel may know about the machine that it is compiled for."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from sorus.errors import InputError
from sorus.native.cpus import ALIASES, CPUS, FEATURE_BITS, FeatureBit

_TRIPLES = {
    "x86_64": "x86_64-unknown-linux-gnu",
    "aarch64": "aarch64-unknown-linux-gnu",
    "wasm32": "wasm32-unknown-wasi",
}
_LINUX = r"((-unknown|-pc|-none)?-linux(-gnu|-musl)?)?"
_SPELLINGS = {
    "x86_64": rf"(x86[_-]64|amd64){_LINUX}",
    "aarch64": rf"(aarch64|arm64){_LINUX}",
    "wasm32": r"wasm32((-unknown)?-wasi(p1)?)?",
}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str] = frozenset()
    l2_bytes: int = 512 * 1024

    @property
    def architecture(self) -> str:
        name = self.triple.partition("-")[0]
        return "aarch64" if name == "arm64" else name

    @property
    def tuning(self) -> str:
        return CPUS[self.cpu].tuning if self.cpu in CPUS else self.cpu

    @property
    def required_features(self) -> dict[str, FeatureBit]:
        """What a CPU must have beyond the baseline to run this code, and where it says so."""
        return {name: bit for name, bit in FEATURE_BITS.items() if name in self.features}

    @property
    def pointer_bytes(self) -> int:
        """The size of a C pointer, `size_t` and `long`."""
        return 4 if self.architecture == "wasm32" else 8

    @property
    def is_linux(self) -> bool:
        """If not, the system is WASI, which has no threads and no virtual memory."""
        return self.architecture != "wasm32"

    @property
    def vector_bytes(self) -> int:
        if "avx512bw" in self.features:
            return 64
        return 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.vector_bytes == 64 or self.architecture == "aarch64" else 16

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or self.architecture == "aarch64"

    @property
    def converts_float16(self) -> bool:
        return "f16c" in self.features or self.architecture == "aarch64"

    @property
    def rounds_floats(self) -> bool:
        """Whether floor and its kin are instructions, not calls into libm."""
        return "sse4.1" in self.features or self.architecture != "x86_64"

    def lanes(self, dtype: DTypeLike) -> int:
        """Elements in one vector. Types narrower than 32 bits count as 32 bits wide."""
        return self.vector_bytes // max(np.dtype(dtype).itemsize, 4)


def target_for(triple: str | None = None, cpu: str | None = None) -> Target:
    """Neither means this machine, a triple alone its baseline, and a CPU alone its usual triple."""
    for what, name in ("target", triple), ("CPU", cpu):
        if not isinstance(name, str | None):
            raise InputError(f"the {what} must be a name, not {name!r}")
    architecture = None if triple is None else _architecture_of(triple)
    if cpu in ("native", "host") or (cpu is None and triple is None):
        # The binding to LLVM needs `Target`, and is slow to load.
        from sorus.native.llvm import host_target

        host = host_target()
        if architecture not in (None, host.architecture):
            raise InputError(f"the CPU {cpu!r} is {host.architecture}, so it can't run {triple}")
        return host
    choices = [name for name, row in CPUS.items() if architecture in (None, row.architecture)]
    name = choices[0] if cpu is None else ALIASES.get(cpu, cpu)
    if name not in choices:
        choices += [alias for alias, meaning in ALIASES.items() if meaning in choices]
        if triple is None:
            raise InputError(f"unknown CPU {cpu!r}: choose native, {', '.join(choices)}")
        raise InputError(f"unknown CPU {cpu!r} for {triple}: choose {', '.join(choices)}")
    row = CPUS[name]
    return Target(_TRIPLES[row.architecture], name, row.features, row.l2_kilobytes * 1024)


def _architecture_of(triple: str) -> str:
    for architecture, spelling in _SPELLINGS.items():
        if re.fullmatch(spelling, triple):
            return architecture
    raise InputError(
        f"unknown target {triple!r}: choose x86_64-linux-gnu, aarch64-linux-gnu or wasm32-wasi"
    )


#: One CPU of each kind that kernels tell apart.
NAMED_TARGETS = {name: target_for(cpu=name) for name in ("x86-64", "avx2", "avx512", "neon")}
