"""What can be read from a dataset about its samples as a whole: where they lie, and how they are numbered and made."""

from __future__ import annotations

import itertools
import os
import re
import weakref
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np

from dlmagic.introspect import arrays, code, file_lists, lengths, objects, pipelines, reduction, subscripts
from dlmagic.introspect.sample_keys import SampleKeys
from dlmagic.introspect.walk import Walk
from dlmagic.record import secrets
from dlmagic.record.survey import Split

_MOST_DEPTH, _MOST_PARTS, _MOST_CLASSES, _MOST_STEPS = 8, 64, 2000, 32
_NUMBERING = re.compile(r"(?i)class|label|categor|vocab|stoi|encod|(tag|word|token|char|name)s?_?(2|to)_?i")
_BY_POSITION = {"index", "enumerate", "searchsorted", "fit_transform", "factorize"}
_serials: dict[int, tuple[weakref.ref[Any], int]] = {}  # by id, which another object may get later
_counter = itertools.count(1)


def whole_numbers(rows: Any) -> Any:
    if type(rows) is range:
        return np.arange(rows.start, rows.stop, rows.step)
    if type(rows) in (list, tuple):
        is_plain = all(cls is int or np.integer in cls.__mro__ for cls in {*map(type, rows)})
        rows = np.array(rows) if is_plain else None
    array = arrays.view(rows) if arrays.is_array(rows) else None
    return array.astype(np.int64) if array is not None and array.ndim == 1 and array.dtype.kind in "iu" else None


def _inner(dataset: Any, by_code: bool) -> tuple[list[Any], Any] | None:
    """The datasets that it wraps, end to end, and the indices that it takes of them, if it does not take all."""
    cls, stored = type(dataset), objects.attributes(dataset)
    if code.inherits(cls, "__getitem__", "torch.utils.data", "ConcatDataset"):
        return stored["datasets"], None
    if code.inherits(cls, "__getitem__", "torch.utils.data", "Subset"):
        return [stored.get("dataset")], stored.get("indices")
    handed = subscripts.handed_on(cls) if by_code else []
    found = [(stored[name], stored.get(rows, ()) if rows else None) for name, rows in handed if name in stored]
    found = [(inner, rows) for inner, rows in found if pipelines.is_dataset(inner)]
    return ([found[0][0]], found[0][1]) if len(found) == 1 else None


def leaves(dataset: Any, by_code: bool = True, depth: int = _MOST_DEPTH) -> list[Any]:
    """The innermost datasets. `by_code` also goes through the user's own wrappers, which may change a sample."""
    if not depth or not (inner := _inner(dataset, by_code)):
        return [dataset]
    found = (leaf for part in inner[0][:_MOST_PARTS] for leaf in leaves(part, by_code, depth - 1))
    return list({id(leaf): leaf for leaf in found}.values())


def _places(dataset: Any, indices: Any, own: Any, depth: int = _MOST_DEPTH) -> Iterator[tuple[Any, Any, Any]]:
    """Each innermost dataset, with those of `own` that lie in it and their indices there."""
    if not depth or not (inner := _inner(dataset, by_code=True)):
        yield dataset, own, indices
        return
    parts, rows = inner
    if rows is not None:
        is_list = type(rows) in (list, tuple, range)  # converting all of a long one would cost
        if (rows := rows if is_list else whole_numbers(rows)) is None:
            return
        is_inside = (indices >= 0) & (indices < len(rows))
        indices, own = indices[is_inside], own[is_inside]
        if (indices := whole_numbers([rows[n] for n in indices.tolist()]) if is_list else rows[indices]) is None:
            return
    if len(parts) == 1:
        yield from _places(parts[0], indices, own, depth - 1)
        return
    ends = [0, *objects.attributes(dataset)["cumulative_sizes"]]
    for part, (start, stop) in zip(parts[:_MOST_PARTS], itertools.pairwise(ends), strict=False):
        if (is_inside := (indices >= start) & (indices < stop)).any():
            yield from _places(part, indices[is_inside] - start, own[is_inside], depth - 1)


def serial(value: Any) -> int | None:
    """A number that no other object gets. A tensor has none: `swap_tensors` refuses one that has a weak reference."""
    if not type(value).__weakrefoffset__ or arrays.is_array(value):
        return None
    if (key := id(value)) not in _serials:
        _serials[key] = weakref.ref(value, lambda _, forget=_serials.pop: forget(key, None)), next(_counter)  # type: ignore[misc]
    return _serials[key][1]


def _state(leaf: Any) -> int | None:
    """One dataset may be switched between its splits, so that an index means another sample."""
    stored = objects.attributes(leaf)
    switches = [each for each in stored.values() if type(each) in (str, bool)]
    rows = [stored.get(name) for name in subscripts.indexed(type(leaf))]
    # Two instances that hold equal arrays, as when each split has its own transform, are one dataset.
    digests, number = [*map(_digest_of_samples, rows)], serial(leaf)
    identity = [id(type(leaf)), *digests] if any(digests) else [number, *map(id, rows)] if number else []
    return hash((*identity, lengths.known_length(leaf), *switches)) % 2**64 if identity else None


