"""The earlier cells that a cell needs, found by reading them in order. In doubt, a cell is kept."""

from __future__ import annotations

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dlmagic.export import resources, statements
from dlmagic.export.statements import Statement, magic
from dlmagic.introspect.variables import names_read

_PATH_MAKERS = ("Path", "join", "str", "int", "float", "len", "getenv", "getpass", "input", "abspath", "expanduser")
_TEMPORARY = re.compile(r"mk[ds]?temp|\w*Temporary\w+")
_CONTAINERS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
_TAKE_NO_PYTHON = ("!", "env", "set_env", "writefile", "file", "cd", "pip", "conda", "load_ext", "run")
_REGISTERS_ITSELF = re.compile(r"import (?:\w*plugin|pillow_)\w*")

# A change to a "container" or an "instance" stops at it. Any other "object" may be a part of what it was made from.
Kind = Literal["constant", "container", "instance", "object", "definition", "module"]


class Piece(NamedTuple):
    """A cell, or one statement that can be taken out of it."""

    cell: int
    standalone: str = ""


@dataclass(eq=False)
class Value:
    """What a name was bound to."""

    pieces: set[Piece]  # that made it or may have changed it
    kind: Kind = "object"
    holds: set[Value] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    module: str = ""
    code: ast.stmt | None = None  # the statement that made it, if that has functions in it
    free_names: list[str] = field(default_factory=list)  # the names that those look up when they are called


def needed_cells(earlier: list[str], cell: str) -> tuple[list[str], int]:
    """The sources to run before `cell`, and how many cells are left out, wholly or but for their imports."""
    notebook, parsed = _Notebook(), [statements.split(source) for source in [*earlier, cell]]
    for number, body in enumerate(parsed):
        for statement in body:
            notebook.read(number, statement)
    needed = notebook.needed_by(Piece(len(earlier)))
    sources, whole = [], 0
    for number, (source, body) in enumerate(zip(earlier, parsed, strict=False)):
        parts = [each.standalone for each in body if each.standalone and Piece(number, each.standalone) in needed]
        if Piece(number) in needed or 0 < len(parts) == len(body):
            sources.append(source)
            whole += 1
        elif parts:
            sources.append("\n".join(parts))
    return sources, len(earlier) - whole


