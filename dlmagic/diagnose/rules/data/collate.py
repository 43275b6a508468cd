"""Samples that cannot be batched together, or that torch batches by silently changing them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dlmagic import adapters, wording
from dlmagic.diagnose import fixes, phrases
from dlmagic.diagnose.odd_samples import Trait, dtype, groups, kind, missing_keys, shape, type_of
from dlmagic.diagnose.rule import failure_rule, loader_rule
from dlmagic.record.incidents import Incident, incident_of
from dlmagic.record.model import Finding, Loader, Run
from dlmagic.record.samples import Field, Role, Variant


@failure_rule("collate-mismatch")
def collate_failed(run: Run, loader: Loader, incident: Incident | None) -> Finding | None:
    if not incident or incident.phase != "collate":
        return None
    name = loader.source.collate_fn.name if loader.source.collate_fn else "default_collate"
    finding = Finding("collate-mismatch", "error", evidence=incident.evidence(batch=incident.failure.batch))
    finding.where = incident.where or loader.source.fetch_line or loader.source.created
    finding.detail = f"{name} raised {phrases.error(incident.root)}{phrases.at(incident.where)}."
    if _explain(Mismatch(finding, loader, incident.failure.fields), incident):
        return finding
    batch = wording.listed(incident.failure.batch, 16)
    finding.title = f"{name} could not batch samples {batch}: {phrases.error(incident.root, 160)}."
    finding.detail += (
        " The samples do not differ in a way that explains it, so the cause is in their values or in the function."
    )
    effect = "repeats the batch in the kernel, so that %debug lands in the failing frame"
    return fixes.suggest_replay(finding, loader, effect)


@loader_rule("collate-mismatch")
def changed_silently(run: Run, loader: Loader) -> Finding | None:
    incident, source = incident_of(run, loader), loader.source
    if not loader.settings.get("auto_collation") or (incident and incident.phase == "collate"):
        return None
    finding = Finding("collate-mismatch", "warning", where=source.fetch_line or source.created)
    mismatch = Mismatch(finding, loader, loader.content.fields)
    uneven = {entry.path for entry in loader.content.batch_fields if len(groups(entry.variants, dtype)) > 1}
    for entry in loader.content.fields:
        roles = {variant.role for variant in entry.variants}
        forms = [form for form in groups(entry.variants, dtype) if dtype(form) not in ("", "str", "bytes")]
        if len(forms) < 2:
            continue
        # Python's numbers are promoted without loss, and the user's own collate_fn may even anything out.
        by_torch = not source.collate_fn and all(form.dtype for form in forms)
        if roles <= {"array", "scalar"} and (by_torch or entry.path in uneven):
            return mismatch.in_dtype(entry, forms)
        if roles == {"mapping"} and not source.collate_fn and loader.settings.get("batch_size") != 1:
            finding.detail = "No error was raised."
            return mismatch.in_keys(entry, forms)
    return None


def _explain(mismatch: Mismatch, incident: Incident) -> Finding | None:
    """The likeliest reason why the batch failed, if its samples show one."""
    message = incident.root.message
    for found in mismatch.differences(kind):
        return mismatch.in_type(*found)
    for found in mismatch.differences(dtype, "mapping"):
        return mismatch.in_keys(*found)
    for entry in mismatch.fields:
        if any(variant.requires_grad for variant in entry.variants) and "grad" in message:
            return mismatch.requires_grad(entry)
        refused = not entry.variants[0].collatable and incident.root.is_a("TypeError")
        if refused and incident.frames[-1].is_in("_utils/collate.py"):
            return mismatch.not_collatable(entry)
    for found in mismatch.differences(dtype, "array", "scalar") if re.search("cast|dtype|type", message) else ():
        return mismatch.in_dtype(*found)
    # A collate_fn may well pad some fields. The one at fault has the sizes that the message quotes.
    numbers = set(map(int, re.findall(r"\d{1,9}", message)))
    shapes = list(mismatch.differences(shape, "array", "sequence"))
    if shapes and (not mismatch.loader.source.collate_fn or re.search("size|shape|dim|length|storage", message)):
        found = min(shapes, key=lambda pair: (not all(set(shape(v)) & numbers for v in pair[1][:2]), len(pair[1])))
        return mismatch.in_shape(*found, resizing="resiz" in message)
    return None


class Mismatch:
    """Writes a finding about one field of the samples. `forms` are those that the field takes, the usual one first."""

    def __init__(self, finding: Finding, loader: Loader, fields: list[Field]) -> None:
        self.finding, self.loader, self.fields = finding, loader, fields

    def differences(self, trait: Trait, *roles: Role) -> Iterator[tuple[Field, list[Variant]]]:
        for entry in self.fields:
            forms = groups(entry.variants, trait)
            if len(forms) > 1 and (not roles or all(form.role in roles for form in forms)):
                # In one batch the odd form may be the majority, so the whole run decides. It keeps only one shape.
                seen = [v for known in self.loader.content.fields if known.path == entry.path for v in known.variants]
                counts = {trait(form): form.count for form in groups(seen, trait)}
                if trait is not shape or forms[0].count == forms[1].count:
                    forms.sort(key=lambda form: (form.type == "NoneType", -counts.get(trait(form), 0)))
                yield entry, forms

    def in_type(self, entry: Field, forms: list[Variant]) -> Finding:
        usual, odd = forms[:2]
        self.finding.title = f"{self._subject(entry, odd)} is {type_of(odd)}; in the others it is {type_of(usual)}."
        advice = "Return the same types for every sample."
        if odd.type == "NoneType":
            advice = "Find why it is None: often an except that swallows an error, or a branch with no return."
        return self._offer_leaving_out(entry, forms, advice)

    def in_keys(self, entry: Field, forms: list[Variant]) -> Finding:
        usual, odd = forms[:2]
        changes = {"lacks": missing_keys(odd, usual), "has": missing_keys(usual, odd)}
        verbs = " and ".join(f"{verb} {wording.listed(map(repr, keys))}" for verb, keys in changes.items() if keys)
        place = f" in {phrases.field(entry.path)}" if phrases.is_nameable(entry.path) else ""
        self.finding.title = f"{wording.capital(self._samples(odd))} {verbs}{place}, unlike the others."
        self.finding.detail += (
            " A batch takes its keys from its first sample: others' extra keys are dropped, and a missing one raises."
        )
        return self._offer_leaving_out(entry, forms, "Give every sample the same keys, with an empty or default value.")

    def in_dtype(self, entry: Field, forms: list[Variant]) -> Finding:
        finding, name, dtypes = self.finding, phrases.field(entry.path), [dtype(form) for form in forms]
        finding.title = f"{name} is {dtypes[0]} in some samples and {dtypes[1]} in others."
        finding.detail = f"It is {self._contrast(forms, dtype)}. {finding.detail}"
        if self.loader.workers and forms[0].role == "array":
            finding.detail += (
                " A worker gives the batch the dtype of its first sample: int then float raises, and other mixes are "
                "cast silently (300 becomes 44 in uint8). With num_workers=0 torch promotes them instead, which hides "
                "this."
            )
        finding.evidence.update(field=entry.path, dtypes=dtypes, samples=_odd_indices(forms))
        finding.fix = f"Give {name} one dtype where the dataset makes it."
        cast = f"torch.as_tensor({{value}}).to(torch.{'float32' if 'float' in ''.join(dtypes) else 'int64'})"
        return self._offer_conversion(entry, "Or cast it as the batch is made:", cast)

    def in_shape(self, entry: Field, forms: list[Variant], resizing: bool) -> Finding:
        finding, name, (usual, odd) = self.finding, phrases.field(entry.path), forms[:2]
        finding.evidence.update(field=entry.path, shapes=[form.shape for form in forms], samples=_odd_indices(forms))
        finding.detail = f"It has {self._contrast(forms, _size)}. {finding.detail}"
        if resizing:
            finding.detail += " That is how a worker reports a first sample that is larger than the others."
        if usual.count >= 0.7 * sum(form.count for form in forms) and not entry.ragged and len(forms) <= 3:
            finding.title = f"{self._subject(entry, odd)} has {_size(odd)}; the others have {_size(usual)}."
            advice = 'Bring it to the same shape in the dataset: resize, pad, or for images .convert("RGB").'
            return self._offer_leaving_out(entry, forms, advice)
        finding.title = f"{name} has a different shape from sample to sample, so it cannot be stacked."
        only_length_varies = len({(len(sizes), sizes[1:]) for sizes in map(shape, forms)}) == 1
        if only_length_varies and usual.shape and not self.loader.source.collate_fn:
            padding = f"{'0, 0, ' * (len(usual.shape) - 1)}0, longest - len({{value}})"
            pad = f"torch.nn.functional.pad(torch.as_tensor({{value}}), ({padding}))"
            longest = f"longest = max(len(sample{entry.path}) for sample in samples)"
            finding.fix = "Crop or pad it in the dataset."
            return self._offer_conversion(entry, "Or pad each batch:", pad, longest)
        finding.fix = "Resize, crop or pad it in the dataset, or write a collate_fn that pads it or keeps it as a list."
        return finding

    def requires_grad(self, entry: Field) -> Finding:
        self.finding.title = f"{phrases.field(entry.path)} still has requires_grad=True, which a worker cannot batch."
        self.finding.fix = "Compute the stored tensors under torch.no_grad(), or .detach() them once."
        return self._offer_conversion(entry, "Or detach each sample:", "{value}.detach()")

    def not_collatable(self, entry: Field) -> Finding:
        finding, variant = self.finding, entry.variants[0]
        what = type_of(variant) + f" of {variant.dtype}" * (variant.role == "array")
        finding.title = f"{phrases.field(entry.path)} is {what}, which default_collate cannot batch."
        finding.evidence["field"] = entry.path
        finding.fix = "Return tensors, arrays, numbers or strings, or dicts and tuples of them."
        known = filter(None, (adapter.conversion(variant.type) for adapter in adapters.ALL))
        if convert := "str({value})" if "Path" in variant.type else next(known, ""):
            return self._offer_conversion(entry, "Or convert it as the batch is made:", convert)
        finding.fix += " Or pass a collate_fn that knows this type."
        return finding

    def _samples(self, form: Variant) -> str:
        return phrases.samples(self.loader, form.examples, form.count)

    def _subject(self, entry: Field, odd: Variant) -> str:
        which = self._samples(odd)
        return f"In {which}, {phrases.field(entry.path)}" if phrases.is_nameable(entry.path) else wording.capital(which)

    def _contrast(self, forms: list[Variant], label: Trait) -> str:
        return "; ".join(f"{label(form)} in {self._samples(form)}" for form in forms[:3])

    def _offer_leaving_out(self, entry: Field, forms: list[Variant], advice: str) -> Finding:
        self.finding.evidence.update(field=entry.path, samples=_odd_indices(forms))
        self.finding.fix = advice
        fixes.offer_leaving_out(self.finding, self.loader, _odd_indices(forms), "Or go on without:")
        return fixes.suggest_scan(self.finding, self.loader)

    def _offer_conversion(self, entry: Field, advice: str, convert: str, first: str = "") -> Finding:
        """Offer a collate_fn that applies `convert`, an expression in {value}, to one field, after the line `first`."""
        path, existing = entry.path, self.loader.source.collate_fn
        roles = {each.path: each.variants[0].role for each in self.fields if each.variants}
        parents = [role for known, role in roles.items() if known not in ("", path) and path.startswith(known)]
        if "." in re.sub(r"'[^']*'", "", path) or set(parents) - {"mapping"}:  # the field may not be assignable
            self.finding.fix += fixes.code(convert.format(value="value"))
            return self.finding
        lines = ["def collate_alike(samples):", first]
        if path:
            lines += [f"samples = [{'dict' if roles.get('') == 'mapping' else 'list'}(sample) for sample in samples]"]
            lines += ["for sample in samples:", f"    sample{path} = {convert.format(value=f'sample{path}')}"]
        else:
            lines += [f"samples = [{convert.format(value='sample')} for sample in samples]"]
        then = fixes.argument(self.loader, "collate_fn") or (existing and existing.name) or "default_collate"
        lines += [f"return {then if then.isidentifier() else f'({then})'}(samples)"]
        setup = "\n    ".join(filter(None, lines))
        return fixes.offer(self.finding, self.loader, advice, setup, collate_fn="collate_alike")


def _odd_indices(forms: list[Variant]) -> list[int | str]:
    return [example.index for form in forms[1:] for example in form.examples]


def _size(variant: Variant) -> str:
    return f"shape {shape(variant)}" if variant.role == "array" else f"length {shape(variant)[0]}"