def _digest_of_samples(rows: Any) -> int:
    """0 unless it is an array in memory whose rows have enough in them to tell it from another."""
    array = arrays.view(rows) if arrays.is_array(rows) and arrays.backing_map(rows) is None else None
    if array is None or array.dtype.kind not in "iuf" or not array.ndim or array.size < 16 * max(1, len(array)):
        return 0
    some = array.flat[:: array.size // 4096 | 1]
    return arrays.digest(some) if len(np.unique(some)) > 16 else 0


def add_keys(keys: SampleKeys, dataset: Any, indices: Any, by_file: bool = True, by_index: bool = True) -> None:
    """Where these samples lie: in which innermost dataset, and in which files, if that lists them."""
    for leaf, own, inner in _places(dataset, indices, indices):
        if by_index and (state := _state(leaf)):
            keys.add("index", own, reduction.mixed(inner.astype(np.uint64) + np.uint64(state)))
        listed = file_lists.of(leaf) if by_file and keys.has_room("file") else []
        if listed and all(each.folder is not None for each in listed):
            here, rows = os.path.join(os.getcwd(), ""), inner.tolist()
            columns = ([each.path(n).removeprefix(here).removeprefix("./") for n in rows] for each in listed)
            hashes = [hash(paths) * all(paths) for paths in zip(*columns, strict=True)]
            keys.add("file", own, np.array(hashes, np.int64).view(np.uint64))


def files_of(dataset: Any, index: int) -> list[str]:
    """Those that its lists give, where they are known to exist."""
    found = _places(dataset, np.array([index]), np.array([index]))
    listed = ((each, int(inner[0])) for leaf, _, inner in found if len(inner) for each in file_lists.of(leaf))
    return [secrets.mask(each.path(inner)) for each, inner in listed if each.folder is not None]


def indices_of(sampler: Any) -> Any:
    """Those that it holds, or None."""
    is_listed = type(sampler) in (list, tuple, range) or arrays.is_array(sampler)
    return sampler if is_listed else objects.attributes(sampler).get("indices")


def size(dataset: Any, sampler: Any) -> int | None:
    """How many samples a loader can give."""
    return lengths.known_length(dataset if (own := indices_of(sampler)) is None else own)


def describe(split: Split, dataset: Any) -> None:
    """Fill in its class maps and its transforms."""
    inner = leaves(dataset)
    split.class_maps = _class_maps(inner[0]) if len(inner) == 1 else {}
    split.steps = list(dict.fromkeys(steps_of(dataset)))[:_MOST_STEPS]


def steps_of(holder: Any) -> Iterator[str]:
    """The transforms that it reaches through attributes. A normalisation comes with its numbers."""
    for node in Walk({"dataset": holder}, 300).nodes:
        if node.path.startswith("dataset") and "<" not in node.path and pipelines.is_callable_object(node.value):
            stored, name = objects.attributes(node.value), pipelines.name_of(node.value)
            if "mean" in stored and "std" in stored:
                yield f"{name}({objects.brief(stored['mean'])}, {objects.brief(stored['std'])})"
            elif not name.startswith(("Compose", "Sequential", "StandardTransform")):
                yield name


def _class_maps(leaf: Any) -> dict[str, dict[str, int]]:
    if (known := code.adapter_for(type(leaf)).class_numbers(leaf)) is not None:
        return {"class_to_idx": dict(itertools.islice(known.items(), _MOST_CLASSES))} if known else {}
    found: dict[str, dict[str, int]] = {}
    named = [(name, value) for name, value in objects.attributes(leaf).items() if _NUMBERING.search(name)]
    for name, value in named:
        if objects.container_base(type(value)) is dict and objects.size(value) > 1:
            pairs = [(objects.text_of(key) or objects.brief(key), n) for key, n in objects.items(value, _MOST_CLASSES)]
            numbers = [n for _, n in pairs if type(n) is int]
            if len(set(numbers)) == len(pairs) and max(numbers) < objects.size(value) + 8:  # so these are no counts
                found[name] = dict(pairs)
    methods = (each for cls in type(leaf).__mro__ for each in vars(cls).values() if type(each) is FunctionType)
    is_numbering = not found and any(
        code.names(body) & _BY_POSITION for each in methods for body in code.nested(each.__code__)
    )
    for name, value in named if is_numbering else ():
        rows = objects.attributes(value).get("classes_", value)  # as an encoder of scikit-learn has them
        rows = arrays.view(rows).tolist() if type(rows) is np.ndarray and rows.shape <= (_MOST_CLASSES,) else rows
        names = [*map(objects.text_of, rows[:_MOST_CLASSES])] if type(rows) in (list, tuple) else []
        if 1 < len(names) == len(set(names)) < (lengths.known_length(leaf) or 0) and all(names):
            found[name] = {each: n for n, each in enumerate(names)}
    return dict(list(found.items())[:4])
