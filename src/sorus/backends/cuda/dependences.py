"""Which launches of a region must wait for which."""

from collections import defaultdict
from collections.abc import Hashable, Iterable


class Dependences:
    """A place is a slot of the arena, not a buffer, so a slot's next tenant waits for its last."""

    def __init__(self) -> None:
        self._writer: dict[Hashable, int] = {}
        self._readers: dict[Hashable, list[int]] = defaultdict(list)
        #: For each launch, a bit for itself and for each that it comes after.
        self._ancestors: list[int] = []

    def add(self, reads: Iterable[Hashable], writes: Iterable[Hashable]) -> list[int]:
        """The fewest launches that the next one must wait for."""
        index, read, written = len(self._ancestors), set(reads), set(writes)
        earlier = {self._writer[place] for place in read | written if place in self._writer}
        for place in written:
            earlier.update(self._readers.pop(place, ()))
            self._writer[place] = index
        for place in read - written:
            self._readers[place].append(index)
        needed, ancestors = [], 1 << index
        for other in sorted(earlier, reverse=True):
            if not ancestors >> other & 1:
                needed.append(other)
                ancestors |= self._ancestors[other]
        self._ancestors.append(ancestors)
        return needed
