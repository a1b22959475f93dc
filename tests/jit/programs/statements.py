"""Random statements that don't nest. Each method gives lines, or None if it can't be used here."""

from jit.programs import templates
from jit.programs.expressions import Expressions
from jit.programs.kinds import Term
from jit.programs.scope import Box, Sharing

#: How each style of container is made, how its entries are reached, and how it is copied.
_STYLES = {
    "dict": ('{{"a": {}, "b": {}}}', ('["a"]', '["b"]'), "dict({})"),
    "list": ("[{}, {}]", ("[0]", "[1]"), "{}[::-1]"),
    "tuple": ("({}, {})", ("[0]", "[1]"), "{}[::-1]"),
    "object": ("SimpleNamespace(a={}, b={})", (".a", ".b"), "SimpleNamespace(**vars({}))"),
}


def box_code(style, items):
    return _STYLES[style][0].format(*items)


def define_box(plan, scope, kind):
    name, style = scope.new_name(), plan.pick(list(_STYLES))
    entries = tuple(
        Term(name + step, kind, kind.is_array, kind.is_array, style != "tuple")
        for step in _STYLES[style][1]
    )
    scope.variables += entries
    scope.boxes.append(Box(name, style, entries, True))
    return scope.boxes[-1]


class Statements(Expressions):
    @property
    def is_owned(self):
        return self.plan.sharing is Sharing.OWNED

    def depth(self):
        return self.plan.pick([0, 1] if self.plan.is_bare else [1, 0, 1, 1, 2])

    def value_for(self, model):
        """What a variable may be rebound to."""
        x = self.like(model, self.depth())
        x = self.like(model, 1) if x.code == model.code and self.plan.chance(70) else x
        x = self.bounded(x) if self.scope.in_loop and not x.is_shared else x
        return self.fresh(x) if self.is_owned else x

    def define(self):
        x = self.any(self.depth() or 1)
        x = self.fresh(x) if self.is_owned else x
        can_rebind = not self.is_owned or self.plan.chance(65)
        return [
            f"{self.scope.define(x.kind, can_write=True, can_rebind=can_rebind).code} = {x.code}"
        ]

    def define_number(self):
        x = self.integer(1) if self.plan.chance(50) else self.literal()
        return [f"{self.scope.define(x.kind, can_rebind=True).code} = {x.code}"]

    def lasting(self):
        """An array that may have a named view."""
        return self.variable(lambda x: x.kind.ndim and not (self.is_owned and x.can_rebind))

    def define_view(self):
        if not (x := self.lasting()):
            return None
        x = self.view(x) if self.plan.chance(80) else x
        new = self.scope.define(x.kind, can_write=x.can_write, can_rebind=not self.is_owned)
        return [f"{new.code} = {x.code}"]

    def rebind(self):
        x = self.variable(lambda x: x.can_rebind)
        return x and [f"{x.code} = {self.value_for(x).code}"]

    def swap(self):
        a = self.variable(lambda x: x.can_rebind)
        b = a and self.variable(lambda x: x.can_rebind and x.kind == a.kind and x != a)
        if b and self.plan.chance(40):
            return [f"{a.code}, {b.code} = {b.code}, {self.value_for(a).code}"]
        return b and [f"{a.code}, {b.code} = {b.code}, {a.code}"]

    def define_twin(self):
        """Swaps and rebinding need variables of one kind."""
        model = self.variable(lambda x: x.kind.ndim) if self.plan.is_bare else self.variable()
        x = self.value_for(model or self.variable())
        return [f"{self.scope.define(x.kind, can_write=True, can_rebind=True).code} = {x.code}"]

    def accumulate(self):
        x = self.variable(lambda x: x.can_rebind and not x.kind.is_array and x.kind.dtype != bool)
        return x and [f"{x.code} {self.plan.pick(['+=', '-='])} {self.value_for(x).code}"]

    def _target(self):
        if self.plan.sharing is Sharing.NO_WRITES:
            return None
        return self.variable(lambda x: x.can_write)

    def write(self):
        w = self._target()
        if w and self.plan.chance(25):
            w = self.view(w, lambda x: x.kind.ndim)
        line = w and self.statement(templates.WRITES, self.plan.between(0, 1), w=w)
        return line and [line]

    def update(self):
        """An in-place operator, which assigns to its variable too."""
        w = self._target()
        is_own = w and (w.can_rebind or w.code.startswith(self.scope.prefix))
        if not is_own or (not w.can_rebind and not w.code.isidentifier()):
            return None
        table = templates.UPDATES + templates.DISCRETE_UPDATES * (not self.plan.is_smooth)
        line = self.statement(table, self.plan.between(0, 1), w=w)
        return line and [line]

    def define_box(self):
        other = self.scope.boxes and self.plan.pick(self.scope.boxes)
        if other:
            name, like = self.scope.new_name(), self.value_for(other.entries[0]).code
            entries = [x._replace(code=x.code.replace(other.name, name)) for x in other.entries]
            self.scope.variables += entries
            self.scope.boxes.append(Box(name, other.style, tuple(entries), True))
            if not self.is_owned and self.plan.chance(50):
                return [f"{name} = {other.name}"]
            return [f"{name} = {box_code(other.style, [like, like])}"]
        model = self.variable()
        items = [self.value_for(model).code for _ in range(2)]
        box = define_box(self.plan, self.scope, model.kind)
        return [f"{box.name} = {box_code(box.style, items)}"]

    def change_box(self):
        box = self.scope.boxes and self.plan.pick(self.scope.boxes)
        if not box:
            return None
        first, name = box.entries[0], box.name
        options = []
        if box.style == "dict" and first.can_rebind:
            new = self.value_for(first).code
            options += [f"{name}.update(b={new})", f"for key in {name}: {name}[key] = {new}"]
        if box.style == "list" and first.can_rebind:
            new = self.value_for(first).code
            options += [f"{name}.reverse()", f"{name}.append({new}); del {name}[0]"]
        if box.can_rebind:
            items = [self.value_for(first).code for _ in range(2)]
            options.append(f"{name} = {box_code(box.style, items)}")
            options.append(f"{name} = {_STYLES[box.style][2].format(name)}")
            for other in self.scope.boxes:
                is_alike = (other.style, other.entries[0].kind) == (box.style, first.kind)
                if is_alike and other != box and other.can_rebind:
                    options += [f"{name}, {other.name} = {other.name}, {name}"] * 2
                    options += [f"{name} = {other.name}"] * 2 * (not self.is_owned)
        return [self.plan.pick(options)] if options else None

    def invoke(self):
        if not self.scope.callees:
            return None
        x = self.call(self.plan.pick(self.scope.callees))
        return [f"{self.scope.define(x.kind, can_write=True, can_rebind=True).code} = {x.code}"]

    def _shown(self, x):
        """NumPy doesn't define the sign of every zero."""
        return f"{x.code} + 0" if x.kind.is_float else x.code

    def show(self):
        if self.plan.is_smooth:
            return None
        if self.plan.chance(10):
            x = self.variable(lambda x: x.kind.ndim and all(x.kind.lengths))
            return x and [f"print({x.code}[{self.integer(0).code}] + 0)"]
        template = self.plan.pick(["print({})", "print('x', {}, sep='=')", "print(f'x={{{}}}')"])
        return [template.format(self._shown(self.atom()))]

    def check(self):
        if self.plan.is_smooth:
            return None
        test = f"{self.condition(0).code} or {self.condition(0).code}"
        return [f"assert {test}, {self._shown(self.scalar(0))}"]

    def raise_(self):
        kind = self.plan.pick(["ValueError", "KeyError", "RuntimeError"])
        return [f"raise {kind}('stopped', {self.integer(0).code})"]

    def return_(self):
        items = list(self.scope.results)
        changed = self.plan.between(0, len(items) - 1)
        items[changed] = self.like(items[changed], self.plan.between(0, 1))
        if self.is_owned and len(items) == 1:
            items = [self.fresh(items[0])]
        return [f"return {', '.join(x.code for x in items)}"]
