"""Functions of one vector that use each kind of control flow on data."""

import dataclasses
import itertools

import numpy as np

VECTORS = [
    np.array([0.5, -1.5, 2.0, 0.25, -0.75, 3.0, 1.0, -2.0, 0.1, 0.2, 4.0, -0.3]) * scale
    for scale in (1.0, -1.0, 0.01, 30.0, 0.0)
]
PROGRAMS = []


def program(fn):
    PROGRAMS.append(fn)
    return fn


@program
def if_elif_else(x):
    if x.sum() > 100:
        y = x * 2
    elif x.sum() > 1:
        y = x + 1
    else:
        y = -x
    return y


@program
def long_elif_chain(x):
    s = x.sum()
    if s < -5:
        return 0
    elif s < -4:
        return 1
    elif s < 0:
        return 2
    elif s == 0:
        return 3
    elif s < 1:
        return 4
    return 5


@program
def conditional_expressions(x):
    return x if x[0] > 0 else x * x, 1 if x[1] > 0 else 2.5 if x[2] > 1 else 0.5, None


@program
def boolean_operators(x):
    a, b = x[0] > 0, x[1] < 0
    return a and b, a or b, not a, x[0] and x[1], x[0] or x[2], -1 < x[0] < x[2] <= 2


@program
def short_circuit_guards_an_index(x):
    i = int(abs(x[5]))
    return 1.0 if i < len(x) and x[i] > 0 else 0.0


@program
def early_return_from_nested_branches(x):
    if x[0] > 0:
        if x[2] > 1:
            return x + 1
        x = x * 3
    y = x - 1
    if y[1] > 0:
        return y
    return y * y


@program
def variable_of_one_arm(x):
    positive = x[0] > 0
    if positive:
        extra = x * 2
    if positive:
        x = x + extra
    return x


@program
def temporaries_of_different_shapes(x):
    if x[0] > 0:
        t = x[:3]
        s = t.sum()
    else:
        t = x[:, None] * x
        s = t.sum()
    return s


@program
def while_on_data(x):
    steps = 0
    while np.abs(x).max() > 0.5:
        x = x / 2
        steps += 1
    return x, steps


@program
def while_true_with_break(x):
    total = 0.0
    while True:
        total += x[2] * x[2] + 1
        if total > 20:
            break
    return total


@program
def while_true_with_return(x):
    i = 0
    while True:
        if x[i] > 1 or i == 11:
            return i, x[i]
        i += 1


@program
def while_with_walrus_and_else(x):
    while (size := np.abs(x).sum()) > 1:
        if size > 100:
            break
        x = x / 3
    else:
        x = x + 7
    return x, size


@program
def for_with_break_continue_else(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] < 0:
            continue
        if x[i] > 2.5:
            break
        total += x[i]
    else:
        total = -total
    return total, i


@program
def search_returns_from_nested_loops(x):
    for i in range(12):
        for j in range(i + 1, 12):
            if x[i] + x[j] > 4.5:
                return i, j
    return -1, -1


@program
def iterates_over_arrays(x):
    m, total = x[:, None] * x, np.zeros(12)
    for row in m:
        total += row
    for i, (a, b) in enumerate(zip(x, reversed(x), strict=True), 1):
        total[i - 1] += a * b
    return total


@program
def ranges_of_all_kinds(x):
    n, total = int(abs(x[10])) % 7, 0
    for i in range(n):
        total += i
    for i in range(20, n, -3):
        total += i * 10
    for i in range(n, 30, n + 1):
        total += i * 100
    return total


@program
def counting_without_end(x):
    for k in itertools.count(3):
        if k * k > abs(x[5]) * 10:
            return k


@program
def fills_an_array(x):
    out = np.empty(12)
    out[0] = x[0]
    for i in range(1, 12):
        out[i] = 0.5 * out[i - 1] + x[i]
    return out


@program
def sorts_in_place(x):
    for i in range(1, len(x)):
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j - 1], x[j] = x[j], x[j - 1]
            j -= 1


@program
def double_buffering(x):
    old, new = x.copy(), np.zeros_like(x)
    for _ in range(21):
        new[1:-1] = (old[:-2] + old[2:]) / 2
        old, new = new, old
    return old, new


@program
def accumulator_changes_shape(x):
    total = 0
    for v in x:
        total = total + v * x
    return total


@program
def none_before_the_first_iteration(x):
    best = None
    for v in x:
        if best is None or v > best:
            best = v
    return best


@program
def reads_the_previous_iteration(x):
    total = 0.0
    for i in range(12):
        if i > 0:
            total += x[i] * previous  # noqa: F821
        previous = x[i] + 1  # noqa: F841
    return total


@program
def keeps_the_last_value(x):
    for i in range(12):
        last = x[i] * 2
    return last


@program
def appends(x):
    h, hs, pairs = x[:2], [x[:2]], []
    for v in x:
        h = np.tanh(h + v)
        hs.append(h)
        pairs.append((v, {"h": h.sum()}))
    return np.stack(hs), pairs, hs[-1]


