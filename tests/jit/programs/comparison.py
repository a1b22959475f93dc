"""Running a generated program compiled and plain, and judging the difference."""

import contextlib
import hashlib
import io
import linecache
import re
import sys
import traceback
import types
import warnings
from typing import Any, NamedTuple

import numpy as np
from jit.programs.exactness import Unfit, Watcher
from support.jit import assert_same, compiling

import sorus
from sorus.errors import ExecutionError, InternalError
from sorus.frontends.python import tracing

PASSED, UNFIT, REFUSED, FAILED = "passed", "unfit", "refused", "failed"
_EXACT = 1e-300
_STEP = 1e-6
#: Words of a message, and the kind of refusal that they show.
_REFUSALS = {
    "may or may not share memory": "write to memory that may be shared",
    "may or may not be the same object": "change to a container that may be shared",
    "differs between its recursive calls": "change to an argument of a recursive call",
    "appends an array that it later changes": "change to an appended array",
    "is not row-major": "write through a reshaped strided argument",
    "on one path and": "kind depends on the path",
}


class Verdict(NamedTuple):
    #: `UNFIT` if every call rounds, so that nothing was compared.
    status: str
    kind: str = ""
    detail: str = ""
    #: How many calls were compared.
    calls: int = 0


class _Run(NamedTuple):
    result: Any
    error: Exception | None
    printed: str
    arguments: Any


class _Stop(Exception):
    """Ends a comparison with a status, a kind and a detail."""


@contextlib.contextmanager
def _loaded(source):
    """A module whose source can be found, as that of a notebook's cell can."""
    name = f"program_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    module, filename = types.ModuleType(name), f"<{name}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    sys.modules[name] = module
    try:
        exec(compile(source, filename, "exec"), vars(module))
        yield module
    finally:
        del sys.modules[name], linecache.cache[filename]


def judge(source, *, native):
    compared = 0
    with _loaded(source) as module, compiling(native), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compare = _compare_transforms if hasattr(module, "loss") else _compare_calls
        try:
            for _ in compare(source, module):
                compared += 1
        except _Stop as stop:
            return Verdict(*stop.args, compared)
    return Verdict(PASSED if compared else UNFIT, calls=compared)


def _run(function, arguments):
    result = error = None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            result = function(*arguments)
        except Exception as caught:
            error = caught
    return _Run(result, error, printed.getvalue(), arguments)


def _fit_runs(source, module, name):
    """The position and the plain run of each call that can be compared."""
    watcher = Watcher(source, name, is_smooth=name == "loss")
    for position, arguments in enumerate(module.calls()):
        with contextlib.suppress(Unfit):
            run = _run(watcher, arguments)
            if isinstance(run.error, TypeError | NameError | AttributeError | RecursionError):
                raise _Stop(FAILED, "invalid program", repr(run.error))
            yield position, run


def _compare_calls(source, module):
    compiled, calls = sorus.jit(module.f), module.calls()
    for position, expected in _fit_runs(source, module, "f"):
        actual, where = _run(compiled, calls[position]), f"call {position}"
        _compare_errors(actual.error, expected.error, where)
        _expect_same(actual.printed, expected.printed, "printed text", where)
        if not isinstance(actual.error, sorus.SorusError):
            _expect_same(actual.arguments, expected.arguments, "arguments", where)
        results = [run.result for run in (actual, expected)]
        if all(isinstance(x, dict) and "rounded" in x for x in results):
            _expect_same(*(x.pop("rounded") for x in results), "rounded result", where, None)
        _expect_same(*results, "result", where)
        yield


