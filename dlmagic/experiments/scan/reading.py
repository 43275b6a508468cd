"""What a scan's worker reads from the values of its samples: profiles, keys and extremes."""

from __future__ import annotations

import math
import numbers
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dlmagic.experiments.scan import opened
from dlmagic.experiments.scan.extremes import Extremes
from dlmagic.introspect import arrays, code, layout, objects
from dlmagic.introspect.profiling import LARGE, Measured, Profiler
from dlmagic.introspect.reduction import BINNED
from dlmagic.record.profiles import Form, Profile
from dlmagic.record.samples import MAX_FIELDS
from dlmagic.record.survey import BY_VALUES, Sameness

_AT_ONCE = 1 << 18  # bytes; more would leave the processor's cache before they are read
_MOST_VALUES = 1 << 22  # of one array


@dataclass
class Readings:
    profiles: list[Profile] = field(default_factory=list)
    keys: list[tuple[Sameness, Any, Any]] = field(default_factory=list)  # with indices, as `SampleKeys.add` takes them
    extremes: dict[tuple[str, tuple[str, ...]], Extremes] = field(default_factory=dict)
    blank: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # by path
    limits: set[str] = field(default_factory=set)  # sentences about what was not read

    def add_extremes(self, new: Extremes) -> None:
        known = self.extremes.get(key := (new.path, new.measures))
        self.extremes[key] = known.merged(new) if known else new.pruned()


def values_of(parts: layout.Parts) -> Iterator[tuple[str, Any, Any]]:
    """Each field's path, the part, and that as a text, a number, an array or None. A list of such is one field."""
    whole: tuple[str, ...] = ()
    for path, part in parts:
        if whole and path.startswith(whole):
            continue
        if part is None or type(part) in (int, float, bool, str):
            yield path, part, part
        elif type(part) is list and (path or _is_a_row(part)) and (listed := _joined(part)) is not None:
            whole += (f"{path}[",)
            yield path, part, listed
        elif (value := _plain(part)) is not None:
            yield path, part, value


def _is_a_row(sample: list[Any]) -> bool:
    """Unlike an input beside its label."""
    return len(sample) > 12 or (len(sample) > 2 and all(type(each) is int for each in sample))


def _joined(items: list[Any]) -> Any:
    kinds = {*map(type, items)}
    if kinds == {str}:
        return " ".join(items)
    is_table = kinds <= {list, tuple} and len({*map(len, items)}) == 1
    kinds = {type(each) for row in items for each in row} if is_table else kinds
    array = np.array(items) if all(issubclass(kind, numbers.Real) for kind in kinds) else None
    return array if array is not None and array.dtype.kind in "biuf" else None


def _plain(part: Any) -> Any:
    if arrays.is_array(part):
        array = arrays.numbers(part)
    elif arrays.is_numpy_scalar(part) and not isinstance(part, str):
        array = np.asarray(part)
    elif layout.is_container(part):
        return None
    elif (array := code.adapter_for(type(part)).pixels(part, may_read=True)) is None:
        return objects.text_of(part) or None
    return array if array is not None and array.dtype.kind in "biuf" else None


class Reader:
    def __init__(self) -> None:
        self._profiler, self._found = Profiler(), Readings()
        self._forms: set[tuple[str, str, str, tuple[int, ...]]] = set()
        self._indices: list[int] = []  # of the samples that are waiting
        self._file_keys: list[tuple[int, int]] = []
        self._bytes, self._is_cut = 0, False

    def add(self, index: int, parts: layout.Parts, files: list[str]) -> list[str]:
        """Returns the paths that need not be searched for NaN again."""
        profiler, position, finite = self._profiler, len(self._indices), list[str]()
        self._indices.append(index)
        self._file_keys.append(opened.keys_of(files) if files else (0, 0))
        if len(parts) >= MAX_FIELDS:
            self._is_cut = True
            self._found.limits.add(f"Only a sample's first {MAX_FIELDS - 1} fields were read, and no values compared.")
        for path, part, value in values_of(parts):
            if value is None:
                profiler.profile(path).merge(Profile(samples=1, missing=1, prints=[0]))
            elif type(value) is str:
                self._forms.add((path, type(part).__name__, "", ()))
                profiler.add(path, position, [value])
            elif (array := np.asarray(value)).dtype.kind != "O":
                dtype = arrays.dtype_of(part) or (array.dtype.name if array.ndim and array.size else "")
                self._forms.add((path, type(part).__name__, dtype, array.shape))
                finite += [path] * (self._add_array(path, position, array) and array.size <= _MOST_VALUES)
        if self._bytes >= _AT_ONCE:
            self._settle()
        return finite

    def _add_array(self, path: str, position: int, array: Any) -> bool:
        if not array.size:
            self._profiler.profile(path).merge(Profile(samples=1, blank=1, prints=[1]))
            return True
        if array.size > _MOST_VALUES:
            step = math.ceil((array.size / _MOST_VALUES) ** (1 / (sum(size > 16 for size in array.shape) or 1)))
            array = array[tuple(slice(None, None, step if size > 16 else 1) for size in array.shape)]
            self._found.limits.add(
                f"Where sample{path} has over {_MOST_VALUES:,} values, an even grid of them was read."
            )
        is_kept = array.size < LARGE  # and the dataset may fill the same buffer again before it is read
        self._bytes += array.nbytes if is_kept else BINNED * array.itemsize
        return self._profiler.add(path, position, array[None].copy() if is_kept else array[None])

    def _settle(self) -> None:
        indices, found = np.array(self._indices, np.int64), self._found
        prints, measured = self._profiler.settle(len(indices))
        files, copies = np.array(self._file_keys, np.uint64).reshape(-1, 2).T
        prints |= {"file": files, "copy": copies * (prints["content"] > 0)}
        found.keys += [(by, indices, keys) for by, keys in prints.items() if not (self._is_cut and by in BY_VALUES)]
        for each in measured:
            found.blank[each.path] += indices[each.positions[each.is_blank]].tolist()
            if measures := _measures(each):
                values = np.stack(list(measures.values()), axis=1).astype(np.float64)
                values[each.is_blank & (each.columns is None)] = np.nan  # those are listed apart
                found.add_extremes(Extremes(each.path, tuple(measures), indices[each.positions], values))
        self._indices, self._file_keys, self._bytes = [], [], 0

    def take(self) -> Readings:
        """All since the last time."""
        self._settle()
        for path, *form in self._forms:
            self._profiler.profile(path).add_form(Form.of(*form))  # type: ignore[arg-type]
        found, found.profiles = self._found, list(self._profiler.profiles.values())
        self._profiler, self._found, self._forms = Profiler(), Readings(), set()
        return found


def _measures(field: Measured) -> dict[str, Any]:
    size = np.full(len(field.positions), field.elements)
    if field.kind == "text":
        return {"length": field.means}
    if field.elements == 1:
        return {"value": field.means}
    if field.columns is not None:
        return {f"column {n}": column for n, column in enumerate(field.columns.T)}
    # The mean of token ids says nothing.
    return {"length": size} if field.kind == "ids" else {"mean": field.means, "spread": field.spreads, "size": size}
