"""`state`, `save` and `load`. A saved state is a checkpoint whose header is known in advance, but
for the digits of its checksum."""

import ctypes
import functools
from collections.abc import Iterator

from sorus import kernel as kl
from sorus.backends.cpu.runtime import calling, libc
from sorus.checkpoints.headers import partial_outline
from sorus.exporting import c_types
from sorus.exporting.c_interface import checksums, system
from sorus.exporting.c_interface.instance import Instance, define_method
from sorus.exporting.c_interface.structs import Struct, constant_structs, is_null, string
from sorus.exporting.c_interface.tables import Tables
from sorus.exporting.c_types import Pointer, Status
from sorus.exporting.plan import Plan

_P = kl.PointerTo()
_CRC_DIGITS, _UNIQUE_DIGITS = 8, 16
_PATH_BYTES = 4096
_PARTIAL = b".sorus-", b".partial\0"


class _Piece(ctypes.Structure):
    _fields_ = (
        ("label", Pointer),
        ("label_bytes", ctypes.c_int64),
        ("offset", ctypes.c_int64),
        ("nbytes", ctypes.c_int64),
    )


class _File:
    def __init__(self, module: kl.Module, plan: Plan) -> None:
        tensors = {x.name: x.value for x in plan.state}
        offsets = dict(zip(tensors, plan.state_offsets, strict=False))
        numbers = [x.name for x in plan.state if x.is_python_number]
        self.outline = partial_outline(tensors, numbers)
        self.header = kl.constant_data(module, [self.outline.header])
        self.size = len(self.outline.header) + sum(x.nbytes for x in tensors.values())
        rows: list[dict[str, int | kl.Ptr]] = [
            {
                "label": kl.constant_data(module, [label]),
                "label_bytes": len(label),
                "offset": offsets[name],
                "nbytes": tensors[name].nbytes,
            }
            for name, label in self.outline.labels.items()
        ]
        self._pieces = constant_structs(module, _Piece, rows)

    def pieces(self) -> Iterator[tuple[Struct, kl.Val]]:
        """Each tensor, with where it starts in the file."""
        position = kl.Var(len(self.outline.header))
        for index in kl.loop(len(self.outline.labels)):
            piece = Struct(_Piece, self._pieces, index)
            yield piece, position.value
            position.value += piece["nbytes"]

    def crc_digits(self, memory: kl.Ptr, *, is_file: bool) -> kl.Ptr:
        """Of the tensors in a file, or else in the state's memory."""
        tables, crc = checksums.crc_tables(), kl.Var(self.outline.first_crc)
        for piece, position in self.pieces():
            data = memory + (position if is_file else piece["offset"])
            label = piece.pointer("label"), piece["label_bytes"]
            crc.value = checksums.crc32(tables, crc.value, *label)
            crc.value = checksums.crc32(tables, crc.value, data, piece["nbytes"])
        digits = kl.stack(kl.u8, _CRC_DIGITS)
        _write_hex(digits, crc.value, _CRC_DIGITS)
        return digits

    def header_parts(self) -> list[tuple[int, int]]:
        """The start and the length of what comes before the checksum, and of what comes after."""
        after = self.outline.crc_offset + _CRC_DIGITS
        return [(0, self.outline.crc_offset), (after, len(self.outline.header) - after)]


def define(module: kl.Module, tables: Tables, plan: Plan) -> None:
    file = _File(module, plan)
    define_method(module, "state", [_P, _P], functools.partial(_find, tables))
    define_method(module, "save", [_P], functools.partial(_save, file))
    define_method(module, "load", [_P], functools.partial(_load, file))


def _write_hex(digits: kl.Ptr, number: kl.Val, count: int) -> None:
    for index in kl.loop(count):
        digits[index] = string("0123456789abcdef")[(number >> 4 * (count - 1 - index)) & 15]


def _find(tables: Tables, instance: Instance, name: kl.Ptr, result: kl.Ptr) -> int:
    is_missing = is_null(name) | is_null(result)
    instance.fail_if(is_missing, Status.BAD_ARGUMENT, "the name or the tensor is null")
    for index in kl.loop(len(tables.state_infos)):
        info, tensor = (
            Struct(c_types.TensorInfo, tables.state, index),
            Struct(c_types.Tensor, result),
        )
        with kl.when(libc.strcmp(name, info.pointer("name")) == 0):
            tensor["data"] = instance["state"] + tables.state_offsets[index]
            tensor["dtype"], tensor["rank"] = info["dtype"], info["rank"]
            shape = info.pointer("shape", kl.i64)
            libc.memcpy(tensor.at("shape"), shape, 8 * info["rank"])
            tensor["capacity"] = calling.byte_count(shape, info["rank"], info["itemsize"])
            kl.finish(Status.OK)
    why = "'. An array that no entry point changes is a constant"
    instance.fail(Status.UNKNOWN_NAME, "the model has no state '", name, why)
    return Status.UNKNOWN_NAME


