"""Compiles the user's functions again, so that a call `f(x)` or an operation `a / b` goes through the watcher."""

from __future__ import annotations

import ast
import functools
import operator
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FrameType, SimpleNamespace
from typing import Any

import numpy as np

from dlmagic.experiments.trace import instrument
from dlmagic.introspect import pipelines

WATCH, OPERATORS = "_dlmagic_watch", "_dlmagic_operators"  # looked up in builtins
_ARGUMENTS = "_dlmagic_arguments"
operators = SimpleNamespace(**vars(operator), key=np.s_)
_OPERATIONS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
}
_OPERATIONS |= {ast.Pow: "pow", ast.MatMult: "matmul", ast.Gt: "gt", ast.GtE: "ge", ast.Lt: "lt", ast.LtE: "le"}
_OPERATIONS |= {ast.Eq: "eq", ast.NotEq: "ne", ast.Mod: "mod", ast.BitAnd: "and_", ast.BitOr: "or_"}
_READ_THEIR_CALLER = {"super", "locals", "globals", "vars", "dir", "eval", "exec", "breakpoint"}
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Site:
    file: str
    span: tuple[int, ...]  # its first line first
    name: str  # of the step, unless what is called has a better one
    loop: str  # the head of the outermost loop around it


sites: list[Site] = []  # compiled code refers to them by position
_numbers: dict[Site, int] = {}


class _Rewriter(ast.NodeTransformer):
    def __init__(self, only: frozenset[Site] | None, file: str) -> None:
        self._only, self._file, self._loop = only, file, ""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern | ast.arguments):
            return node
        outer, name = self._loop, pipelines.name_of_operation(node) if _is_watched(node) else ""
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            self._loop = ""
        elif isinstance(node, _LOOPS) and not outer:
            self._loop = pipelines.shortened(ast.unparse(node).partition("\n")[0].rstrip(":"), 48)
        self.generic_visit(node)
        self._loop = outer
        return self._watched(node, name) if name else node

    def _watched(self, node: Any, name: str) -> Any:
        site = Site(self._file, (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset), name, self._loop)
        if self._only is not None and site not in self._only:
            return node
        if _numbers.setdefault(site, len(sites)) == len(sites):
            sites.append(site)

        def call(callee: ast.expr, *arguments: ast.expr, keywords: Any = ()) -> ast.Call:
            watched = ast.Call(ast.Name(WATCH, ast.Load()), [ast.Constant(_numbers[site]), callee], [])
            return ast.copy_location(ast.Call(watched, list(arguments), list(keywords)), node)

        if isinstance(node, ast.Call):
            return call(node.func, *node.args, keywords=node.keywords)
        if isinstance(node, ast.Subscript):
            return call(_operator("getitem"), node.value, ast.Subscript(_operator("key"), node.slice, ast.Load()))
        if isinstance(node, ast.Compare):
            return call(_operator(_OPERATIONS[type(node.ops[0])]), node.left, node.comparators[0])
        if isinstance(node, ast.BinOp):
            return call(_operator(_OPERATIONS[type(node.op)]), node.left, node.right)
        changed = call(
            _operator(f"i{_OPERATIONS[type(node.op)].rstrip('_')}"), ast.Name(node.target.id, ast.Load()), node.value
        )
        return ast.copy_location(ast.Assign([node.target], changed), node)


def _operator(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(OPERATORS, ast.Load()), name, ast.Load())


def _is_watched(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name)):
            return name not in _READ_THEIR_CALLER
        case ast.Call() | ast.Subscript(ctx=ast.Load()):
            return True
        case ast.BinOp(op=op) | ast.Compare(ops=[op]) | ast.AugAssign(ast.Name(), op):
            return type(op) in _OPERATIONS
    return False


def is_operator(callee: Any) -> bool:
    return type(callee) is BuiltinFunctionType and callee.__module__ == "_operator"


def call_from(caller: FrameType | None, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """From a frame like that one, for a library that reads its caller's variables or line, as pandas and logging do."""
    if caller is None:
        return function(*args, **kwargs)
    variables = {**caller.f_locals, WATCH: function, _ARGUMENTS: (args, kwargs)}
    return eval(_body_like(caller.f_code, caller.f_lineno), caller.f_globals, variables)


@functools.lru_cache(512)
def _body_like(body: CodeType, line: int) -> CodeType:
    names = {name: getattr(body, name) for name in ("co_name", "co_qualname") if hasattr(body, name)}
    return compile(f"{WATCH}(*{_ARGUMENTS}[0], **{_ARGUMENTS}[1])", body.co_filename, "eval").replace(
        co_firstlineno=line, **names
    )


@functools.lru_cache(8)
def compiler(only: frozenset[Site] | None) -> instrument.Compiler:
    """With `only`, all other code runs at its full speed."""
    return instrument.compiler(functools.partial(_Rewriter, only))
