"""A field that never varies, labels that come one class after another, and classes in an unexpected order."""

from __future__ import annotations

from itertools import pairwise

from dlmagic import wording
from dlmagic.diagnose import fixes, survey_phrases
from dlmagic.diagnose.rule import loader_rule
from dlmagic.record import profiles
from dlmagic.record.model import Finding, Loader, Run
from dlmagic.record.profiles import Profile
from dlmagic.record.survey import LabelRuns

_LEAST_SAMPLES, _ENOUGH_SHUFFLED = 8, 256
_IGNORED = {-100: "which cross_entropy ignores", 255: "which by custom marks what to ignore"}
_TARGET_FIX = (
    "Check that it is read from the right file, key or channel, and how it is made. Scaling classes to 0-1, as "
    "ToTensor does, and then rounding them down leaves only zeros; so does a threshold or a comparison that nothing "
    "passes."
)
_INPUT_FIX = (
    "Check how it is made. A cast to integers after scaling, a crop outside the image, or an `except` that returns a "
    "placeholder each leave nothing of the data."
)


def _is_covered(loader: Loader, profile: Profile) -> bool:
    """Whether the samples that were read stand for the dataset. A rare class may lie anywhere in it."""
    is_whole = loader.has_whole_epoch
    if is_whole and profile.samples >= 0.9 * (loader.survey.size or profile.samples):
        return profile.samples >= _LEAST_SAMPLES
    is_spread = profile.samples >= _ENOUGH_SHUFFLED and bool(loader.source.shuffler)
    return is_spread and (profile.elements > 1 or (is_whole and profile.ranged == loader.batches))


def _has_one_value(profile: Profile) -> bool:
    return profile.low is not None and profile.low == profile.high and not profile.is_text and profile.is_finite


def _role(loader: Loader, profile: Profile) -> str:
    """ "input" or "target" if its being constant is a fault, and else empty."""
    survey = loader.survey
    fields = [each for each in survey.profiles if each.channels and not each.is_text and each.path not in survey.unread]
    target = next((each for each in survey.targets or () if each.path == profile.path), None)
    targets, main = {each.path for each in survey.targets or ()}, profiles.main_input(fields)
    varying = [each for each in fields if not each.is_constant and not _has_one_value(each)]
    varying += [each for each in survey.profiles if each.is_text and len(each.prints) > _LEAST_SAMPLES]
    if profile not in fields:
        return ""
    if profile is fields[0] and not target and profile.elements > 1:
        is_image = profile.blank == profile.samples and len(profile.shape) > 1 and profile is main and profile.high != 1
        others = (each for each in varying if each.path not in targets)
        is_all = all(not each.is_text and (each.is_label or (each.elements == 1 and not targets)) for each in others)
        return "input" if is_image or is_all else ""
    if not _has_one_value(profile) or (target and any(each.path in target.alike for each in varying)):
        return ""
    is_plane = profile.is_mask and bool(main and profile is not main and set(profile.shape[-2:]) <= set(main.shape))
    if target and target.loss:
        if profile.elements == 1 and loader.use.backward_calls > loader.batches:  # as a GAN has, for real and fake
            return ""
        is_dense = profile.elements > 1 and target.is_classes and len(targets) == 1
        return "target" if target.is_plain or is_dense or profile.low == -100 else ""
    is_the_rest = len(fields) == 2 and (bool(target) or not loader.batches or survey.targets is None)
    return "target" if is_plane and is_the_rest and profile.low == 0 else ""


@loader_rule("constant-field", explains=["non-finite-loss"])
def constant_field(run: Run, loader: Loader) -> Finding | None:
    survey = loader.survey
    constant = (
        each for each in survey.profiles if (each.is_constant or _has_one_value(each)) and _is_covered(loader, each)
    )
    is_judged = loader.use.is_training or not loader.batches
    found = [(each, role) for each in constant if (role := _role(loader, each))] if is_judged else []
    # One loader for each class or client is a design.
    others = [
        each for other in run.loaders if other is not loader and other.use.is_training for each in other.survey.profiles
    ]
    found = [
        (p, role)
        for p, role in found
        if not any(p.path == o.path and p.prints != o.prints for o in others if role == "target")
    ]
    if not found or (survey.reach and survey.reach.distinct < _LEAST_SAMPLES):
        return None
    profile, role = found[0]
    name, value = survey_phrases.field(loader, profile.path), profile.span
    what = f"is {value}{' everywhere' * (profile.elements > 1)}" if _has_one_value(profile) else "is the same"
    finding = Finding("constant-field", "warning", f"{name} {what} in every sample of {loader.name} that was read.")
    finding.where, finding.evidence = (
        loader.source.fetch_line,
        {"field": profile.path, "samples": profile.samples, "role": role},
    )
    if loader.use.finite_losses:  # they had this field too
        finding.evidence["does_not_explain"] = ["non-finite-loss"]
    finding.detail = f"That is {wording.counted(profile.samples, 'sample')}. "
    if role == "input":
        is_blank = profile.blank == profile.samples
        finding.detail += (
            f"It is {'blank, and it is ' * is_blank}the batch's main input, so the model has nothing to learn from."
        )
        finding.fix = (
            _INPUT_FIX
            if is_blank
            else (
                "Check that __getitem__ uses its index, "
                "and that its list of samples does not hold one object many times."
            )
        )
        return finding
    ignored = _IGNORED.get(int(profile.low or 0), "")
    alike = [path for each in survey.targets or () if each.path == profile.path for path in each.alike]
    others_too = wording.listed([survey_phrases.field(loader, path) for path in alike])
    it = f"It, or {others_too} with the same value," if alike else "It"
    finding.detail += f"{it} is the target of the loss" if loader.batches else "It has the form of the image's mask"
    finding.detail += (
        f", and {value} is a value {ignored}." if ignored else ", so the model learns to give that whatever its input."
    )
    finding.fix = "Check the step that marks labels to be ignored: it marks them all." if ignored else _TARGET_FIX
    if profile.elements == 1 and not ignored:
        finding.fix = (
            "Check how it is made: a comparison that is always false, a lookup that always takes its default, "
            "or a cast that rounds everything down."
        )
    return finding


