"""What a kernel may know about the machine that it is compiled for."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike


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


_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = frozenset({"sse4.1", "avx", "avx2", "fma", "f16c"})

NAMED_TARGETS = {
    "x86-64": Target(_X86, "x86-64"),
    "avx2": Target(_X86, "x86-64-v3", _AVX2),
    "avx512": Target(_X86, "x86-64-v4", _AVX2 | {"avx512f", "avx512bw"}, l2_bytes=1024 * 1024),
    "neon": Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
}
