"""The Python code around a compiled program: it finds the inputs, and checks all assumptions."""

from typing import Any, NamedTuple

from sorus.frontends.python.flow.templates import same_constant

#: What the guard returns when the program doesn't fit the call.
MISS = object()


class Source(NamedTuple):
    """Where an object is found."""

    #: An expression for it in the guard. The user's names and keys are constants, never text.
    code: str
    #: The same for people, and for what is learned between compiles.
    path: str
    #: Whether it is an argument or lies in one. Such numbers are expected to change.
    is_argument: bool = False
    #: Whether the user has asked for its numbers to be constants.
    is_static: bool = False

    def then(self, code: str, path: str) -> "Source":
        return self._replace(code=self.code + code, path=self.path + path)


class Guard:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {"MISS": MISS, "same": same_constant}
        self._names: dict[int, str] = {}

    def constant(self, x: Any) -> str:
        name = self._names.setdefault(id(x), f"k{len(self._names)}")
        self.namespace[name] = x
        return name

    def fetch(self, source: Source) -> Source:
        """Put it in a variable. Any exception means a miss."""
        if source.code.isidentifier():
            return source
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {source.code}")
        return source._replace(code=name)

    def miss_if(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return MISS")

    def identical(self, code: str, x: Any) -> None:
        self.miss_if(f"{code} is not {self.constant(x)}")

    def equal(self, code: str, x: Any) -> None:
        name = self.constant(x)
        self.miss_if(f"{code} is not {name} and not same({code}, {name})")

    def item(self, owner: Source, key: Any, step: str, via: str = "") -> Source:
        return owner.then(f"{via}[{self.constant(key)}]", step)

    def function(self, ending: list[str]) -> Any:
        """`ending` runs if all the checks pass."""
        checks = [f"  {line}" for line in self.lines]
        lines = ["try:", *checks, "except Exception: return MISS", *ending]
        text = "def compiled_call(function, args, kwargs):\n" + "".join(
            f" {line}\n" for line in lines
        )
        exec(compile(text, "<sorus>", "exec"), self.namespace)
        return self.namespace["compiled_call"]
