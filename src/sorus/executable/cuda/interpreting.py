"""Triton's interpreter, run on addresses so that it needs no PyTorch.

It lacks things that a GPU has, and they are added for the length of each launch: it has no
libdevice, takes the bits of a bfloat16 for an integer, rounds to bfloat16 by cutting, and combines
one element at a time.
"""

import contextlib
import functools
import math
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from sorus.executable.arguments import Array
from sorus.executable.cuda import triton_text
from sorus.executable.cuda.plan import Kernel

#: The interpreter's state is global.
_lock = threading.RLock()
_Handle, _Builder = interpreter.TensorHandle, interpreter.InterpreterBuilder
_ABSENT = object()
#: libdevice's functions of floats, in float64.
_LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "sqrt", "cbrt", "pow"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2"),
            *("fmod", "copysign", "rint", "floor", "ceil", "trunc", "hypot"),
        )
    },
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def define(kernel: Kernel) -> Callable[[Sequence[int]], None]:
    """A function of the number of programs and the kernel's arguments."""
    with _lock:
        function = triton_text.define(kernel.text, _rewritten)
    kinds = [tl.str_to_ty(name, None) for name in kernel.types]

    def launch(arguments: Sequence[int]) -> None:
        programs, *values = arguments
        words = np.array([value % (1 << 64) for value in values], np.uint64).reshape(-1, 1)
        builder = interpreter.interpreter_builder
        with _lock, _interpreting(), np.errstate(all="ignore"):
            parameters = [
                tl.tensor(_Handle(word if kind.is_ptr() else word.view(np.int64), kind), kind)
                for word, kind in zip(words, kinds, strict=True)
            ]
            builder.set_grid_dim(programs, 1, 1)
            for program in range(programs):
                builder.set_grid_idx(program, 0, 0)
                function(*parameters)

    return launch


def _rewritten(function: Callable[..., Any]) -> Any:
    rewritten = interpreter.FunctionRewriter(function).rewrite_ast()
    rewritten.fn = rewritten
    return rewritten


_rewritten_once = functools.cache(_rewritten)


@contextlib.contextmanager
def _interpreting() -> Iterator[None]:
    patches = _patches()
    originals = [vars(owner).get(name, _ABSENT) for owner, name, _ in patches]
    try:
        for owner, name, value in patches:
            setattr(owner, name, value)
        yield
    finally:
        for (owner, name, _), original in zip(patches, originals, strict=True):
            if original is not _ABSENT:
                setattr(owner, name, original)
            elif name in vars(owner):
                delattr(owner, name)


@functools.cache
def _patches() -> list[tuple[Any, str, Any]]:
    """Triton works its own out at each call of a function, which takes most of a kernel's time."""
    sees_the_language = types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core})
    scope = interpreter._patch_lang(sees_the_language)
    changed = dict.fromkeys((owner, name) for owner, name, _ in scope._changes)
    patches: list[tuple[Any, str, Any]] = [
        (owner, name, vars(owner)[name]) for owner, name in changed
    ]
    scope.restore()
    for kind in JITFunction, interpreter.InterpretedFunction:
        patches += [(kind, "__call__", _call), (kind, "__get__", _bind)]
    for name in "binary_op", "unary_op", "create_fma", "create_dot":
        patches.append((_Builder, name, _on_float32(getattr(_Builder, name))))
    for name in "cast_impl", "create_fp_to_fp":
        patches.append((_Builder, name, _cast))
    patches += [(libdevice, name, _on_floats(function)) for name, function in _LIBDEVICE.items()]
    patches.append((interpreter.ReduceOps, "generic_reduce", _reduce))
    patches.append((interpreter.ScanOps, "generic_scan", _scan))
    return patches


def _call(function: Any, *arguments: Any, **named: Any) -> Any:
    return _rewritten_once(function.fn)(*arguments, **named)


def _bind(function: Any, instance: Any, owner: Any = None) -> Any:
    return function if instance is None else functools.partial(function, instance)