def _partial_path(instance: Instance, path: kl.Ptr) -> tuple[kl.Ptr, kl.Val]:
    """A new name in the folder of `path`, and the length of that folder's name."""
    start, end = _PARTIAL
    name = start + bytes(_UNIQUE_DIGITS) + end
    length, folder_length = libc.strlen(path), kl.Var(0)
    instance.fail_if(length >= _PATH_BYTES, Status.FILE_ERROR, "the path is too long")
    for index in kl.loop(length):
        folder_length.value = kl.select(path[index] == ord("/"), index + 1, folder_length.value)
    partial = kl.stack(kl.u8, _PATH_BYTES + len(name))
    own = partial + folder_length.value
    libc.memcpy(partial, path, folder_length.value)
    libc.memcpy(own, kl.constant_data(kl.current_module(), [name]), len(name))
    unique = libc.nanoseconds() ^ (instance.base.address() << 24)
    _write_hex(own + len(start), unique, _UNIQUE_DIGITS)
    return partial, folder_length.value


def _save(file: _File, instance: Instance, path: kl.Ptr) -> int:
    def fail(reason: kl.Ptr) -> None:
        instance.fail(Status.FILE_ERROR, "can't write '", path, "': ", reason)

    instance.fail_if(is_null(path), Status.BAD_ARGUMENT, "the path is null")
    # A device or a pipe must not be replaced, and unlike a file it can't be synced.
    with kl.when(~is_null(old := system.open_file(path, "r+b"))):
        is_special = libc.fsync(libc.fileno(old)) != 0
        libc.fclose(old)
        with kl.when(is_special):
            fail(string("it is not a regular file"))
    partial, folder_length = _partial_path(instance, path)
    digits = file.crc_digits(instance.pointer("state"), is_file=False)
    stream = system.open_file(partial, "wbx")
    with kl.when(is_null(stream)):
        fail(system.last_error())

    def give_up_if(condition: kl.Val, *, is_open: bool = True) -> None:
        with kl.when(condition):
            reason = system.last_error()
            if is_open:
                libc.fclose(stream)
            libc.remove(partial)
            fail(reason)

    before, after = ((file.header + start, length) for start, length in file.header_parts())
    for data, nbytes in before, (digits, _CRC_DIGITS), after:
        libc.fwrite(data, 1, nbytes, stream)
    for piece, _ in file.pieces():
        libc.fwrite(instance.pointer("state") + piece["offset"], 1, piece["nbytes"], stream)
    give_up_if((libc.fflush(stream) != 0) | (libc.ferror(stream) != 0))
    give_up_if(libc.fsync(libc.fileno(stream)) != 0)
    give_up_if(libc.fclose(stream) != 0, is_open=False)
    give_up_if(libc.rename(partial, path) != 0, is_open=False)
    # This makes the new name last, on the systems that can do it.
    partial[folder_length + len(".")] = 0
    with kl.when(~is_null(folder := system.open_file(partial, "r"))):
        libc.fsync(libc.fileno(folder))
        libc.fclose(folder)
    return Status.OK


def _load(file: _File, instance: Instance, path: kl.Ptr) -> int:
    instance.fail_if(is_null(path), Status.BAD_ARGUMENT, "the path is null")
    contents = kl.Record(system.Contents, kl.stack(kl.u8, ctypes.sizeof(system.Contents)))
    contents["address"] = contents["size"] = contents["is_mapped"] = 0

    def give_up_if(condition: kl.Val, status: Status, problem: str) -> None:
        with kl.when(condition):
            system.release(contents.base)
            instance.fail(status, "'", path, f"' {problem}")

    status = system.read_file(path, contents.base)
    with kl.when(status != Status.OK):
        reason = system.last_error()
        system.release(contents.base)
        instance.fail(status, "can't read '", path, "': ", reason)
    data, size = contents.pointer("address"), contents["size"]
    for start, length in file.header_parts():
        with kl.when(size > start):
            order = libc.memcmp(data + start, file.header + start, kl.lesser(size - start, length))
            give_up_if(order != 0, Status.FILE_FOREIGN, "is not a state that this program saved")
    give_up_if(size < file.size, Status.FILE_TRUNCATED, "is truncated")
    digits = file.crc_digits(data, is_file=True)
    differs = libc.memcmp(digits, data + file.outline.crc_offset, _CRC_DIGITS) != 0
    problem = "is damaged: its contents don't match its checksum"
    give_up_if(differs | (size > file.size), Status.FILE_DAMAGED, problem)
    for piece, position in file.pieces():
        libc.memcpy(instance["state"] + piece["offset"], data + position, piece["nbytes"])
    system.release(contents.base)
    return Status.OK
