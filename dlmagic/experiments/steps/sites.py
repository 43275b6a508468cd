"""Compiles the user's functions again, so that a call `f(x)` or an operation `a / b` goes through the watcher."""

from __future__ import annotations

import ast
import functools
import operator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from dlmagic.experiments.trace import instrument

WATCH, OPERATORS = "_dlmagic_watch", "_dlmagic_operators"  # looked up in builtins
operators = SimpleNamespace(**vars(operator), key=np.s_)
_OPERATIONS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
}
_OPERATIONS |= {ast.Pow: "pow", ast.MatMult: "matmul", ast.Gt: "gt", ast.GtE: "ge", ast.Lt: "lt", ast.LtE: "le"}
_READ_THEIR_CALLER = {"super", "locals", "globals", "vars", "dir", "eval", "exec", "breakpoint"}
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LONGEST_NAME = 36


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
        outer, name = self._loop, _name_of(node)
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            self._loop = ""
        elif isinstance(node, _LOOPS) and not outer:
            self._loop = _short(ast.unparse(node).partition("\n")[0].rstrip(":"), 48)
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
        changed = call(_operator(f"i{_OPERATIONS[type(node.op)]}"), ast.Name(node.target.id, ast.Load()), node.value)
        return ast.copy_location(ast.Assign([node.target], changed), node)


def _operator(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(OPERATORS, ast.Load()), name, ast.Load())


def _name_of(node: ast.AST) -> str:
    """Empty for what is not watched."""
    match node:
        case ast.Call(ast.Name(name)):
            return name * (name not in _READ_THEIR_CALLER)
        case ast.Call(ast.Attribute(attr=name) as callee):
            text = ast.unparse(callee).removeprefix("self.")
            return text if all(map(str.isidentifier, text.split("."))) else f".{name}"
        case ast.Call(callee):
            return _short(ast.unparse(callee))
        case ast.Subscript(first, ctx=ast.Load()):
            pass
        case ast.BinOp(first, op) | ast.Compare(first, [op]) | ast.AugAssign(ast.Name() as first, op):
            if type(op) not in _OPERATIONS:
                return ""
        case _:
            return ""
    text, start = ast.unparse(node), ast.unparse(first)
    rest = text.removeprefix(start) if text.startswith(start) else text.removeprefix(f"({start})")
    return _short(text if len(text) <= _LONGEST_NAME or len(start) < 8 else f"...{rest}")


def _short(text: str, limit: int = _LONGEST_NAME) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


@functools.lru_cache(8)
def compiler(only: frozenset[Site] | None) -> instrument.Compiler:
    """With `only`, all other code runs at its full speed."""
    return instrument.compiler(functools.partial(_Rewriter, only))
