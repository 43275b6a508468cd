"""How a command's result shows itself: one list of blocks, as HTML through the views' templates or as text."""

from __future__ import annotations

import abc
import textwrap
from typing import NamedTuple

from dlmagic.view import markup, text
from dlmagic.view.nodes import Node, Piece, Stack, Table, aside, paragraph
from dlmagic.view.safe import clean
from dlmagic.view.sections.findings import Passage


class Headline(NamedTuple):
    word: str
    tone: str
    sentence: str


class Title(NamedTuple):
    text: str


class Listing(NamedTuple):
    text: str


class Aside(NamedTuple):
    text: str


Block = str | Title | Listing | Aside | Table


class Report(abc.ABC):
    @abc.abstractmethod
    def _headline(self) -> Headline: ...

    @abc.abstractmethod
    def _blocks(self) -> list[Block]: ...

    def _repr_html_(self) -> str:
        nodes = [Piece("findings.verdict", verdict=self._headline()), *map(_node, self._blocks())]
        page = Stack({str(position): node for position, node in enumerate(nodes)}, markup.ROOT_CLASSES)
        return str(markup.stylesheet("report") + markup.render(page))

    def __repr__(self) -> str:
        headline = self._headline()
        return clean("\n".join([f"{headline.word}: {headline.sentence}", *filter(None, map(_text, self._blocks()))]))


def _node(block: Block) -> Node | None:
    if isinstance(block, Table):
        return block
    if isinstance(block, Listing):
        return Piece("findings.prose", passages=[Passage(block.text, True)], lead="")
    if isinstance(block, Aside):
        return aside(block.text)
    return paragraph(block.text, "dlm-title") if isinstance(block, Title) else paragraph(block)


def _text(block: Block) -> str:
    if isinstance(block, Table):
        return textwrap.indent(text.plain_table(block), "  ")
    if isinstance(block, Listing):
        return textwrap.indent(block.text, "    ")
    if isinstance(block, Title):
        return f"\n{block.text}"
    return block.text if isinstance(block, Aside) else block
