"""Finds the samples that differ from the rest: in a batch that failed, in a run, or in all that %dlscan tried."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

from dlmagic import wording
from dlmagic.record.samples import Variant

Trait = Callable[[Variant], Hashable]  # something in which samples must agree to be batched


def kind(variant: Variant) -> str:
    """The type, with those that batch alike counted as one."""
    by_role = variant.role in ("scalar", "mapping", "sequence") and variant.type not in ("NoneType", "str", "bytes")
    return variant.role if by_role else variant.type


def dtype(variant: Variant) -> str:
    """For a mapping, its keys."""
    return variant.dtype or (variant.type if variant.type in ("int", "float", "bool") else "")


def shape(variant: Variant) -> tuple[int, ...]:
    return tuple(variant.shape or ())


def rank(variant: Variant) -> int:
    return len(shape(variant))


@functools.cache
def axis(number: int) -> Trait:
    """The size of one axis, so that an odd width is found even where the length varies from sample to sample."""
    return lambda variant: shape(variant)[number]


def traits(variant: Variant) -> list[Trait]:
    """All that a form has, from the coarsest to the finest."""
    return [kind, dtype] if variant.shape is None else [kind, dtype, rank, *map(axis, range(rank(variant)))]


def groups(variants: Iterable[Variant], trait: Trait) -> list[Variant]:
    """The forms that one field takes, joined where they agree in a trait. The most common comes first."""
    joined = (
        replace(same[0], count=sum(v.count for v in same), examples=[e for v in same for e in v.examples])
        for same in wording.alike(variants, trait)
    )
    return sorted(joined, key=lambda variant: -variant.count)


def majority(forms: list[Variant]) -> Variant | None:
    """The one of these `groups` that the others are exceptions to. Data that varies throughout has none."""
    top, total = forms[0].count, sum(form.count for form in forms)
    return forms[0] if top >= 0.75 * total or (top > total / 2 and len(forms) == 2) else None


def type_of(variant: Variant) -> str:
    return "None" if variant.type == "NoneType" else wording.a(variant.type)


def missing_keys(variant: Variant, other: Variant) -> list[str]:
    """The keys that one mapping lacks and the other has."""
    return sorted(set(other.dtype.split(", ")) - set(variant.dtype.split(", ")) - {""})
