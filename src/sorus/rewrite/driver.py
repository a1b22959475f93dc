"""Apply rules from a worklist until none fires."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sorus.errors import InternalError
from sorus.ir.graph import Graph, Module, Node, Value, merge_origins
from sorus.ir.primitive import Effect, Primitive
from sorus.primitives.ops import Ops
from sorus.rewrite.patterns import Match
from sorus.rewrite.rules import Rule

_MAX_REWRITES_PER_NODE = 50
#: How far below a change a new match can have its root and still be tried.
_REVISIT_DEPTH = 2


@dataclass
class Budget:
    """Counts rewrites across passes. A limit, found by bisection, isolates a wrong one."""

    limit: int | None = None
    fired: list[str] = field(default_factory=list)
    attempts: int = 0

    @property
    def is_spent(self) -> bool:
        return self.limit is not None and len(self.fired) >= self.limit

    def spend(self, name: str) -> bool:
        """Count a rewrite that no rule makes, and return whether it may go ahead."""
        if self.is_spent:
            return False
        self.fired.append(name)
        return True


def rewrite(module: Module, rules: Sequence[Rule], budget: Budget | None = None) -> None:
    _Driver(rules, budget or Budget()).run(module.walk())


def rewrite_within(graphs: Sequence[Graph], rules: Sequence[Rule]) -> None:
    """Rewrite graphs that read values of an unfinished one, where a node that has no users yet
    must stay."""
    driver = _Driver(rules, Budget())
    driver.scope = set(graphs)
    driver.run(node for graph in graphs for node in graph.walk())


class _Driver:
    def __init__(self, rules: Sequence[Rule], budget: Budget) -> None:
        self.rules = rules
        self.budget = budget
        self.by_root: dict[Primitive, list[Rule]] = {}
        self.queue: deque[Node] = deque()
        self.queued: set[Node] = set()
        self.scope: set[Graph] | None = None

    def may_change(self, node: Node) -> bool:
        graph = node.graph
        while self.scope is not None and graph and graph not in self.scope:
            graph = graph.owner.graph if graph.owner else None
        return graph is not None

    def run(self, nodes: Iterable[Node]) -> None:
        self.enqueue(nodes)
        fired = self.budget.fired
        runaway = len(fired) + _MAX_REWRITES_PER_NODE * (len(self.queue) + 1)
        while self.queue and not self.budget.is_spent:
            node = self.queue.popleft()
            self.queued.discard(node)
            if not self.may_change(node):
                continue
            if node.is_dead:
                self.erase(node)
            elif len(node.outputs) == 1 and node.effect is Effect.NONE:
                self.visit(node)
            if len(fired) > runaway:
                ((name, _),) = Counter(fired[-_MAX_REWRITES_PER_NODE:]).most_common(1)
                raise InternalError(f"the rule {name!r} never settles")

    def enqueue(self, nodes: Iterable[Node], *, first: bool = False) -> None:
        """Nodes that go `first` are seen before their users, which keeps chains linear."""
        fresh = [node for node in dict.fromkeys(nodes) if node not in self.queued]
        self.queued.update(fresh)
        if first:
            self.queue.extendleft(reversed(fresh))
        else:
            self.queue.extend(fresh)

    def visit(self, node: Node) -> None:
        if node.op not in self.by_root:
            self.by_root[node.op] = [rule for rule in self.rules if rule.pattern.could_be(node.op)]
        for rule in self.by_root[node.op]:
            self.budget.attempts += 1
            for match in rule.pattern.matches(node.output, Match({}, ())):
                if self.apply(rule, node, match):
                    return

    def apply(self, rule: Rule, root: Node, match: Match) -> bool:
        assert root.graph is not None
        origin = merge_origins(node.origin for node in (root, *match.nodes))
        previous = root.previous
        result = rule.replace(Ops(root.graph, root, origin), root, **match.values)
        built: list[Node] = []
        while (node := built[-1].previous if built else root.previous) is not previous:
            assert node is not None
            built.append(node)
        if result is None or result is root.output:
            for node in built:
                node.erase()
            return False
        if not result.type.agrees_with(root.output.type):
            raise InternalError(
                root.blame(f"the rule {rule.name!r} turned {root.output.type} into {result.type}")
            )
        self.budget.fired.append(rule.name)
        self.enqueue(reversed(built), first=True)
        self.revisit_users(root.output, _REVISIT_DEPTH)
        root.output.replace_with(result)
        self.erase(root)
        return True

    def revisit_users(self, value: Value, depth: int) -> None:
        users = [user for user in value.users if isinstance(user, Node)]
        self.enqueue(users)
        if depth > 1:
            for user in users:
                for output in user.outputs:
                    self.revisit_users(output, depth - 1)

    def erase(self, node: Node) -> None:
        """Remove a node and all that only it kept alive, so that use counts stay true."""
        doomed = [node]
        while doomed:
            node = doomed.pop()
            if not self.may_change(node):
                continue
            operands = list(node.reads())
            node.erase()
            for value in operands:
                if value.node and value.node.graph and value.node.is_dead:
                    doomed.append(value.node)
                elif len(value.users) == 1:
                    self.revisit_users(value, _REVISIT_DEPTH)
