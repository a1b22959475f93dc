"""Random expressions over the variables of a scope."""

import re

import numpy as np
from jit.programs import templates
from jit.programs.kinds import Kind, Term, applied, dtype_code, filled, is_valid
from jit.programs.scope import Sharing

_TRIES = 6


class Expressions:
    def __init__(self, plan, scope):
        self.plan, self.scope = plan, scope

    def scalar_kind(self, type_):
        return Kind(type_, np.dtype(type_), ((),) * self.plan.probes)

    def literal(self, type_=None):
        type_ = type_ or (float if self.plan.is_smooth else self.plan.pick([int, int, float]))
        values = {bool: [False, True], int: [1, 0, 2, 3], float: [1.0, 0.5, 2.0, 0.0]}[type_]
        return Term(repr(self.plan.pick(values)), self.scalar_kind(type_))

    def apply(self, template, **terms):
        return applied(template, terms, self.plan.probes)

    def variable(self, test=lambda x: True):
        """Recent ones are likelier, so that what a statement does is seen."""
        found = [x for x in reversed(self.scope.variables) if test(x)]
        return self.plan.pick(found[:3] * 2 + found) if found else None

    def _holes(self, template, depth, given):
        terms = dict(given)
        for name in dict.fromkeys(re.findall(r"{(\w)}", template)):
            if name not in terms:
                terms[name] = self._hole(name, depth, terms)
        return terms if all(terms.values()) else None

    def _hole(self, name, depth, terms):
        if name in "pq":
            return self.variable(lambda x: x.kind.ndim)
        if name in "ab":
            x = self.any(depth)
            return x if x.kind.ndim else self._hole("p", depth, terms)
        if name == "u":
            return self.cast(self.scalar(depth), terms["w"].kind.scalar(terms["w"].kind.dtype.type))
        if name == "v":
            return self.storable(terms["w"], depth)
        if name == "y" and self.plan.chance(50):
            return self.within(terms["x"].kind, depth) if "x" in terms else self.literal()
        makers = {"s": self.scalar, "t": self.scalar, "k": self.integer, "c": self.condition}
        return makers.get(name, self.any)(depth)

    def from_table(self, table, depth, test=lambda x: True, **given):
        for _ in range(_TRIES):
            template = self.plan.pick(table)
            terms = self._holes(template, depth, given)
            if terms and (term := self.apply(template, **terms)) and test(term):
                return term
        return None

    def statement(self, table, depth, **given):
        for _ in range(_TRIES):
            template = self.plan.pick(table)
            terms = self._holes(template, depth, given)
            if terms and is_valid(template, terms, self.plan.probes):
                return filled(template, terms)
        return None

    def view(self, of, test=lambda x: True):
        """A view or an element of a variable, or else the variable."""
        may_reshape = self.plan.sharing is not Sharing.OWNED
        table = templates.VIEWS + templates.RESHAPES * may_reshape
        x = self.from_table(table, -1, test, p=of) if of.kind.ndim else None
        if x is None:
            return of
        return x._replace(is_shared=True, can_write=of.can_write) if x.kind.is_array else x

    def atom(self):
        x = self.variable()
        return self.view(x) if self.plan.chance(35) else x

    def any(self, depth):
        plan, x = self.plan, None
        if depth <= 0 or not plan.chance(80):
            return self.atom()
        way = plan.between(0, 19)
        if way >= 16 and self.scope.callees:
            x = self.call(plan.pick(self.scope.callees))
        elif way == 15:
            x = self.choice(self.atom(), depth - 1)
        elif way == 14 and not plan.is_smooth:
            x = self.any(depth - 1)
            x = self.cast(x, x.kind.scalar(plan.pick(plan.dtypes).type))
        else:
            others = templates.SMOOTH * 2 if plan.is_smooth else templates.DISCRETE
            x = self.from_table(templates.LINEAR + others, depth - 1, self._is_allowed)
        return x or self.atom()

    def _is_allowed(self, x):
        is_array = x.kind.is_array
        return is_array == (x.kind.ndim > 0) and (
            not self.plan.is_smooth or x.kind.dtype in (np.float64, np.int64)
        )

    def call(self, callee):
        arguments = [f"{self.integer(0).code} % 4"] * callee.takes_depth
        inner = Expressions(self.plan, self.scope.inner(callees=[]))
        for x in callee.parameters:
            arguments.append(x if isinstance(x, str) else inner.argument(x).code)
        is_shared = self.plan.sharing is not Sharing.OWNED and callee.result.kind.is_array
        return Term(f"{callee.name}({', '.join(arguments)})", callee.result.kind, is_shared)

    def argument(self, like):
        x = self.like(like, self.plan.between(0, 1))
        # A variable that is read-only, such as one that is being looped over, must stay so.
        return self.fresh(x) if like.can_write and not x.can_write else x

    def choice(self, like, depth):
        """A conditional expression, or `and` or `or` for their values."""
        first, second = self.like(like, depth), self.like(like, depth)
        if self.plan.sharing is Sharing.OWNED:
            first, second = self.fresh(first), self.fresh(second)
        options = [f"if {self.condition(0).code} else"] * 2
        if not (like.kind.is_array or self.plan.is_smooth):
            options += ["and", "or"]
        code = f"({first.code} {self.plan.pick(options)} {second.code})"
        return Term(code, like.kind, first.is_shared or second.is_shared)

    def scalar(self, depth):
        x = self.any(depth)
        if x.kind.is_array and self.plan.chance(60):
            x = self.apply(f"{{x}}[{', '.join(['-1'] * x.kind.ndim) or '()'}]", x=x) or x
        return self.apply("{x}.sum()", x=x) if x.kind.is_array else x

    def integer(self, depth):
        x = self.variable(lambda x: x.kind.type is int)
        if depth >= 0 and self.plan.chance(35 if x else 80):
            table = templates.SMOOTH_INTEGERS if self.plan.is_smooth else templates.INTEGERS
            x = self.from_table(table, depth - 1)
        return x or self.literal(int)

    def condition(self, depth):
        """Only its truth has a meaning."""
        plan = self.plan
        if depth > 0 and plan.chance(25):
            template = plan.pick(["(not {})", "({} and {})", "({} or {})"])
            code = template.format(self.condition(depth - 1).code, self.condition(depth - 1).code)
            return Term(code, self.scalar_kind(bool))
        table = templates.SMOOTH_CONDITIONS if plan.is_smooth else templates.CONDITIONS
        x = self.from_table(table, 0, lambda x: re.search(r"[a-z]\d", x.code))
        return x or self.literal(bool)

    def within(self, kind, depth):
        """Something that broadcasts to this shape."""
        for _ in range(3):
            x = self.any(depth)
            if x.kind.stretches_to(kind):
                return x
        return self.apply("{x}.sum()", x=x)

    def storable(self, target, depth):
        kind = target.kind.row() if target.kind.ndim and self.plan.chance(50) else target.kind
        x = self.within(kind, depth)
        is_safe = np.can_cast(x.kind.dtype, kind.dtype) or kind.is_float
        return x if is_safe else self.cast(x, kind.scalar(kind.dtype.type))

    def cast(self, x, kind):
        """`x` with the dtype of `kind`. A scalar takes its class too."""
        if x.kind.is_float and kind.dtype.kind in "iu":
            # The cast is undefined for NaN, and out of range.
            x = self.apply("np.fmin(np.fmax({x}, 0), 9)", x=x)
        if x.kind.is_array:
            if x.kind.dtype == kind.dtype:
                return x
            return self.apply(f"{{x}}.astype({dtype_code(kind.dtype)})", x=x)
        if x.kind.type is kind.type or (kind.is_array and x.kind.type is kind.dtype.type):
            return x
        if x.kind.type is int and kind.dtype.kind == "u":
            x = self.apply("abs({x})", x=x)
        name = kind.type.__name__ if kind.is_python else dtype_code(kind.dtype)
        return self.apply(f"{name}({{x}})", x=x)

    def like(self, model, depth):
        """Something of the same kind as `model`, which must be in scope."""
        plan, kind = self.plan, model.kind
        if plan.chance(25 if depth else 70):
            x = self.variable(lambda x: x.kind == kind) or model
            return self.view(x, lambda y: y.kind == kind) if plan.chance(25) else x
        if not kind.is_array:
            if kind.is_python and plan.chance(25):
                return self.literal(kind.type)
            return self.cast(self.scalar(depth), kind)
        if not kind.ndim:
            return self.apply("np.array({x})", x=self.cast(self.scalar(depth), kind))
        x = self.within(kind, depth)
        if x.kind.shapes != kind.shapes:
            other = self.variable(lambda x: x.kind.shapes == kind.shapes) or model
            template = plan.pick(["({y} + {x})", "({x} - {y})", "np.full({y}.shape, {x})"])
            x = self.apply(template, x=x, y=other) or other
        return self.cast(x, kind)

    def fresh(self, x):
        return Term(f"{x.code}.copy()", x.kind) if x.is_shared else x

    def bounded(self, x):
        """What is fed back in a loop must stay small to stay exact."""
        if x.kind.dtype == bool or not self.plan.chance(60):
            return x
        table = ["({x} % 5)", "({x} % 4)", "np.clip({x}, -3, 3)"]
        table = ["np.sin({x})"] if self.plan.is_smooth else table
        return self.from_table(table, 0, lambda y: y.kind == x.kind, x=x) or x

    def rounded(self):
        return self.from_table(templates.ROUNDED, 0) or self.atom()
