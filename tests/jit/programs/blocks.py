"""Random branches, loops and functions, and the blocks that they hold."""

from jit.programs.kinds import Term, dtype_code
from jit.programs.scope import Callee, Sharing
from jit.programs.statements import Statements

#: By the depth of the block.
_NESTING_PERCENT = (65, 45, 25)
#: How often each kind of statement comes, in a program that has it at all.
_SIMPLE = {
    "define": 3, "define_number": 1, "define_view": 3, "define_twin": 1, "define_box": 1,
    "rebind": 12, "swap": 6, "accumulate": 5, "write": 10, "update": 7, "change_box": 6,
    "invoke": 6, "show": 2, "check": 1,
}  # fmt: skip
_NESTING = {
    "branch": 12, "for_loop": 9, "while_loop": 4, "function": 2, "recursive_function": 1,
    "accumulator": 1, "collector": 1, "guarded_variable": 1, "running_best": 1,
}  # fmt: skip
_START = ["define_twin"] * 4 + ["define", "define_number", "define_view", "define_box"]


def statement_mixes(plan):
    """A program that leaves out some kinds of statement makes more of the others meet."""
    return [
        [
            name
            for name, weight in table.items()
            for name in [name] * weight * plan.pick([1, 1, 0, 3])
        ]
        or list(table)
        for table in (_SIMPLE, _NESTING)
    ]


def indented(lines):
    return [f"    {line}" for line in lines or ["pass"]]


