"""Defining and calling native functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from sorus.kernel.c_types import PointerSized
from sorus.kernel.convert import cast
from sorus.kernel.emitter import Body, Module, body, current_body
from sorus.kernel.memory import Ptr
from sorus.kernel.values import DType, Number, Val, as_value, i64, llvm_type, u8


@dataclass(frozen=True)
class PointerTo:
    """The type of a pointer parameter."""

    dtype: DType = u8


Parameter: TypeAlias = DType | PointerTo | PointerSized
Argument: TypeAlias = Number | Ptr


@dataclass(frozen=True)
class Signature:
    parameters: Sequence[Parameter]
    returns: DType | PointerSized | None = None

    def call(self, callee: str | Ptr, *arguments: Argument) -> Val:
        """Call a function by name, be it ours or the C library's, or through a pointer."""
        operands = [_passed(*pair) for pair in zip(arguments, self.parameters, strict=True)]
        call = body().call_address if isinstance(callee, Ptr) else body().call
        name = callee.ref if isinstance(callee, Ptr) else callee
        ref = call(name, _llvm_type(self.returns), *operands)
        return Val(ref, i64) if self.returns is None else _received(ref, self.returns)


def _llvm_type(kind: Parameter | None) -> str:
    if kind is None:
        return "void"
    if isinstance(kind, PointerTo):
        return "ptr"
    return llvm_type(kind.dtype if isinstance(kind, PointerSized) else kind)


def _passed(argument: Argument, kind: Parameter) -> tuple[str, str]:
    """Exactly the declared type: in WebAssembly, a call with any other is a trap."""
    if isinstance(kind, PointerSized):
        return kind.narrowed(argument).operand
    if not isinstance(kind, PointerTo):
        return as_value(argument.address() if isinstance(argument, Ptr) else argument, kind).operand
    if isinstance(argument, Ptr):
        return argument.operand
    if isinstance(argument, Val) or argument != 0:
        raise TypeError("a pointer parameter takes a `Ptr`, or 0 for null")
    return "ptr", "null"


def _received(ref: str, kind: DType | PointerSized) -> Val:
    return cast(Val(ref, kind.dtype), i64) if isinstance(kind, PointerSized) else Val(ref, kind)


@dataclass(frozen=True)
class Function:
    """A native function. Without a call to `define`, it is imported when the module is linked."""

    name: str
    signature: Signature

    def __call__(self, *arguments: Argument) -> Val:
        return self.signature.call(self.name, *arguments)

    @property
    def pointer(self) -> Ptr:
        return Ptr(f"@{self.name}", u8)

    def define(
        self,
        module: Module,
        write: Callable[..., Any],
        *,
        export: bool = False,
        baseline: bool = False,
    ) -> None:
        """Write the function: `write` is given the parameters, and returns the result.

        A `baseline` function uses none of the target's optional instructions, so it can run before
        the CPU has been checked. It must keep to scalars.
        """
        if export:
            export = module.claim(self.name, exact=True).startswith(module.visible_prefix)
        kinds, returns = self.signature.parameters, self.signature.returns
        code = Body(module, returns)
        token = current_body.set(code)
        try:
            declared = ", ".join(f"{_llvm_type(kind)} %p{i}" for i, kind in enumerate(kinds))
            prototype = f"{_llvm_type(returns)} @{self.name}({declared})"
            parameters = [
                Ptr(f"%p{i}", k.dtype) if isinstance(k, PointerTo) else _received(f"%p{i}", k)
                for i, k in enumerate(kinds)
            ]
            code.do(_return(write(*parameters)))
        finally:
            current_body.reset(token)
        if code.open_scopes:
            raise TypeError(f"{self.name} leaves a native loop with Python's `break` or `return`")
        target = module.target
        features = target.features - (target.required_features.keys() if baseline else set())
        header = (
            f"define {'' if export else 'internal '}{prototype} nounwind"
            f' "target-features"="{",".join(f"+{name}" for name in sorted(features))}"'
            f' "tune-cpu"="{target.tuning}"'
            # Otherwise LLVM splits 512-bit vectors in two on CPUs that prefer 256 bits.
            f' "min-legal-vector-width"="{8 * target.vector_bytes}" {{'
        )
        module.definitions.append(
            "\n".join([header, "entry:", *code.stack_slots, *code.lines, "}"])
        )


def private_function(
    module: Module, stem: str, signature: Signature, write: Callable[..., Any]
) -> Function:
    """Define a function that only this module can call, under a fresh name."""
    function = Function(module.claim(stem), signature)
    function.define(module, write)
    return function


def function_table(module: Module, functions: Sequence[Function]) -> Ptr:
    """A constant array of function addresses, to be read with `function_at`."""
    name = module.claim("functions")
    items = ", ".join(f"ptr @{function.name}" for function in functions)
    module.definitions.append(f"@{name} = private constant [{len(functions)} x ptr] [{items}]")
    return Ptr(f"@{name}", u8)


def function_at(functions: Ptr, index: Val) -> Ptr:
    entry = body().assign(f"getelementptr ptr, ptr {functions.ref}, {index}")
    return Ptr(body().assign(f"load ptr, ptr {entry}"), u8)


def _return(result: Argument | None) -> str:
    if body().returns is None:
        return "ret void"
    if result is None:
        raise TypeError("this function must return a value")
    return f"ret {' '.join(_passed(result, body().returns))}"


def finish(result: Argument | None = None) -> None:
    """Return early."""
    body().leave(_return(result))
