"""Following an index through torch's wrappers to the dataset and file behind it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from dlmagic import adapters
from dlmagic.introspect import arrays, code, objects
from dlmagic.record import secrets
from dlmagic.record.model import Identity
from dlmagic.record.samples import Origin


def plain_index(index: Any) -> int | str:
    if type(index) is int and abs(index) < 2**63:
        return index
    if arrays.is_numpy_scalar(index) or arrays.is_array(index):
        array = arrays.view(index) if arrays.is_array(index) else index
        if array is not None and array.ndim == 0 and array.dtype.kind in "iu":
            return plain_index(int(array))
    return objects.brief(index)


def row_of(rows: Any, index: Any) -> Any:
    """`rows[index]` for builtin containers and arrays; None where it is absent or would run the user's code."""
    base = objects.container_base(type(rows))
    try:
        if base is dict:
            return dict.get(rows, index)
        if base in (list, tuple) or type(rows) is range:
            return (base or range).__getitem__(rows, index)
        return arrays.view(rows)[index] if arrays.is_array(rows) else None
    except (IndexError, TypeError):
        return None


@code.per_class
def _adapter_of_getitem(cls: type) -> adapters.Adapter:
    """A subclass with its own `__getitem__` may map indices in any way."""
    return adapters.for_classes([base for base in cls.__mro__ if "__getitem__" in vars(base)][:1])


def descend(dataset: Any, index: int | str) -> tuple[Any, str, int | str]:
    """Follows an index through wrappers. Returns the innermost dataset, its path, and the index in it."""
    path = "dataset"
    for _ in range(16):
        if type(index) is not int or not (inner := _adapter_of_getitem(type(dataset)).inner(dataset, index)):
            break
        inner_index = inner.position if inner.indices is None else row_of(inner.indices, inner.position)
        if inner_index is None:
            break
        dataset, path, index = inner.dataset, path + inner.path, plain_index(inner_index)
    return dataset, path, index


def as_users(loader: Any, dataset: Any) -> tuple[Any, Any]:
    """The loader and the dataset that the user knows, where a library gives torch stand-ins."""
    return code.adapter_for(type(dataset)).made_from(dataset) or (loader, dataset)


def identity(dataset: Any) -> Identity:
    known = as_users(None, dataset)[1]
    return Identity(type(known).__name__, hex(id(known)))


def resolve(dataset: Any, index: Any, stream: bool = False) -> Origin:
    index = plain_index(index)
    if stream:
        return Origin(index, type(dataset).__name__, "dataset", index)
    leaf, path, inner = descend(dataset, index)
    return Origin(index, type(leaf).__name__, path, inner, next(_listed_files(leaf, inner), ""))


def files_of(dataset: Any, index: int | str) -> list[str]:
    """The paths that lists of the innermost dataset give for this index."""
    leaf, _, inner = descend(dataset, index)
    return list(dict.fromkeys(_listed_files(leaf, inner)))[:4]


def _listed_files(dataset: Any, index: int | str) -> Iterator[str]:
    for rows in list(objects.attributes(dataset).values())[:64]:
        if objects.container_base(type(rows)) in (list, tuple) and objects.size(rows) > 2 and type(index) is int:
            row = row_of(rows, index)
            parts = [item for _, item in objects.items(row, 8)] if objects.container_base(type(row)) else [row]
            yield from filter(None, map(as_file, parts))


def is_data(path: str) -> bool:
    """False for what Python and its libraries read for themselves."""
    is_code = path.endswith((".py", ".pyc", ".so", ".pyd")) or not code.is_user_file(path)
    return not is_code and not path.startswith(("/proc/", "/sys/", "/dev/null"))


def opened_data(given: Any) -> str:
    """The path that `open` was given, if it is data."""
    return path if (path := objects.text_of(given)) and is_data(path) else ""


def as_file(value: Any) -> str:
    """The value as a path, if it evidently names a file."""
    text, is_path = objects.text_of(value), PurePath in type(value).__mro__
    if not 2 < len(text) < 400 or "\n" in text or "\0" in text:
        return ""
    extension = os.path.splitext(text)[1][1:]
    named = extension.isalnum() and not extension.isdigit() and len(extension) <= 8
    return secrets.mask(text) if named and (is_path or " " not in text or os.sep in text) else ""
