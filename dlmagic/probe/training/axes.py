"""Whether the first recurrent or attention layer takes the axis of a loader's samples for its batch."""

from __future__ import annotations

from types import FrameType
from typing import Any

from dlmagic.introspect import arrays, frames, objects
from dlmagic.probe.training import learners
from dlmagic.probe.training.deliveries import Deliveries
from dlmagic.record.batches import CrossedAxes

_MOST_STEPS = 4
_FEW_MODULES = 4  # so it is a piece of a model, and the loop may call the layer next
_REGROUPING = {"view", "reshape", "flatten", "unfold", "cat", "concat", "concatenate", "stack", "hstack", "vstack"}


def _is_sequence_layer(module: Any) -> bool:
    return objects.is_a(module, "torch.nn", "RNNBase") or objects.is_a(module, "torch.nn", "MultiheadAttention")


class Axes:
    """Of one loader. Two steps must agree, since a padded length may equal the batch size by chance."""

    def __init__(self) -> None:
        self.is_in_doubt = False  # the next step is worth hearing
        self.crossed: CrossedAxes | None = None
        self._steps = self._suspect_steps = 0
        self._inner: set[int] = set()  # the modules inside those that have been heard in this step
        self._expects_layer = self._has_regrouped = False

    def begin_step(self) -> bool:
        """Whether to call `on_module` in it."""
        is_wanted, self.is_in_doubt = self.is_in_doubt or not self._steps, False
        self._inner, self._expects_layer, self._has_regrouped = set(), False, False
        return is_wanted

    def on_builtin(self, name: str) -> None:
        self._has_regrouped |= name in _REGROUPING

    def on_module(self, frame: FrameType, deliveries: Deliveries) -> bool | None:
        """Whether such a layer is likely to follow; None if this is one."""
        variables = frame.f_locals  # as it is: Python writes it back after a profiler's call
        module = variables.get("self")
        self._steps += not self._inner  # a batch that was only looked at does not count
        given = [*(variables.get("args") or ()), *(variables.get("kwargs") or {}).values()]
        shape = arrays.shape_of(given[0]) if given and arrays.is_tensor(given[0]) else []
        if _is_sequence_layer(module):
            if len(shape) == 3 and deliveries.is_batched:
                has_state = objects.is_a(module, "torch.nn", "RNNBase") and any(each is not None for each in given[1:])
                self._compare(module, shape, has_state, deliveries)
            return None
        if id(module) not in self._inner:
            inner = learners.modules_in(module)
            self._inner.update(map(id, inner))
            is_sequence = len(shape) == 3 or (len(shape) == 2 and "int" in arrays.dtype_of(given[0]))
            self._expects_layer = (is_sequence and len(inner) <= _FEW_MODULES) or any(map(_is_sequence_layer, inner))
        return self._expects_layer

    def _compare(self, layer: Any, shape: list[int], has_state: bool, deliveries: Deliveries) -> None:
        batch_first = objects.instance_dict(layer).get("batch_first") is True
        batch, time = shape[:2] if batch_first else shape[1::-1]
        recent = [(deliveries.count(each), each) for each in deliveries.recent[-3:]]  # the loop may fetch ahead
        fields = [[*part.shape] for count, each in recent if count == time for part in each.leaves]
        if not fields or min(batch, time) < 2:
            return
        self.is_in_doubt = self._steps < _MOST_STEPS
        if any(count == batch for count, _ in recent):
            return
        # An axis that was folded into the batch makes a multiple of it. Then the sizes must be the loader's, in order.
        if batch % time:
            fields = [each for each in fields if time in each[:2] and batch in each]
        elif self._has_regrouped:  # chunks as long as the batch is large, once transposed, have the very same sizes
            return
        else:
            fields = [each for each in fields if [size for size in each if size > 1][:2] == shape[:2]]
        self._suspect_steps += bool(fields)
        if fields and self._suspect_steps > 1:
            where = next((frames.place_of(each.f_code, each.f_lineno) for each in frames.user_stack()[-1:]), None)
            self.crossed = CrossedAxes(type(layer).__name__, batch_first, shape, fields[0], has_state, where)
            self.is_in_doubt = False
