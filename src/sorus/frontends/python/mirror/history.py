"""What a function's earlier compiles saw. Whatever has changed is made a run-time value."""

import itertools
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from sorus.frontends.python.flow.templates import same_constant


class History:
    def __init__(self, fixes_sizes: bool = False) -> None:
        #: Whether each shape gets a compile of its own.
        self.fixes_sizes = fixes_sizes
        self.compiles = 0
        self._seen: dict[Hashable, dict[int, Any]] = defaultdict(dict)

    def has_changed(self, key: Hashable, value: Any) -> bool:
        self._seen[key][self.compiles] = value
        return not all(same_constant(value, old) for old in self._seen[key].values())

    def last_fixed(self, key: Hashable) -> tuple[int, Any]:
        """The number of the last compile before it changed, and its value until then."""
        seen = self._seen[key]
        first = next(iter(seen.values()))
        return max(itertools.takewhile(lambda number: seen[number] == first, seen)), first

    def course(self, key: Hashable) -> Hashable:
        """Sizes that have always been equal share a symbol."""
        return tuple(self._seen[key].items())
