"""The record that says everything about an operation. Passes read its traits."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from sorus.errors import ExecutionError, TypingError
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import ALL, SHORT_NAMES, DType, DTypes, short_name
from sorus.ir.types import MAX_RANK, TensorType

#: Text and sizes, joined when an error is reported. No part is ever read as a format string.
#: The first part may be one of `errors.EXECUTION_ERRORS`, which is then what a failure raises.
Message: TypeAlias = tuple[type[ExecutionError] | str | Dim, ...]


def text_of(message: Message) -> str:
    return "".join(str(part) for part in message if not isinstance(part, type))


def failure(message: Message) -> ExecutionError:
    kind = message[0] if message and isinstance(message[0], type) else ExecutionError
    return kind(text_of(message))


class Fusion(enum.Enum):
    """How an operation shares loops with its neighbours."""

    #: Each element depends on the same element of the inputs, which broadcast.
    ELEMENTWISE = enum.auto()
    #: Collapses `axes` to size 1.
    REDUCTION = enum.auto()
    #: Has loops of its own, and can apply elementwise work to each result before storing it.
    ANCHOR = enum.auto()
    #: Only readdresses its input.
    VIEW = enum.auto()
    OPAQUE = enum.auto()


class Effect(enum.IntEnum):
    NONE = 0
    #: May stop the program. It is never dropped or moved, but a repeat of it is redundant.
    CHECK = 1
    #: Writes, draws or communicates. It runs once for each time that it is stated, in order.
    ORDERED = 2


class Checks:
    """What a type rule needs of sizes. A claim that is neither proved nor refuted is kept in
    `pending`, and the builder turns it into a check at run time."""

    def __init__(self) -> None:
        self.pending: list[tuple[Dim, Message]] = []

    def zero(self, dim: Dim, *message: type[ExecutionError] | str | Dim) -> None:
        if dims.ifzero(dim, 0, 1) == 1:
            raise TypingError(text_of(message))
        if dim != 0:
            self.pending.append((dim, message))

    def equal(self, a: Dim, b: Dim, *message: type[ExecutionError] | str | Dim) -> None:
        self.zero(a - b, *message)

    def at_least(self, a: Dim, b: Dim, *message: type[ExecutionError] | str | Dim) -> None:
        self.zero(dims.minimum(a - b, 0), *message)

    def shape(self, shape: Sequence[Dim]) -> None:
        for dim in shape:
            self.at_least(dim, 0, "the shape ", *describe(shape), " has a negative size")

    @staticmethod
    def that(condition: bool, message: str) -> None:
        if not condition:
            raise TypingError(message)


def describe(shape: Sequence[Dim]) -> Message:
    """A shape as part of a message, so that it shows the sizes of the failing call."""
    return "[", *[part for dim in shape for part in (", ", dim)][1:], "]"


def too_large(shape: Sequence[Dim]) -> Message:
    return "the size of ", *describe(shape), " overflows: the limit is 2**48 elements"


class Sample(NamedTuple):
    """One use of a primitive, from which tests are generated."""

    shapes: Sequence[tuple[int, ...]]
    attrs: Mapping[str, Any] = {}
    #: Inputs that are fixed, by position, since random ones would not be valid.
    given: Mapping[int, Any] = {}


class Sharding(NamedTuple):
    """How devices can share an operation. `primitives.sharding` has the terms."""

    #: `(shapes, **attrs)` to the loops whose turns are independent.
    loops: Callable[..., Iterable[Any]]
    #: `(whole shapes, a device's shapes, **attrs)` to the attributes that differ on that device.
    resized: Callable[..., dict[str, Any]] | None = None
    #: The reductions that may be applied to the results as well as to all the inputs.
    passes: tuple[str, ...] = ()


PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    name: str
    #: Names of the inputs. The last may end in `?` (optional) or `*` (any number).
    inputs: tuple[str, ...]
    #: `(checks, *input types, **attrs)` to a type, or to a tuple of types.
    type_rule: Callable[..., TensorType | tuple[TensorType, ...]]
    #: `(*arrays, **attrs)` to an array, or to a tuple of arrays. This defines the operation.
    reference: Callable[..., Any]
    attrs: tuple[str, ...] = ()
    #: Names of the subgraphs. The type rule gets them as keywords, and the reference as callables.
    regions: tuple[str, ...] = ()
    #: Whether the subgraphs see only their parameters, and no value from outside.
    isolated: bool = False
    #: The dtypes that inputs may have. All inputs share one, except those in `free_inputs`.
    dtypes: DTypes = ALL
    free_inputs: tuple[str, ...] = ()
    fusion: Fusion = Fusion.OPAQUE
    effect: Effect = Effect.NONE
    #: Whether its effect is on other ranks alone. Work without effects may move across it, and
    #: nothing is kept intact for its sake, since a job does not outlive its failure.
    communicates: bool = False
    #: Whether bad data can stop the program, although an unused result is not computed at all.
    may_fail: bool = False
    #: Whether the result is the first input with a part changed, which can happen in place.
    updates: bool = False
    #: Whether the subgraph is a loop body, which maps the last inputs to their next values.
    repeats: bool = False
    commutative: bool = False
    #: Whether it becomes a constant when its inputs are. If not, rules get to see those inputs.
    folds: bool = True
    #: The attribute that holds a symbol which this operation defines, as its first input's value.
    binds: str | None = None
    #: The attribute that holds a symbol which this operation defines within its subgraph.
    binds_inside: str | None = None
    #: The reference for arrays of symbolic sizes. It may return None to decline.
    symbolic: Callable[..., Any] | None = None
    #: In the kernel language: an elementwise result, or how a reduction combines two values.
    scalar: Callable[..., Any] | None = None
    #: A reduction's result over nothing, for a dtype.
    identity: Callable[[DType], float] | None = None
    #: Whether `scalar` costs so much that keeping a result beats computing it again.
    costly: bool = False
    #: Whether mixed precision may keep the result in a 16-bit float, if an input is one.
    half_safe: bool = False
    #: `(ops, *inputs, **attrs)` to the same result in simpler primitives.
    decompose: Callable[..., Any] | None = None
    #: `(ops, g, result, *inputs, **attrs)` to a cotangent for each input, given the result's
    #: cotangent `g`. With several results, both are tuples. Without a rule, `decompose` serves.
    #: See `primitives.rules` for `formula` and `zero_gradient`.
    gradient: Callable[..., Sequence[Any]] | None = None
    #: `(ops, batch, *inputs, **attrs)` to the results with a leading batch axis, or to None for a
    #: loop over the batch. Without a rule, the fusion class serves, then `decompose`, then a loop.
    batching: Callable[..., Any] | None = None
    #: Without a rule, the elementwise class serves, then `decompose`. Else each device does all.
    sharding: Sharding | None = None
    #: `(*input types, result type, **attrs)` to a count of floating-point operations.
    flops: Callable[..., Dim] | None = None
    samples: Sequence[Sample] = field(default=())
    #: Whether a user defined it, so that its name says nothing of its code.
    is_foreign: bool = False
    #: For such a one: `(launch, results, inputs)` writes its code in the kernel language.
    kernel: Callable[..., None] | None = None

    def __post_init__(self) -> None:
        if PRIMITIVES.setdefault(self.name, self) is not self:
            raise ValueError(f"a primitive named {self.name!r} already exists")

    def __repr__(self) -> str:
        return self.name

    @property
    def may_stop(self) -> bool:
        """Whether a call may end at it, leaving the caller to look at what was done before."""
        return self.may_fail or (self.effect is not Effect.NONE and not self.communicates)

    def input_name(self, position: int) -> str:
        return self.inputs[min(position, len(self.inputs) - 1)].rstrip("?*")

    def result_types(
        self,
        checks: Checks,
        types: Sequence[TensorType],
        attrs: Mapping[str, Any],
        regions: Sequence[Any] = (),
    ) -> tuple[TensorType, ...]:
        """Check a use against the signature, and give the types of its results."""
        try:
            self._check_signature(types, attrs, len(regions))
            subgraphs = dict(zip(self.regions, regions, strict=True))
            result = self.type_rule(checks, *types, **attrs, **subgraphs)
            results = result if isinstance(result, tuple) else (result,)
            for type_ in results:
                check_limits(type_)
        except TypingError as error:
            raise TypingError(f"{self.name}({', '.join(map(str, types))}): {error}") from None
        return results

    def _check_signature(
        self, types: Sequence[TensorType], attrs: Iterable[str], regions: int
    ) -> None:
        last = self.inputs[-1][-1] if self.inputs else ""
        least = len(self.inputs) - (last in ("?", "*"))
        if len(types) < least or (len(types) > len(self.inputs) and last != "*"):
            raise TypingError(f"the inputs are ({', '.join(self.inputs)})")
        if set(attrs) != set(self.attrs):
            raise TypingError(f"the attributes are ({', '.join(self.attrs)})")
        if regions != len(self.regions):
            raise TypingError(f"the subgraphs are ({', '.join(self.regions)})")
        used = {t.dtype for i, t in enumerate(types) if self.input_name(i) not in self.free_inputs}
        if len(used) > 1:
            raise TypingError("the inputs must have the same dtype")
        if not used <= self.dtypes:
            names = ", ".join(sorted(map(short_name, self.dtypes), key=SHORT_NAMES.index))
            raise TypingError(f"the dtype must be one of {names}")


def check_limits(type_: TensorType) -> None:
    if type_.rank > MAX_RANK:
        raise TypingError(f"a tensor has {type_.rank} axes, and the limit is {MAX_RANK}")
    static = dims.product(dim for dim in type_.shape if isinstance(dim, int) and dim)
    if dims.bounds(static)[1] > dims.MAX_SIZE:
        raise TypingError("".join(map(str, too_large(type_.shape))))
