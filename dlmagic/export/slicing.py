"""The earlier cells that a cell needs, found by reading them in order. In doubt, a cell is kept."""

from __future__ import annotations

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from dlmagic.export import objects, surroundings
from dlmagic.export.statements import Statement, magic, statements
from dlmagic.introspect.variables import names_read

_PATH_MAKERS = ("Path", "join", "str", "int", "float", "len", "getenv", "getpass", "input", "abspath", "expanduser")
_TEMPORARY = re.compile(r"mk[ds]?temp|\w*Temporary\w+")
_CONTAINERS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
_TAKE_NO_PYTHON = ("!", "env", "set_env", "writefile", "file", "cd", "pip", "conda", "load_ext", "run")
_REGISTERS_ITSELF = re.compile(r"import (?:\w*plugin|pillow_)\w*")


class Piece(NamedTuple):
    """A cell, or one statement that can be taken out of it."""

    cell: int
    alone: str = ""


@dataclass(eq=False)
class Thing:
    """What a name was bound to."""

    pieces: set[Piece]  # that made it or may have changed it
    kind: str = "object"  # or "constant", "container", "instance" (which owns its attributes), "definition", "module"
    holds: set[Thing] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    module: str = ""
    code: ast.stmt | None = None  # with functions in it, which look up `later` when they are called
    later: list[str] = field(default_factory=list)


def needed_cells(earlier: list[str], cell: str) -> tuple[list[str], int]:
    """The sources to run before `cell`, and how many cells are left out, wholly or but for their imports."""
    notebook, parsed = _Notebook(), [statements(source) for source in [*earlier, cell]]
    for number, row in enumerate(parsed):
        for statement in row:
            notebook.read(number, statement)
    needed = notebook.needed_by(Piece(len(earlier)))
    sources, whole = [], 0
    for number, (source, row) in enumerate(zip(earlier, parsed, strict=False)):
        parts = [statement.alone for statement in row if statement.alone and Piece(number, statement.alone) in needed]
        if Piece(number) in needed or 0 < len(parts) == len(row):
            sources.append(source)
            whole += 1
        elif parts:
            sources.append("\n".join(parts))
    return sources, len(earlier) - whole


