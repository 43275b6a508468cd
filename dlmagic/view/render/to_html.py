"""Nodes as HTML, through a template that escapes, masks and cleans every value."""

from __future__ import annotations

import base64
import functools
import re
from importlib import resources
from typing import Any, get_args

from markupsafe import Markup

from dlmagic.view.charts import WIDTH, Picture
from dlmagic.view.nodes import Node, StackStyle, stack
from dlmagic.view.safe import clean

_CLASSES: dict[StackStyle, str] = {
    "": "",
    "page": "dlm tex2jax_ignore mathjax_ignore",  # or MathJax would typeset what lies between two dollar signs
    "card-bad": "dlm-card dlm-card-bad",
    "card-warn": "dlm-card dlm-card-warn",
    "ticking-fold": "dlm-fold dlm-ticking",
}


def classes(style: StackStyle) -> str:
    return _CLASSES.get(style, f"dlm-{style}")


def render(node: Node, live: bool = False) -> str:
    """`live` is for the value of a widget that is updated."""
    return str(_macros().draw(node, live))


def fragment(*parts: Node | None) -> str:
    """A framed report with its stylesheet, for a notebook's output."""
    return stylesheet("report") + render(stack(*parts, style="page"))


def page(title: str, footer: str, *parts: Node | None) -> str:
    return str(_macros().page(title, Markup(fragment(*parts)), footer))


@functools.cache
def stylesheet(*names: str) -> str:
    css = re.sub(r"/\*.*?\*/", "", "".join(_source(f"{name}.css") for name in names), flags=re.DOTALL)
    # The class is repeated to outweigh a front end's own rules for tables, code and paragraphs.
    return "<style>" + re.sub(r"\.dlm(?![\w-])", ".dlm" * 3, " ".join(css.split())) + "</style>"


def _source(name: str) -> str:
    return (resources.files("dlmagic.view") / "templates" / name).read_text(encoding="utf-8")


@functools.cache
def _macros() -> Any:
    import jinja2  # not above: a text report starts faster without it

    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: clean(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.tests.update({kind.__name__: lambda node, kind=kind: type(node) is kind for kind in get_args(Node)})
    environment.filters.update(
        classes=classes,
        picture=_picture,
        lines=lambda text: Markup("<br>").join(clean(text).split("\n")),
        inline_code=lambda escaped: Markup(re.sub(r"`([^`<]+)`", r"<code>\1</code>", str(escaped))),
        base64=lambda file: Markup(base64.b64encode(file).decode()),  # a part of a plain string might be masked
    )
    return environment.from_string(_source("nodes.html"), {"zip": zip}).module


def _picture(picture: Picture, live: bool) -> Markup:
    """Inline SVG when live, where a replaced image would flicker; else an image, which an untrusted notebook keeps."""
    svg = (
        f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {picture.width or WIDTH} {picture.height}' "
        f"preserveAspectRatio='none' fill='none' aria-hidden='true'>{''.join(picture.shapes)}</svg>"
    )
    box = f"width:{f'{picture.width}px' if picture.width else '100%'};height:{picture.height}px"
    if live:
        frame = Markup('<span class="dlm-picture" role="img" aria-label="{}" style="{}">{}</span>')
        return frame.format(picture.label, box, Markup(svg))
    image = Markup('<img class="dlm-picture" alt="{}" style="{}" src="data:image/svg+xml,{}">')
    return image.format(picture.label, box, Markup(svg.replace("#", "%23").replace("<", "%3C").replace(">", "%3E")))
