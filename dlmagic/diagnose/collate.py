"""Samples that cannot be batched together, or that torch batches by silently changing them."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator

from dlmagic import adapters, wording
from dlmagic.diagnose import phrases
from dlmagic.diagnose.collate_fixes import offer_conversion, offer_leaving_out
from dlmagic.record.incidents import Incident, incident_of
from dlmagic.record.model import Finding, Loader, Run
from dlmagic.record.samples import Field, Variant

_NUMBERS = ("int", "float", "bool")


def _kind(variant: Variant) -> str:
    """Types that batch alike count as one."""
    if variant.type == "NoneType" or variant.type in ("str", "bytes"):
        return variant.type
    return variant.type if variant.role in ("array", "opaque", "record") else variant.role


def _dtype(variant: Variant) -> str:
    return variant.dtype or (variant.type if variant.type in _NUMBERS else "")


def _groups(entry: Field, key: Callable[[Variant], Hashable]) -> list[Variant]:
    """One variant for each value of the key, the most common first."""
    groups: dict[Hashable, Variant] = {}
    for variant in entry.variants:
        known = groups.setdefault(key(variant), Variant(**{**vars(variant), "count": 0, "examples": []}))
        known.count += variant.count
        known.examples += variant.examples
    return sorted(groups.values(), key=lambda variant: -variant.count)


def _usual_first(
    loader: Loader, entry: Field, groups: list[Variant], key: Callable[[Variant], Hashable]
) -> list[Variant]:
    """In one batch the odd form may be the majority, so the whole run decides."""
    seen = next((known for known in loader.content.fields if known.path == entry.path), Field())
    counts = {key(variant): variant.count for variant in _groups(seen, key)}
    ranked = sorted(groups, key=lambda variant: (variant.type == "NoneType", -counts.get(key(variant), 0)))
    return groups if key is _shape and groups[0].count > groups[1].count else ranked


def _shape(variant: Variant) -> tuple[int, ...]:
    return tuple(variant.shape or ())


def _subject(loader: Loader, entry: Field, odd: Variant) -> str:
    samples = phrases.samples(loader, odd.examples, odd.count)
    return (
        wording.capital(samples)
        if phrases.field(entry.path) == "the sample"
        else f"In {samples}, {phrases.field(entry.path)}"
    )


def _contrast(loader: Loader, groups: list[Variant], label: Callable[[Variant], str]) -> str:
    return "; ".join(f"{label(v)} in {phrases.samples(loader, v.examples, v.count)}" for v in groups[:3])


def _dtypes_differ(
    finding: Finding, loader: Loader, fields: list[Field], entry: Field, groups: list[Variant]
) -> Finding:
    names = [_dtype(variant) for variant in groups]
    finding.title = f"{phrases.field(entry.path)} is {' in some samples and '.join(names[:2])} in others."
    finding.detail = f"It is {_contrast(loader, groups, _dtype)}. {finding.detail}"
    if loader.workers and groups[0].role == "array":
        finding.detail += (
            " A worker gives the batch the dtype of its first sample: int then float raises, and other mixes are cast "
            "silently (300 becomes 44 in uint8). With num_workers=0 torch promotes them instead, which hides this."
        )
    finding.evidence.update(dtypes=names, samples=[e.index for variant in groups[1:] for e in variant.examples])
    target = "float32" if any("float" in name for name in names) else "int64"
    advice = f"Give {phrases.field(entry.path)} one dtype where the dataset makes it. Or cast it as the batch is made:"
    return offer_conversion(
        finding, loader, fields, entry.path, advice, f"torch.as_tensor({{value}}).to(torch.{target})"
    )


def _keys_differ(finding: Finding, loader: Loader, entry: Field, groups: list[Variant]) -> Finding:
    usual, odd = (set(variant.dtype.split(", ")) for variant in groups[:2])
    verbs = [
        f"{verb} {wording.listed(map(repr, sorted(keys)))}"
        for verb, keys in (("lacks", usual - odd), ("has", odd - usual))
        if keys
    ]
    place = f" in {phrases.field(entry.path)}" if phrases.field(entry.path) != "the sample" else ""
    subject = phrases.samples(loader, groups[1].examples, groups[1].count)
    finding.title = f"{wording.capital(subject)} {' and '.join(verbs)}{place}, unlike the others."
    finding.detail += (
        " A batch takes its keys from its first sample: others' extra keys are dropped, and a missing one raises."
    )
    return offer_leaving_out(
        finding, loader, groups[1:], "Give every sample the same keys, with an empty or default value."
    )


def _shapes_differ(
    finding: Finding, loader: Loader, fields: list[Field], entry: Field, groups: list[Variant]
) -> Finding:
    def label(variant: Variant) -> str:
        return f"shape {_shape(variant)}" if variant.role == "array" else f"length {_shape(variant)[0]}"

    name = phrases.field(entry.path)
    finding.evidence["shapes"] = [variant.shape for variant in groups]
    finding.detail = f"It has {_contrast(loader, groups, label)}. {finding.detail}"
    if "resiz" in finding.detail:
        finding.detail += " That is how a worker reports a first sample that is larger than the others."
    total = sum(variant.count for variant in groups)
    if groups[0].count >= 0.7 * total and not entry.ragged and len(groups) <= 3:
        finding.title = (
            f"{_subject(loader, entry, groups[1])} has {label(groups[1])}; the others have {label(groups[0])}."
        )
        advice = 'Bring it to the same shape in the dataset: resize, pad, or for images .convert("RGB").'
        return offer_leaving_out(finding, loader, groups[1:], advice)
    finding.title = f"{name} has a different shape from sample to sample, so it cannot be stacked."
    finding.evidence["samples"] = [e.index for variant in groups[1:] for e in variant.examples]
    shapes = [_shape(variant) for variant in groups]
    if len({(len(shape), shape[1:]) for shape in shapes}) == 1 and not loader.source.collate_fn and shapes[0]:
        pad = (
            "torch.nn.functional.pad(torch.as_tensor({value}), "
            + f"({'0, 0, ' * (len(shapes[0]) - 1)}0, longest - len({{value}})))"
        )
        advice = "Crop or pad it in the dataset. Or pad each batch:"
        longest = f"longest = max(len(sample{entry.path}) for sample in samples)"
        return offer_conversion(finding, loader, fields, entry.path, advice, pad, longest)
    finding.fix = "Resize, crop or pad it in the dataset, or write a collate_fn that pads it or keeps it as a list."
    return finding


def _explain(finding: Finding, loader: Loader, incident: Incident) -> Finding | None:
    fields, message = incident.failure.fields, incident.root.message

    def differing(role: tuple[str, ...], key: Callable[[Variant], Hashable]) -> Iterator[tuple[Field, list[Variant]]]:
        for entry in fields:
            groups = _groups(entry, key)
            if len(groups) > 1 and (not role or all(variant.role in role for variant in groups)):
                finding.evidence["field"] = entry.path
                yield entry, _usual_first(loader, entry, groups, key)

    for entry, groups in differing((), _kind):
        found, usual = ("None" if v.type == "NoneType" else f"{wording.a(v.type)}" for v in (groups[1], groups[0]))
        finding.title = f"{_subject(loader, entry, groups[1])} is {found}; in the others it is {usual}."
        advice = "Return the same types for every sample."
        if found == "None":
            advice = "Find why it is None: often an except that swallows an error, or a branch with no return."
        return offer_leaving_out(finding, loader, groups[1:], advice)
    for entry, groups in differing(("mapping",), lambda variant: variant.dtype):
        return _keys_differ(finding, loader, entry, groups)
    for entry in fields:
        variant = entry.variants[0]
        if any(each.requires_grad for each in entry.variants) and "grad" in message:
            finding.title = f"{phrases.field(entry.path)} still has requires_grad=True, which a worker cannot batch."
            advice = "Compute the stored tensors under torch.no_grad(), or .detach() them once. Or detach each sample:"
            return offer_conversion(finding, loader, fields, entry.path, advice, "{value}.detach()")
        if (
            not variant.collatable
            and incident.root.is_a("TypeError")
            and incident.frames[-1].is_in("_utils/collate.py")
        ):
            what = (
                "None"
                if variant.type == "NoneType"
                else f"{wording.a(variant.type)}" + f" of {variant.dtype}" * (variant.role == "array")
            )
            finding.title = f"{phrases.field(entry.path)} is {what}, which default_collate cannot batch."
            finding.evidence["field"] = entry.path
            known = filter(None, (adapter.conversion(variant.type) for adapter in adapters.ALL))
            convert = "str({value})" if "Path" in variant.type else next(known, "")
            advice = "Return tensors, arrays, numbers or strings, or dicts and tuples of them."
            if convert:
                return offer_conversion(
                    finding, loader, fields, entry.path, f"{advice} Or convert it as the batch is made:", convert
                )
            finding.fix = f"{advice} Or pass a collate_fn that knows this type."
            return finding
    dtypes, shapes = differing(("array", "scalar"), _dtype), differing(("array", "sequence"), _shape)
    if re.search("cast|dtype|type", message):
        for entry, groups in dtypes:
            return _dtypes_differ(finding, loader, fields, entry, groups)
    # A collate_fn may well pad some fields. The one at fault has the sizes that the message quotes.
    numbers = set(map(int, re.findall(r"\d{1,9}", message)))
    ranked = sorted(shapes, key=lambda pair: (not all(set(_shape(v)) & numbers for v in pair[1][:2]), len(pair[1])))
    if ranked and (not loader.source.collate_fn or re.search("size|shape|dim|length|storage", message)):
        finding.evidence["field"] = ranked[0][0].path
        return _shapes_differ(finding, loader, fields, *ranked[0])
    return None


def failed(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    if not incident or incident.phase != "collate":
        return
    collate = loader.source.collate_fn
    finding = Finding("collate-mismatch", "error", evidence=incident.evidence(batch=incident.failure.batch))
    finding.where = incident.where or loader.source.fetch_line or loader.source.created
    name = collate.name if collate else "default_collate"
    finding.detail = f"{name} raised {phrases.error(incident.root)}{phrases.at(incident.where)}."
    if not _explain(finding, loader, incident):
        finding.title = (
            f"{name} could not batch samples {wording.listed(incident.failure.batch, 16)}: "
            f"{phrases.error(incident.root, 160)}."
        )
        finding.detail += (
            " The samples do not differ in a way that explains it, so the cause is in their values or in the function."
        )
        finding.fix = "%dlreplay repeats the batch in the kernel, so that %debug lands in the failing frame."
    yield finding


def silent(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    if not loader.settings.get("auto_collation") or (incident and incident.phase == "collate"):
        return
    fields = loader.content.fields
    uneven = {entry.path for entry in loader.content.batch_fields if len(_groups(entry, _dtype)) > 1}
    for entry in fields:
        roles = {variant.role for variant in entry.variants}
        groups = [group for group in _groups(entry, _dtype) if _dtype(group) not in ("", "str", "bytes")]
        if len(groups) < 2:
            continue
        finding = Finding("collate-mismatch", "warning", evidence={"field": entry.path})
        finding.where = loader.source.fetch_line or loader.source.created
        # Python's numbers are promoted without loss, and the user's own collate_fn may even anything out.
        by_torch = not loader.source.collate_fn and all(group.dtype for group in groups)
        if roles <= {"array", "scalar"} and (by_torch or entry.path in uneven):
            yield _dtypes_differ(finding, loader, fields, entry, groups)
            return
        if roles == {"mapping"} and not loader.source.collate_fn and loader.settings.get("batch_size") != 1:
            finding.detail = "No error was raised."
            yield _keys_differ(finding, loader, entry, groups)
            return