def _numbers(handle: Any) -> Array:
    is_bits = handle.dtype.scalar == tl.bfloat16
    numbers: Array = handle.data.view(ml_dtypes.bfloat16) if is_bits else handle.data
    return numbers


def _cast(builder: Any, x: Any, kind: Any, rounding: Any = None) -> Any:
    if kind.scalar == tl.bfloat16:
        return _Handle(_numbers(x).astype(ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16)
    return _Handle(_numbers(x).astype(interpreter._get_np_dtype(kind)), kind.scalar)


def _on_float32(operation: Callable[..., Any]) -> Callable[..., Any]:
    def compute(builder: Any, *operands: Any) -> Any:
        are_bits = [isinstance(x, _Handle) and x.dtype.scalar == tl.bfloat16 for x in operands]
        pairs = zip(operands, are_bits, strict=True)
        result = operation(builder, *(_cast(None, x, tl.float32) if b else x for x, b in pairs))
        if result.data.dtype == bool:
            # Triton gives a comparison the type of its operands, and then splats it as that.
            return _Handle(result.data, tl.int1)
        kind = [x for x in operands if isinstance(x, _Handle)][-1].dtype
        return _cast(None, result, kind) if any(are_bits) else result

    return compute


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    def compute(*operands: Any) -> Any:
        tensors = [interpreter.interpreter_semantic.to_tensor(x) for x in operands]
        kind = max(tensors, key=lambda x: len(x.shape)).type
        if {x.dtype for x in tensors} not in ({tl.float32}, {tl.float64}):
            raise TypeError(f"libdevice doesn't take {[x.dtype for x in tensors]}")
        result = function(*(x.handle.data.astype(float) for x in tensors))
        kind = tl.block_type(kind.scalar, list(result.shape)) if kind.is_block() else kind
        return tl.tensor(_Handle(result.astype(tensors[0].handle.data.dtype), kind.scalar), kind)

    return compute


def _combined(
    operation: Any, tensors: Sequence[Any], earlier: Sequence[Array], later: Sequence[Array]
) -> list[Array]:
    """The combining function on whole blocks, as the threads of a GPU apply it."""
    shape = earlier[0].shape
    # Triton's blocks have a power of two of elements.
    room = 1 << (earlier[0].size - 1).bit_length()
    blocks = [
        operation.to_tensor(np.resize(data, room), x.dtype)
        for data, x in zip([*earlier, *later], [*tensors, *tensors], strict=True)
    ]
    results = operation.combine_fn(*blocks)
    results = results if isinstance(results, tuple | tl.tuple) else [results]
    return [np.resize(x.handle.data, shape) for x in results]


def _reduce(operation: Any, tensors: Sequence[Any]) -> list[Any]:
    axis, parts = operation.axis, [x.handle.data for x in tensors]
    shape = parts[0].shape
    parts = [x.reshape(-1) if axis is None else np.moveaxis(x, axis, 0) for x in parts]
    while len(parts[0]) > 1:
        parts = _combined(operation, tensors, [x[::2] for x in parts], [x[1::2] for x in parts])
    results = [x[0] for x in parts]
    if operation.keep_dims:
        axes = tuple(range(len(shape))) if axis is None else axis
        results = [np.expand_dims(x, axes) for x in results]
    return [operation.to_tensor(data, x.dtype) for data, x in zip(results, tensors, strict=True)]


def _scan(operation: Any, tensors: Sequence[Any]) -> list[Any]:
    parts, step = [np.moveaxis(x.handle.data, operation.axis, 0) for x in tensors], 1
    while step < len(parts[0]):
        ends = _combined(operation, tensors, [x[:-step] for x in parts], [x[step:] for x in parts])
        parts = [np.concatenate([x[:step], end]) for x, end in zip(parts, ends, strict=True)]
        step *= 2
    results = [np.moveaxis(x, 0, operation.axis) for x in parts]
    return [operation.to_tensor(data, x.dtype) for data, x in zip(results, tensors, strict=True)]