def _is_in_order(loader: Loader, runs: LabelRuns) -> bool:
    total, classes, size = sum(runs.counts), len(runs.values), loader.settings.get("batch_size") or 1
    if classes < (2 if loader.has_whole_epoch else 3) or total < max(classes * max(4, size / 2), 4 * size):
        return False
    if sorted(runs.counts)[-2] < 4:
        return False
    if not loader.source.shuffler:
        return runs.changes == classes - 1
    # A stream's buffer blurs the borders. A sampler that gives such an order was written to.
    if_sorted = sum((count / total) ** 3 for count in runs.counts)
    return loader.stream and runs.scatter < if_sorted + 0.05 < 0.6


@loader_rule("ordered-labels")
def ordered_labels(run: Run, loader: Loader) -> Finding | None:
    survey, source = loader.survey, loader.source
    if not loader.use.is_training or survey.is_time_series or survey.is_accumulated:
        return None
    labels = [each.path for each in survey.profiles if each.is_label and each.path not in survey.unread]
    one_hot = {each.path for each in survey.profiles if each.elements > 1}  # cross_entropy only multiplies by those
    targets = [
        each.path for each in survey.targets or () if each.is_classes or (not each.loss and each.path in one_hot)
    ]
    targets = labels[: len(labels) == 1] if survey.targets is None else targets
    runs = next((each for each in survey.runs if each.path in targets and _is_in_order(loader, each)), None)
    if not runs or loader.use.backward_calls >= 2 * loader.batches:  # a GAN's zeros for "fake" look like class 0
        return None
    total, classes, name = sum(runs.counts), len(runs.values), survey_phrases.field(loader, runs.path)
    finding = Finding("ordered-labels", "warning", f"{loader.name} gives the model one class after another.")
    pairs = zip(runs.values[:3], runs.counts, strict=False)
    order = ", then ".join(f"{count:,} of class {wording.number(value)}" for value, count in pairs)
    mixing = (
        "they mix only at their borders" if runs.changes >= classes else f"no class comes back in {total:,} samples"
    )
    finding.detail = (
        f"The labels in {name} are {order}{', and so on' * (classes > 3)}: {mixing}. "
        "Each step pulls the model towards the class of the moment, and it ends up favouring the last."
    )
    finding.where, finding.evidence = source.created, {"field": runs.path, "classes": classes, "samples": total}
    if loader.stream:
        finding.fix = (
            "A stream cannot take shuffle=True. Read the classes in turn, or shuffle all rows in __iter__: "
            "a shuffle buffer mixes only as many as it holds."
        )
    elif not fixes.has_plain_sampler(loader):
        finding.fix = "Have the sampler shuffle its indices, or leave it out and pass shuffle=True."
    else:
        return fixes.offer(finding, loader, "Shuffle the training data.", shuffle="True")
    return finding


@loader_rule("class-order")
def class_order(run: Run, loader: Loader) -> Finding | None:
    """Only a note: it does harm only where a label is taken for the number that names its class."""
    for attribute, labels in loader.survey.class_maps.items() if loader.use.model_ran else ():
        names = sorted(labels, key=labels.__getitem__)
        if names != sorted(names) or not all(name.isdecimal() and len(name) < 10 for name in names):
            continue
        if early := next((name for name, after in pairwise(names) if int(name) > int(after)), None):
            title = f"The classes are named by numbers and sorted as text, so '{early}' has the label {labels[early]}."
            detail = f"In {attribute} the order is {wording.listed(names, 8)}. A label is not the class's own number."
            fix = f"Turn predictions back into names through {attribute}, or pad the names with zeros."
            return Finding("class-order", "info", title, detail, fix, {"attribute": attribute})
    return None
