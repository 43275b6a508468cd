"""What samples and batches contain: the types of their parts, NaN and infinity, and memory that they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dlmagic.introspect import arrays, layout, objects
from dlmagic.introspect.walk import Walk
from dlmagic.probe.checks import thumbnails
from dlmagic.record.samples import MAX_EXAMPLES, Alias, Content, Field, NonFinite, Origin, merge_fields

Locate = Callable[[int], Origin]  # from a position in the batch


class ContentChecks:
    def __init__(self) -> None:
        self.compared = 0
        self._unsent = Content()
        self._forms: dict[tuple[Any, ...], list[Field]] = {}
        self._batch_forms: set[tuple[Any, ...]] = set()

    def take(self) -> Content:
        content, self._unsent = self._unsent, Content()
        for fields in self._forms.values():
            for entry in fields[1:]:
                entry.variants[0].count = fields[0].variants[0].count
                entry.variants[0].examples = list(fields[0].variants[0].examples)
            merge_fields(content.fields, fields)
        self._forms = {}
        return content

    def compare(self, samples: Sequence[Any], positions: Sequence[int], locate: Locate) -> None:
        """Count the samples by the types of their parts."""
        for position in positions:
            parts = layout.flatten(samples[position])
            form = _form(parts)
            fields = self._forms.get(form)
            if fields is None:
                if len(self._forms) >= 16:
                    continue
                fields = self._forms[form] = [Field(path, [layout.variant(part)]) for path, part in parts]
            else:
                fields[0].variants[0].count += 1
            whole = fields[0].variants[0]
            if whole.count <= MAX_EXAMPLES and (self.compared < 64 or len(self._forms) > 1 or whole.count == 1):
                whole.examples.append(locate(position))
        self.compared += len(positions)
        self._unsent.compared += len(positions)

    def scan(self, batch: Any, samples: Sequence[Any], locate: Locate, describe: bool, pictures: bool) -> None:
        """Search the batch for NaN and infinity, and if it has any, find the samples that they came from."""
        parts = layout.flatten(batch)
        self._unsent.scanned += len(samples)
        if (form := _form(parts)) not in self._batch_forms and len(self._batch_forms) < 4 or describe:
            self._batch_forms.add(form)
            merge_fields(self._unsent.batch_fields, [_describe(path, part, pictures) for path, part in parts])
        bad = {path: kind for path, part in parts if (kind := arrays.non_finite(part))}
        unseen = any(layout.role(type(part)) == "sequence" and objects.size(part) > 12 for path, part in parts[:1])
        if not bad and not unseen:
            return
        clean = {path for path, part in parts if path not in bad and arrays.is_array(part) and not unseen}
        found: dict[str, NonFinite] = {}
        for position, sample in enumerate(samples):
            for path, part in layout.flatten(sample):
                if path not in clean and (kind := arrays.non_finite(part)):
                    entry = found.setdefault(path, NonFinite(path))
                    entry.nan, entry.infinite = entry.nan + (kind == "nan"), entry.infinite + (kind == "inf")
                    entry.examples += [locate(position)] if len(entry.examples) < MAX_EXAMPLES else []
        made = (NonFinite(path, len(samples), 0, [locate(0)], True) for path in bad if bad[path] == "nan")
        self._unsent.merge(Content(non_finite=list(found.values() or made)))

    def look_for_aliases(
        self, returned: list[tuple[Any, list[int | None]]], size: int, walk: Callable[[], Walk]
    ) -> None:
        """Find samples that a later one overwrote. `returned` has the digests that their parts had at first."""
        changed: dict[str, list[Any]] = {}
        for sample, before in returned:
            for (path, part), digest in zip(layout.flatten(sample), before, strict=False):
                if layout.digest(part) != digest:
                    changed.setdefault(path, []).append((sample, part))
        for path, cases in list(changed.items())[:2]:
            sample, part = cases[0]
            reused = [p for _, p in layout.flatten(sample) if any(p is q for _, q in layout.flatten(returned[-1][0]))]
            reused = [p for p in reused if layout.role(type(p)) in ("mapping", "sequence", "record")]
            memory = arrays.view(part)
            alias = Alias(path, changed=len(cases), batch_size=size, container=bool(reused))
            for node in walk().nodes:
                stored = _buffer(node.value)
                overlaps = memory is not None and stored is not None and np.may_share_memory(memory, stored)
                if any(node.value is container for container in reused) or (overlaps and not reused):
                    alias.owner, alias.holder = node.path, node.holder
                    break
            self._unsent.aliases.append(alias)


def _buffer(value: Any) -> Any:
    return np.frombuffer(value, np.uint8) if type(value) is bytearray else arrays.view(value)


def _form(parts: layout.Parts) -> tuple[Any, ...]:
    return tuple([(path, type(part), arrays.dtype_of(part)) for path, part in parts])


def _describe(path: str, part: Any, pictures: bool) -> Field:
    entry = Field(path, [layout.variant(part)])
    array = arrays.numbers(part) if arrays.is_array(part) else None
    if array is not None and array.size and array.dtype.kind in "biuf":
        some = array if array.size <= 1 << 18 else array[: max(1, len(array) * (1 << 18) // array.size)]
        finite = some[np.isfinite(some)] if arrays.non_finite(some) else some
        if finite.size:
            entry.low, entry.high = float(finite.min()), float(finite.max())
        entry.thumbnails = thumbnails.of_batch(array) if pictures else []
    return entry


def compare_batch(samples: Sequence[Any], locate: Locate) -> list[Field]:
    """Every form that each part takes in one batch, shapes included."""
    fields: dict[str, Field] = {}
    for position, sample in enumerate(samples[:4096]):
        for path, part in layout.flatten(sample):
            new, known = layout.variant(part), fields.setdefault(path, Field(path)).variants
            form = (new.type, new.dtype, new.shape, new.requires_grad)
            same = next((v for v in known if (v.type, v.dtype, v.shape, v.requires_grad) == form), None)
            if same:
                same.count += 1
            elif len(known) < 8 or (len(known) < 16 and all((v.type, v.dtype) != form[:2] for v in known)):
                known.append(same := new)
            else:
                fields[path].ragged = True
            if same and len(same.examples) < MAX_EXAMPLES:
                same.examples.append(locate(position))
    return list(fields.values())[:64]
