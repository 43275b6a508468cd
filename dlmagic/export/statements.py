"""A notebook cell as a flat list of statements, and what each may do to the objects that it names."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from typing import Literal, NamedTuple

from IPython.core.inputtransformer2 import TransformerManager

from dlmagic.introspect.variables import words

_RUN_PYTHON = ("dlrun", "time", "timeit", "capture", "prun")
_SHELLS = ("system", "getoutput", "bash", "sh", "script")
_FLAGS = re.compile(r"^(?:-\S+\s+(?:\d+\s+)?)*")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_READ_ONLY = {
    *"print display len repr str type isinstance id dir help hasattr format range".split(),
    *"head tail describe info value_counts unique keys get copy index count size dim numel item tolist".split(),
    *"min max mean std exists join startswith endswith plot imshow hist scatter debug warning".split(),
}
_CHANGING = ("setattr", "delattr", "shuffle", "heappush", "heappop", "fill_diagonal", "copyto")


class Statement(NamedTuple):
    node: ast.stmt
    always_runs: bool = True  # whenever its cell does
    standalone: str = ""  # its source, if it can be taken out of its cell
    in_subprocess: bool = False  # so its changes to objects are lost


class Effect(NamedTuple):
    name: str
    # Use changes only what has a state, as fetching a sample may open a file. Others may share a changed part.
    kind: Literal["use", "change", "change a part"]
    callee: str = ""  # the name that it is passed to


def split(source: str) -> list[Statement]:
    """A cell's statements, with loops, branches and magics such as %%time replaced by what is inside them."""
    return list(_flatten(_parse(source), always_runs=True, top=True))


def without_strings(source: str) -> str:
    code = ast.Module([statement.node for statement in split(source)], [])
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


def _parse(source: str) -> list[ast.stmt]:
    for attempt in (source, f"%{source}"):  # `cd data` is a magic too
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the user saw them when the cell ran
                return ast.parse(TransformerManager().transform_cell(attempt)).body
        except (SyntaxError, ValueError, RecursionError):
            if "\n" in source.strip():
                break
    return [ast.Expr(ast.Name(word, ast.Load())) for word in words(source)]


def _flatten(nodes: list[ast.stmt], always_runs: bool, top: bool = False) -> Iterator[Statement]:
    for node in nodes:
        name, line, body = (magic(node.value) if isinstance(node, ast.Expr) else None) or ("", "", "")
        if name in _RUN_PYTHON and (body or name != "dlrun"):
            in_subprocess = name == "dlrun" and not re.search("--keep|kernel", line)
            for inner in _flatten(_parse(body or _FLAGS.sub("", line)), always_runs and name in ("time", "capture")):
                yield Statement(inner.node, inner.always_runs, in_subprocess=in_subprocess)
        elif isinstance(node, ast.For | ast.AsyncFor):
            items = ast.Tuple([ast.Starred(node.iter, ast.Load())], ast.Load())
            yield Statement(_assignment(node.target, items), always_runs)
            yield from _flatten(node.body + node.orelse, always_runs)
        elif isinstance(node, ast.With | ast.AsyncWith):
            for item in node.items:
                yield Statement(_assignment(item.optional_vars, item.context_expr), always_runs)
            yield from _flatten(node.body, always_runs)
        elif isinstance(node, ast.If | ast.While):
            yield Statement(_assignment(None, node.test), always_runs)
            yield from _flatten(node.body + node.orelse, always_runs=False)
        elif isinstance(node, ast.Try):
            handled = [each for handler in node.handlers for each in handler.body]
            yield from (Statement(_assignment(None, handler.type)) for handler in node.handlers if handler.type)
            yield from _flatten(node.body + handled + node.orelse + node.finalbody, always_runs=False)
        elif top and name in ("load_ext", "reload_ext", "dlwatch"):
            yield Statement(node, standalone=f"%{name} {line}")
        elif top and isinstance(node, ast.Import):
            for single in (ast.Import([each]) for each in node.names):
                yield Statement(single, standalone=ast.unparse(single))
        else:
            standalone = ast.unparse(node) if top and isinstance(node, ast.ImportFrom) else ""
            yield Statement(node, always_runs and not isinstance(node, ast.Match), standalone)


def _assignment(target: ast.expr | None, value: ast.expr) -> ast.stmt:
    return ast.Assign([target or ast.Name("_", ast.Store())], value, lineno=1)


def executed_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a statement that run with it, which the bodies of its functions do not."""
    pending = [node]
    while pending:
        yield (part := pending.pop())
        later = (part.body if isinstance(part.body, list) else [part.body]) if isinstance(part, FUNCTIONS) else []
        pending += [child for child in ast.iter_child_nodes(part) if child not in later]


def names_in(*nodes: ast.AST) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


def held_by(node: ast.AST) -> set[str]:
    """The names whose objects may be a part of an expression's value."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in ("len", "range", "int"):
        return set()
    return {node.id} if isinstance(node, ast.Name) else set().union(*map(held_by, ast.iter_child_nodes(node)))


def called_name(node: ast.AST | None) -> str:
    return getattr(node.func, "attr", "") or getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""


def effects(node: ast.AST) -> Iterator[Effect]:
    """The effects of this node alone, without those of the nodes inside it."""
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        yield from _changed(node.value)
    elif isinstance(node, ast.AugAssign):
        yield from _changed(node.target)
    elif isinstance(node, ast.Subscript | ast.Starred):
        yield from _used(node.value)
    elif isinstance(node, ast.For | ast.comprehension):
        yield from _used(node.iter)
    elif isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield from (effect for decorator in node.decorator_list for effect in _used(decorator))
    elif isinstance(node, ast.Call) and (name := called_name(node)) not in _READ_ONLY:
        yield from _changed(node.func.value) if isinstance(node.func, ast.Attribute) else _used(node.func)
        for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
            if name in _CHANGING or name.endswith("_"):
                yield from _changed(argument)
            else:
                yield from (Effect(each, "use", name) for each in held_by(argument))


def _used(node: ast.AST) -> Iterator[Effect]:
    return (Effect(name, "use") for name in held_by(node))


def _changed(node: ast.AST) -> Iterator[Effect]:
    root = node
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    if isinstance(root, ast.Name):
        return iter([Effect(root.id, "change" if root is node else "change a part")])
    return _used(root)


def changes_its_arguments(definition: ast.AST) -> bool:
    """Whether a function, or the constructor of a class, changes an object that it is given."""
    if isinstance(definition, ast.ClassDef):
        return any(changes_its_arguments(each) for each in definition.body if getattr(each, "name", "") == "__init__")
    parts = list(ast.walk(definition))
    own = {part.arg for part in parts if isinstance(part, ast.arg)} - {"self"}
    own.update(*[names_in(part.target) for part in parts if isinstance(part, ast.For) and own & names_in(part.iter)])
    return any(effect.kind != "use" and effect.name in own for part in parts for effect in effects(part))
