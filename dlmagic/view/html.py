"""The report as HTML."""

from __future__ import annotations

from markupsafe import escape

from dlmagic.record.model import Run
from dlmagic.view import text


def render(run: Run, *, with_error: bool = True) -> str:
    return f"<pre>{escape(text.render(run, with_error=with_error))}</pre>"


def page(run: Run) -> str:
    return f'<!doctype html><meta charset="utf-8"><title>dlmagic</title>{render(run)}'
