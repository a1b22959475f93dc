"""Whole programs. Each is the source of a module with a function `f`, and a function `calls` that
makes new arguments for it. A smooth program has `loss` in place of `f`."""

import ast

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from jit.programs.blocks import Blocks, indented, statement_mixes
from jit.programs.kinds import HEADER, Kind, dtype_code
from jit.programs.scope import Plan, Scope, Sharing
from jit.programs.statements import box_code, define_box

_DTYPES = [
    *[np.float64] * 7, *[np.float32] * 5, *[np.int64] * 3, *[np.int32] * 2, *[np.bool_] * 2,
    np.float16, np.float16, np.int8, np.int16, np.uint8, np.uint16, np.uint32, np.uint64,
    ml_dtypes.bfloat16,
]  # fmt: skip
_SHAPES = ["n", "n", "nm", "nm", "m", "nn", "3", "n1", "1m", "1", "23", "9", "2nm", "n2"]
#: A program is valid for these too, so that few of its shapes agree by chance.
_UNRELATED_SIZES = {"n": 5, "m": 7}


def programs():
    return st.randoms(use_true_random=False).map(generate)


def generate(random):
    plan = Plan(random, Sharing.NO_WRITES, is_smooth=False)
    plan.sharing = plan.pick([Sharing.NO_WRITES, *[Sharing.OWNED] * 3, *[Sharing.ANY] * 2])
    plan.is_smooth, plan.is_bare = plan.chance(10), plan.chance(35)
    plan.mixes = statement_mixes(plan)
    dtypes = [np.float64] if plan.is_smooth else _DTYPES
    plan.dtypes = [np.dtype(plan.pick(dtypes)) for _ in range(plan.pick([1, 2, 2, 3]))]
    plan.budget = plan.between(2, 5 if plan.is_smooth else 8)
    sizes = _sizes(plan)
    plan.probes = len(sizes) + 1

    scope = Scope("a")
    parameters = _parameters(plan, scope, [_UNRELATED_SIZES, *sizes])
    lines = _smooth_function(plan, scope) if plan.is_smooth else _function(plan, scope)
    values = _Values(plan)
    probes = [1, *(probe for probe in range(1, plan.probes) for _ in range(2))]
    calls = ", ".join(values.call(parameters, probe) for probe in probes)
    header = f"def {'loss' if plan.is_smooth else 'f'}({', '.join(x[0] for x in parameters)}):"
    source = "\n".join([HEADER, header, *indented(lines), f"def calls(): return [{calls}]"])
    return ast.unparse(ast.parse(source)) + "\n"


def _sizes(plan):
    options = [2, 3, 4, 3, 2, 1, 10, 2, 3, 19] + [0] * (not plan.is_smooth)
    first = {"n": plan.pick(options), "m": plan.pick(options[:6])}
    if plan.chance(65):
        return [first]
    return [first, {"n": plan.pick(options), "m": plan.pick([first["m"], *options[:6]])}]


def _parameters(plan, scope, sizes):
    """Each one's name, kind and style of container."""
    found = []
    for position in range(plan.between(2, 4)):
        dtype, shape = plan.pick(plan.dtypes), plan.pick(_SHAPES)
        shapes = tuple(tuple(int(size.get(axis, axis)) for axis in shape) for size in sizes)
        kind = Kind(np.ndarray, dtype, shapes)
        if position and plan.chance(30):
            kind = found[0][1]
        elif position and plan.chance(45):
            kind = kind.scalar(plan.pick([int, int, float, bool, dtype.type]))
            kind = kind._replace(type=np.ndarray) if _may_lack_axes(plan, kind) else kind
        if position and not plan.is_smooth and plan.chance(15):
            box = define_box(plan, scope, kind)
            found.append((box.name, kind, box.style))
        else:
            can_rebind = plan.sharing is not Sharing.OWNED or not kind.is_array
            found.append((scope.define(kind, can_write=True, can_rebind=can_rebind).code, kind, ""))
    if plan.sharing is Sharing.OWNED:
        # The caller still has the old array, and a write to it can't depend on the path.
        scope.variables = [
            x._replace(can_rebind=not x.kind.is_array and x.can_rebind) for x in scope.variables
        ]
        scope.boxes = [box for box in scope.boxes if not box.entries[0].kind.is_array]
    return found


