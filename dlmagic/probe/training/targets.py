"""Which fields of a batch the loss takes as its targets, and which the loop never looks at."""

from __future__ import annotations

import itertools
import math
import re
from types import FrameType
from typing import Any

from dlmagic.introspect import arrays, code, sketches
from dlmagic.introspect.sketches import Part
from dlmagic.probe.training import graphs, sightings
from dlmagic.record.survey import Target

_NEAR = 200  # nodes, from the loss
_LOSS = re.compile(r"(Nll|BinaryCross|Mse|SmoothL1|Huber|MultiMargin|SoftMargin|Multilabel)\w*?(?=Backward)")
_PASSING = re.compile(
    r"LogSoftmax|Softmax|Sigmoid|View|UnsafeView|Reshape|Squeeze|Select|Permute|Transpose|Slice|Clone|ToCopy|Upsample"
)
_LAYER = re.compile(r"Addmm|Convolution|Linear")


def find(loss: Any, parts: list[tuple[str, Part]]) -> list[Target] | None:
    """None if autograd's copies cannot be read without running a hook."""
    nodes = list(itertools.islice(graphs.nodes(loss), _NEAR))
    losses = [(node, match[0]) for node in nodes if (match := _LOSS.match(type(node).__name__))]
    factors = [(node, "") for node in nodes[:24] if type(node).__name__ == "MulBackward0"]
    found: dict[str, Target] = {}
    for node, name in losses or factors:
        saved = graphs.saved(node, "target") if name else graphs.saved(node, "other")
        if name and saved is None:
            return None
        if saved is not None and (fitting := _sources_of(saved, parts)):
            *alike, path = fitting
            found.setdefault(path, Target(path, name, len(losses) == 1 and _is_from_a_layer(node), alike))
    return list(found.values()) if nodes else None


def _sources_of(saved: Any, parts: list[tuple[str, Part]]) -> list[str]:
    """The fields that fit it. One that holds a single value fits at any size, so those of its own size go first."""
    sizes = {path: math.prod(part.shape) for path, part in parts if _is_made_of(saved, part)}
    return [path for path, size in sizes.items() if size == math.prod(arrays.shape_of(saved))] or list(sizes)


def _is_made_of(saved: Any, part: Part) -> bool:
    ours, theirs = part.numbers(), arrays.numbers(saved)
    if theirs is None:  # it is on a device
        return part.role == "array" and math.prod(part.shape) == math.prod(arrays.shape_of(saved))
    span = part.span or sketches.span_of(ours)
    if span and span[0] == span[1] and part.dtype == arrays.dtype_of(saved) and span == sketches.span_of(theirs):
        return True  # it may have been shifted or cut
    if ours is None:
        return math.prod(part.shape) == theirs.size and span is not None and span == sketches.span_of(theirs)
    return sightings.is_part(saved, part)


def _is_from_a_layer(node: Any) -> bool:
    """Unlike a similarity of two embeddings, whose target is the same by design."""
    node = node.next_functions[0][0]
    while _PASSING.match(type(node).__name__):
        node = node.next_functions[0][0]
    return bool(_LAYER.match(type(node).__name__))


def unread_by(frame: FrameType) -> list[str]:
    """Of `for images, _ in loader`, the path [1]. The frame is asking for a batch."""
    steps = [each for each in code.instructions(frame.f_code) if each.offset >= frame.f_lasti]
    steps = [each for each in steps if each.opname != "EXTENDED_ARG"]
    if len(steps) < 3 or (steps[0].opname, steps[1].opname) != ("FOR_ITER", "UNPACK_SEQUENCE"):
        return []
    names: list[Any] = []
    for step in itertools.takewhile(lambda each: each.opname.startswith("STORE_"), steps[2:]):
        names += step.argval if type(step.argval) is tuple else [step.argval]
    read = code.read_in_loop(frame.f_code, steps[2].offset) | {*frame.f_code.co_cellvars}
    read |= {name for inner in list(code.nested(frame.f_code))[1:] for name in inner.co_names}
    is_global = steps[2].opname in ("STORE_NAME", "STORE_GLOBAL")  # which a function that it calls may read
    is_unread = [name not in read and (name.startswith("_") or not is_global) for name in names[: steps[1].argval]]
    return [f"[{n}]" for n, unread in enumerate(is_unread) if unread]
