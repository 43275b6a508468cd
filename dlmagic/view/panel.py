"""The interactive panel."""

from __future__ import annotations

from IPython.display import display

from dlmagic.record.model import Run
from dlmagic.view import html, text


def show(run: Run) -> None:
    display({"text/html": html.render(run), "text/plain": text.render(run)}, raw=True)
