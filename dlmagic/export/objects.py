"""What a statement may do to the objects that it names."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOKING = {
    *"print display len repr str type isinstance id dir help hasattr format range".split(),
    *"head tail describe info value_counts unique keys get copy index count size dim numel item tolist".split(),
    *"min max mean std exists join startswith endswith plot imshow hist scatter debug warning".split(),
}
_CHANGING = ("setattr", "delattr", "shuffle", "heappush", "heappop", "fill_diagonal", "copyto")


class Touch(NamedTuple):
    name: str
    # 0: used, which changes only what has a state, as fetching a sample may open a file.
    # 1: it is changed. 2: a part of it is, which others may share.
    depth: int
    callee: str = ""  # the name that it is passed to


def running(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a statement that run with it, which the bodies of its functions do not."""
    pending = [node]
    while pending:
        yield (part := pending.pop())
        later = (part.body if isinstance(part.body, list) else [part.body]) if isinstance(part, FUNCTIONS) else []
        pending += [child for child in ast.iter_child_nodes(part) if child not in later]


def names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def held_by(node: ast.AST) -> set[str]:
    """The names whose objects may be a part of an expression's value."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in ("len", "range", "int"):
        return set()
    return {node.id} if isinstance(node, ast.Name) else set().union(*map(held_by, ast.iter_child_nodes(node)))


def called_name(node: ast.AST | None) -> str:
    return getattr(node.func, "attr", "") or getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""


def touches(node: ast.AST) -> Iterator[Touch]:
    """Of this node alone, without those inside it."""
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        yield from _changed(node.value)
    elif isinstance(node, ast.AugAssign):
        yield from _changed(node.target)
    elif isinstance(node, ast.Subscript | ast.Starred):
        yield from _used(node.value)
    elif isinstance(node, ast.For | ast.comprehension):
        yield from _used(node.iter)
    elif isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield from (touch for decorator in node.decorator_list for touch in _used(decorator))
    elif isinstance(node, ast.Call) and (name := called_name(node)) not in _LOOKING:
        yield from _changed(node.func.value) if isinstance(node.func, ast.Attribute) else _used(node.func)
        for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
            if name in _CHANGING or name.endswith("_"):
                yield from _changed(argument)
            else:
                yield from (Touch(each, 0, name) for each in held_by(argument))


def _used(node: ast.AST) -> Iterator[Touch]:
    return (Touch(name, 0) for name in held_by(node))


def _changed(node: ast.AST) -> Iterator[Touch]:
    depth = 1
    while isinstance(node, ast.Attribute | ast.Subscript):
        node, depth = node.value, 2
    return iter([Touch(node.id, depth)]) if isinstance(node, ast.Name) else _used(node)


def changes_its_arguments(definition: ast.AST) -> bool:
    """Of a class, only its constructor counts."""
    if isinstance(definition, ast.ClassDef):
        return any(changes_its_arguments(each) for each in definition.body if getattr(each, "name", "") == "__init__")
    parts = list(ast.walk(definition))
    own = {part.arg for part in parts if isinstance(part, ast.arg)} - {"self"}
    own |= {
        name
        for part in parts
        if isinstance(part, ast.For) and own & names_in(part.iter)
        for name in names_in(part.target)
    }
    return any(touch.depth and touch.name in own for part in parts for touch in touches(part))
