"""Defining and calling native functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from sorus.kernel.emitter import Body, Module, body, current_body
from sorus.kernel.memory import Ptr
from sorus.kernel.values import DType, Number, Val, as_value, i64, llvm_type, u8


@dataclass(frozen=True)
class PointerTo:
    """The type of a pointer parameter."""

    dtype: DType = u8


Parameter: TypeAlias = DType | PointerTo
Argument: TypeAlias = Number | Ptr


@dataclass(frozen=True)
class Signature:
    parameters: Sequence[Parameter]
    returns: DType | None = None

    def call(self, callee: str | Ptr, *arguments: Argument) -> Val:
        """Call a function by name, be it ours or the C library's, or through a pointer."""
        operands = [
            argument.operand if isinstance(argument, Ptr) else _number(argument, parameter)
            for argument, parameter in zip(arguments, self.parameters, strict=True)
        ]
        returns = "void" if self.returns is None else llvm_type(self.returns)
        if isinstance(callee, Ptr):
            ref = body().call_address(callee.ref, returns, *operands)
        else:
            ref = body().call(callee, returns, *operands)
        return Val(ref, i64 if self.returns is None else self.returns)


def _number(argument: Number, parameter: Parameter) -> tuple[str, str]:
    if not isinstance(parameter, PointerTo):
        return as_value(argument, parameter).operand
    if isinstance(argument, Val) or argument != 0:
        raise TypeError("a pointer parameter takes a `Ptr`, or 0 for null")
    return "ptr", "null"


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

    def define(self, module: Module, write: Callable[..., Any], *, export: bool = False) -> None:
        """Write the function: `write` is given the parameters, and returns the result."""
        if export:
            module.claim(self.name, exact=True)
        code = Body(module)
        parameters = [
            Ptr(f"%p{i}", kind.dtype) if isinstance(kind, PointerTo) else Val(f"%p{i}", kind)
            for i, kind in enumerate(self.signature.parameters)
        ]
        returns = self.signature.returns
        token = current_body.set(code)
        try:
            result = write(*parameters)
            code.do("ret void" if returns is None else f"ret {as_value(result, returns)}")
        finally:
            current_body.reset(token)
        if code.open_scopes:
            raise TypeError(f"{self.name} leaves a native loop with Python's `break` or `return`")
        header = (
            f"define {'' if export else 'internal '}"
            f"{'void' if returns is None else llvm_type(returns)} @{self.name}"
            f"({', '.join(' '.join(p.operand) for p in parameters)}) nounwind"
            # Otherwise LLVM splits 512-bit vectors in two on CPUs that prefer 256 bits.
            f' "min-legal-vector-width"="{8 * module.target.vector_bytes}" {{'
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


def finish(result: Val | None = None) -> None:
    """Return early."""
    body().leave("ret void" if result is None else f"ret {result}")
