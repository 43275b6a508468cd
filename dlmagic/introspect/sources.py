"""The user's statements that led up to the running ones, for what no object remembers, such as where it was made."""

from __future__ import annotations

import ast
import contextlib
import linecache
import os
import warnings
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from dlmagic.introspect import code, frames, live_frames, objects
from dlmagic.record.faults import Frame

_MOST_CELLS, _LONGEST_FILE = 40, 5000


class Statement(NamedTuple):
    node: ast.stmt
    where: Frame


def _parsed(lines: list[str]) -> list[ast.stmt]:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        text = "".join("\n" if line.lstrip().startswith(("%", "!")) else line for line in lines[:_LONGEST_FILE])
        return ast.parse(text).body
    return []


def _inside(nodes: list[ast.stmt]) -> Iterator[ast.stmt]:
    """In order, without the bodies of definitions."""
    for node in nodes:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node
            yield from _inside([each for each in ast.iter_child_nodes(node) if isinstance(each, ast.stmt)])


def of_function(function: Any) -> list[Statement]:
    if type(function) is not FunctionType or not code.is_user_file(file := function.__code__.co_filename):
        return []
    first = function.__code__.co_firstlineno
    for node in (each for top in _parsed(linecache.getlines(file)) for each in ast.walk(top)):
        if isinstance(node, ast.FunctionDef) and min(n.lineno for n in [node, *node.decorator_list]) == first:  # type: ignore[attr-defined]
            return [Statement(each, frames.locate(file, each.lineno, node.name)) for each in _inside(node.body)]
    return []


def _with_callees(statements: Iterator[Statement], variables: dict[str, Any], depth: int = 2) -> Iterator[Statement]:
    for statement in statements:
        is_simple = not hasattr(statement.node, "body")
        calls = [each for each in ast.walk(statement.node) if isinstance(each, ast.Call)] if is_simple and depth else []
        for called in (value_of(each.func, variables) for each in calls if isinstance(each.func, ast.Name)):
            is_class = type in type(called).__mro__ and code.is_user_class(called)
            for function in list(vars(called).values()) if is_class else [called]:
                yield from _with_callees(iter(of_function(function)), variables, depth - 1)
        yield statement


def backwards(stack: list[FrameType]) -> Iterator[Statement]:
    """From the running line back through the cell or script and the cells before it, with the functions they call."""
    if not stack:
        return
    file, variables = stack[0].f_code.co_filename, stack[0].f_globals
    running = [each for each in _parsed(linecache.getlines(file)) if each.lineno <= stack[0].f_lineno]
    own = (Statement(each, frames.locate(file, each.lineno, "<module>")) for each in _inside(running))
    yield from reversed(list(_with_callees(own, variables)))
    shell = frames.current_shell()
    history = shell.history_manager.input_hist_raw if shell and variables is shell.user_global_ns else []
    for number in range(len(history) - 2, max(0, len(history) - _MOST_CELLS), -1):
        lines = history[number].splitlines(keepends=True)
        if not history[number].lstrip().startswith("%%dlrun"):  # what that set stayed in its subprocess
            places = ((each, lines[each.lineno - 1].strip()) for each in _inside(_parsed(lines)))
            earlier = (Statement(each, Frame("", each.lineno, "<module>", text, True, number)) for each, text in places)
            yield from reversed(list(_with_callees(earlier, variables)))


def variables_of(stack: list[FrameType]) -> dict[str, Any]:
    named = dict(stack[0].f_globals) if stack else {}
    return named | {name: value for frame in stack[1:] for name, value in live_frames.locals_of(frame).items()}


def value_of(node: ast.AST, variables: dict[str, Any]) -> Any:
    """Of a constant, a name or its stored attributes; else None."""
    if isinstance(node, ast.Attribute):
        return objects.attributes(value_of(node.value, variables)).get(node.attr)
    return node.value if isinstance(node, ast.Constant) else variables.get(getattr(node, "id", ""))


def text_of(node: ast.AST, variables: dict[str, Any]) -> str:
    """Of a string or a path, also one that is put together from others. Empty if a part of it is not known."""
    match node:
        case ast.JoinedStr(parts):
            joiner = ""
        case ast.FormattedValue(value, -1, None):
            joiner, parts = "", [value]
        case ast.BinOp(left, ast.Add() | ast.Div() as operator, right):
            joiner, parts = os.sep * isinstance(operator, ast.Div), [left, right]
        case ast.Call(ast.Attribute(owner, "glob"), [pattern]) if text_of(owner, variables):
            joiner, parts = os.sep, [owner, pattern]
        case ast.Call(function, parts) if ast.unparse(function).endswith(("path.join", "Path")):
            joiner = os.sep
        case _:
            return objects.text_of(value_of(node, variables))
    texts = [text_of(each, variables) for each in parts]
    return (os.path.join(*texts) if joiner else "".join(texts)) if texts and all(texts) else ""
