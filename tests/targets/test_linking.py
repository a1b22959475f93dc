"""Linking into this process."""

import mmap

from sorus import kernel as kl
from sorus.native import llvm


def test_code_reaches_its_constants_between_huge_mappings():
    module, numbers = kl.Module(llvm.host_target()), range(7, 5000)
    function = kl.Function("f", kl.Signature([kl.i64], kl.i64))
    function.define(module, lambda index: kl.table(numbers)[index], export=True)
    code, kept = llvm.object_code(module.text(), module.target), []
    for pages in range(256, 276):
        # A gap that fills up part of the way through some library, with no other room near it.
        with mmap.mmap(-1, pages * mmap.PAGESIZE):
            kept.append(mmap.mmap(-1, 5 << 30, flags=mmap.MAP_PRIVATE, prot=0))
        for _ in range(30):
            kept.append(llvm.Library(code, ["f"]))
            assert kept[-1].function("f", 1)(3) == numbers[3]
