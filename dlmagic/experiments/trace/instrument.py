"""Compiles the user's functions again, so that each expression reports when it starts and what it gives.

A trace function sees neither the arguments nor the results of native calls, such as `cv2.imread(path)`. This does.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

from dlmagic.introspect import code

ENTER, LEAVE, CAUGHT = "_dlmagic_enter", "_dlmagic_leave", "_dlmagic_caught"  # looked up in builtins
Compiler = Callable[[str], list[tuple[CodeType, CodeType]]]  # each function of a file, as written and instrumented
_UNREPORTED = (ast.Starred, ast.Slice, ast.FormattedValue, ast.Yield, ast.YieldFrom, ast.Await, ast.Lambda)


@dataclass(eq=False)
class Site:
    """An expression in the user's source."""

    node: ast.expr
    text: str
    statement: ast.stmt
    parent: Site | None
    binds: list[str] = field(default_factory=list)  # the names that its statement sets from it
    fills: list[str] = field(default_factory=list)  # the containers that it adds to, or decides what is added to


sites: list[Site] = []  # compiled code refers to them by position


class _Instrumenter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._statement: ast.stmt = ast.Pass()
        self._parent: Site | None = None
        self._loops: dict[ast.expr, list[str]] = {}  # what each comprehension runs over, with its variables
        self._filled: list[str] = []  # by the innermost loop around this statement

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern | ast.arguments):
            return node
        if isinstance(node, ast.expr):
            return self._expression(node)
        if isinstance(node, ast.comprehension):
            self._loops[node.iter] = _names_in([node.target])
        if isinstance(node, ast.stmt):
            self._statement = node
        if isinstance(node, ast.FunctionDef) and not isinstance(node.body[-1], ast.Return):
            node.body.append(end := ast.Return())
            end.lineno = end.end_lineno = node.end_lineno or 0
            end.col_offset = end.end_col_offset = 0
        if isinstance(node, ast.Return) and not node.value:
            node.value = ast.copy_location(ast.Constant(None), node)
        outer = self._filled
        self._filled = _filled_in(node) if isinstance(node, ast.For | ast.While) else outer
        self.generic_visit(node)
        self._filled = outer
        if isinstance(node, ast.ExceptHandler):
            node.body.insert(0, ast.copy_location(ast.Expr(_call(CAUGHT, node)), node))
        return node

    def _expression(self, node: ast.expr) -> ast.AST:
        stored = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if isinstance(node, ast.Constant) and isinstance(self._statement, ast.Expr) and not self._parent:
            return node  # a docstring
        if stored or isinstance(node, _UNREPORTED):
            return self.generic_visit(node)
        binds = self._loops.get(node) or _bound_from(node, self._statement)
        site = Site(node, ast.unparse(node), self._statement, self._parent, binds)
        if not self._parent:
            decides = isinstance(self._statement, ast.For | ast.While | ast.If)
            site.fills = self._filled if decides else _filled_in(node)
        number, self._parent = len(sites), site
        sites.append(site)
        if isinstance(node, ast.JoinedStr):  # whose other parts must stay constants
            for part in (each for each in node.values if isinstance(each, ast.FormattedValue)):
                part.value = self.visit(part.value)
        else:
            self.generic_visit(node)
        self._parent = site.parent
        return _call(LEAVE, node, _call(ENTER, node, ast.Constant(number)), node)


def _call(name: str, place: ast.AST, *arguments: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(arguments), []), place)


def _filled_in(node: ast.AST) -> list[str]:
    methods = (each for each in ast.walk(node) if isinstance(each, ast.Attribute) and each.attr in ("append", "extend"))
    return [each.value.id for each in methods if isinstance(each.value, ast.Name)]


def _bound_from(node: ast.expr, statement: ast.stmt) -> list[str]:
    targets: list[Any] = []
    sides = [statement.value, *statement.targets] if isinstance(statement, ast.Assign) else []
    rows = [side.elts for side in sides if isinstance(side, ast.Tuple)]
    if sides and len(rows) == len(sides) and len(set(map(len, rows))) == 1:  # as in a, b = x, y
        targets = [row[n] for n, each in enumerate(rows[0]) if each is node for row in rows[1:]]
    elif node is getattr(statement, "value", None) or node is getattr(statement, "iter", None):
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    elif isinstance(statement, ast.With):
        targets = [item.optional_vars for item in statement.items if item.context_expr is node]
    return _names_in(targets)


def _names_in(targets: list[Any]) -> list[str]:
    names = (part for target in filter(None, targets) for part in ast.walk(target) if isinstance(part, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _signature(body: CodeType) -> tuple[Any, ...]:
    return body.co_name, body.co_firstlineno, body.co_varnames, body.co_freevars


def _content(body: CodeType) -> tuple[Any, ...]:
    return body.co_names, repr([each for each in body.co_consts if type(each) is not CodeType])


def compiler(rewriter: Callable[[str], ast.NodeTransformer]) -> Compiler:
    """`rewriter` is given the name of the file."""

    @functools.cache
    def compiled(file: str) -> list[tuple[CodeType, CodeType]]:
        source, flags = "".join(linecache.getlines(file)), ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            tree = ast.fix_missing_locations(rewriter(file).visit(ast.parse(source)))
            plain, reporting = (code.nested(compile(each, file, "exec", flags, True)) for each in (source, tree))
            by_signature: dict[tuple[Any, ...], list[CodeType]] = {}
            for body in reporting:
                by_signature.setdefault(_signature(body), []).append(body)
            return [(body, by_signature[key].pop(0)) for body in plain if by_signature.get(key := _signature(body))]
        return []

    return compiled


reporting_expressions = compiler(lambda file: _Instrumenter())


@contextlib.contextmanager
def instrumented(functions: Iterable[FunctionType], compiled: Compiler) -> Iterator[None]:
    """Swap the code of those that are the user's, unless their source has been edited since it was compiled."""
    with contextlib.ExitStack() as restore:
        for function in dict.fromkeys(functions):
            own = function.__code__
            versions = compiled(own.co_filename) if code.is_user_file(own.co_filename) else []
            same = [
                new for old, new in versions if (_signature(old), _content(old)) == (_signature(own), _content(own))
            ]
            if len(same) == 1:
                restore.callback(setattr, function, "__code__", own)
                function.__code__ = same[0]
        yield
