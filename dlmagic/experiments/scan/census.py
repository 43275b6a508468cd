"""Counting samples by form, and telling the odd ones from the majority."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from dlmagic.experiments.scan.forms import Form, Part
from dlmagic.experiments.scan.indices import Indices

MAX_FORMS = 2048
_OTHER = -1  # stands for any rare size, once there are too many forms to keep each

Trait = tuple[str, str | int]  # a path, and "kind", "dtype", "rank" or an axis


@dataclass
class Judgement:
    odd: dict[str, Indices] = field(default_factory=lambda: defaultdict(Indices))  # by a sentence about them
    non_finite: dict[str, Indices] = field(default_factory=lambda: defaultdict(Indices))
    ragged: list[str] = field(default_factory=list)  # paths with no usual form
    uncollatable: dict[str, str] = field(default_factory=dict)  # path to type, where that is the usual one
    usual: int | None = None  # a sample that is odd in no way


def majority(counts: Counter[Hashable]) -> Hashable | None:
    """The value that the others are exceptions to. Data that varies throughout has none."""
    (value, top), total = counts.most_common(1)[0], counts.total()
    return value if value != _OTHER and (top >= 0.75 * total or (top > total / 2 and len(counts) == 2)) else None


def _traits(part: Part) -> Iterator[tuple[Trait, Hashable]]:
    yield (part.path, "kind"), part.kind
    yield (part.path, "dtype"), part.dtype
    if part.shape is not None:
        yield (part.path, "rank"), len(part.shape)
        for axis, size in enumerate(part.shape):
            yield (part.path, axis), size


class Census:
    def __init__(self) -> None:
        self._forms: dict[Form, Indices] = {}
        self._common: dict[Trait, Hashable] = {}
        self.unsorted = 0  # samples of forms beyond the limit

    def add(self, form: Form, indices: list[int]) -> None:
        if form not in self._forms and len(self._forms) >= MAX_FORMS:
            form = self._blur(form)
        if form in self._forms or len(self._forms) < 2 * MAX_FORMS:
            self._forms.setdefault(form, Indices()).add(indices)
        else:
            self.unsorted += len(indices)

    def _blur(self, form: Form) -> Form:
        self._common = self._common or {trait: c.most_common(1)[0][0] for trait, c in self._counts().items()}

        def blurred(part: Part) -> Part:
            if not part.shape:
                return part
            sizes = (n if self._common.get((part.path, axis)) == n else _OTHER for axis, n in enumerate(part.shape))
            return part._replace(shape=tuple(sizes))

        return tuple(map(blurred, form))

    def _counts(self) -> dict[Trait, Counter[Hashable]]:
        counts: dict[Trait, Counter[Hashable]] = defaultdict(Counter)
        for form, indices in self._forms.items():
            for part in form:
                for trait, value in _traits(part):
                    counts[trait][value] += len(indices)
        return counts

    def judge(self) -> Judgement:
        total = sum(map(len, self._forms.values())) + self.unsorted
        # A part that most samples lack is judged through its container's keys or length.
        usual = {trait: majority(c) for trait, c in self._counts().items() if c.total() > total / 2}
        judgement = Judgement(ragged=list(dict.fromkeys(path for (path, _), value in usual.items() if value is None)))
        spoiled: Counter[tuple[str, str]] = Counter()
        for form, indices in self._forms.items():
            spoiled.update({(part.path, part.non_finite): len(indices) for part in form if part.non_finite})
        for form, indices in sorted(self._forms.items(), key=lambda item: -len(item[1])):
            if oddity := next(filter(None, (_oddity(part, usual) for part in form)), ""):
                judgement.odd[oddity].merge(indices)
            elif judgement.usual is None:
                judgement.usual = indices.first
                judgement.uncollatable = {part.path: part.kind for part in form if not part.collatable}
            # What most samples have, such as the infinities of a mask, is meant.
            if part := next((p for p in form if 0 < spoiled[p.path, p.non_finite] <= total / 2), None):
                what = "NaN" if part.non_finite == "nan" else "infinity"
                judgement.non_finite[f"sample{part.path} has {what}"].merge(indices)
        return judgement


def _oddity(part: Part, usual: dict[Trait, Hashable | None]) -> str:
    aspect = next((t[1] for t, value in _traits(part) if usual.get(t) not in (None, value)), None)
    if aspect is None:
        return ""
    name, expected = f"sample{part.path}", usual[part.path, aspect]
    if aspect == "kind":
        return f"{name} is {_kind(part.kind)}, where most have {_kind(str(expected))}"
    if aspect == "dtype" and part.kind == "mapping":
        own, most = set(part.dtype.split(", ")) - {""}, set(str(expected).split(", ")) - {""}
        differences = (("lacks", most - own), ("has an extra", own - most))
        return f"{name} " + " and ".join(f"{verb} {', '.join(sorted(keys))}" for verb, keys in differences if keys)
    if aspect == "dtype":
        return f"{name} has dtype {part.dtype}, where most have {expected}"
    rank = usual.get((part.path, "rank"))
    sizes = [usual.get((part.path, axis)) for axis in range(rank if isinstance(rank, int) else len(part.shape or ()))]
    # An axis that varies anyway is left out, or each of its sizes would make a group.
    own_sizes = [n if usual.get((part.path, axis), n) is not None else None for axis, n in enumerate(part.shape or ())]
    if part.kind == "sequence":
        return f"{name} has length {_size(own_sizes[0])}, where most have {_size(sizes[0])}"
    return f"{name} has shape ({', '.join(map(_size, own_sizes))}), where most have ({', '.join(map(_size, sizes))})"


def _kind(kind: str) -> str:
    return "None" if kind == "NoneType" else f"{'an' if kind[0] in 'AEIOUaeiou' or kind == 'ndarray' else 'a'} {kind}"


def _size(size: Hashable | None) -> str:
    return "*" if size in (None, _OTHER) else str(size)
