"""Keeps a tree of stock widgets equal to a tree of nodes, disturbing the page as little as it can.

Setting an HTML widget's value resets what is selected, scrolled or open inside it, and changing a box's children
rebuilds every child after the first difference. So only changed leaves are set, and a box only ever gains children:
they are ordered and hidden by their layout.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import ipywidgets

from dlmagic.view import markup
from dlmagic.view.nodes import Fold, Node, Piece, Stack, Table, aside


class Workshop:
    """Makes widgets, and closes them all. They share layouts and a style, each of which costs as much as a widget."""

    def __init__(self) -> None:
        self._made: list[Any] = []
        self._layouts: dict[int | None, Any] = {}
        self._style: dict[str, Any] = {}

    def layout(self, position: int | None) -> Any:
        """For the child at `position`; None hides it."""
        if position not in self._layouts:
            layout = ipywidgets.Layout(display="none") if position is None else ipywidgets.Layout(order=str(position))
            self._layouts[position] = layout
            self._made.append(layout)
        return self._layouts[position]

    def make(self, kind: Any, css: str = "", position: int | None = 0, **traits: Any) -> Any:
        widget = kind(layout=self.layout(position), _dom_classes=css.split(), **traits)
        self._made.append(widget)
        return widget

    def html(self, value: str, position: int | None = 0) -> Any:
        widget = self.make(ipywidgets.HTML, position=position, value=value, **self._style)
        if not self._style:
            self._style = {"style": widget.style}
            self._made.insert(0, widget.style)
        return widget

    def close(self) -> None:
        while self._made:
            self._made.pop().close()


def _as_stack(node: Node) -> Stack | None:
    """The box that stands for a node, or None for a leaf."""
    if isinstance(node, Stack):
        return node
    if isinstance(node, Fold):
        # The handle is an empty <details> that is set once; panel.css hides the body while it is closed.
        handle = Piece("basics.fold", title="" if node.ticking else node.title, body="", open=node.open)
        if node.ticking:
            return Stack({"handle": handle, "title": aside(node.title), "body": node.body}, "dlm-fold dlm-ticking")
        return Stack({"handle": handle, "body": node.body}, "dlm-fold")
    if isinstance(node, Table) and 0 < node.steady < len(node.columns):
        return Stack(
            {"steady": node.part(slice(node.steady)), "rest": node.part(slice(node.steady, None))}, "dlm-split"
        )
    return None


@dataclass
class _Child:
    widget: Any
    mirror: Mirror | None = None


@dataclass
class Mirror:
    """One box and everything in it."""

    workshop: Workshop
    box: Any = None
    _children: dict[tuple[str, str | None], _Child] = field(default_factory=dict)
    _first_open: dict[str, bool] = field(default_factory=dict)

    def show(self, stack: Stack, position: int = 0) -> Any:
        shown = {self._place(key, node, n) for n, (key, node) in enumerate(stack.items.items()) if node}
        for key, child in self._children.items():
            if key not in shown:
                child.widget.layout = self.workshop.layout(None)
        widgets = tuple(child.widget for child in self._children.values())
        if self.box is None:
            self.box = self.workshop.make(ipywidgets.VBox, f"dlm-stack {stack.css}", position, children=widgets)
        elif widgets != self.box.children:
            self.box.children = widgets
        return self.box

    def _place(self, name: str, node: Node, position: int) -> tuple[str, str | None]:
        if isinstance(node, Fold):  # once it is shown, it is the reader's to open and close
            node = replace(node, open=self._first_open.setdefault(name, node.open))
        stack = _as_stack(node)
        key = name, None if stack is None else stack.css
        child = self._children.get(key)
        if stack is not None:
            mirror = child.mirror if child and child.mirror else Mirror(self.workshop)
            child = self._children[key] = _Child(mirror.show(stack, position), mirror)
        else:
            value = str(markup.render(node, live=True))
            if child is None:
                child = self._children[key] = _Child(self.workshop.html(value, position))
            elif child.widget.value != value:
                child.widget.value = value
        if child.widget.layout is not (layout := self.workshop.layout(position)):
            child.widget.layout = layout
        return key
