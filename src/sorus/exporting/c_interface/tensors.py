"""One call's tensors: checking the caller's, and finding memory for the outputs."""

from collections.abc import Iterator
from typing import NamedTuple

from sorus import kernel as kl
from sorus.backends.cpu.runtime import arena, calling, libc
from sorus.exporting import c_types
from sorus.exporting.c_interface.instance import Grouped, Instance, Part, Shape
from sorus.exporting.c_interface.structs import Struct, is_null, pointer_in, string
from sorus.exporting.c_interface.tables import Code, Tables
from sorus.exporting.c_types import Flag, Status
from sorus.ir import dims


class Argument(NamedTuple):
    given: Struct
    info: Struct
    #: Its place among the program's tensors.
    place: kl.Index

    @property
    def name(self) -> kl.Ptr:
        return self.info.pointer("name")

    @property
    def shape(self) -> Shape:
        return Shape(self.given.at("shape"), self.given["rank"])

    @property
    def is_borrowed(self) -> kl.Val:
        return (self.given["data"] == 0) | (self.given["capacity"] == c_types.BORROWED)

    def has(self, flag: Flag) -> kl.Val:
        return self.info["flags"] & flag != 0


class Call:
    """The words of an instance, as one entry point uses them. The program's tensors are the inputs,
    the state and then the outputs."""

    def __init__(
        self, instance: Instance, tables: Tables, number: kl.Val, inputs: kl.Ptr, outputs: kl.Ptr
    ) -> None:
        self.instance, self._tables = instance, tables
        self._inputs, self._outputs = inputs, outputs
        self.entry = Struct(c_types.EntryInfo, tables.entries, number)
        self.code = Struct(Code, tables.codes, number)
        self._first_output = self.entry["input_count"] + self.code["state_count"]
        self.sizes = instance.at("words")
        self.shapes = self.sizes + self.code["symbols"]
        self.addresses = self.shapes + self.code["shape_words"]
        self.nbytes = self.addresses + (self._first_output + self.entry["output_count"])

    def inputs(self) -> Iterator[Argument]:
        for index in kl.loop(self.entry["input_count"]):
            info = Struct(c_types.TensorInfo, self.entry.pointer("inputs"), index)
            yield Argument(Struct(c_types.Tensor, self._inputs, index), info, index)

    def outputs(self) -> Iterator[tuple[Argument, kl.Ptr]]:
        """Each with the place where the program writes its shape."""
        start = kl.Var(0)
        for index in kl.loop(self.entry["output_count"]):
            info = Struct(c_types.TensorInfo, self.entry.pointer("outputs"), index)
            given = Struct(c_types.Tensor, self._outputs, index)
            yield Argument(given, info, self._first_output + index), self.shapes + start.value
            start.value += info["rank"]

    def read_shapes(self) -> None:
        for symbol in kl.loop(self.code["symbols"]):
            self.sizes[symbol] = -1
        for x in self.inputs():
            self._check_type(x)
            self._match(x)

    def _check_type(self, x: Argument) -> None:
        fail_if, (shape, rank) = self.instance.fail_if, x.shape
        is_absurd = (rank < 0) | (rank > c_types.MAX_RANK)
        fail_if(is_absurd, Status.BAD_SHAPE, "the input '", x.name, "' has the rank ", rank)
        with kl.when(x.given["dtype"] != x.info["dtype"]):
            self.instance.fail(Status.BAD_DTYPE, *_mismatch(x))
        with kl.when(rank != x.info["rank"]):
            needs = ": it needs ", x.info["rank"], " axes"
            self.instance.fail(Status.BAD_SHAPE, *_mismatch(x), *needs)
        for axis in kl.loop(rank):
            self._check_size(x, shape[axis])

    def _check_size(self, x: Argument, size: kl.Val) -> None:
        is_bad = kl.bitcast(size, kl.u64) > dims.MAX_SIZE
        message = "the input '", x.name, "' gives the size ", size, ", which must lie in 0 to 2**48"
        self.instance.fail_if(is_bad, Status.BAD_SHAPE, *message)

    def _match(self, x: Argument) -> None:
        (shape, rank), wanted = x.shape, x.info.pointer("shape", kl.i64)

        def on_mismatch(axis: kl.Index, size: kl.Val) -> None:
            with kl.when(wanted[axis] >= 0):
                needs = ": axis ", axis, " must have size ", size
                self.instance.fail(Status.BAD_SHAPE, *_mismatch(x), *needs)
            template = pointer_in(self.code.pointer("disagreements"), ~wanted[axis])
            values = size, shape[axis], axis, x.info["name"]
            self.instance.fail_with(Status.BAD_SHAPE, template, values)

        calling.match_shape(shape, wanted, rank, self.sizes, on_mismatch)
        self.nbytes[x.place] = calling.byte_count(shape, rank, x.info["itemsize"])
        with kl.when(x.has(Flag.DECIDES_SHAPES)):
            self._check_memory(x, "input", self.nbytes[x.place])
            size = self.sizes[~wanted[0]] = x.given.pointer("data", kl.i64)[0]
            self._check_size(x, size)

    def describe_outputs(self) -> kl.Val:
        """Fill in what `measure` has found. Returns the bytes of those that will be borrowed."""
        borrowed = kl.Var(0)
        for x, measured in self.outputs():
            x.given["dtype"], x.given["rank"] = x.info["dtype"], x.info["rank"]
            is_late = x.has(Flag.DEPENDS_ON_DATA)
            source = kl.select(is_late, x.info["shape"], measured.address())
            libc.memcpy(x.given.at("shape"), source, 8 * x.info["rank"])
            nbytes = kl.select(is_late, 0, calling.byte_count(*x.shape, x.info["itemsize"]))
            self.nbytes[x.place] = nbytes
            with kl.when(x.is_borrowed & ~is_late):
                self._fail_if_out_of_memory(x, nbytes > self.instance.context["memory_limit"])
                borrowed.value += _room_for(nbytes)
        return borrowed.value

    def _fail_if_out_of_memory(self, x: Argument, condition: kl.Val) -> None:
        start = "out of memory: can't allocate ", Grouped(self.nbytes[x.place])
        rest = " bytes for the output '", x.name, "', which has the shape ", x.shape
        self.instance.fail_if(condition, Status.OUT_OF_MEMORY, *start, *rest)

    def check_memory(self) -> None:
        """Whatever the program writes must lie apart from all else that it is given."""
        for x in self.inputs():
            self._check_memory(x, "input", self.nbytes[x.place])
            self._check_is_callers(x, "input", self.nbytes[x.place])
            self.addresses[x.place] = x.given["data"]
        for x, _ in self.outputs():
            with kl.when(~x.is_borrowed):
                self._check_capacity(x)
                # Until the run, a late output may need all that it is given.
                nbytes = kl.select(x.has(Flag.DEPENDS_ON_DATA), x.given["capacity"], 0)
                self.nbytes[x.place] += nbytes
                self._check_memory(x, "output", self.nbytes[x.place])
                self._check_is_callers(x, "output", self.nbytes[x.place])
        for x in self.inputs():
            with kl.when(x.has(Flag.IN_PLACE)):
                self._check_apart(x, self.inputs())
        for x, _ in self.outputs():
            with kl.when(~x.is_borrowed):
                self._check_apart(x, self.inputs())
                self._check_apart(x, self._callers_outputs())

    def _callers_outputs(self) -> Iterator[Argument]:
        for x, _ in self.outputs():
            with kl.when(~x.is_borrowed):
                yield x

    def _check_memory(self, x: Argument, role: str, nbytes: kl.Val) -> None:
        data, start = x.given["data"], (f"the {role} '", x.name)
        end_of_memory = 1 << min(8 * kl.target().pointer_bytes, 62)
        for is_bad, problem in (
            (data == 0, "has no data"),
            (data % x.info["itemsize"] != 0, "is not aligned to its elements"),
            (nbytes > end_of_memory - (data & (end_of_memory - 1)), "is larger than memory"),
        ):
            self.instance.fail_if(
                is_bad & (nbytes > 0), Status.BAD_ARGUMENT, *start, f"' {problem}"
            )

    def _check_is_callers(self, x: Argument, role: str, nbytes: kl.Val) -> None:
        instance, data = self.instance, x.given["data"]
        is_own = arena.overlaps(instance.context, data, nbytes)
        is_own |= calling.overlap(data, nbytes, instance["state"], self._tables.state_bytes)
        problem = "' lies in the instance's own memory, which a run overwrites: pass a copy"
        instance.fail_if(is_own, Status.BAD_ARGUMENT, f"the {role} '", x.name, problem)

    def _check_capacity(self, x: Argument) -> None:
        nbytes, capacity = self.nbytes[x.place], x.given["capacity"]
        start = "the output '", x.name, "' has the shape ", x.shape, " and needs ", Grouped(nbytes)
        rest = " bytes, but its capacity is ", Grouped(capacity)
        self.instance.fail_if(nbytes > capacity, Status.OUTPUT_TOO_SMALL, *start, *rest)

    def _check_apart(self, x: Argument, others: Iterator[Argument]) -> None:
        for other in others:
            spans = (word for y in (x, other) for word in (y.given["data"], self.nbytes[y.place]))
            meet = calling.overlap(*spans) & (other.place != x.place)
            message = "the program writes to '", x.name, "', which overlaps '", other.name, "'"
            self.instance.fail_if(meet, Status.BAD_ARGUMENT, *message)

    def place_state_and_outputs(self) -> None:
        instance, offsets = self.instance, self.code.pointer("state_offsets", kl.i64)
        for index in kl.loop(self.code["state_count"]):
            self.addresses[self.entry["input_count"] + index] = instance["state"] + offsets[index]
        for x, _ in self.outputs():
            with kl.when(x.is_borrowed):
                x.given["data"], x.given["capacity"] = 0, c_types.BORROWED
                with kl.when(~x.has(Flag.DEPENDS_ON_DATA)):
                    x.given["data"] = arena.push(instance.base, _room_for(self.nbytes[x.place]))
                    self._fail_if_out_of_memory(x, x.given["data"] == 0)
            self.addresses[x.place] = x.given["data"]

    def deliver_late_outputs(self) -> None:
        """All get their shapes first, so that one failed call tells how much each needs."""
        for x, shape in self.outputs():
            with kl.when(x.has(Flag.DEPENDS_ON_DATA)):
                libc.memcpy(x.given.at("shape"), shape, 8 * x.info["rank"])
                self.nbytes[x.place] = calling.byte_count(*x.shape, x.info["itemsize"])
                with kl.when(x.is_borrowed):
                    x.given["data"] = self.addresses[x.place]
        for x in self._callers_outputs():
            with kl.when(x.has(Flag.DEPENDS_ON_DATA)):
                self._check_capacity(x)
                libc.memcpy(x.given["data"], self.addresses[x.place], self.nbytes[x.place])

    def check_counts(self, input_count: kl.Val, output_count: kl.Val) -> None:
        name = self.entry.pointer("name")
        for role, array, count in (
            ("input", self._inputs, input_count),
            ("output", self._outputs, output_count),
        ):
            wanted, fail_if = self.entry[f"{role}_count"], self.instance.fail_if
            message = f"the number of {role}s of '", name, "' is ", wanted, ", not ", count
            fail_if(count != wanted, Status.BAD_ARGUMENT, *message)
            fail_if(is_null(array) & (count > 0), Status.BAD_ARGUMENT, f"the {role}s are null")


def _room_for(nbytes: kl.Val) -> kl.Index:
    return kl.ceil_div(kl.greater(nbytes, 1), kl.CACHE_LINE) * kl.CACHE_LINE


def _mismatch(x: Argument) -> tuple[Part, ...]:
    by_code = {code: name for name, code in c_types.DTYPE_CODES.items()}
    names = [string(by_code.get(code, "unknown")) for code in range(max(by_code) + 1)]
    code = x.given["dtype"]
    code = kl.select((code < 0) | (code >= len(names)), 0, code)
    dtype = pointer_in(kl.constant_data(kl.current_module(), names), code)
    return "the input '", x.name, "' must be ", x.info.pointer("type"), ", but is ", dtype, x.shape
