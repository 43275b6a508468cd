"""Findings about one field in which samples differ, or that cannot be batched."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dlmagic import adapters, wording
from dlmagic.diagnose import causes, collate_fixes, fixes, guidance, phrases
from dlmagic.diagnose.odd_samples import Trait, dtype, groups, majority, missing_keys, rank, shape, type_of
from dlmagic.record.follow_up import Collation, FollowUp, Trace
from dlmagic.record.incidents import Incident
from dlmagic.record.model import Edit, Finding, Loader
from dlmagic.record.samples import Field, Origin, Role, Variant
from dlmagic.record.steps import origins_in_words


class Mismatch:
    """Writes a finding about one field of the samples. `forms` are those that the field takes, the usual one first."""

    def __init__(self, finding: Finding, loader: Loader, fields: list[Field], wider: list[Field]) -> None:
        """`wider` compares more samples than `fields` does."""
        self.finding, self.loader, self.fields = finding, loader, fields
        self.wider = {entry.path: entry for entry in (*fields, *wider)}
        self.suspects: list[str] = []  # the fields that an experiment has narrowed it to

    def is_suspect(self, entry: Field) -> bool:
        path = re.sub(r"(\.\w+)+(?=\[')|(\._\w+)+$", "", entry.path)  # an object may keep its keys in an attribute
        return not self.suspects or any(path.startswith(each) or each.startswith(path) for each in self.suspects)

    def differences(self, trait: Trait, *roles: Role) -> Iterator[tuple[Field, list[Variant]]]:
        for entry in filter(self.is_suspect, self.fields):
            forms = groups(entry.variants, trait)
            if len(forms) > 1 and (not roles or all(form.role in roles for form in forms)):
                wide = self.wider[entry.path]
                if wide is not entry and {v.role for v in wide.variants} == {v.role for v in entry.variants}:
                    entry, forms = wide, max(groups(wide.variants, trait), forms, key=len)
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
            advice = "Return a real sample there, or raise an error: a loader cannot skip a None."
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
        finding.detail += self._origin(forms[1], "dtype")
        finding.fix = f"Give {name} one dtype where the dataset makes it."
        casts = {each.path: _cast(others) for each, others in self.differences(dtype, "array", "scalar")}
        if all(casts.values()):
            self._offer("Or cast it as the batch is made.", collate_fixes.converting(self.loader, self.fields, casts))
        return finding

    def in_shape(self, entry: Field, forms: list[Variant], resizing: bool) -> Finding:
        ranks = groups(entry.variants, rank)
        if len(forms) > len(ranks) > 1 and majority(ranks):  # sizes vary throughout, and yet some samples stand out
            axes = [wording.counted(rank(form), "axis", "axes") for form in ranks]
            self.finding.title = f"{self._subject(entry, ranks[1])} has {axes[1]}; the others have {axes[0]}."
            self.finding.detail = f"It has {self._examples(ranks)}. {self.finding.detail}"
            return self._offer_leaving_out(entry, ranks, guidance.for_shape(shape(ranks[1]), shape(ranks[0])))
        finding, (usual, odd) = self.finding, forms[:2]
        finding.evidence.update(field=entry.path, shapes=[form.shape for form in forms], samples=_odd_indices(forms))
        finding.detail = f"It has {self._contrast(forms, _size)}. {finding.detail}"
        if resizing:
            finding.detail += " That is how a worker reports a first sample that is larger than the others."
        if usual.count >= 0.7 * sum(form.count for form in forms) and not entry.ragged and len(forms) <= 3:
            finding.title = f"{self._subject(entry, odd)} has {_size(odd)}; the others have {_size(usual)}."
            advice = "Bring it to the same shape in the dataset: resize, crop or pad it."
            if rank(odd) != rank(usual) or (rank(usual) == 3 and 3 in shape(usual)):
                advice = guidance.for_shape(shape(odd), shape(usual)) or advice
            return self._offer_leaving_out(entry, forms, advice)
        finding.detail += _axes(forms) + self._origin(odd, "size", "shape", "channels")
        own, all_varying = self.loader.source.collate_fn, list(filter(_is_ragged, self.wider.values()))
        varying = list(filter(self.is_suspect, all_varying)) if self.suspects or not own else []
        ragged = [each for each in varying if not any(each.path.startswith(o.path) for o in varying if o is not each)]
        ragged = ragged or [entry]
        names, has = wording.listed(phrases.field(each.path) for each in ragged), "have" if ragged[1:] else "has"
        finding.title = f"{names} {has} a different shape from sample to sample, which cannot be stacked."
        if own:
            others = [each.path for each in all_varying if not self.is_suspect(each) and phrases.is_nameable(each.path)]
            coped = wording.listed(map(phrases.field, others))
            finding.title = f"{names} {has} a different shape from sample to sample, which {own.name} cannot batch."
            if (whole := self.fields[0].variants[0]).role == "record":
                finding.detail += f"\nEach sample is {type_of(whole)}."
            finding.detail += f"\nIt does cope with {coped}, which also {'vary' if others[1:] else 'varies'}." * bool(
                others
            )
            finding.fix = self._step_fix(odd) or (
                f"Give {names} one size in the dataset, or change it or {own.name} so that it is padded."
            )
            advice = "This pads with zeros. In labels, use the value that your loss ignores, such as -100."
            self._offer(advice, collate_fixes.padding(self.loader, self.fields, ragged))
            return finding
        if collate_fixes.is_objects(ragged):
            finding.fix = "Give the loader a collate_fn that keeps them as lists, as detection models take them."
            self._offer("This one does.", collate_fixes.listing(self.loader, self.fields, ragged))
            return finding
        finding.fix = f"{self._step_fix(odd) or 'Resize, crop or pad it in the dataset.'} Or give the loader a "
        finding.fix += "collate_fn that pads, or that makes lists."
        advice = "This one pads each batch with zeros, which your model must then ignore."
        padding = collate_fixes.padding(self.loader, self.fields, ragged)
        nested = any(each.path.count("[") > 1 for each in ragged)
        if not self._offer(advice, padding) and (padding or nested):
            self._offer("This one makes lists.", collate_fixes.listing(self.loader, self.fields, ragged))
        if not finding.edit:
            fixes.say_why_not(finding, self.loader, padding, "dlmagic tried padding, and the loader still failed")
        return finding

    def requires_grad(self, entry: Field) -> Finding:
        self.finding.title = f"{phrases.field(entry.path)} still has requires_grad=True, which a worker cannot batch."
        self.finding.fix = "Compute the stored tensors under torch.no_grad(), or .detach() them once."
        tracking = {
            each.path: "{value}.detach()" for each in self.fields if any(v.requires_grad for v in each.variants)
        }
        self._offer("Or detach each sample.", collate_fixes.converting(self.loader, self.fields, tracking))
        return self.finding

    def not_collatable(self, entry: Field) -> Finding:
        finding, variant = self.finding, entry.variants[0]
        what = type_of(variant) + f" of {variant.dtype}" * (variant.role == "array")
        finding.title = f"{phrases.field(entry.path)} is {what}, which default_collate cannot batch."
        finding.evidence["field"] = entry.path
        finding.detail += self._origin(variant, "type")
        finding.fix = guidance.for_oddities(self._trace(variant)) or (
            "Return tensors, arrays of numbers, numbers or strings, or dicts and tuples of them."
        )
        finding.fix = _converting_step(variant, self._trace(variant)) or finding.fix
        refused = [each for each in self.fields if not each.variants[0].collatable]
        conversions = {each.path: _conversion(each.variants[0]) for each in refused}
        edit = collate_fixes.converting(self.loader, self.fields, conversions) if all(conversions.values()) else None
        if not self._offer("Or convert it as the batch is made.", edit):
            finding.fix += " Or pass a collate_fn that knows this type."
        facts = self.loader.follow_up
        if facts and facts.collation and facts.collation.library_loader:
            finding.fix = f"Use {facts.collation.library_loader}, that library's own, in place of torch's DataLoader."
        return finding

    def refused(self, paths: list[str], name: str, incident: Incident) -> Finding:
        finding, keys = self.finding, [path[1:-1] for path in paths]
        forms = {entry.path: f", {form_of(entry.variants[0])}" for entry in self.fields}
        fields = wording.listed(f"{phrases.field(path)}{forms.get(path, '')}" for path in paths)
        finding.title = f"{name} cannot batch {fields}."
        finding.detail += f" The same batch works without {wording.listed(keys)}."
        finding.evidence |= {"field": paths[0], "breaking_fields": paths}
        call = next(filter(None, (adapter.removal(incident.error, keys) for adapter in adapters.ALL)), "")
        finding.fix = f"Remove {wording.listed(keys)} from the dataset's samples{f', as with {call}' * bool(call)}."
        self._offer("Or drop that as the batch is made.", collate_fixes.dropping(self.loader, keys))
        return finding

    def unfit(self, found: Collation, name: str) -> Finding:
        """Samples that look like the others, and fail all the same."""
        path, entry = found.differing[0], self.wider.get(found.differing[0], Field())
        odd = Variant(count=len(found.unfit), examples=[Origin(index, inner_index=index) for index in found.unfit])
        own = [form for form in entry.variants if any(each.index in found.unfit for each in form.examples)]
        others = [form for form in entry.variants if form not in own and form.shape is not None]
        self.finding.title = f"{name} cannot batch {phrases.field(path)} of {self._samples(odd)}, even by itself."
        self.finding.detail += " Other samples of that batch can be batched."
        advice = ""
        if own and others and own[0].shape is not None:
            self.finding.detail += f" It has {self._examples([own[0], *others[:2]])}."
            advice = guidance.for_shape(shape(own[0]), min(map(shape, others)))
        advice = advice or "Make that value like the others in the dataset."
        return self._offer_leaving_out(Field(path), [Variant(), odd], advice)

    def _trace(self, form: Variant) -> Trace | None:
        facts = self.loader.follow_up or FollowUp()
        return next(filter(None, (facts.trace_of(example.index) for example in form.examples)), None)

    def _step_fix(self, form: Variant) -> str:
        return next(filter(None, (step.uneven_size_fix for step in (self._trace(form) or Trace()).steps)), "")

    def _origin(self, form: Variant, *aspects: str) -> str:
        """Where the follow-up saw this form come from, or those aspects of it."""
        if not (trace := self._trace(form)):
            return ""
        lines = [causes.story(Trace(files=trace.files, swallowed=trace.swallowed))]
        lines += ["That changes from fetch to fetch of one sample, as it does with a random step."] * trace.varies
        which = f"{'one fetch of ' * trace.varies}sample {trace.index}"
        lines += [f"In {which} it is {each.description}.{causes.origin(each)}" for each in trace.values]
        lines.append(causes.story(Trace(oddities=trace.oddities)))
        makers = {aspect: name for aspect, name in trace.made_by.items() if aspect in aspects or not aspects}
        made = f"It has {origins_in_words(makers)}." * bool(makers)
        if steps := causes.listing(trace.steps).rstrip():
            lines.append(f"{made} These are the steps of sample {trace.index}:{steps}".strip())
        return "".join(f"\n{line}" for line in lines if line)

    def _examples(self, forms: list[Variant]) -> str:
        """For groups in which sizes vary."""
        return "; ".join(f"{_size(form)} in {phrases.samples(self.loader, form.examples[:1])}" for form in forms[:3])

    def _samples(self, form: Variant) -> str:
        return phrases.samples(self.loader, form.examples, form.count)

    def _subject(self, entry: Field, odd: Variant) -> str:
        which = self._samples(odd)
        return f"In {which}, {phrases.field(entry.path)}" if phrases.is_nameable(entry.path) else wording.capital(which)

    def _contrast(self, forms: list[Variant], label: Trait) -> str:
        return "; ".join(f"{label(form)} in {self._samples(form)}" for form in forms[:3])

    def _offer_leaving_out(self, entry: Field, forms: list[Variant], advice: str) -> Finding:
        self.finding.evidence.update(field=entry.path, samples=_odd_indices(forms))
        self.finding.detail += self._origin(forms[1])
        self.finding.fix = guidance.for_oddities(self._trace(forms[1])) or advice
        if (self._trace(forms[1]) or Trace()).varies:  # any sample may be the odd one next time
            return self.finding
        if sum(form.count for form in forms[1:]) == len(odd := _odd_indices(forms)):
            origins = [example for form in forms[1:] for example in form.examples]
            fixes.offer_leaving_out(self.finding, self.loader, odd, origins=origins)
        return fixes.suggest_scan(self.finding, self.loader)

    def _offer(self, advice: str, edit: Edit | None) -> bool:
        return fixes.show(self.finding, self.loader, advice, edit)


def _axes(forms: list[Variant]) -> str:
    """Which axis varies, where that is not the first, as padding functions expect."""
    shapes = [shape(form) for form in forms]
    varying = [n for n, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1]
    alone = len(varying) == 1 and varying[0] and len(set(map(len, shapes))) == 1
    return f" It is axis {varying[0]} that varies, not the first axis." if alone else ""


def _is_ragged(entry: Field) -> bool:
    return len(groups(entry.variants, shape)) > 1 and all(v.role in ("array", "sequence") for v in entry.variants)


def _converting_step(variant: Variant, trace: Trace | None) -> str:
    steps = [step for step in trace.steps if step.count] if trace else []
    told = filter(None, (each.converting_step(variant.type, [step.module for step in steps]) for each in adapters.ALL))
    if name := next(told, ""):
        return f"Add {name} at the end of {steps[-1].holder or 'the transforms'}, after {steps[-1].name}."
    conversion = _conversion(variant).format(value="value")
    transform = " or a ToTensor() transform" * ("Image" in variant.type)
    return conversion and f"Convert it in the dataset, with `{conversion}`{transform}."


def _conversion(variant: Variant) -> str:
    known = filter(None, (adapter.conversion(variant.type) for adapter in adapters.ALL))
    return "str({value})" if "Path" in variant.type else next(known, "")


def _cast(forms: list[Variant]) -> str:
    """To the dtype that models take. Empty if whole numbers are the rule: labels must stay whole, and values exact."""
    has_floats, usual = any("float" in dtype(form) for form in forms), majority(forms)
    if has_floats and usual and "float" not in dtype(usual) and usual.count > 3 * forms[-1].count:
        return ""
    return f"torch.as_tensor({{value}}).to(torch.{'float32' if has_floats else 'int64'})"


def _odd_indices(forms: list[Variant]) -> list[int | str]:
    return [example.index for form in forms[1:] for example in form.examples]


def _size(variant: Variant) -> str:
    return f"shape {shape(variant)}" if variant.role == "array" else f"length {shape(variant)[0]}"


def form_of(variant: Variant) -> str:
    return type_of(variant) + (f" of {_size(variant)}" if variant.shape is not None else "")
