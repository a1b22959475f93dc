"""The constant data that describes an export: to its user, and to the functions that call it."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sorus import kernel as kl
from sorus.errors import UnsupportedError
from sorus.executable.interface import Interface, TensorInfo
from sorus.exporting import c_types
from sorus.exporting.c_interface import messages
from sorus.exporting.c_interface.messages import Blank, Style
from sorus.exporting.c_interface.structs import constant_structs, constant_words, string
from sorus.exporting.c_types import Flag, Pointer
from sorus.exporting.plan import EntryPoint, Plan


class Compiled(NamedTuple):
    """An entry point whose code has been written."""

    entry: EntryPoint
    #: As the caller sees them: without the state, and with the user's names for sizes.
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    interface: Interface
    measure: kl.Function
    run: kl.Function
    workspace: kl.Function
    workspace_depends_on_data: bool

    @property
    def shape_words(self) -> int:
        return sum(len(info.shape) for info in self.outputs)

    @property
    def words(self) -> int:
        """For one call: its sizes, its outputs' shapes, and two for each tensor."""
        tensors = len(self.interface.inputs) + len(self.outputs)
        return len(self.interface.symbols) + self.shape_words + 2 * tensors

    def input_flags(self, position: int) -> Flag:
        written, sizing = position in self.interface.overwritten, position in self.entry.sizing
        return Flag(Flag.IN_PLACE * written | Flag.DECIDES_SHAPES * sizing)


class Code(ctypes.Structure):
    """What `EntryInfo` doesn't say of an entry point."""

    _fields_ = (
        ("measure", Pointer),
        ("run", Pointer),
        ("workspace", Pointer),
        ("symbols", ctypes.c_int64),
        ("shape_words", ctypes.c_int64),
        ("has_calls", ctypes.c_int64),
        # The module's inputs that are state, and the offset of each in the state's memory.
        ("state_count", ctypes.c_int64),
        ("state_offsets", Pointer),
        # For each symbol, a template for `(its size, another size, axis, input's name)`.
        ("disagreements", Pointer),
    )


class Tables:
    def __init__(self, module: kl.Module, plan: Plan, entries: Sequence[Compiled]) -> None:
        self._module, self._offsets = module, plan.state_offsets
        self.state_bytes = self._offsets[-1]
        self.words = max(compiled.words for compiled in entries)
        self.has_calls = any(compiled.interface.has_calls for compiled in entries)
        self.entry_names = [compiled.entry.name for compiled in entries]
        self.entries = constant_structs(module, c_types.EntryInfo, [*map(self._entry, entries)])
        self.codes = constant_structs(module, Code, [*map(self._code, entries)])
        self.state_infos = [
            TensorInfo(x.public_name, x.value.dtype.name, list(x.value.shape)) for x in plan.state
        ]
        self.state = self._tensors([self._tensor(x, x.shape, Flag(0)) for x in self.state_infos])
        self.state_offsets = constant_words(module, self._offsets)
        described: dict[str, int | kl.Ptr] = {
            "version": c_types.VERSION,
            "entry_count": len(entries),
            "state_count": len(plan.state),
            "entries": self.entries,
            "state": self.state,
        }
        self.model = constant_structs(module, c_types.ModelInfo, [described])

    def _entry(self, compiled: Compiled) -> dict[str, int | kl.Ptr]:
        numbers = {name: ~number for number, name in enumerate(compiled.interface.symbols)}
        inputs = []
        for position, info in enumerate(compiled.inputs):
            shape = compiled.interface.inputs[position].shape
            dims = [dim if isinstance(dim, int) else numbers[dim] for dim in shape]
            inputs.append(self._tensor(info, dims, compiled.input_flags(position)))
        outputs = [
            self._tensor(info, info.shape, Flag(Flag.DEPENDS_ON_DATA * info.is_late))
            for info in compiled.outputs
        ]
        return {
            "name": string(compiled.entry.name, self._module),
            "inputs": self._tensors(inputs),
            "outputs": self._tensors(outputs),
            "input_count": len(inputs),
            "output_count": len(outputs),
            "flags": Flag.DEPENDS_ON_DATA * compiled.workspace_depends_on_data,
        }

    def _tensors(self, rows: Sequence[Mapping[str, int | kl.Ptr]]) -> kl.Ptr:
        return constant_structs(self._module, c_types.TensorInfo, rows)

    def _tensor(
        self, info: TensorInfo, dims: Sequence[int | str], flags: Flag
    ) -> dict[str, int | kl.Ptr]:
        if info.dtype_name not in c_types.DTYPE_CODES or len(info.shape) > c_types.MAX_RANK:
            raise UnsupportedError(f"{info.name!r} is {info}, which the C interface can't pass")
        return {
            "name": string(info.name, self._module),
            "type": string(str(info), self._module),
            "shape": constant_words(self._module, [x if isinstance(x, int) else -1 for x in dims]),
            "dtype": c_types.DTYPE_CODES[info.dtype_name],
            "itemsize": info.dtype.itemsize,
            "rank": len(info.shape),
            "flags": flags,
        }

    def _code(self, compiled: Compiled) -> dict[str, int | kl.Ptr]:
        entry, symbols = compiled.entry, compiled.interface.symbols
        disagreements = [self._disagreement(compiled, symbol) for symbol in symbols]
        return {
            "measure": compiled.measure.pointer,
            "run": compiled.run.pointer,
            "workspace": compiled.workspace.pointer,
            "symbols": len(symbols),
            "shape_words": compiled.shape_words,
            "has_calls": compiled.interface.has_calls,
            "state_count": len(entry.state),
            "state_offsets": constant_words(self._module, [self._offsets[i] for i in entry.state]),
            "disagreements": kl.constant_data(self._module, disagreements),
        }

    def _disagreement(self, compiled: Compiled, symbol: str) -> kl.Ptr:
        first = next(info.name for info in compiled.interface.inputs if symbol in info.shape)
        name = compiled.entry.symbol_names.get(symbol, symbol)
        start = f"the sizes of the inputs disagree: {name!r} is ", Blank(0), f" in {first!r}, but "
        rest = Blank(1), " on axis ", Blank(2), " of '", Blank(3, Style.TEXT), "'"
        return messages.template(self._module, [*start, *rest])
