"""The lists of files that a dataset takes its samples from."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from dlmagic.introspect import arrays, code, objects, origins, subscripts


class FileList(NamedTuple):
    name: str  # such as ".images" or ".pairs[i][1]"
    rows: Any
    column: Any  # None if each row is a path
    folder: str | None  # what the paths start from; None if that was not found, or could be several

    def path(self, index: int) -> str:
        row = origins.row_of(self.rows, index)
        text = objects.text_of(row if self.column is None else origins.row_of(row, self.column))
        return os.path.join(self.folder, text) if self.folder and text else text


def of(dataset: Any) -> list[FileList]:
    """Those that its `__getitem__` looks up by the index."""
    stored, found = objects.attributes(dataset), []
    for name in subscripts.indexed(type(dataset)):
        rows = stored.get(name)
        if type(rows) not in (list, tuple) and not (
            arrays.is_array(rows) and arrays.dtype_of(rows) in ("str", "object")
        ):
            continue
        first = origins.row_of(rows, 0)
        is_record = objects.container_base(type(first)) in (list, tuple, dict)
        for column, value in objects.items(first, 8) if is_record else [(None, first)]:
            if origins.as_file(value):
                listed = FileList(
                    f".{name}[i][{objects.brief(column)}]" if is_record else f".{name}", rows, column, None
                )
                found.append(listed._replace(folder=_folder_of(listed, dataset)))
    for name, is_by_position in subscripts.mentioned(type(dataset)).items():
        table = stored.get(name)
        for column, rows in code.adapter_for(type(table)).file_columns(table, is_by_position, origins.as_file).items():
            listed = FileList(f".{name}[{column!r}]", rows, None, None)
            found.append(listed._replace(folder=_folder_of(listed, dataset)))
    return found


def _folder_of(listed: FileList, dataset: Any) -> str | None:
    constants = code.lookup(type(dataset), "__getitem__").__code__.co_consts
    texts = {"", *filter(None, map(objects.text_of, (*objects.attributes(dataset).values(), *constants)))}
    ends = listed.path(0), listed.path(len(listed.rows) - 1)
    if os.path.isabs(ends[0]):
        return "" if os.path.isfile(ends[0]) else None
    candidates = {os.path.abspath(text): text for text in texts if len(text) < 400 and "\0" not in text}
    fitting = [text for text in candidates.values() if all(os.path.isfile(os.path.join(text, end)) for end in ends)]
    return fitting[0] if len(fitting) == 1 else None
