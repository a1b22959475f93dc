"""Asking the CPU what it has. All of this may be used in a `baseline` function."""

from sorus.kernel.c_types import size_t
from sorus.kernel.control import when
from sorus.kernel.convert import cast
from sorus.kernel.emitter import body, current_module
from sorus.kernel.functions import PointerTo, Signature
from sorus.kernel.memory import Var, stack
from sorus.kernel.values import Val, i64, select, u32
from sorus.native.cpus import Auxiliary, Cpuid, FeatureBit

# LLVM has no intrinsic for `cpuid`, and llvmlite no assembler for a foreign target.
_CPUID = bytes.fromhex(
    "53"  # push rbx
    "4989d0"  # mov r8, rdx
    "89f8 89f1"  # mov eax, edi; mov ecx, esi
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx at r8
    "5b c3"  # pop rbx; ret
)
_EXTENDED_LEAVES = 0x80000000
_HAS_XGETBV = Cpuid(1, 0, 2), 27


def cpu_has(feature: FeatureBit) -> Val:
    """Whether the CPU that runs this code can use one of `Target.required_features`."""
    if isinstance(feature.word, Auxiliary):
        word = Signature([size_t], size_t).call("getauxval", feature.word.key)
        return _is_set(word, feature.bit)
    present = _is_set(_cpuid(feature.word), feature.bit)
    if feature.saved_state:
        return present & ((_saved_state() & feature.saved_state) == feature.saved_state)
    return present


def _is_set(word: Val, bit: int) -> Val:
    return (word & (1 << bit)) != 0


def _cpuid(word: Cpuid) -> Val:
    """Zero for a leaf that the CPU doesn't have."""
    module, registers = current_module(), stack(u32, 4)

    def define() -> str:
        name = module.claim("cpuid")
        code = "".join(f"\\{byte:02x}" for byte in _CPUID)
        module.definitions.append(
            f"define internal void @{name}(i32, i32, ptr) naked nounwind"
            f' prologue [{len(_CPUID)} x i8] c"{code}" {{ unreachable }}'
        )
        return name

    name, signature = module.once("cpuid", define), Signature([u32, u32, PointerTo(u32)])
    signature.call(name, word.leaf & _EXTENDED_LEAVES, 0, registers)
    exists = registers[0] >= word.leaf
    signature.call(name, word.leaf, word.subleaf, registers)
    return cast(select(exists, registers[word.register], 0), i64)


def _saved_state() -> Val:
    state = Var(0)
    word, bit = _HAS_XGETBV
    with when(_is_set(_cpuid(word), bit)):
        state.value = Val(body().call("llvm.x86.xgetbv", "i64", ("i32", "0")), i64)
    return state.value
