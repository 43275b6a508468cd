"""Keeps a tree of stock widgets equal to a tree of nodes, disturbing the page as little as it can.

Setting an HTML widget's value resets what is selected, scrolled or open inside it, and changing a box's children
rebuilds every child after the first difference. So only changed leaves are set, and a box only ever gains children:
they are ordered and hidden by their layout.
"""

from __future__ import annotations

from typing import Any

import ipywidgets

from dlmagic.view.nodes import ByOutput, Fold, Node, Stack, StackStyle, Table, aside, stack
from dlmagic.view.render import to_html

_Key = tuple[str, StackStyle | None]  # a node's key in its stack, and its box's style; None for a leaf


class WidgetFactory:
    """Makes widgets, and closes them all. They share layouts and a style, each of which costs as much as a widget."""

    def __init__(self) -> None:
        self._made: list[Any] = []
        self._layouts: dict[int | None, Any] = {}
        self._style: dict[str, Any] = {}

    def layout(self, position: int | None) -> Any:
        """The layout that puts a child at `position`, or hides it for None."""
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


class LiveBox:
    """A box of widgets that is updated to show one stack after another."""

    def __init__(self, factory: WidgetFactory) -> None:
        self._factory = factory
        self._box: Any = None
        self._children: dict[_Key, Any] = {}
        self._inner_boxes: dict[_Key, LiveBox] = {}
        self._first_open: dict[str, bool] = {}

    def show(self, content: Stack, position: int = 0) -> Any:
        shown = {self._place(name, node, n) for n, (name, node) in enumerate(content.items.items()) if node}
        for key, child in self._children.items():
            if key not in shown:
                child.layout = self._factory.layout(None)
        children = tuple(self._children.values())
        if self._box is None:
            css = f"dlm-stack {to_html.classes(content.style)}"
            self._box = self._factory.make(ipywidgets.VBox, css, position, children=children)
        elif children != self._box.children:
            self._box.children = children
        return self._box

    def _place(self, name: str, node: Node, position: int) -> _Key:
        if isinstance(node, ByOutput) and node.html:
            node = node.html
        if isinstance(node, Fold):  # once it is shown, it is the reader's to open and close
            node = node._replace(open=self._first_open.setdefault(name, node.open))
        inner = _as_stack(node)
        key = name, None if inner is None else inner.style
        if inner is not None:
            self._children[key] = self._inner_boxes.setdefault(key, LiveBox(self._factory)).show(inner, position)
        else:
            value = to_html.render(node, live=True)
            if key not in self._children:
                self._children[key] = self._factory.html(value, position)
            elif self._children[key].value != value:
                self._children[key].value = value
        if self._children[key].layout is not (layout := self._factory.layout(position)):
            self._children[key].layout = layout
        return key


def _as_stack(node: Node) -> Stack | None:
    """The box that stands for a node, or None for a leaf."""
    if isinstance(node, Fold) and node.body is not None:
        # The handle is an empty <details> that is set once; panel.css hides the body while it is closed.
        handle = Fold("" if node.ticking else node.title, None, node.open)
        if node.ticking:
            return stack(handle, aside(node.title), node.body, style="ticking-fold")
        return stack(handle, node.body, style="fold")
    if isinstance(node, Table) and 0 < node.steady < len(node.columns):
        columns = list(node.columns.items())
        return stack(Table(dict(columns[: node.steady])), Table(dict(columns[node.steady :])), style="split")
    return node if isinstance(node, Stack) else None
