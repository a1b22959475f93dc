"""Making a failing program smaller, by deleting and simplifying parts of its source."""

import ast
import copy


def _edits(node):
    """Each `(field, new value)` that makes this node simpler."""
    for field, old in ast.iter_fields(node):
        if isinstance(old, ast.expr) and field not in ("func", "target"):
            yield from ((field, part) for part in _parts(old))
        if not isinstance(old, list) or field == "keys":
            continue
        for i, item in enumerate(old):
            options = [[part] for part in _parts(item)] if isinstance(item, ast.expr) else []
            if isinstance(item, ast.stmt):
                options = [[], *(getattr(item, name, None) for name in ("body", "orelse"))]
            elif isinstance(node, ast.List) and isinstance(item, ast.Tuple):
                options = [[]]
            for new in options:
                if new is not None:
                    yield field, [*old[:i], *new, *old[i + 1 :]]


def _parts(node):
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return [node.func.value, *node.args]
    if isinstance(node, ast.Dict):
        return [ast.Dict([key], [x]) for key, x in zip(node.keys, node.values, strict=True)][
            : len(node.keys) * (len(node.keys) > 1)
        ]
    return [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]


def _nodes(tree):
    """The arguments of the calls stay as they are."""
    function, calls = tree.body[-2:]
    return [calls.body[0].value, *ast.walk(function)]


def reduced(source, still_fails):
    tree, tried = ast.parse(source), {source}
    while True:
        before, position = source, 0
        while position < len(nodes := _nodes(tree)):
            node = nodes[position]
            for field, new in list(_edits(node)):
                old = getattr(node, field)
                setattr(node, field, copy.copy(new))
                candidate = ast.unparse(tree) + "\n"
                if candidate not in tried and _compiles(candidate) and still_fails(candidate):
                    source = candidate
                    break
                tried.add(candidate)
                setattr(node, field, old)
            else:
                position += 1
        if source == before:
            return source


def _compiles(source):
    try:
        compile(source, "<candidate>", "exec")
    except SyntaxError:
        return False
    return True
