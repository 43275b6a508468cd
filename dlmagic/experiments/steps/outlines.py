"""Values in a few words, for a table of steps."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePath
from types import ModuleType
from typing import Any

import numpy as np

from dlmagic import wording
from dlmagic.introspect import arrays, code, layout, objects, pipelines
from dlmagic.record import secrets

_LARGEST_RANGED = 1 << 26
_FEW, _MOST_CHANNELS = 6, 4


def of(value: Any, depth: int = 2) -> str:
    """Its type, shape, dtype and range."""
    with contextlib.suppress(Exception):
        return secrets.mask(_outline(value, depth))[:600]
    return type(value).__name__


def _outline(value: Any, depth: int) -> str:
    kind = type(value).__name__
    if arrays.is_array(value):
        form = f"{kind} {arrays.dtype_of(value)} {tuple(arrays.shape_of(value))}"
        return ", ".join(filter(None, [form, _range(value), form_of(value).get("strides")]))
    if told := code.adapter_for(type(value)).outline(value):
        return told
    if isinstance(value, bytes) and len(value) > 16:
        return f"{len(value):,} bytes"
    if isinstance(value, str | PurePath):
        text = secrets.mask(str(value)[:400])
        return repr(text if len(text) <= 72 else f"{text[:32]} ... {text[-32:]}")
    if type(value) in objects.SCALARS or isinstance(value, np.generic):
        return f"{value:.4g}" if isinstance(value, float | np.floating) else objects.brief(value)
    if isinstance(value, Mapping):
        entries = itertools.islice(value.items(), _FEW)
        shown = [f"{key}: {secrets.MASK if _is_secret(key) else of(item, depth - 1)}" for key, item in entries if depth]
        return f"{{{'; '.join(shown + ['...'] * (len(value) > _FEW))}}}" if depth else f"{kind} of {len(value):,}"
    if isinstance(value, list | tuple):
        items = list(value[:256])
        if len(value) > 4 and {*map(type, items)} <= {int, float} and len(value) <= 1 << 20:
            return f"{kind} of {len(value):,} {type(value[0]).__name__}, {min(value):.6g} to {max(value):.6g}"
        if len(value) > 4 and len(kinds := Counter(type(item).__name__ for item in items)) > 1 and len(value) <= 256:
            return f"{kind} of {wording.listed(f'{count} {name}' for name, count in kinds.most_common())}"
        if len(value) > 4 or not depth:
            return f"{kind} of {len(value):,}" + (f", the first {of(value[0], depth - 1)}" if depth and value else "")
        separator = ", " if {*map(type, items)} <= {int, float} else "; "
        inner = separator.join(of(item, depth - 1) for item in items)
        return f"({inner}{',' * (len(items) == 1)})" if isinstance(value, tuple) else f"[{inner}]"
    shape = getattr(value, "shape", None) if not code.is_user_class(type(value)) else None
    return f"{kind} {tuple(shape)}" if isinstance(shape, tuple) else kind


def _is_secret(key: Any) -> bool:
    return isinstance(key, str) and secrets.is_secret_name(key)


def _range(value: Any) -> str:
    array = arrays.numbers(value)
    if array is None or not 0 < array.size <= _LARGEST_RANGED or array.dtype.kind not in "biuf":
        return ""
    if array.size > 1 << 20 and arrays.backing_map(array) is not None:  # it would all be read from the disk
        return ""
    low, high = (f"{each:.3g}" if array.dtype.kind == "f" else str(int(each)) for each in (array.min(), array.max()))
    return (
        "with NaN"
        if low == "nan"
        else f"all {low}"
        if low == high and array.size > 1
        else low
        if low == high
        else f"{low} to {high}"
    )


def form_of(value: Any) -> dict[str, str]:
    """Of an array or an image, each aspect but its content. Nothing for any other value."""
    view = arrays.view(value) if arrays.is_array(value) else None
    own = (arrays.dtype_of(value), arrays.shape_of(value)) if arrays.is_array(value) else None
    if not (told := own or code.adapter_for(type(value)).as_array(value)):
        return {}
    form, shape = (
        {"type": f"{type(value).__module__.partition('.')[0]} {type(value).__name__ * bool(own)}", "dtype": told[0]},
        told[1],
    )
    ends = [axis for axis in (0, 2) if len(shape) == 3 and shape[axis] <= _MOST_CHANNELS]
    if (len(shape) == 2 and min(shape) > _MOST_CHANNELS) or ends:  # told apart, since different steps set them
        form["channels"] = str(shape.pop(ends[0]) if ends else 1)
        form |= {"size": str(shape), "axes": str(ends[:1])}
    else:
        form["shape"] = str(shape)
    is_reversed = view is not None and min(view.strides, default=0) < 0
    return form | ({"strides": "with negative strides"} if is_reversed else {})


def is_data(parts: layout.Parts) -> bool:
    """As opposed to a path, a label, a size or a random number."""
    for _, part in parts:
        if arrays.is_array(part):
            if np.prod(arrays.shape_of(part)) > 1:
                return True
        elif type(part) in (list, bytes, str):
            if len(part) > (4 if type(part) is list else 16) and (type(part) is not str or part.count(" ") > 2):
                return True
        elif form_of(part):
            return True
    return False


def input_of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a call works on: the data among its arguments and its method's owner, or else its first argument."""
    owner = getattr(function, "__self__", None) if not pipelines.is_callable_object(function) else None
    if form_of(owner) or isinstance(owner, str | PurePath) and not any(map(form_of, args)):
        return owner
    passed = [each for each in args if not pipelines.is_dataset(each) and not isinstance(each, ModuleType)]
    data = [each for each in passed if is_data(layout.flatten(each))]
    data = data or (passed if {*map(type, passed)} <= {int, float, tuple} else passed[:1])  # sizes or limits
    if not data:
        return {name: value for name, value in kwargs.items() if is_data(layout.flatten(value))} or kwargs or None
    return tuple(data) if data[1:] else data[0].copy() if type(data[0]) is dict else data[0]


def settings_of(step: Any) -> str:
    """A library's transform with its arguments, if it shows them briefly."""
    if pipelines.is_callable_object(step) and not code.is_user_class(type(step)):
        with contextlib.suppress(Exception):
            shown = " ".join(repr(step).split())
            return secrets.mask(shown) if shown.startswith(f"{type(step).__name__}(") and len(shown) <= 140 else ""
    return ""
