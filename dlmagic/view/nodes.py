"""The parts that a view is built from. `markup` turns a tree of them into HTML, and `widgets` keeps one live.

A live panel replaces only the leaves that changed. So whatever a reader may select or open goes in a leaf apart
from whatever ticks.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dlmagic.view.charts import Picture


class Piece:
    """A leaf: one macro of a template, with its arguments."""

    def __init__(self, macro: str, **arguments: Any) -> None:
        self.template, self.macro = macro.split(".")
        self.arguments = arguments


class Cell(NamedTuple):
    text: str = ""
    tone: str = ""  # "good", "busy", "warn", "bad" or "quiet"; the text must say it too
    picture: Picture | None = None


class Column(NamedTuple):
    title: str
    kind: str = "text"  # or "number", "code", "status", "chart"
    hint: str = ""


@dataclass
class Table:
    columns: list[Column]
    rows: list[list[Cell]]
    steady: int = 0  # leading columns that seldom change; a live panel updates the others without them

    def without_empty_columns(self) -> Table:
        used = [n for n in range(len(self.columns)) if any(row[n].text or row[n].picture for row in self.rows)]
        rows = [[row[n] for n in used] for row in self.rows]
        return Table([self.columns[n] for n in used], rows, sum(n < self.steady for n in used))

    def part(self, columns: slice) -> Table:
        return Table(self.columns[columns], [row[columns] for row in self.rows])


@dataclass
class Stack:
    """Nodes in order, each under a key that it keeps from one update to the next. `None` is left out."""

    items: dict[str, Node | None] = field(default_factory=dict)
    css: str = ""

    def present(self) -> dict[str, Node]:
        return {key: node for key, node in self.items.items() if node}

    def __bool__(self) -> bool:
        return any(self.items.values())


@dataclass
class Fold:
    title: str
    body: Node
    open: bool = False
    ticking: bool = False  # its title may change during a run

    def __bool__(self) -> bool:
        return bool(self.body)


Node = Piece | Table | Stack | Fold


def paragraph(text: str, css: str = "") -> Piece | None:
    return Piece("basics.paragraph", text=text, css=css) if text else None


def aside(text: str) -> Piece | None:
    return paragraph(text, "dlm-quiet")