class Blocks(Statements):
    def inner(self, **changes):
        return Blocks(self.plan, self.scope.inner(**changes))

    def start(self):
        """Variables for the rest to change."""
        names = [self.plan.pick(_START) for _ in range(self.plan.between(1, 3))]
        names += (
            ["define_box"] * 2 * (self.plan.mixes[0].count("change_box") > _SIMPLE["change_box"])
        )
        return [line for name in names for line in getattr(self, name)() or []]

    def one(self):
        plan, depth = self.plan, self.scope.depth
        plan.budget -= 1
        simple, nesting = plan.mixes
        may_nest = depth < len(_NESTING_PERCENT) and plan.budget > 0
        names = nesting if may_nest and plan.chance(_NESTING_PERCENT[depth]) else simple
        for _ in range(8):
            if lines := getattr(self, plan.pick(names))():
                return lines
        return self.rebind() or self.define()

    def block(self, most=3):
        lines = self.one()
        for _ in range(self.plan.between(1, most) - 1):
            lines += self.one() if self.plan.budget > -2 else []
        return lines

    def jump(self):
        options = ["break", "continue"] * 3 * self.scope.in_loop
        options += ["return"] * 3 * bool(self.scope.results)
        options += ["raise"] * (not self.plan.is_smooth and (bool(options) or self.plan.chance(30)))
        word = self.plan.pick(options) if options else ""
        ways = {"return": self.return_, "raise": self.raise_, "": self.one}
        return ways[word]() if word in ways else [word]

    def arm(self, may_jump=True):
        inner = self.inner()
        if not (may_jump and self.plan.chance(45 if self.scope.in_loop else 20)):
            return indented(inner.block())
        return indented((inner.block(2) if self.plan.chance(50) else []) + inner.jump())

    def branch(self):
        lines = [f"if {self.condition(2).code}:", *self.arm()]
        if self.plan.chance(15):
            lines += [f"elif {self.condition(1).code}:", *self.arm()]
        return lines + self._else(40)

    def _else(self, percent):
        return ["else:", *self.arm(self.plan.chance(50))] if self.plan.chance(percent) else []

    def _range(self):
        plan, k = self.plan, self.integer(0).code
        fixed = [f"range({plan.between(0, 3)})", f"range({plan.between(9, 11)})"]
        varying = [f"range({k} % 4)", f"range({k} % 5, 0, -1)", f"range(1, {k} % 7, 2)"]
        return plan.pick([*fixed, *fixed, *varying])

    def _row(self, x, name):
        kind = x.kind.row()
        return Term(name, kind, kind.is_array, x.can_write and kind.is_array)

    def _for_header(self, scope):
        """The line, with its variables added to the body's scope."""
        plan, x = self.plan, self.lasting()
        way = plan.pick(["range", "range", "len", "len", "rows", "enumerate", "zip", "list"])
        if way == "list":
            model = self.variable()
            items = ", ".join(self.value_for(model).code for _ in range(2))
            return f"for {scope.define(model.kind, can_write=True).code} in [{items}]:"
        if way == "range" or not x:
            return f"for {scope.define(self.scalar_kind(int)).code} in {self._range()}:"
        if way == "len":
            i = scope.define(self.scalar_kind(int)).code
            for y in self.scope.variables:
                if y.kind.ndim and y.kind.lengths == x.kind.lengths:
                    row = self._row(y, f"{y.code}[{i}]")
                    can_assign = y.can_write and plan.sharing is not Sharing.NO_WRITES
                    is_element = can_assign and not row.kind.is_array
                    is_passing = self.is_owned and y.can_rebind and row.kind.is_array
                    scope.variables += [row._replace(can_rebind=is_element)] * (not is_passing)
            order = plan.pick(["{}", "{}", "reversed({})"])
            return f"for {i} in {order.format(f'range(len({x.code}))')}:"
        sources = [x, self.lasting()] if way == "zip" else [x]
        sources = [self.view(y, lambda z: z.kind.ndim) if plan.chance(25) else y for y in sources]
        names = [scope.define(self.scalar_kind(int)).code] if way == "enumerate" else []
        for y in sources:
            names.append(scope.new_name())
            scope.variables.append(self._row(y, names[-1]))
        items = ", ".join(y.code for y in sources)
        return f"for {', '.join(names)} in {items if way == 'rows' else f'{way}({items})'}:"

    def for_loop(self):
        body = self.inner(in_loop=True)
        header = self._for_header(body.scope)
        lines = [header, *indented(body.block()), *self._else(12)]
        # The counter outlives its loop, or keeps what it had if that never runs.
        counter = body.scope.variables[len(self.scope.variables)]
        if counter.kind.type is int and "else:" not in lines and self.plan.chance(25):
            lines.insert(0, f"{self.scope.define(counter.kind).code} = 1")
        return lines

    def running_best(self):
        """A variable that is None until the first iteration."""
        name, model = self.scope.new_name(), self.variable()
        body = self.inner(in_loop=False)
        i = body.scope.define(self.scalar_kind(int)).code
        update = [
            f"if {name} is None or {body.condition(0).code}:",
            *indented([f"{name} = {body.value_for(model).code}"]),
        ]
        lines = [f"for {i} in range({self.plan.pick([2, 9])}):", *indented(update + body.block(2))]
        self.scope.variables.append(
            Term(name, model.kind, model.kind.is_array, model.kind.is_array, True)
        )
        return [f"{name} = None", *lines]

    def while_loop(self):
        count, limit = self.scope.define(self.scalar_kind(int)).code, self.plan.pick([3, 2, 5, 10])
        test, body = self.condition(1).code, self.inner(in_loop=True).block()
        start, step = f"{count} = 0", f"{count} += 1"
        way = self.plan.between(0, 3)
        if way == 3:
            stop = [f"if {count} > {limit} or {test}:", "    break"]
            return [start, "while True:", *indented([step, *stop, *body])]
        bound = f"{count} < {limit}"
        test = [bound, f"{bound} and {test}", f"{test} and {bound}"][way]
        return [start, f"while {test}:", *indented([step, *body]), *self._else(15)]

    def accumulator(self):
        """A Python number that some paths turn into a NumPy scalar."""
        name = self.scope.new_name()
        body = self.inner(in_loop=self.scope.in_loop or self.plan.chance(70))
        is_loop = body.scope.in_loop and not self.scope.in_loop
        header = self._for_header(body.scope) if is_loop else f"if {self.condition(1).code}:"
        lines, x = body.block(2), body.scalar(0)
        if x.kind.is_python or x.kind.dtype.kind not in "iuf":
            x = body.cast(x, self.scalar_kind(self.plan.dtypes[0].type))
        if x.kind.dtype.kind not in "iuf":
            return None
        self.scope.variables.append(Term(name, x.kind, can_rebind=True))
        settle = f"{name} = {dtype_code(x.kind.dtype)}({name})"
        return [f"{name} = 0", header, *indented([*lines, f"{name} += {x.code}"]), settle]

    def collector(self):
        name, count = self.scope.new_name(), self.plan.pick([2, 9])
        body = self.inner(in_loop=False, results=[])
        i = body.scope.define(self.scalar_kind(int)).code
        lines, item = body.block(2), body.any(self.plan.between(0, 1))
        item = self.fresh(item) if self.is_owned else item
        stack = self.apply(f"np.array([{{x}}] * {count})", x=item)
        if not stack:
            return None
        self.scope.variables.append(Term(name, stack.kind, True, True))
        loop = [f"for {i} in range({count}):", *indented([*lines, f"{name}.append({item.code})"])]
        may_write = item.kind.ndim and self.plan.sharing is not Sharing.NO_WRITES
        loop += [f"{name}[-2][...] = 1"] * bool(may_write and self.plan.chance(30))
        return [f"{name} = []", *loop, f"{name} = np.array({name})"]

    def guarded_variable(self):
        """One that is assigned on some paths, and read only on those."""
        flag, test = self.scope.new_name(), self.condition(1).code
        # Another block may have left any other name bound to another kind.
        first = self.inner(prefix=f"{flag}_{abs(self.plan.budget)}_")
        lines = first.define_twin()
        between, second = self.one(), self.inner()
        second.scope.variables.append(first.scope.variables[-1])
        return [
            *[f"{flag} = bool({test})", f"if {flag}:", *indented(lines), *between],
            *[f"if {flag}:", *indented(second.block(2))],
        ]

    def _function_body(self, is_closure):
        """Its scope, and its `nonlocal` statement."""
        scope, prefix = self.scope, chr(ord(self.scope.prefix) + 1)
        body = self.inner(prefix=prefix, names=0, in_loop=False, boxes=[], variables=[])
        if not is_closure:
            body.scope.callees = []
            return body, []
        named = [x for x in scope.variables if x.can_rebind and x.code.isidentifier()]
        shared = [x for x in named if self.plan.chance(40)]
        for x in scope.variables:
            body.scope.variables.append(x._replace(can_rebind=False) if x in named else x)
            if x in shared:
                body.scope.variables[-1] = x
            elif self.is_owned and x in named and x.kind.is_array:
                # It may be rebound while a view of it lasts.
                body.scope.variables[-1] = x._replace(can_rebind=False, can_write=False)
        body.scope.boxes = [box._replace(can_rebind=False) for box in scope.boxes]
        return body, [f"nonlocal {', '.join(x.code for x in shared)}"] * bool(shared)

    def function(self):
        name, models = self.scope.new_name(), [self.variable() for _ in range(2)]
        body, declarations = self._function_body(is_closure=self.plan.chance(60))
        own = [
            body.scope.define(
                x.kind, can_write=x.can_write, can_rebind=not (self.is_owned and x.kind.is_array)
            )
            for x in models
        ]
        body.scope.results = own[:1]
        lines = [*declarations, *body.block(), *body.return_()]
        self.scope.callees.append(Callee(name, tuple(models), models[0]))
        header = f"def {name}({', '.join(x.code for x in own)}):"
        return [header, *indented(lines), *self.inner_call()]

    def inner_call(self):
        x = self.call(self.scope.callees[-1])
        return [f"{self.scope.define(x.kind, can_write=True, can_rebind=True).code} = {x.code}"]

    def recursive_function(self):
        """One parameter differs between the calls, and one is the same array in all."""
        name, varying, same = self.scope.new_name(), self.variable(), self.lasting()
        if not same:
            return None
        body, declarations = self._function_body(is_closure=self.plan.chance(50))
        depth = body.scope.define(self.scalar_kind(int)).code
        may_write = self.plan.sharing is Sharing.ANY
        own = body.scope.define(varying.kind, can_write=may_write)
        passed = body.scope.define(same.kind, can_write=same.can_write)
        body.scope.results = [own]
        lines = [*declarations, f"if {depth} <= 0:", *indented(body.return_())]
        lines += body.block(2) if self.plan.chance(70) else []
        for _ in range(self.plan.pick([1, 1, 2])):
            argument = body.value_for(own).code
            result = body.scope.define(own.kind, can_write=True, can_rebind=True).code
            lines.append(f"{result} = {name}({depth} - 1, {argument}, {passed.code})")
        lines += [*(body.block(1) if self.plan.chance(50) else []), *body.return_()]
        # Its own copy, since the other parameter may be written to.
        model = varying._replace(can_write=False)
        first = f"{varying.code}.copy()" if self.is_owned and varying.is_shared else model
        self.scope.callees.append(Callee(name, (first, same.code), varying, takes_depth=True))
        header = f"def {name}({depth}, {own.code}, {passed.code}):"
        return [header, *indented(lines), *self.inner_call()]