def _may_lack_axes(plan, kind):
    return not (kind.is_python or plan.is_smooth) and plan.chance(30)


def _body(plan, writer):
    lines = []
    while plan.budget > 0:
        lines += writer.one()
    return lines


def _function(plan, scope):
    """If it returns early, it returns the same kinds everywhere. Otherwise it returns most of its
    variables, and then one thing that is rounded."""
    writer = Blocks(plan, scope)
    start = writer.start()
    if plan.chance(35):
        scope.results = [x for x in scope.variables[:-1] if plan.chance(70)] + scope.variables[-1:]
        lines = start + _body(plan, writer)
        shown = [f"print({x.code} != 1)" for x in scope.variables[-1:] if plan.chance(30)]
        return [*lines, *shown, *writer.return_()]
    lines = start + _body(plan, writer)
    seen = [x.code for x in scope.variables if "[" not in x.code and "." not in x.code]
    seen = [name for name in [*seen, *(box.name for box in scope.boxes)] if plan.chance(70)]
    rounded = [f"'rounded': {writer.rounded().code}"] * plan.chance(25)
    return [*lines, f"return {{{', '.join([f'{n!r}: {n}' for n in seen] + rounded)}}}"]


def _smooth_function(plan, scope):
    writer = Blocks(plan, scope)
    copies = [f"{x.code} = {x.code}.copy()" for x in scope.variables if x.kind.is_array]
    copies += writer.start()
    total = scope.define(writer.scalar_kind(np.float64), can_rebind=True)
    scope.results = [total] * plan.chance(40)
    lines = [*copies, f"{total.code} = a1.sum()", *_body(plan, writer)]
    floats = [x.code for x in scope.variables if x.kind.is_float]
    terms = [f"np.sum(np.sin({code} + {i}))" for i, code in enumerate(floats[-5:])]
    return [*lines, f"return {' + '.join(terms)}"]


class _Values:
    """Code for arguments. Their elements needn't shrink, so they cost only one choice."""

    def __init__(self, plan):
        self.is_smooth, self.has_specials = plan.is_smooth, plan.chance(20)
        self.is_strided, self.repeats = plan.chance(8), plan.chance(5)
        self.rng = np.random.default_rng(plan.between(0, 1 << 30))

    def call(self, parameters, probe):
        items, first = [], parameters[0][1]
        for position, (_, kind, style) in enumerate(parameters):
            codes = [self._value(kind, probe) for _ in range(2 if style else 1)]
            if not position:
                codes[0] = f"(x := {codes[0]})"
            elif kind == first and self.repeats and not self.is_smooth and self.rng.random() < 0.5:
                codes[0] = "x"
            items.append(box_code(style, codes) if style else codes[0])
        return f"({', '.join(items)})"

    def _value(self, kind, probe):
        shape, rng = kind.shapes[probe], self.rng
        data = rng.integers(0 if kind.dtype.kind in "bu" else -3, 4, shape)
        if kind.dtype == bool:
            data = data > 1
        elif kind.is_float and self.is_smooth:
            data = rng.normal(size=shape).round(5)
        elif kind.is_float:
            data = data / rng.choice([1, 1, 2])
            special = rng.choice([np.nan, np.inf, -np.inf, -0.0], shape)
            data = np.where(rng.random(shape) < 0.12 * self.has_specials, special, data)
        items, dtype = np.asarray(data).tolist(), dtype_code(kind.dtype)
        if not kind.is_array:
            return repr(items) if kind.is_python else f"{dtype}({items})"
        if 0 in shape:
            return f"np.zeros({shape}, {dtype})"
        layouts = ["{}", "np.asfortranarray({})", "{}[::-1]"] if self.is_strided and shape else []
        return str(rng.choice(layouts or ["{}"])).format(f"np.array({items}, {dtype})")