class _Notebook:
    def __init__(self) -> None:
        self.names: dict[str, Thing] = {}
        self.needs: dict[Piece, set[Piece]] = defaultdict(set)
        self.mentions: dict[Piece, set[str]] = defaultdict(set)
        self.affecting: dict[str, set[Piece]] = defaultdict(set)  # by topic
        self.binding_any_name: set[Piece] = set()
        # Of the statement being read:
        self.piece, self.isolated = Piece(0), False
        self.given: set[Thing] = set()  # these may end up in whatever it makes or changes
        self.given_texts: set[str] = set()
        self.entered: set[Thing] = set()  # the definitions that it may call

    def needed_by(self, piece: Piece) -> set[Piece]:
        needed: set[Piece] = set()
        self.mentions[piece] |= surroundings.ALWAYS_MENTIONED
        new = {piece}
        while new:
            needed |= new
            topics = {topic for each in new for topic in self.mentions[each]}
            new = set().union(*(self.needs[each] for each in new), *(self.affecting[each] for each in topics)) - needed
        return needed

    def read(self, cell: int, statement: Statement) -> None:
        node, self.piece = statement.node, Piece(cell, statement.alone)
        self.needs[Piece(cell)].add(self.piece)
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node, statement.certain)
            return
        parts, every = list(objects.running(node)), _globals_read(node)
        defines = any(isinstance(part, objects.FUNCTIONS) for part in parts)
        now = [name for name in every if not defines or any(getattr(part, "id", "") == name for part in parts)]
        self._need(now, node)
        self.isolated, self.entered = statement.isolated, set()
        self.given = self._things(objects.held_by(node).intersection(now))
        self.given_texts = _texts(node).union(*(thing.texts for thing in self._reach(self.given)))
        self._run(parts, now, set())
        if any(map(magic, parts)):  # as in `%dlrun loader`
            self._use(self._things(now))
        self._bind(statement, parts, every if defines else None)

    def _things(self, names: Iterable[str]) -> set[Thing]:
        return {self.names[name] for name in names if name in self.names}

    def _reach(self, things: set[Thing]) -> set[Thing]:
        reached: set[Thing] = set()
        while things:
            reached |= things
            things = set().union(*(thing.holds | self._things(thing.later) for thing in things)) - reached
        return reached

    def _need(self, names: list[str], node: ast.AST) -> None:
        reached = self._reach(self._things(names))
        self.needs[self.piece].update(*(thing.pieces for thing in reached))
        looked_up = {*names, *(name for thing in reached for name in thing.later)}
        if looked_up - self.names.keys() - vars(builtins).keys() - {"get_ipython"}:
            self.needs[self.piece] |= self.binding_any_name
        modules = {thing.module for thing in reached} | {self._resolve(part) for part in ast.walk(node)}
        modules |= {
            name
            for part in ast.walk(node)
            if isinstance(part, ast.Import | ast.ImportFrom)
            for _, name in _imports(part)
        }
        self.mentions[self.piece] |= surroundings.mentioned(_texts(node), modules - {""})

    def _resolve(self, node: ast.AST) -> str:
        if isinstance(node, ast.Attribute):
            return (base := self._resolve(node.value)) and f"{base}.{node.attr}"
        if isinstance(node, ast.Subscript):
            return self._resolve(node.value)
        return self.names[node.id].module if isinstance(node, ast.Name) and node.id in self.names else ""

    def _run(self, parts: list[ast.AST], visible: list[str], local_texts: set[str]) -> None:
        """Note what the parts change. Names that are not `visible` are a function's own, and may hold `local_texts`."""

        def texts(node: ast.AST) -> set[str]:
            names = set(_globals_read(node)) if magic(node) else objects.names_in(node)
            found = _texts(node).union(
                *(thing.texts for thing in self._reach(self._things(names.intersection(visible))))
            )
            return found | local_texts if names.difference(visible) else found

        for part in parts:
            for topic in surroundings.affected(part, self._resolve, texts):
                self.affecting[topic].add(self.piece)
            for name, depth, callee in objects.touches(part):
                if name not in visible or not (thing := self.names.get(name)):
                    continue
                code = self.names[callee].code if callee in self.names else None
                if depth or (code and objects.changes_its_arguments(code)):
                    self._change(thing, depth == 2)
                if not callee[:1].isupper():  # a constructor only keeps what it is given
                    self._use({thing})

    def _change(self, thing: Thing, deep: bool) -> None:
        if self.isolated or thing.kind in ("constant", "module"):
            return
        owner = thing.kind != "object" and not deep
        for each in {thing} if owner else self._reach({thing}):
            if each is thing or each.kind not in ("constant", "module", "definition"):
                each.pieces.add(self.piece)
        thing.holds |= self.given
        thing.texts |= self.given_texts

    def _use(self, things: set[Thing]) -> None:
        for thing in self._reach(things) - self.entered:
            if thing.kind in ("object", "instance") and not self.isolated:
                thing.pieces.add(self.piece)
            if thing.code and thing not in self.entered:
                self.entered.add(thing)
                self._call(thing.code, thing.later)

    def _call(self, code: ast.stmt, later: list[str]) -> None:
        parts = list(ast.walk(code))
        self._run(parts, later, self.given_texts | _texts(code))
        for name in (name for part in parts if isinstance(part, ast.Global) for name in part.names):
            self._set(name, Thing({self.piece}, holds=self._things(later) | self.given), certain=False)

    def _import(self, node: ast.Import | ast.ImportFrom, certain: bool) -> None:
        for name, module in _imports(node):
            self.mentions[self.piece] |= surroundings.mentioned(set(), {module})
            if name == "*":
                self.binding_any_name.add(self.piece)
                continue
            whole = isinstance(node, ast.Import) and all(each.asname != name for each in node.names)
            thing = Thing({self.piece}, "module", module=name if whole else module)
            self._set(name, thing, certain and not (whole and module != name))
        if _REGISTERS_ITSELF.fullmatch(self.piece.alone):
            self.affecting[surroundings.EVERYTHING].add(self.piece)

    def _bind(self, statement: Statement, parts: list[ast.AST], later: list[str] | None) -> None:
        node = statement.node
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names, kind = [node.name], "definition"
        else:
            inner = {
                name for part in parts if isinstance(part, ast.comprehension) for name in objects.names_in(part.target)
            }
            stored = (part.id for part in parts if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load))
            names = [name for name in stored if name not in inner or name in objects.names_in(_targets(node))]
            kind = self._kind(getattr(node, "value", None))
        if isinstance(node, ast.Delete):  # which may close a file, or end a loader's workers
            self._use(self._things(names))
        if any(getattr(part, "id", "") in ("exec", "globals") for part in parts):
            self.binding_any_name.add(self.piece)
        for name in names:
            thing = Thing({self.piece}, kind, set(self.given), _texts(node))
            if later is not None:
                thing.code, thing.later = node, later
            self._set(name, thing, statement.certain)

    def _set(self, name: str, thing: Thing, certain: bool) -> None:
        if not certain and (earlier := self.names.get(name)):
            thing.holds.add(earlier)
        self.names[name] = thing

    def _kind(self, value: ast.expr | None) -> str:
        called = objects.called_name(value)
        if value is None or called in ("len", "int"):
            return "constant"
        if isinstance(value, _CONTAINERS) or called in ("list", "dict", "set", "sorted"):
            return "container"
        parts = list(ast.walk(value))
        plain = all(thing.kind in ("constant", "module") for thing in self.given)
        calls = {objects.called_name(part) for part in parts} - {"", *_PATH_MAKERS}
        if plain and not any(isinstance(part, _CONTAINERS) for part in parts) and all(map(_TEMPORARY.fullmatch, calls)):
            return "constant"
        return "instance" if called[:1].isupper() else "object"


def _targets(node: ast.stmt) -> ast.AST:
    return ast.Tuple(getattr(node, "targets", []))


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
    """A temporary folder has no name in the code, so it is given one."""
    parts = list(ast.walk(node))
    strings = {part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)}
    return strings | {f"<{id(part)}>" for part in parts if _TEMPORARY.fullmatch(objects.called_name(part))}
