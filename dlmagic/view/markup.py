"""Nodes as HTML, through templates that escape, mask and clean every value."""

from __future__ import annotations

import functools
import re
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from dlmagic.view.charts import Picture
from dlmagic.view.nodes import Fold, Node, Piece, Table
from dlmagic.view.safe import clean, clip

# MathJax would otherwise typeset whatever lies between two dollar signs in a message.
ROOT_CLASSES = "dlm tex2jax_ignore mathjax_ignore"


def _shown(value: Any) -> Any:
    return clean(value) if type(value) is str else value


def _lines(text: str) -> Markup:
    return Markup("<br>").join(clean(text).split("\n"))


def _inline_code(escaped: Markup) -> Markup:
    """Findings quote code between backticks."""
    return Markup(re.sub(r"`([^`<]+)`", r"<code>\1</code>", str(escaped)))


def _picture(picture: Picture, live: bool) -> Markup:
    """An untrusted notebook drops inline SVG and keeps images; an image that is replaced live would flicker."""
    box = f"width:{f'{picture.width}px' if picture.width else '100%'};height:{picture.height}px"
    if live:
        frame = Markup('<span class="dlm-picture" role="img" aria-label="{}" style="{}">{}</span>')
        return frame.format(picture.label, box, Markup(picture.svg))
    source = Markup(picture.svg.replace("#", "%23").replace("<", "%3C").replace(">", "%3E"))
    image = Markup('<img class="dlm-picture" alt="{}" style="{}" src="data:image/svg+xml,{}">')
    return image.format(picture.label, box, source)


@functools.cache
def _macros(template: str, live: bool) -> Any:
    environment = jinja2.Environment(
        autoescape=True, finalize=_shown, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(clip=clip, lines=_lines, inline_code=_inline_code)
    environment.filters["picture"] = functools.partial(_picture, live=live)
    return environment.from_string(_source(f"{template}.html"), globals={"live": live}).module


def _source(name: str) -> str:
    return (resources.files("dlmagic.view") / "templates" / name).read_text(encoding="utf-8")


@functools.cache
def stylesheet(*names: str) -> Markup:
    css = re.sub(r"/\*.*?\*/", "", "".join(_source(f"{name}.css") for name in names), flags=re.DOTALL)
    # The class is repeated to outweigh a front end's own rules for tables, code and paragraphs.
    return Markup("<style>{}</style>").format(Markup(re.sub(r"\.dlm(?![\w-])", ".dlm" * 3, " ".join(css.split()))))


def render(node: Node, live: bool = False) -> Markup:
    if isinstance(node, Piece):
        return getattr(_macros(node.template, live), node.macro)(**node.arguments)
    basics = _macros("basics", live)
    if isinstance(node, Table):
        return basics.table(node)
    if isinstance(node, Fold):
        return basics.fold(node.title, render(node.body, live), node.open)
    return basics.stack([render(item, live) for item in node.present().values()], node.css)
