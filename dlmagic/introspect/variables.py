"""Which of the notebook's names a cell reads."""

from __future__ import annotations

import ast
import dis
import re
from collections.abc import Iterable

from dlmagic.introspect import code

_RUNS_STRINGS = {"get_ipython", "eval", "exec", "globals", "locals", "vars"}  # magics become get_ipython() calls


def words(text: str) -> list[str]:
    return re.findall(r"[^\W\d]\w*", text)


def names_read(source: str) -> list[str]:
    """The globals that Python source may read before it has set them itself."""
    found: dict[str, None] = {}
    try:
        _scan(ast.parse(source).body, set(), found)
    except (SyntaxError, ValueError, RecursionError):
        return []  # running the cell will say what is wrong with it
    return list(found)


def names_set(source: str) -> set[str]:
    """The globals that Python source may set or delete."""
    try:
        body = compile(source, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return set()
    inner = {
        step.argval for part in code.nested(body) for step in code.instructions(part) if step.opname == "STORE_GLOBAL"
    }
    return inner | {step.argval for step in code.instructions(body) if step.opname in ("STORE_NAME", "DELETE_NAME")}


def _scan(nodes: Iterable[ast.AST | None], assigned: set[str], found: dict[str, None]) -> None:
    """A block that may not run gets a copy of `assigned`."""
    for node in nodes:
        if isinstance(node, ast.For | ast.AsyncFor):
            _scan([node.iter], assigned, found)
            _scan([_assignment(node.target), *node.body], set(assigned), found)
            _scan(node.orelse, set(assigned), found)
        elif isinstance(node, ast.If | ast.While):
            _scan([node.test], assigned, found)
            _scan(node.body, set(assigned), found)
            _scan(node.orelse, set(assigned), found)
        elif isinstance(node, ast.With | ast.AsyncWith):
            for item in node.items:
                _scan([item.context_expr, item.optional_vars and _assignment(item.optional_vars)], assigned, found)
            _scan(node.body, assigned, found)
        elif isinstance(node, ast.Try):
            _scan(node.body + node.orelse, set(assigned), found)
            for handler in node.handlers:
                _scan([handler.type, *handler.body], set(assigned), found)
            _scan(node.finalbody, assigned, found)
        elif node is not None:
            reads, sets = _effects(node)
            found.update(dict.fromkeys(name for name in reads if name not in assigned))
            assigned.update(sets)


def _assignment(target: ast.expr) -> ast.Assign:
    return ast.Assign([target], ast.Constant(None))


def _effects(node: ast.AST) -> tuple[list[str], list[str]]:
    """The compiler knows the scoping rules, so the names come from the statement's bytecode."""
    statement = ast.Expr(node) if isinstance(node, ast.expr) else node
    module = ast.fix_missing_locations(ast.Module([statement], []))  # type: ignore[list-item]
    try:
        body = compile(module, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError:  # `break` and `continue` need their loop
        return [part.id for part in ast.walk(node) if isinstance(part, ast.Name)], []
    steps = list(dis.get_instructions(body))
    reads = [*code.global_names(body), *(step.argval for step in steps if step.opname == "DELETE_NAME")]
    if _RUNS_STRINGS.intersection(reads):
        texts = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
        reads += [word for text in texts if isinstance(text, str) for word in words(text)]
    conditional = hasattr(node, "cases") or hasattr(node, "handlers")
    return reads, [] if conditional else [step.argval for step in steps if step.opname == "STORE_NAME"]
