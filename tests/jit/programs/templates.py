"""What programs are made of. The letter in a hole says what goes there.

x, y, z  anything               s, t  a scalar or a Python number
a, b     an array               k     a Python int
p, q     a named array          c     a condition
w        an array to write to   u, v  a scalar, and anything, that w can hold
"""


def _table(text):
    return [item.strip() for line in text.splitlines() for item in line.split(";") if item.strip()]


VIEWS = _table("""
    {p}[0]; {p}[-1]; {p}[1]; {p}[1:]; {p}[:-1]; {p}[::-1]; {p}[::-1]; {p}[::2]; {p}[:1]; {p}[:]
    {p}[{k} % len({p})]; {p}[{k} % len({p})]; {p}[-1 - {k} % len({p})]; {p}[1:3]; {p}[-2::-1]
    {p}.T; {p}.T; {p}[:, 0]; {p}[:, -1:]; {p}[:, ::-1]; {p}[..., 1:]; {p}[None]; {p}[:, None]
    {p}[:, {k} % {p}.shape[1]]; {p}[0, -1]; {p}[{k} % len({p}), -1]; {p}[::-1, ::2]
    np.swapaxes({p}, 0, -1); np.asarray({p}); np.flip({p})
""")
#: Whether these give a view depends on the strides.
RESHAPES = _table("{p}.reshape(-1); {p}.ravel(); {p}.reshape({p}.shape[::-1])")

#: Differentiable almost everywhere, and exact on short binary fractions.
LINEAR = _table("""
    ({x} + {y}); ({x} + {y}); ({x} + {y}); ({x} - {y}); ({x} - {y}); ({x} * {y}); (-{x})
    ({x} + 1); ({x} * 2); (1 - {x}); ({x} / 2); ({x} + {s}); ({x} - 0.5); abs({x})
    np.maximum({x}, {y}); np.minimum({x}, 2); np.clip({x}, -2, 3)
    np.where({a} > 0.37, {x}, {y}); {a}.sum(); {a}.sum(axis=0); {a}.sum(axis=-1, keepdims=True)
    {a}.max(); {a}.min(axis=0); np.cumsum({a}, axis=0); ({a} @ {b}); ({p} @ {p}.T)
    np.dot({a}, {b}); np.roll({a}, 1, axis=0); np.concatenate([{a}, {b}]); np.stack([{a}, {b}])
    {a}.copy(); {a}.flatten(); np.zeros_like({p}); np.ones({p}.shape); np.array([{s}, {t}])
    {a}[[0, -1, 0]]; {p}[np.arange(len({p}))[::-1]]; {p}[{p} > 0.37].sum(); {p}[:{k}].sum(axis=0)
    {p}[{k}:].sum(); {p}[({q} > 0.37) * -1]; np.outer({a}, {b})
    sum({x} for _ in range(9)); (lambda u, *rest: u - rest[-1])({x}, {y})
    sum([row * 2 for row in {p}], np.zeros({p}.shape[1:], {p}.dtype))
""")
SMOOTH = _table("""
    np.tanh({x}); np.sin({x}); np.exp(np.cos({x})); np.sqrt({x} ** 2 + 1); ({x} * {y})
    ({x} / (1 + {y} ** 2)); np.log1p({x} ** 2); {a}.mean(); np.logaddexp({x}, {y})
""")
DISCRETE = _table("""
    ({x} // 2); ({x} % 3); ({x} % 4); np.floor_divide({x}, {y}); np.remainder({x}, {y}); ({x} ** 2)
    ({x} & {y}); ({x} | {y}); ({x} ^ {y}); (~{x}); ({x} << 1); ({x} >> 1); np.floor({x})
    np.sign({x}); ({x} > {y}); ({x} <= {y}); ({x} == {y}); ({x} != 0); np.isnan({x})
    np.isfinite({x}); np.logical_and({x}, {y}); np.logical_not({x}); np.where({a}, {x}, {y})
    {a}.any(axis=0); {a}.all(); {a}.argmax(); {a}.argmin(axis=-1); ({a} > 0).prod(axis=0)
    np.sort({a}, axis=0); np.argsort({a}, kind="stable"); np.arange(len({p})); float({s})
    {a}.max(initial=0); np.fmax({x}, {y}); np.full({p}.shape, {s}); np.diff({a}, axis=0)
    {p}[{p} != 0].size; {p}[{p}.argsort(axis=0, kind="stable")[:1]]; np.tril({a})
    any(item > 1 for item in {p}); sum(1 for item in {p} if item > {s}); ({s} in {p})
""")
#: These round, so nothing but the caller may see what they give.
ROUNDED = _table("""
    np.tanh({x}); np.exp({x}); np.sqrt({x}); np.sin({x}); np.log1p({x}); np.mean({a})
    np.divide({x}, 3); np.divide({x}, np.abs({y})); np.var({a}, axis=0)
""")

INTEGERS = _table("""
    len({p}); {p}.size; int({p}.argmax()); int(np.count_nonzero({p})); int({s} > 0); int({s})
    ({k} + 1); ({k} * 2); ({k} - 3); ({k} % 3); ({k} // 2); (-{k}); min({k}, 2); max({k}, 1)
""")
SMOOTH_INTEGERS = _table("len({p}); int(abs({s}) + 0.37); int({s} > 0.37); ({k} + 1); ({k} % 3)")
CONDITIONS = _table("""
    ({s} > 0); ({s} > 0); ({s} < 1); ({s} < {t}); ({s} >= {t}); ({s} == {t}); ({s} != 1)
    ({k} % 2 == 0); ({k} > 1); ({p}.sum() > 1); ({p} > 1).any(); ({p} < 3).all(); (0 <= {s} < 2)
    bool({s}); (len({p}) > 2); ({p}.sum() < {s}); ({p}.max() > 2); ({p}.sum() % 2 < 1)
""")
SMOOTH_CONDITIONS = _table("""
    ({s} > 0.37); ({s} < -0.13); ({k} % 2 == 0); ({p}.sum() > 0.37); ({p} > 0.83).any()
""")

WRITES = _table("""
    {w}[...] = {v}; {w}[:] = {v}; {w}[0] = {v}; {w}[-1] = {v}; {w}[1:] = {w}[:-1]
    {w}[:] = {w}[::-1]; {w}[{k} % len({w})] = {v}; {w}[{k} % len({w})] += {v}; {w}[::2] -= {v}
    {w}[...] += {v}; {w}[...] -= {v}; {w}[...] *= -1; {w}[:-1] += {w}[1:]; {w}[...] = {w}.T
    {w}[{w} > 0.37] = {u}; {w}[{w} < 0.37] += 1; {w}[{w}[:, 0] > 0.37] = {u}; {w}[[0, -1]] = {v}
    {w}[({q} > 0.37).reshape({w}.shape)] = {u}; {w}[{w} > 0.37] = {w}[{w} > 0.37][::-1]
    {w}[[-1, 0, 0]] += {v}; {w}[:, {k} % {w}.shape[1]] = {v}; {w}[{k} % len({w}), 0] = {v}
    {w}[:{k}] = 1; {w}[{k}:] += 1; {w}[0], {w}[-1] = {w}[-1], {w}[0]; {w}.fill(1)
    np.add({w}, {v}, out={w}); np.copyto({w}, {v})
""")
UPDATES = _table("{w} += {v}; {w} += {v}; {w} -= {v}; {w} *= {v}; {w} += {w}[::-1]; {w} *= -1")
DISCRETE_UPDATES = _table("{w} %= 3; {w} //= 2; {w} ^= {v}; {w} |= {v}")
