"""Tracing a function so that no Python is needed around it: what `jit` leaves to Python at the end
of a call is here an output, a write to an input, an error code, or a refusal."""

import re
from collections.abc import Hashable, Mapping
from types import CellType
from typing import Any

from sorus import primitives as P
from sorus.compiled import trees
from sorus.errors import UnsupportedError
from sorus.executable.interface import Form
from sorus.exporting.plan import Shown
from sorus.frontends.python import containers, text
from sorus.frontends.python.choices import Choices, Retrace
from sorus.frontends.python.containers import UNBOUND
from sorus.frontends.python.flow import state
from sorus.frontends.python.flow.templates import same_constant
from sorus.frontends.python.mirror.endings import Ending
from sorus.frontends.python.mirror.functions import Globals
from sorus.frontends.python.mirror.history import History
from sorus.frontends.python.trace import Outside, ops, unsupported
from sorus.frontends.python.tracer import Tracer, as_tracer, form_of
from sorus.frontends.python.tracing import Traced
from sorus.ir.dtypes import BY_SHORT_NAME, FLOATS
from sorus.ir.graph import Value
from sorus.native import abi

_WIDE_DTYPES = {"f": "f64", "u": "u64", "i": "i64", "b": "i64"}


class Declared(History):
    """`jit` learns from earlier calls what varies. An export is told."""

    def __init__(self, sizes: Mapping[str, str], varying: set[str]) -> None:
        super().__init__()
        #: By path: the name of each size that varies, and of each integer that may decide one.
        self.sizes = sizes
        #: The paths of the Python numbers that an entry point changes, and of all that were read.
        self.varying, self.read = varying, set[str]()

    def has_changed(self, key: Hashable, value: Any) -> bool:
        if isinstance(key, tuple):
            return key[0] in self.sizes
        self.read.add(str(key))
        return key in self.varying

    def last_fixed(self, key: Hashable) -> tuple[int, Any]:
        return -1, None

    def course(self, key: Hashable) -> Hashable:
        assert isinstance(key, tuple)
        return self.sizes[key[0]]


class Recording(Traced):
    def __init__(self, choices: Choices, history: History) -> None:
        super().__init__(choices, history)
        assert isinstance(history, Declared)
        self.declared = history
        self.declared.read.clear()
        #: The message for each callback that stands for a `raise`.
        self.raises: dict[int, list[str | Shown]] = {}
        #: By the position of an input: what has been put in its place in its container.
        self.replaced: dict[int, Tracer] = {}

    def raise_at_run_time(self, error: BaseException) -> None:
        (where,) = {origin for raised, origin in self.raised if raised is error}
        self.run_time_errors.append(type(error))
        # A KeyError would show the repr of its text, marks and all.
        shown = error.args[0] if len(error.args) == 1 and isinstance(error, KeyError) else error
        whole = ": ".join([*where, type(error).__name__, text.deferring(lambda: str(shown))])
        operands: list[Value] = []
        message: list[str | Shown] = []
        for part in text.split(whole.removesuffix(": ")):
            message += [part] if isinstance(part, str) else _shown(part, operands)
        self.raises[len(self.callbacks)] = message
        text.call_host(lambda *values: None, operands, [Form.SCALAR] * len(operands))

    def return_at_run_time(self, result: Any) -> None:
        raise unsupported(
            "an exported function must return the same types and shapes on all paths, and this "
            "`return` differs from another"
        )

    def check_host_calls(self) -> None:
        for node in self.module.walk():
            if node.op is P.host and node.attrs["number"] not in self.raises:
                problem = "this needs Python, so it can't be exported. Return the values instead"
                raise UnsupportedError(node.blame(problem))

    def _finish(self, result: Any) -> None:
        state.check_frozen()
        self.mirror.classes.check_unchanged()
        for outside in list(self.outside.values()):
            self._note_changes(outside)
        module, results = self.module, _outputs(result)
        module.output_names = list(results)
        values = list(results.values())
        written = {i: x.tracer for i, x in Ending(self.mirror).written_inputs().items()}
        for position, tracer in (written | self.replaced).items():
            module.overwrites[len(values)] = position
            module.output_names.append(f"new {module.input_names[position]}")
            values.append(tracer.value)
        module.main.results = values

    def _note_changes(self, outside: Outside) -> None:
        holder, old = outside.holder, outside.initial
        new = containers.entries(holder) or {}
        if not outside.fetch and list(old) != list(new):
            raise _refusal(f"adds to {outside.path} or removes from it", "Use an array")
        for key, after in new.items():
            before = old[key] if key in old or not outside.fetch else outside.fetch(key)
            self._replace(before, after, outside.path + step_text(holder, key))

    def _replace(self, before: Any, after: Any, path: str) -> None:
        if before is after:
            return
        old, new = containers.parts(before), containers.parts(after)
        if old is not None and new is not None and list(old) == list(new):
            for key, x in old.items():
                self._replace(x, new[key], path + step_text(before, key))
        elif isinstance(before, Tracer) and form_of(after) is not None:
            self._replace_input(before, as_tracer(after), path)
        elif form_of(before) is not None and form_of(after) is not None:
            if isinstance(after, Tracer) or not same_constant(before, after):
                self._make_vary(path)
        elif before is UNBOUND or before is None or form_of(after) is not None:
            raise _refusal(f"sets {path}", "Start it as an array or a number of its final type")
        elif not same_constant(before, after):
            way_out = "Set it back before returning, as model.train() does after model.eval()"
            raise _refusal(f"leaves {path} changed", way_out)

    def _make_vary(self, path: str) -> None:
        if path in self.declared.varying:
            raise needed_at_compile_time(path, self.choices)
        self.declared.varying.add(path)
        raise Retrace

    def _replace_input(self, before: Tracer, after: Tracer, path: str) -> None:
        found = [i for i, x in enumerate(self.mirror.inputs.all) if x.tracer is before]
        if not found or found[0] in self.replaced:
            raise _refusal(f"replaces {path}, which is held elsewhere too", IN_PLACE)
        is_python = (x.form is Form.PYTHON for x in (before, after))
        if (before.dtype, before.dims, next(is_python)) != (after.dtype, after.dims, *is_python):
            change = f"changes {path} from {before.describe()} to {after.describe()}"
            raise _refusal(change, "Start it with its final type and shape")
        self.replaced[found[0]] = after


