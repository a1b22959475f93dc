"""The same sums by each target's instructions."""

import re

import pytest
from support.cpu import compiled
from support.foreign import ExportedProgram
from support.native import HOST, can_run
from support.quantized import assert_right, on_every_target, pairs_at_their_limit, program_of

from sorus import compiler
from sorus import kernel as kl
from sorus.backends.cpu import codegen
from sorus.ir.dtypes import i8, i32, u8
from sorus.kernel import dots
from sorus.native import llvm
from sorus.native.target import target_for


@pytest.mark.parametrize("cpu", ["x86-64", "armv8-a", "armv8.2-a+dotprod", "simd128"])
def test_extreme_values(cpu):
    products = on_every_target()
    module, inputs = program_of(products)
    assert_right(ExportedProgram(module, target_for(cpu=cpu)).run(inputs), products)


def test_extreme_values_on_this_machine():
    products = on_every_target()
    module, inputs = program_of(products)
    assert_right(compiled(module).run(inputs), products)


@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize("excess", [0, 1])
def test_bytes_multiply_in_pairs_only_where_they_cannot_saturate(cpu, excess):
    products, target = [pairs_at_their_limit(excess, x) for x in (i8, u8)], target_for(cpu=cpu)
    module, inputs = program_of(products)
    if can_run(target):
        assert_right(compiled(module, target=target).run(inputs), products)
    module = program_of(products)[0]
    compiler.optimize(module)
    uses = re.search(r"pmadd\.?ub", codegen.generate(module, target).llvm_ir)
    assert bool(uses) == (excess == 0)


def test_the_packing_for_vnni_with_a_stand_in_for_its_instruction(monkeypatch):
    def dot(total, left, right):
        assert (left.dtype, right.dtype) == (u8, i8)
        products = kl.cast(left, i32) * kl.cast(right, i32)
        for k in range(4):
            total += kl.shuffle(products, products, range(k, products.lanes, 4))
        return total

    for module in kl, dots:
        monkeypatch.setattr(module, "dot_form", lambda target, **_: dots.DotForm(u8, 4))
    monkeypatch.setattr(kl, "dot", dot)
    products = on_every_target()[:4]
    module, inputs = program_of(products)
    assert_right(compiled(module, target=HOST).run(inputs), products)


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        ("x86-64-v3", r"vpmaddwd\s.*ymm"),
        ("x86-64-v3-vnni", r"vpdpbusd\s.*ymm"),
        ("x86-64-v4", r"vpmaddwd\s.*zmm"),
        ("x86-64-v4-vnni", r"vpdpbusd\s.*zmm"),
        ("armv8-a", "smlal"),
        ("armv8.2-a+dotprod", "sdot"),
        ("simd128", "i32x4.dot_i16x8_s"),
    ],
)
def test_each_target_uses_its_instruction_and_none_that_saturates(cpu, instruction):
    module, target = program_of(on_every_target()[:1])[0], target_for(cpu=cpu)
    compiler.optimize(module)
    assembly = llvm.assembly(codegen.generate(module, target).llvm_ir, target)
    assert re.search(instruction, assembly)
    assert not re.search("pmaddubsw|vpdpbusds", assembly)
