"""The checksums of the weights file and of a saved state."""

from sorus import kernel as kl
from sorus.exporting.weights_file import POSITION_KEY

_P, _WORDS = kl.PointerTo(), kl.PointerTo(kl.u64)
_LINE_WORDS = kl.CACHE_LINE // 8
_CRC_POLYNOMIAL = 0xEDB88320
#: CRC-32 takes eight bytes at a time, with a table for each.
CRC_TABLE_ENTRIES = 8 * 256

#: `(words, index of the first, count, two sums)`: add whole cache lines of a weights file.
add_words = kl.Function("sorus_add_words", kl.Signature([_WORDS, kl.i64, kl.i64, _WORDS]))
#: `(tables, CRC so far, bytes, count)`: zlib's `crc32`.
crc32 = kl.Function("sorus_crc32", kl.Signature([kl.PointerTo(kl.u32), kl.i64, _P, kl.i64], kl.i64))


def define(module: kl.Module) -> None:
    add_words.define(module, _add_words, export=True)
    crc32.define(module, _crc32, export=True)


def _add_words(words: kl.Ptr, first: kl.Val, count: kl.Val, sums: kl.Ptr) -> None:
    plain, products = (kl.Var(kl.const(0, kl.u64, _LINE_WORDS)) for _ in range(2))
    positions = kl.const_vector(range(_LINE_WORDS), kl.u64) + kl.cast(first, kl.u64)
    keys = kl.Var(positions * POSITION_KEY)
    for index in kl.loop(0, count, _LINE_WORDS):
        line = (words + index).load(_LINE_WORDS)
        mixed = line ^ keys.value
        plain.value += line
        products.value += (mixed & 0xFFFFFFFF) * (mixed >> 32)
        keys.value += _LINE_WORDS * POSITION_KEY
    for index, total in enumerate((plain, products)):
        sums[index] += kl.fold_lanes(total.value, lambda a, b: a + b)


def crc_tables() -> kl.Ptr:
    """Made on the stack, which keeps them out of the object file."""
    tables = kl.stack(kl.u32, CRC_TABLE_ENTRIES)
    for byte in kl.loop(256):
        crc = kl.Var(kl.cast(kl.as_value(byte), kl.u32))
        for table in kl.loop(8):
            for _ in kl.loop(8):
                crc.value = (crc.value >> 1) ^ (-(crc.value & 1) & _CRC_POLYNOMIAL)
            tables[256 * table + byte] = crc.value
    return tables


def _crc32(tables: kl.Ptr, so_far: kl.Val, data: kl.Ptr, count: kl.Val) -> kl.Val:
    crc, whole = kl.Var(~kl.cast(so_far, kl.u32)), count - count % 8

    def looked_up(table: int, bits: kl.Val) -> kl.Val:
        return tables[256 * table + kl.cast(bits & 0xFF, kl.i64)]

    for index in kl.loop(0, whole, 8):
        word = (data + index).of(kl.u64)[0] ^ kl.cast(crc.value, kl.u64)
        crc.value = 0
        for byte in range(8):
            crc.value ^= looked_up(7 - byte, word >> 8 * byte)
    for index in kl.loop(whole, count):
        crc.value = (crc.value >> 8) ^ looked_up(0, crc.value ^ kl.cast(data[index], kl.u32))
    return kl.cast(~crc.value, kl.i64)
