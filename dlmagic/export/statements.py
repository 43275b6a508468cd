"""A notebook cell as a flat row of Python statements."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from IPython.core.inputtransformer2 import TransformerManager

from dlmagic.introspect.variables import words

_RUN_PYTHON = ("dlrun", "time", "timeit", "capture", "prun")
_SHELLS = ("system", "getoutput", "bash", "sh", "script")
_FLAGS = re.compile(r"^(?:-\S+\s+(?:\d+\s+)?)*")


@dataclass
class Statement:
    node: ast.stmt
    certain: bool = True  # it runs whenever its cell does
    alone: str = ""  # its source, if it can be taken out of its cell
    isolated: bool = False  # in a subprocess, whose changes to objects are lost


def statements(source: str) -> list[Statement]:
    return list(_flat(_parsed(source), certain=True, top=True))


def without_strings(source: str) -> str:
    code = ast.Module([statement.node for statement in statements(source)], [])
    for node in ast.walk(code):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            node.value = ""
    return ast.unparse(code)


def magic(node: ast.AST) -> tuple[str, str, str] | None:
    """The name, line and body of a magic. A shell command has the name "!"."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return None
    if not isinstance(node.func.value, ast.Call) or getattr(node.func.value.func, "id", "") != "get_ipython":
        return None
    texts = [str(each.value) for each in node.args if isinstance(each, ast.Constant)]
    name, line, body, *_ = [*([] if node.func.attr.endswith("_magic") else [node.func.attr]), *texts, "", "", ""]
    return "!" if name in _SHELLS else name, line, body


def _parsed(source: str) -> list[ast.stmt]:
    for attempt in (source, f"%{source}"):  # `cd data` is a magic too
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the user saw them when the cell ran
                return ast.parse(TransformerManager().transform_cell(attempt)).body
        except (SyntaxError, ValueError, RecursionError):
            if "\n" in source.strip():
                break
    return [ast.Expr(ast.Name(word, ast.Load())) for word in words(source)]


def _flat(nodes: list[ast.stmt], certain: bool, top: bool = False) -> Iterator[Statement]:
    for node in nodes:
        name, line, body = (magic(node.value) if isinstance(node, ast.Expr) else None) or ("", "", "")
        if name in _RUN_PYTHON and (body or name != "dlrun"):
            isolated = name == "dlrun" and not re.search("--keep|kernel", line)
            for inner in _flat(_parsed(body or _FLAGS.sub("", line)), certain and name in ("time", "capture")):
                yield Statement(inner.node, inner.certain, isolated=isolated)
        elif isinstance(node, ast.For | ast.AsyncFor):
            yield Statement(_assignment(node.target, ast.Starred(node.iter, ast.Load())), certain)
            yield from _flat(node.body + node.orelse, certain)
        elif isinstance(node, ast.With | ast.AsyncWith):
            yield from (Statement(_assignment(item.optional_vars, item.context_expr), certain) for item in node.items)
            yield from _flat(node.body, certain)
        elif isinstance(node, ast.If | ast.While):
            yield Statement(_assignment(None, node.test), certain)
            yield from _flat(node.body + node.orelse, certain=False)
        elif isinstance(node, ast.Try):
            handled = [each for handler in node.handlers for each in handler.body]
            yield from (Statement(_assignment(None, handler.type)) for handler in node.handlers if handler.type)
            yield from _flat(node.body + handled + node.orelse + node.finalbody, certain=False)
        elif top and name in ("load_ext", "reload_ext", "dlwatch"):
            yield Statement(node, alone=f"%{name} {line}")
        elif top and isinstance(node, ast.Import):
            yield from (Statement(ast.Import([each]), alone=ast.unparse(ast.Import([each]))) for each in node.names)
        else:
            alone = ast.unparse(node) if top and isinstance(node, ast.ImportFrom) else ""
            yield Statement(node, certain and not isinstance(node, ast.Match), alone)


def _assignment(target: ast.expr | None, value: ast.expr) -> ast.stmt:
    return ast.Assign(
        [target or ast.Name("_", ast.Store())],
        ast.Tuple([value], ast.Load()) if isinstance(value, ast.Starred) else value,
        lineno=1,
    )