class _Notebook:
    """Reads statements in the order in which they ran, and records which pieces each one needs."""

    def __init__(self) -> None:
        self.names: dict[str, Value] = {}
        self.needs: dict[Piece, set[Piece]] = defaultdict(set)
        self.mentions: dict[Piece, set[resources.Resource]] = defaultdict(set)
        self.changed_by: dict[resources.Resource, set[Piece]] = defaultdict(set)
        self.binding_any_name: set[Piece] = set()
        # Of the statement being read:
        self.piece, self.in_subprocess = Piece(0), False
        self.inputs: set[Value] = set()  # these may end up in whatever it makes or changes
        self.input_texts: set[str] = set()
        self.called: set[Value] = set()  # the definitions that it may call

    def needed_by(self, piece: Piece) -> set[Piece]:
        needed: set[Piece] = set()
        self.mentions[piece] |= resources.ALWAYS_MENTIONED
        new = {piece}
        while new:
            needed |= new
            used = {resource for each in new for resource in self.mentions[each]}
            new = set().union(*(self.needs[each] for each in new), *(self.changed_by[each] for each in used)) - needed
        return needed

    def read(self, cell: int, statement: Statement) -> None:
        node, self.piece = statement.node, Piece(cell, statement.standalone)
        self.needs[Piece(cell)].add(self.piece)
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node, statement.always_runs)
            return
        parts, every = list(statements.executed_nodes(node)), _globals_read(node)
        defines = any(isinstance(part, statements.FUNCTIONS) for part in parts)
        now = [name for name in every if not defines or any(getattr(part, "id", "") == name for part in parts)]
        self._record_needs(now, node)
        self.in_subprocess, self.called = statement.in_subprocess, set()
        self.inputs = self._values(statements.held_by(node).intersection(now))
        self.input_texts = self._texts_through(node, self.inputs)
        self._record_effects(parts, now, set())
        if any(map(magic, parts)):  # as in `%dlrun loader`
            self._use(self._values(now))
        self._bind(statement, parts, every if defines else None)

    def _values(self, names: Iterable[str]) -> set[Value]:
        return {self.names[name] for name in names if name in self.names}

    def _reach(self, values: set[Value]) -> set[Value]:
        reached: set[Value] = set()
        while values:
            reached |= values
            values = set().union(*(value.holds | self._values(value.free_names) for value in values)) - reached
        return reached

    def _texts_through(self, node: ast.AST, values: set[Value]) -> set[str]:
        return _texts(node).union(*(value.texts for value in self._reach(values)))

    def _record_needs(self, names: list[str], node: ast.AST) -> None:
        reached = self._reach(self._values(names))
        self.needs[self.piece].update(*(value.pieces for value in reached))
        looked_up = {*names, *(name for value in reached for name in value.free_names)}
        if looked_up - self.names.keys() - vars(builtins).keys() - {"get_ipython"}:
            self.needs[self.piece] |= self.binding_any_name
        modules = {value.module for value in reached} | {self._resolve(part) for part in ast.walk(node)}
        imports = (part for part in ast.walk(node) if isinstance(part, ast.Import | ast.ImportFrom))
        modules |= {name for part in imports for _, name in _imports(part)}
        self.mentions[self.piece] |= resources.mentioned(_texts(node), modules - {""})

    def _resolve(self, node: ast.AST) -> str:
        if isinstance(node, ast.Attribute):
            return (base := self._resolve(node.value)) and f"{base}.{node.attr}"
        if isinstance(node, ast.Subscript):
            return self._resolve(node.value)
        return self.names[node.id].module if isinstance(node, ast.Name) and node.id in self.names else ""

    def _record_effects(self, parts: list[ast.AST], visible: list[str], local_texts: set[str]) -> None:
        """Record what the nodes change. Names that are not `visible` are local, and may hold `local_texts`."""

        def texts(node: ast.AST) -> set[str]:
            names = set(_globals_read(node)) if magic(node) else statements.names_in(node)
            found = self._texts_through(node, self._values(names.intersection(visible)))
            return found | local_texts if names.difference(visible) else found

        for part in parts:
            for resource in resources.changed(part, self._resolve, texts):
                self.changed_by[resource].add(self.piece)
            for name, effect, callee in statements.effects(part):
                if name not in visible or not (value := self.names.get(name)):
                    continue
                code = self.names[callee].code if callee in self.names else None
                if effect != "use" or (code and statements.changes_its_arguments(code)):
                    self._change(value, effect == "change a part")
                if not callee[:1].isupper():  # a constructor only keeps what it is given
                    self._use({value})

    def _change(self, value: Value, deep: bool) -> None:
        if self.in_subprocess or value.kind in ("constant", "module"):
            return
        owner = value.kind != "object" and not deep
        for each in {value} if owner else self._reach({value}):
            if each is value or each.kind not in ("constant", "module", "definition"):
                each.pieces.add(self.piece)
        value.holds |= self.inputs
        value.texts |= self.input_texts

    def _use(self, values: set[Value]) -> None:
        for value in self._reach(values) - self.called:
            if value.kind in ("object", "instance") and not self.in_subprocess:
                value.pieces.add(self.piece)
            if value.code and value not in self.called:
                self.called.add(value)
                self._call(value.code, value.free_names)

    def _call(self, code: ast.stmt, free_names: list[str]) -> None:
        parts = list(ast.walk(code))
        self._record_effects(parts, free_names, self.input_texts | _texts(code))
        for name in (name for part in parts if isinstance(part, ast.Global) for name in part.names):
            self._set(name, Value({self.piece}, holds=self._values(free_names) | self.inputs), always_runs=False)

    def _import(self, node: ast.Import | ast.ImportFrom, always_runs: bool) -> None:
        for name, module in _imports(node):
            self.mentions[self.piece] |= resources.mentioned(set(), {module})
            if name == "*":
                self.binding_any_name.add(self.piece)
                continue
            whole = isinstance(node, ast.Import) and all(each.asname != name for each in node.names)
            value = Value({self.piece}, "module", module=name if whole else module)
            self._set(name, value, always_runs and not (whole and module != name))
        if _REGISTERS_ITSELF.fullmatch(self.piece.standalone):
            self.changed_by[resources.PROCESS].add(self.piece)

    def _bind(self, statement: Statement, parts: list[ast.AST], free_names: list[str] | None) -> None:
        node, kind = statement.node, self._kind(getattr(statement.node, "value", None))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names, kind = [node.name], "definition"
        else:
            loops = [part.target for part in parts if isinstance(part, ast.comprehension)]
            local = statements.names_in(*loops) - statements.names_in(*getattr(node, "targets", []))
            stored = (part.id for part in parts if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load))
            names = [name for name in stored if name not in local]
        if isinstance(node, ast.Delete):  # which may close a file, or end a loader's workers
            self._use(self._values(names))
        if any(getattr(part, "id", "") in ("exec", "globals") for part in parts):
            self.binding_any_name.add(self.piece)
        for name in names:
            value = Value({self.piece}, kind, set(self.inputs), _texts(node))
            if free_names is not None:
                value.code, value.free_names = node, free_names
            self._set(name, value, statement.always_runs)

    def _set(self, name: str, value: Value, always_runs: bool) -> None:
        if not always_runs and (earlier := self.names.get(name)):
            value.holds.add(earlier)
        self.names[name] = value

    def _kind(self, expression: ast.expr | None) -> Kind:
        called = statements.called_name(expression)
        if expression is None or called in ("len", "int"):
            return "constant"
        if isinstance(expression, _CONTAINERS) or called in ("list", "dict", "set", "sorted"):
            return "container"
        parts = list(ast.walk(expression))
        plain = all(value.kind in ("constant", "module") for value in self.inputs)
        calls = {statements.called_name(part) for part in parts} - {"", *_PATH_MAKERS}
        if plain and not any(isinstance(part, _CONTAINERS) for part in parts) and all(map(_TEMPORARY.fullmatch, calls)):
            return "constant"
        return "instance" if called[:1].isupper() else "object"


def _imports(node: ast.Import | ast.ImportFrom) -> list[tuple[str, str]]:
    """Each name that it binds, and the full name of what it imports."""
    source = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return [(each.asname or each.name.partition(".")[0], source + each.name) for each in node.names]


def _globals_read(node: ast.AST) -> list[str]:
    name, line, body = next(filter(None, map(magic, ast.walk(node))), ("", "", ""))
    if name in _TAKE_NO_PYTHON and not isinstance(node, ast.FunctionDef | ast.ClassDef):
        return re.findall(r"[${]([^\W\d]\w*)", line)
    return names_read(ast.unparse(node))


def _texts(node: ast.AST) -> set[str]:
    """The strings in the code. A temporary folder has no name there, so it is given one."""
    parts = list(ast.walk(node))
    strings = {part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)}
    return strings | {f"<{id(part)}>" for part in parts if _TEMPORARY.fullmatch(statements.called_name(part))}
