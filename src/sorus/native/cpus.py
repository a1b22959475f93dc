"""The CPUs that can be named, and how a running program learns what its own CPU has.

Code is compiled for an architecture's baseline plus the features listed here, and the CPU's name
only tunes it. So a check of these features covers every instruction in the code.
"""

from typing import NamedTuple


class Cpu(NamedTuple):
    architecture: str
    #: LLVM's name for the core whose timings guide the order of instructions.
    tuning: str
    features: frozenset[str]
    l2_kilobytes: int


_V2 = frozenset({"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_V3_VNNI = _V3 | {"avxvnni"}
_V4_VNNI = _V4 | {"avx512vnni"}
_ICE_LAKE = _V4_VNNI | {"avx512vbmi", "avx512vbmi2", "gfni"}
_NEON = frozenset({"neon"})
_DOT = _NEON | {"dotprod", "lse", "fullfp16"}
_MATRIX = _DOT | {"i8mm"}
_SIMD = frozenset({"simd128", "bulk-memory", "nontrapping-fptoint", "sign-ext"})

#: The first row of each architecture is its baseline.
CPUS = {
    "x86-64": Cpu("x86_64", "generic", frozenset(), 512),
    "x86-64-v2": Cpu("x86_64", "x86-64-v2", _V2, 512),
    "x86-64-v3": Cpu("x86_64", "x86-64-v3", _V3, 512),
    "x86-64-v3-vnni": Cpu("x86_64", "x86-64-v3", _V3_VNNI, 1024),
    "x86-64-v4": Cpu("x86_64", "x86-64-v4", _V4, 1024),
    "x86-64-v4-vnni": Cpu("x86_64", "x86-64-v4", _V4_VNNI, 1024),
    "haswell": Cpu("x86_64", "haswell", _V3, 256),
    "skylake": Cpu("x86_64", "skylake", _V3, 256),
    "alderlake": Cpu("x86_64", "alderlake", _V3_VNNI, 1280),
    "skylake-avx512": Cpu("x86_64", "skylake-avx512", _V4, 1024),
    "cascadelake": Cpu("x86_64", "cascadelake", _V4_VNNI, 1024),
    "icelake-server": Cpu("x86_64", "icelake-server", _ICE_LAKE, 1280),
    "sapphirerapids": Cpu("x86_64", "sapphirerapids", _ICE_LAKE | _V3_VNNI, 2048),
    "znver2": Cpu("x86_64", "znver2", _V3, 512),
    "znver3": Cpu("x86_64", "znver3", _V3, 512),
    "znver4": Cpu("x86_64", "znver4", _ICE_LAKE, 1024),
    "znver5": Cpu("x86_64", "znver5", _ICE_LAKE | _V3_VNNI, 1024),
    "armv8-a": Cpu("aarch64", "generic", _NEON, 512),
    "armv8.2-a+dotprod": Cpu("aarch64", "generic", _DOT, 512),
    "cortex-a53": Cpu("aarch64", "cortex-a53", _NEON, 256),
    "cortex-a72": Cpu("aarch64", "cortex-a72", _NEON, 512),
    "cortex-a55": Cpu("aarch64", "cortex-a55", _DOT, 128),
    "cortex-a76": Cpu("aarch64", "cortex-a76", _DOT, 512),
    "cortex-a78": Cpu("aarch64", "cortex-a78", _DOT, 256),
    "neoverse-n1": Cpu("aarch64", "neoverse-n1", _DOT, 1024),
    "neoverse-n2": Cpu("aarch64", "neoverse-n2", _MATRIX, 1024),
    "neoverse-v1": Cpu("aarch64", "neoverse-v1", _MATRIX, 1024),
    "neoverse-v2": Cpu("aarch64", "neoverse-v2", _MATRIX, 1024),
    "simd128": Cpu("wasm32", "generic", _SIMD, 512),
}

ALIASES = {"avx2": "x86-64-v3", "avx512": "x86-64-v4", "neon": "armv8-a"}


class Cpuid(NamedTuple):
    """A register that x86's `cpuid` fills: 0 to 3 for eax, ebx, ecx and edx."""

    leaf: int
    subleaf: int
    register: int


class Auxiliary(NamedTuple):
    """An entry of Linux's auxiliary vector, as `getauxval` gives it."""

    key: int


class FeatureBit(NamedTuple):
    """A feature is usable if this bit of this word is set, and if the system saves the x86
    registers whose bits of XCR0 are `saved_state`."""

    word: Cpuid | Auxiliary
    bit: int
    saved_state: int = 0


_BASIC, _EXTENDED = Cpuid(1, 0, 2), Cpuid(0x80000001, 0, 2)
_7B, _7C, _71A = Cpuid(7, 0, 1), Cpuid(7, 0, 2), Cpuid(7, 1, 0)
_YMM, _ZMM = 0x06, 0xE6
_HWCAP, _HWCAP2 = Auxiliary(16), Auxiliary(26)

#: Every feature beyond the baseline that code may use. WebAssembly has none to check: an engine
#: refuses a module with an instruction that it lacks.
FEATURE_BITS = {
    "sse3": FeatureBit(_BASIC, 0),
    "ssse3": FeatureBit(_BASIC, 9),
    "sse4.1": FeatureBit(_BASIC, 19),
    "sse4.2": FeatureBit(_BASIC, 20),
    "popcnt": FeatureBit(_BASIC, 23),
    "avx": FeatureBit(_BASIC, 28, _YMM),
    "avx2": FeatureBit(_7B, 5, _YMM),
    "fma": FeatureBit(_BASIC, 12, _YMM),
    "f16c": FeatureBit(_BASIC, 29, _YMM),
    "movbe": FeatureBit(_BASIC, 22),
    "bmi": FeatureBit(_7B, 3),
    "bmi2": FeatureBit(_7B, 8),
    "lzcnt": FeatureBit(_EXTENDED, 5),
    "gfni": FeatureBit(_7C, 8),
    "avxvnni": FeatureBit(_71A, 4, _YMM),
    "avx512f": FeatureBit(_7B, 16, _ZMM),
    "avx512dq": FeatureBit(_7B, 17, _ZMM),
    "avx512cd": FeatureBit(_7B, 28, _ZMM),
    "avx512bw": FeatureBit(_7B, 30, _ZMM),
    "avx512vl": FeatureBit(_7B, 31, _ZMM),
    "avx512vbmi": FeatureBit(_7C, 1, _ZMM),
    "avx512vbmi2": FeatureBit(_7C, 6, _ZMM),
    "avx512vnni": FeatureBit(_7C, 11, _ZMM),
    "neon": FeatureBit(_HWCAP, 1),
    "lse": FeatureBit(_HWCAP, 8),
    "fullfp16": FeatureBit(_HWCAP, 10),
    "dotprod": FeatureBit(_HWCAP, 20),
    "i8mm": FeatureBit(_HWCAP2, 13),
}