@program
def comprehensions(x):
    squares = [v * v for v in x]
    return np.array(squares), sum(x[i] * i for i in range(12)), {k: x[k] for k in (1, 2)}


@program
def picks_a_function(x):
    if x[0] > 1:
        f = np.sin
    elif x[0] > 0:
        f = lambda v: v * x  # noqa: E731
    else:
        f = abs
    for i in range(12):
        x, f = f(x), np.cos if x[i] > 0.5 else f
    return x


@program
def identity_of_flags(x):
    flag = bool(x[0] > 0)
    return flag is True, flag is not False, (x[0] > 0) is True, flag is None


@program
def searches(x):
    n = int(abs(x[5]))
    safe = any(i >= 12 or x[i] > 100 for i in range(n))
    found = 2.0 in x, n in (0, 3), n not in [1, x[6]]
    return (
        safe,
        all(v < 3.5 for v in x),
        any(v > 1 for v in [x[0], x[2]]),
        found,
        *map(float, x[:2]),
    )


@program
def filtered_sums(x):
    return sum(1 for v in x if v > 0), sum([x[i] * i for i in range(12) if i % 2 if x[i] < 1])


@program
def helpers_defined_in_a_loop(x):
    for i in range(int(abs(x[10])) % 3):

        def half(y):
            return y / 2

        def step(y, offset=i):
            return half(y) + offset

        x = step(x)
    return x


@program
def counter_indexes_a_list(x):
    weights = [0.5 * k for k in range(12)]
    for i in range(12):
        x = x + weights[i]
    return x


@program
def counter_makes_a_key(x):
    p = {f"w{k}": float(k) for k in range(10)}
    for i in range(10):
        x = x * 0.5 + p.get(f"w{i}", -1.0)
    return x


@program
def growing_array(x):
    y = x[:1]
    for i in range(10):
        y = np.concatenate([y, y[-1:] + x[i]])
    return y


@program
def loops_over_a_list_with_break(x):
    for scale in [0.5, 2.0, 3.0, 0.1]:
        x = x * scale
        if x[0] > 1:
            break
    return x


@program
def containers_change_in_branches(x):
    state = {"count": 0, "items": [x, x * 2]}
    for v in x:
        if v > 0:
            state["count"] += 1
            state["items"][1] = state["items"][0] + v
    return state


@dataclasses.dataclass
class Point:
    x: float
    y: float


@program
def objects_are_carried(x):
    p = Point(x[0], x[1])
    while abs(p.x) + abs(p.y) > 0.1:
        p = Point(p.y / 2, p.x / 3)
        p.x -= 0.001
    return p


@program
def nonlocal_counter(x):
    count = 0

    def note(v):
        nonlocal count
        if v > 0:
            count += 1

    for v in x:
        note(v)
    return count


@program
def new_parameters_only_if_finite(x):
    p = {"a": x * 2, "b": x[0]}
    candidate = {k: v - 1 for k, v in p.items()}
    return candidate if x[0] > 0 else p


@program
def mask_sizes_in_a_loop(x):
    total = 0.0
    for i in range(12):
        total += x[x > x[i]].sum() + x[:i].sum()
    return total


@program
def jumps_through_with_and_try(x):
    with np.errstate(all="ignore"):
        if x[0] > 0:
            return x
    try:
        scale = {}["missing"]
    except KeyError:
        scale = 3
    finally:
        x = x + 1
    return x * scale


@program
def generators(x):
    def pairs():
        for i in range(3):
            yield x[i] if x[i] > 0 else -x[i]

    return list(pairs())


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


@program
def recursion(x):
    n = int(abs(x[10])) % 11
    return fibonacci(n), is_even(n)


@program
def recursion_with_captured_arrays(x):
    calls = 0

    def halve(y, depth):
        nonlocal calls
        calls += 1
        if np.abs(y).max() < 1:
            return y + x, depth
        return halve(y / 2, depth + 1)

    return halve(x, 0), calls


def quicksort(a, low, high):
    if low >= high:
        return
    split = low
    for j in range(low, high):
        if a[j] < a[high]:
            a[split], a[j] = a[j], a[split]
            split += 1
    a[split], a[high] = a[high], a[split]
    quicksort(a, low, split - 1)
    quicksort(a, split + 1, high)


@program
def recursion_writes_in_place(x):
    quicksort(x, 0, len(x) - 1)


@program
def recursion_inside_a_loop(x):
    total = 0.0
    for i in range(12):
        power = lambda n: 1.0 * x[i] if n <= 0 else x[i] * power(n - 1)  # noqa: B023, E731
        total += power(int(abs(x[5])) % 4)
    return total


@program
def recursion_on_shapes(x):
    def total(v):
        if len(v) == 1:
            return v[0]
        left = total(v[: len(v) // 2])
        return left if left > 2 else left + total(v[len(v) // 2 :])

    return total(x)