IN_PLACE = "Write to it in place, as in `w[...] = new`"


def step_text(holder: Any, key: Hashable) -> str:
    """What the mirror adds to a container's path, to get that of an entry."""
    if isinstance(holder, Globals):
        return f".{key}"
    return "" if isinstance(holder, CellType) else containers.step_text(holder, key)


def needed_at_compile_time(what: str, choices: Choices, path: str = "") -> UnsupportedError:
    reason = choices.failures.get(path or what)
    problem = f"{what} must vary in the export, but is needed at compile time"
    return UnsupportedError(f"{problem}: {reason}" if reason else problem)


def _refusal(what: str, way_out: str) -> UnsupportedError:
    return UnsupportedError(
        f"the function {what}, but the state of an export is a fixed set of arrays and numbers. "
        f"{way_out}"
    )


def _outputs(result: Any) -> dict[str, Value]:
    """A dict's keys and a named tuple's fields name them."""
    named = result._asdict() if hasattr(result, "_asdict") else result
    outputs = {}
    for name, leaf in trees.named_leaves(
        named if type(named) is dict else {"output": named}
    ).items():
        if form_of(leaf.value) is not None:
            outputs[name] = as_tracer(leaf.value).value
        elif leaf.value is not None:
            kind = type(leaf.value).__name__
            raise unsupported(f"an export returns only arrays and numbers, but {name} is a {kind}")
    return outputs


def _shown(piece: text.Piece, operands: list[Value]) -> list[str | Shown]:
    """C shows a scalar in its own way, whatever the format, and of an array only its type."""
    values = [_scalar(x, operands) for x in piece.tracers]
    if piece.template is None:
        return values
    texts = re.split(r"%[-+ #0-9.]*[a-zA-Z]", piece.template)
    if len(texts) != len(values) + 1 or "%" in "".join(texts):
        texts = [f"{piece.template!r} with ", *[", "] * (len(values) - 1), ""]
    return [texts[0], *(part for pair in zip(values, texts[1:], strict=True) for part in pair)]


def _scalar(x: Tracer, operands: list[Value]) -> str | Shown:
    if x.dims or len(operands) == abi.ERROR_VALUES:
        return f"<{x.describe()}>"
    kind = "f" if x.dtype in FLOATS else x.dtype.kind
    operands.append(ops().cast(x.value, BY_SHORT_NAME[_WIDE_DTYPES[kind]]))
    return Shown(len(operands) - 1, kind)
