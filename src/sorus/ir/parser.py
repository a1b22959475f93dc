"""Text to IR: the inverse of `printer`. A primitive is known once its record is imported."""

import base64
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

import numpy as np

from sorus.errors import EXECUTION_ERRORS, ModelError, SorusError
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import BY_SHORT_NAME, Array
from sorus.ir.graph import Function, Graph, Module, Node, Value
from sorus.ir.literal import Literal
from sorus.ir.primitive import PRIMITIVES
from sorus.ir.types import Layout, TensorType
from sorus.ir.verifier import verify

T = TypeVar("T")

_TOKEN = re.compile(r'#.*|"(?:[^"\\]|\\.)*"|\d+\.?\d*(?:e[-+]?\d+)?|%?\w+|->|\.\.\.|\S')
_WORDS = {"true": True, "false": False, "inf": np.inf, "nan": np.nan}


def parse(text: str) -> Module:
    parser = _Parser(text)
    try:
        module = parser.module()
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        parser.fail(str(error))
    try:
        verify(module)
    except SorusError as error:
        raise ModelError(str(error)) from None
    return module


def parse_dim(text: str) -> Dim:
    return _Parser(text).dim()


def _elided() -> Array:
    raise ModelError("this constant's elements were left out when the IR was printed")


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens: list[tuple[str, int]] = [
            (token, number)
            for number, line in enumerate(text.split("\n"), 1)
            for token in _TOKEN.findall(line)
            if not token.startswith("#")
        ]
        self.tokens.append(("", text.count("\n") + 1))
        self.position = 0
        self.values: dict[str, Value] = {}
        self.functions: dict[str, Function] = {}

    def fail(self, problem: str) -> NoReturn:
        raise ModelError(f"line {self.tokens[max(self.position - 1, 0)][1]}: {problem}") from None

    def peek(self) -> str:
        return self.tokens[self.position][0]

    def take(self) -> str:
        token = self.peek()
        if not token:
            self.fail("the text ends too early")
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.take())

    def expect(self, token: str) -> None:
        found = self.take()
        if found != token:
            self.fail(f"expected {token!r}, found {found!r}")

    def lookup(self, table: Mapping[str, T], kind: str) -> T:
        name = self.take()
        if name not in table:
            self.fail(f"unknown {kind} {name!r}")
        return table[name]

    def listed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        self.expect(brackets[0])
        items: list[T] = []
        while not self.accept(brackets[1]):
            if items:
                self.expect(",")
            items.append(item())
        return items

    def string(self) -> str:
        if not self.peek().startswith('"'):
            self.fail(f"expected a string, found {self.take()!r}")
        return str(json.loads(self.take()))

    def module(self) -> Module:
        defined = []
        while self.accept("func"):
            function = self.function()
            function.graph.params = self.listed("()", self.definition)
            self.expect("->")
            function.result_types = tuple(self.listed("()", self.type))
            self.body(function.graph)
            defined.append(function)
        self.expect("main")
        main = Graph()
        inputs = self.listed("()", lambda: (self.string(), self.definition()))
        main.params = [value for _, value in inputs]
        self.expect("->")
        outputs = self.listed("()", self.output)
        self.body(main)
        if self.peek():
            self.fail(f"unexpected {self.take()!r} after main")
        overwrites = {i: place for i, (_, place) in enumerate(outputs) if place is not None}
        input_names, output_names = ([name for name, _ in pairs] for pairs in (inputs, outputs))
        return Module(main, input_names, output_names, defined, overwrites)

    def output(self) -> tuple[str, int | None]:
        return self.string(), int(self.take()) if self.accept("overwrites") else None

    def function(self) -> Function:
        self.expect("@")
        name = self.string() if self.peek().startswith('"') else self.take()
        return self.functions.setdefault(name, Function(name, Graph(), ()))

    def definition(self) -> Value:
        name = self.take()
        if not name.startswith("%"):
            self.fail(f"expected a value, found {name!r}")
        self.expect(":")
        self.values[name] = Value(self.type())
        return self.values[name]

    def value(self) -> Value:
        return self.lookup(self.values, "value")

    def body(self, graph: Graph) -> None:
        self.expect("{")
        while not self.accept("return"):
            graph.insert(self.node())
        graph.results = self.listed("()", self.value)
        self.expect("}")

    def node(self) -> Node:
        outputs = []
        while self.peek().startswith("%"):
            outputs.append(self.definition())
            if not self.accept(","):
                self.expect("=")
        op = self.lookup(PRIMITIVES, "primitive")
        inputs: list[Value] = []
        attrs: dict[str, Any] = {}

        def argument() -> None:
            if self.peek().startswith("%"):
                inputs.append(self.value())
            else:
                name = self.take()
                self.expect("=")
                attrs[name] = self.attr()

        self.listed("()", argument)
        origin = tuple(self.listed("[]", self.string)) if self.accept("from") else ()
        node = Node(op, inputs, attrs, (), origin, [self.region(name) for name in op.regions])
        node.outputs = tuple(outputs)
        for value in outputs:
            value.node = node
        return node

    def region(self, name: str) -> Graph:
        self.expect(name)
        graph = Graph()
        graph.params = self.listed("()", self.definition)
        self.body(graph)
        return graph

    def type(self) -> TensorType:
        dtype = self.lookup(BY_SHORT_NAME, "dtype")
        shape = tuple(self.listed("[]", self.dim))
        return TensorType(dtype, shape, Layout(self.take()) if self.accept("@") else Layout.PLAIN)

    def dim(self) -> Dim:
        result = self.term()
        while self.peek() in ("+", "-"):
            result = result + self.term() if self.take() == "+" else result - self.term()
        return result

    def term(self) -> Dim:
        result = self.factor()
        while self.accept("*"):
            result = result * self.factor()
        return result

    def factor(self) -> Dim:
        if self.accept("-"):
            return -self.factor()
        if self.accept("$"):
            return dims.symbol(self.string())
        token = self.take()
        if token in dims.FUNCTIONS and self.peek() == "(":
            return dims.FUNCTIONS[token](*self.listed("()", self.dim))
        return dims.symbol(token) if token.isidentifier() else int(token)

    def attr(self) -> Any:
        token = self.peek()
        if token == "[":
            return tuple(self.listed("[]", self.attr))
        if token == "@":
            return self.function()
        if token.startswith('"'):
            return self.string()
        if token in BY_SHORT_NAME:
            is_literal = self.tokens[self.position + 1][0] == "["
            return self.literal() if is_literal else self.lookup(BY_SHORT_NAME, "dtype")
        self.take()
        if token in EXECUTION_ERRORS:
            return EXECUTION_ERRORS[token]
        if token == "<":
            dim = self.dim()
            self.expect(">")
            return dim
        if token == "-":
            return -self.attr()
        return _WORDS[token] if token in _WORDS else int(token) if token.isdigit() else float(token)

    def literal(self) -> Literal:
        type_ = self.type()
        if not type_.is_static:
            self.fail("a constant needs a fixed shape")
        shape = [dims.evaluate(dim, {}) for dim in type_.shape]
        items = self.listed("{}", lambda: ... if self.accept("...") else self.attr())
        if items == [...]:
            return Literal(type_.dtype, shape, _elided, hold_if_small=False)
        if items and isinstance(items[0], str):
            return Literal.of(np.frombuffer(base64.b64decode(items[0]), type_.dtype).reshape(shape))
        return Literal.of(np.array(items, type_.dtype).reshape(shape))
