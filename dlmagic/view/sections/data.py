"""What a batch holds: each field's shape, dtype and range, and thumbnails of images."""

from __future__ import annotations

import base64

from markupsafe import Markup

from dlmagic import wording
from dlmagic.record.model import Loader, Run
from dlmagic.record.samples import Field, Variant
from dlmagic.view.nodes import Cell, Column, Fold, Piece, Stack, Table, aside
from dlmagic.view.safe import one_line
from dlmagic.view.sections.notes import coverage

_PNG = b"\x89PNG\r\n\x1a\n"
_MAX_THUMBNAILS = 16
_MAX_THUMBNAIL_LENGTH = 100_000
_COLUMNS = [Column("Field", "code"), Column("Type", "code"), Column("Shape", "code"), Column("Dtype", "code")]
_COLUMNS += [Column("Range", "code", "Over the values that were checked"), Column("Remarks")]


def is_png(encoded: str) -> bool:
    try:
        return len(encoded) <= _MAX_THUMBNAIL_LENGTH and base64.b64decode(encoded, validate=True).startswith(_PNG)
    except ValueError:
        return False


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) < 1e15 and value == round(value) else f"{value:.4g}"


def _range(field: Field) -> str:
    return "" if field.low is None or field.high is None else f"{_number(field.low)} to {_number(field.high)}"


def _remarks(loader: Loader, field: Field, variant: Variant) -> str:
    remarks = ["shape varies"] * field.ragged + ["requires grad"] * variant.requires_grad
    if len(field.variants) > 1:
        example = f", such as sample {one_line(str(variant.examples[0].index), 24)}" if variant.examples else ""
        remarks.append(f"{variant.count:,} seen{example}")
    for odd in loader.content.non_finite:
        if odd.path == field.path:
            found = (("NaN", odd.nan), ("infinity", odd.infinite))
            remarks += [f"{name} in {wording.counted(number, 'sample')}" for name, number in found if number]
    return "; ".join(remarks)


def _table(loader: Loader, fields: list[Field], whole: str) -> Table:
    rows = [
        [
            Cell(whole + one_line(field.path)),
            Cell(one_line(variant.type)),
            Cell("" if variant.shape is None else one_line(str(tuple(variant.shape)))),
            Cell("" if variant.role == "mapping" and len(field.variants) == 1 else one_line(variant.dtype)),
            Cell(_range(field)),
            Cell(_remarks(loader, field, variant)),
        ]
        for field in fields
        for variant in field.variants or [Variant()]
    ]
    return Table(_COLUMNS, rows, steady=4).without_empty_columns()


def node(run: Run, loader: Loader) -> Stack:
    content = loader.content
    failures = [loader.failure, *(worker.failure for worker in loader.workers)]
    failed = next((failure.fields for failure in failures if failure and failure.fields), [])
    if not (content.batch_fields or content.fields or failed):
        return Stack()
    stack = Stack({"batch": _table(loader, content.batch_fields, "batch") if content.batch_fields else None})
    for whole, fields in (("batch", content.batch_fields), ("sample", content.fields)):
        for field in fields:
            images = [Markup(image) for image in field.thumbnails[:_MAX_THUMBNAILS] if is_png(image)]  # only base64
            if images:
                name = whole + one_line(field.path)
                stack.items[f"images {name}"] = Piece("charts.thumbnails", name=name, images=images)
    if failed:
        stack.items["failed"] = Fold("Samples of the batch that failed", _table(loader, failed, "sample"), open=True)
    if content.fields:
        samples = _table(loader, content.fields, "sample")
        stack.items["samples"] = Fold("Samples before collation", samples, open=not content.batch_fields)
    stack.items["coverage"] = aside(coverage([loader]))
    return stack
