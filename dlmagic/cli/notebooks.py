"""Reads a notebook's code cells."""

from __future__ import annotations

from typing import Any

import nbformat

from dlmagic.cli import UsageError
from dlmagic.launch.script.program import CodeCell
from dlmagic.record import storage
from dlmagic.record.codec import RecordError

MAX_BYTES = 256 << 20  # outputs make notebooks large
MAX_DEPTH = 128


def read_cells(file: str) -> list[CodeCell]:
    try:
        data = storage.read_json(file, "notebook", MAX_BYTES, MAX_DEPTH, max_counts={})
    except RecordError as error:
        raise UsageError(error) from None
    version = data.get("nbformat") if isinstance(data, dict) else None
    if type(version) is not int:
        raise UsageError(f"{file} is not a notebook: it has no nbformat version.")
    if version not in nbformat.versions:
        raise UsageError(f"{file} has nbformat {version}, and versions up to {nbformat.current_nbformat} can be read.")
    try:
        # Not nbformat.reads: it checks every output against the schema, and notebooks that fail that still run.
        notebook = nbformat.versions[version].to_notebook_json(data, minor=data.get("nbformat_minor", 0))
        language = _language(notebook.metadata)
        cells = _code_cells(notebook)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{file} is not a valid notebook: a part is missing or of the wrong type ({error}).") from None
    if "python" not in language.lower():
        raise UsageError(f"{file} is a notebook in {language}, and dlmagic runs only Python.")
    return cells


def _language(metadata: Any) -> str:
    named = (metadata.get("kernelspec") or {}).get("language") or (metadata.get("language_info") or {}).get("name")
    return str(named or "python")


def _code_cells(notebook: Any) -> list[CodeCell]:
    # Upgrading an old notebook would convert its outputs too, and can fail on them.
    old = notebook.nbformat < 4
    every = [cell for sheet in notebook.worksheets for cell in sheet.cells] if old else notebook.cells
    if not isinstance(every, list):
        raise TypeError("cells")
    cells: list[CodeCell] = []
    for cell in every:
        tags = cell.get("metadata", {}).get("tags") or ()
        if cell.cell_type == "code" and "skip-execution" not in tags:
            source = (cell.input if old else cell.source).replace("\r\n", "\n")
            if source.strip():
                cells.append(CodeCell(source, "raises-exception" in tags))
    return cells