def _compare_errors(actual, expected, where):
    if actual is None and expected is None:
        return
    if actual is None:
        raise _Stop(FAILED, f"no {type(expected).__name__}", f"{where}: {expected!r}")
    is_ours = isinstance(actual, sorus.SorusError)
    codes = [frame.f_code for frame, _ in traceback.walk_tb(actual.__traceback__)]
    is_at_run_time = tracing.trace.__code__ not in codes and (
        isinstance(actual, ExecutionError) or not is_ours
    )
    if is_at_run_time and isinstance(actual, type(expected)):
        if not is_ours:
            _expect_same(actual.args, expected.args, "exception", where)
        return
    detail = f"{where}: expected {expected!r}\n{''.join(traceback.format_exception(actual))}"
    if is_at_run_time or not is_ours or isinstance(actual, InternalError):
        raise _Stop(FAILED, f"{type(actual).__name__}: {_gist(actual)}", detail)
    if expected and isinstance(actual, type(expected)):
        raise _Stop(REFUSED, "NumPy's error, but while compiling", detail)
    kinds = [kind for words, kind in _REFUSALS.items() if words in str(actual)]
    raise _Stop(REFUSED, kinds[0] if kinds else _gist(actual), detail)


def _gist(error):
    """A message without its places, names and numbers."""
    text = re.sub(r"<program_\w+>, line \d+(, in `[^`]*`)?(: )?", "", str(error))
    return re.sub(r"'\w+'|\[[^]]*\]|\d+", "_", text).partition("\n")[0][:70]


def _plain(tree):
    if isinstance(tree, types.SimpleNamespace):
        return ["object", _plain(vars(tree))]
    if isinstance(tree, dict):
        return {key: _plain(x) for key, x in tree.items()}
    return type(tree)(map(_plain, tree)) if isinstance(tree, list | tuple) else tree


def _expect_same(actual, expected, kind, where, tolerance=_EXACT):
    try:
        assert_same(_plain(actual), _plain(expected), tolerance, kind)
    except AssertionError as error:
        raise _Stop(FAILED, f"wrong {kind}", f"{where}: {error}") from None


def _result_of(function, arguments, where):
    run = _run(function, arguments)
    _compare_errors(run.error, None, where)
    return run.result


def _compare_transforms(source, module):
    """The gradient along a random direction, or else a batch of the calls of one size."""
    loss, calls = module.loss, module.calls()
    runs = [(calls[i], run.result) for i, run in _fit_runs(source, module, "loss") if not run.error]
    if not runs:
        return
    first = runs[0][0]
    arrays = tuple(i for i, x in enumerate(first) if isinstance(x, np.ndarray))
    if len(source) % 3 == 0:
        alike = [x for x, _ in runs if all(x[i].shape == first[i].shape for i in arrays)]
        axes = tuple(0 if i in arrays[::2] else None for i in range(len(first)))
        rows = [
            [y if axis is None else x for x, y, axis in zip(row, first, axes, strict=True)]
            for row in alike
        ]
        batch = [
            x if axes[i] is None else np.stack([r[i] for r in rows]) for i, x in enumerate(first)
        ]
        watcher = Watcher(source, "loss", is_smooth=True)
        with contextlib.suppress(Unfit):
            expected = np.array([watcher(*row) for row in rows])
            actual = _result_of(sorus.vmap(loss, axes), batch, "vmap")
            _expect_same(actual, expected, "batch", "vmap", 1e-7)
            yield
        return
    value_and_grad, rng = sorus.value_and_grad(loss, arrays), np.random.default_rng(0)
    for position, (arguments, expected) in enumerate(runs):
        where = f"call {position}"
        value, gradients = _result_of(value_and_grad, arguments, where)
        _expect_same(value, expected, "value", where, 1e-7)
        direction = {i: rng.normal(size=arguments[i].shape) for i in arrays}
        below, above = (
            loss(*(x + step * direction[i] if i in arrays else x for i, x in enumerate(arguments)))
            for step in (-_STEP, _STEP)
        )
        # Across a kink or a jump, the two sides disagree.
        if np.isclose(above - expected, expected - below, rtol=1e-5, atol=1e-11):
            slope = sum(np.sum(g * direction[i]) for i, g in zip(arrays, gradients, strict=True))
            _expect_same(slope, (above - below) / (2 * _STEP), "gradient", where, 1e-4)
        yield
